#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <fstream>

#include "models/language_models.h"
#include "process.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

class LanguageModelExample : public ::testing::Test {
 protected:
  /// The letter after a space is known only from the word before.
  static std::string verse(const std::string& line_end) {
    std::string text;
    for (int i = 0; i < 50; ++i) text += "süß 猫 sea 🙂 sun" + line_end;
    return text;
  }

  Outcome run(const std::string& bytes, std::vector<std::string> flags) const {
    std::ofstream(folder.path("text"), std::ios::binary) << bytes;
    flags.insert(flags.begin(), {"language_model", "--text", folder.path("text")});
    return run_program(flags);
  }

  void expect_refusal(const std::string& message, const std::string& bytes,
                      const std::vector<std::string>& flags = {}) const {
    const Outcome outcome = run(bytes, flags);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }

  ScratchFolder folder;
};

TEST_F(LanguageModelExample, LearnsATextAndGoesOnPastItsContext) {
  const std::string text = verse("\n");
  for (const char* model : {"gpt", "lstm"}) {
    const Outcome outcome =
        run(text, {"--model", model, "--steps", "100", "--prompt", "süß", "--length", "100", "--temperature", "0.01"});
    EXPECT_THAT(outcome.out, testing::StartsWith(text.substr(0, text.size() / 50 * 6))) << model << outcome.err;
    EXPECT_THAT(outcome.out, testing::ContainsRegex("test bits per character 0\\.[0-2]")) << model;
  }
}

TEST_F(LanguageModelExample, ReadsATextHoweverItWasSaved) {
  const std::vector<std::string> flags{"--steps", "1", "--length", "30"};
  const Outcome plain = run(verse("\n"), flags);
  ASSERT_EQ(plain.status, 0) << plain.err;
  EXPECT_EQ(run("\xEF\xBB\xBF" + verse("\r\n"), flags).out, plain.out);
  EXPECT_EQ(run(verse("\r"), flags).out, plain.out);
}

TEST_F(LanguageModelExample, SaysWhatIsWrongWithItsInput) {
  expect_refusal("has 0 characters, but at least 650", "");
  expect_refusal("has 3 characters", "süß");
  expect_refusal("is not UTF-8 text: see line 51", verse("\n") + "caf\xE9 au lait");
  expect_refusal("is not UTF-8 text: see line 51", verse("\n") + "\xE7\x8C");
  expect_refusal("is not UTF-8 text: see line 1", {"a\0b\0", 4});
  expect_refusal("a character that the text lacks: é", verse("\n"), {"--prompt", "é"});
  expect_refusal("--model must be gpt or lstm", verse("\n"), {"--model", "gru"});
  EXPECT_THAT(run_program({"language_model", "--text", folder.path("absent")}).err, HasSubstr("cannot read the file"));
}

TEST(LanguageModels, GiveTheSameLogitsFromTheirMemory) {
  manual_seed(0);
  const NoGradGuard no_grad;
  examples::Gpt gpt(11);
  examples::Lstm lstm(11);
  const Tensor tokens = randint(11, {2, examples::LanguageModel::kContext});
  for (examples::LanguageModel* model : std::array<examples::LanguageModel*, 2>{&gpt, &lstm}) {
    examples::LanguageModel::Memory memory;
    std::vector<Tensor> logits;
    for (const Tensor& part : split(tokens, {5, 1, 1, 30, 26, 1}, 1)) logits.push_back(model->predict(part, memory));
    EXPECT_TRUE(allclose(cat(logits, 1), (*model)(tokens), {.atol = 1e-5}));
  }
}

}  // namespace
}  // namespace kiln
