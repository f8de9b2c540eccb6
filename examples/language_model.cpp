// A character-level language model, a GPT or an LSTM, that learns a text file and writes more of it. The models and the
// GPT's key-value cache are in models/language_models.h.

#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>
#include <set>

#include "models/language_models.h"
#include "support/command_line.h"
#include "support/text.h"

using namespace kiln;
using namespace examples;

namespace {

constexpr int64_t kContext = LanguageModel::kContext;
constexpr int64_t kBatch = 16;

struct Flags {
  std::filesystem::path text;
  std::string model = "gpt";
  int64_t steps = 1500;
  uint64_t seed = 0;
  std::string prompt;
  int64_t length = 400;
  double temperature = 0.7;
  bool bf16 = false;
};

/// Each character's place in `alphabet`, which is sorted.
Tensor tokens_of(const std::u32string& text, const std::u32string& alphabet) {
  std::vector<int64_t> tokens;
  for (const char32_t character : text) {
    const auto place = std::ranges::lower_bound(alphabet, character);
    if (place == alphabet.end() || *place != character) {
      throw Error("the prompt has a character that the text lacks: " + bytes_of({character}));
    }
    tokens.push_back(place - alphabet.begin());
  }
  return tensor(tokens);
}

/// Of predicting each token of `windows` [N, L + 1] from those before it.
Tensor loss_on(LanguageModel& model, const Tensor& windows) {
  return cross_entropy(model(windows.slice(1, 0, -1)).flatten(0, 1), windows.slice(1, 1).flatten());
}

void train(LanguageModel& model, const Tensor& tokens, int64_t steps) {
  optim::AdamW optimizer(model.parameters());
  optim::OneCycleLR schedule(optimizer, 8e-3, steps, {.pct_start = 0.1});
  const Tensor windows = tokens.unfold(0, kContext + 1, 1);
  ProgressBar progress("training", steps);
  for (int64_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Tensor loss = loss_on(model, windows[randint(windows.size(0), {kBatch})]);
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    schedule.step();
    progress.update({{"loss", loss.item()}});
  }
}

double bits_per_character(LanguageModel& model, const Tensor& tokens) {
  const Tensor windows = tokens.unfold(0, kContext + 1, kContext);
  double total = 0;
  for (const Tensor& batch : windows.split(kBatch)) total += (loss_on(model, batch) * batch.size(0)).item();
  return total / static_cast<double>(windows.size(0)) / std::log(2);
}

/// Adds tokens to `tokens`. The model reads each one once, until its memory is full and it starts on the latest again.
std::vector<int64_t> sample(LanguageModel& model, std::vector<int64_t> tokens, const Flags& flags) {
  LanguageModel::Memory memory;
  for (int64_t i = 0; i < flags.length; ++i) {
    if (model.is_full(memory)) memory = {};
    const int64_t unread = memory.tensors.empty() ? std::min(std::ssize(tokens), kContext / 2) : 1;
    const Tensor logits = model.predict(tensor(std::vector(tokens.end() - unread, tokens.end())).unsqueeze(0), memory);
    const Tensor last = logits[0][-1].to(DType::Float64);
    tokens.push_back(multinomial(((last - last.amax()) / flags.temperature).softmax(0), 1).item<int64_t>());
  }
  return tokens;
}

void run(const Flags& flags) {
  if (flags.model != "gpt" && flags.model != "lstm") throw Error("--model must be gpt or lstm, but is " + flags.model);
  const std::u32string text = read_text(flags.text);
  const int64_t held_out = std::ssize(text) / 10;
  if (held_out <= kContext) {
    throw Error(flags.text.string() + " has " + std::to_string(text.size()) + " characters, but at least " +
                std::to_string(10 * (kContext + 1)) + " are needed");
  }
  const std::set<char32_t> distinct(text.begin(), text.end());
  const std::u32string alphabet(distinct.begin(), distinct.end());
  const Tensor tokens = tokens_of(text, alphabet);
  const Tensor prompt =
      flags.prompt.empty() ? tokens.slice(0, 0, 1) : tokens_of(characters_of(flags.prompt, "the prompt"), alphabet);

  manual_seed(flags.seed);
  // Without the flag, KILN_AUTOCAST decides.
  const AutocastGuard autocast(flags.bf16 || is_autocast_enabled());
  std::unique_ptr<LanguageModel> model;
  if (flags.model == "gpt") model = std::make_unique<Gpt>(std::ssize(alphabet));
  if (flags.model == "lstm") model = std::make_unique<Lstm>(std::ssize(alphabet));
  train(*model, tokens.slice(0, 0, -held_out), flags.steps);

  const NoGradGuard no_grad;
  model->eval();
  std::u32string written;
  for (const int64_t token : sample(*model, prompt.to_vector<int64_t>(), flags)) written += alphabet[token];
  std::printf("%s\n\ntest bits per character %.3f\n", bytes_of(written).c_str(),
              bits_per_character(*model, tokens.slice(0, -held_out)));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Learns to predict the characters of a text, tests on its last tenth, and writes a sample.");
  Flags flags;
  command_line.add("--text", flags.text, "A file of UTF-8 text", /*required=*/true);
  command_line.add("--model", flags.model, "gpt or lstm");
  command_line.add("--steps", flags.steps, "Training steps");
  command_line.add("--seed", flags.seed, "Seed of the weights, the batches and the sample");
  command_line.add("--prompt", flags.prompt, "How the sample starts");
  command_line.add("--length", flags.length, "Characters to write");
  command_line.add("--temperature", flags.temperature, "Lower gives a likelier sample");
  command_line.add("--bf16", flags.bf16, "Multiply in bfloat16 where this CPU gains from it");
  return command_line.run(argc, argv, [&] { run(flags); });
}
