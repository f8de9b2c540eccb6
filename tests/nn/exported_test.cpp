// Exported models as modules. exported/write_files.py has their Python code, and the parity cases check their values.

#include <gmock/gmock.h>
#include <kiln/gtest.h>
#include <kiln/kiln.h>

#include <regex>

#include "archive.h"
#include "expect_error.h"
#include "expect_tensor.h"
#include "forced_autocast.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Key;

std::string file(const std::string& name) { return KILN_TESTS_DIR "/nn/exported/" + name; }
nn::ExportedModule model_of(const std::string& name) { return nn::load_exported(file(name + ".pt2")); }
int64_t batches_seen(const nn::Module& model) {
  return model.state_dict().at("body.1.num_batches_tracked").item<int64_t>();
}

class Exported : public testing::Test {
 protected:
  /// A copy of net.pt2 in which `change` has rewritten the members whose names end so.
  std::string changed(const std::string& ending, const std::function<std::string(const std::string&)>& change) const {
    const ZipReader source(file("net.pt2"));
    std::vector<std::string> texts;
    texts.reserve(source.members().size());
    std::vector<ZipContents> members;
    for (const ZipReader::Member& member : source.members()) {
      std::string& text = texts.emplace_back(member.size, '\0');
      source.open(member).read(text.data(), text.size());
      if (member.name.ends_with(ending)) text = change(text);
      members.push_back({member.name, {text}});
    }
    write_zip(folder.path("changed.pt2"), members, false);
    return folder.path("changed.pt2");
  }

  std::string replaced(const std::string& from, const std::string& to, const std::string& ending = "model.json") const {
    return changed(ending, [&](std::string text) { return text.replace(text.find(from), from.size(), to); });
  }

  nn::ExportedModule model = model_of("net");
  const Tensor x = load(file("net.safetensors")).at("input");
  const Tensor in_eval = load(file("net.safetensors")).at("output");
  ScratchFolder folder;
};

TEST_F(Exported, HasPyTorchsNamesAndFlags) {
  EXPECT_THAT(model.named_parameters(),
              testing::ElementsAre(Key("body.0.weight"), Key("body.0.bias"), Key("body.1.weight"), Key("body.1.bias"),
                                   Key("branch.weight"), Key("branch.bias"), Key("head.weight"), Key("head.bias")));
  EXPECT_THAT(model.named_buffers(), testing::Contains(Key("gain")));
  EXPECT_FALSE(model.state_dict().contains("gain"));
  EXPECT_FALSE(model.get_submodule("branch").parameters()[0].requires_grad());
  EXPECT_THAT(nn::summary(model, x),
              AllOf(testing::ContainsRegex(R"(body.1 +BatchNorm2d +\[4, 16, 6, 6\] +32)"), HasSubstr("Net")));
}

TEST_F(Exported, FollowsTheModeOfEachModule) {
  for (const char* name : {"net", "net_decomposed"}) {
    model = model_of(name);
    model.eval();
    EXPECT_TRUE(allclose(model(x), in_eval, {.atol = 1e-6})) << name;
    EXPECT_EQ(batches_seen(model), 0);
    model.get_submodule("body").train();
    EXPECT_TRUE(equal(model(x), model(x)));
    EXPECT_EQ(batches_seen(model), 2);
    EXPECT_TRUE(model.state_dict().at("body.1.running_mean").all().item<bool>());
    model.train();
    EXPECT_FALSE(equal(model(x), model(x)));
    autograd::checkpoint(model, x).sum().backward();
    EXPECT_EQ(batches_seen(model), 5);
  }
  EXPECT_TRUE(allclose(model_of("net_in_eval")(x), in_eval, {.atol = 1e-6}));
}

TEST_F(Exported, TrainsResumesAndIsCloned) {
  model.eval();
  optim::Adam optimizer(model.parameters(), {.lr = 0.01});
  nn::ExportedModule before = nn::clone(model);
  for (int step = 0; step < 10; ++step) {
    optimizer.zero_grad();
    model(x).square().mean().backward();
    optimizer.step();
  }
  EXPECT_LT(model(x).norm().item(), in_eval.norm().item() / 2);
  EXPECT_TRUE(allclose(before(x), in_eval, {.atol = 1e-6}));
  EXPECT_TRUE(equal(model.state_dict().at("branch.weight"), before.state_dict().at("branch.weight")));
  save(model.state_dict(), folder.path("state"));
  before.load_state_dict(load(folder.path("state")));
  EXPECT_TRUE(equal(before(x), model(x)));
  before.to(DType::Float64);
  EXPECT_EQ(before(x.to(DType::Float64)).dtype(), DType::Float64);
}

TEST_F(Exported, PassesGradcheck) {
  EXPECT_THAT(model, HasCorrectGradients({x}));
  model.eval();
  EXPECT_THAT(model, HasCorrectSecondGradients({x}));
}

TEST_F(Exported, MakesItsOwnTensorsInFloat64Too) {
  auto lstm = nn::load_exported(KILN_TESTS_DIR "/parity/cases/programs/lstm.pt2");
  const Tensor input = randn({2, 6, 5});
  const Tensor single = lstm.call({input})[0];
  lstm.to(DType::Float64);
  const Tensor twice = lstm.call({input.to(DType::Float64)})[0];
  EXPECT_EQ(twice.dtype(), DType::Float64);
  EXPECT_TRUE(allclose(twice.to(DType::Float32), single, {.atol = 1e-6}));
}

TEST_F(Exported, RunsUnderAutocastButForBlocksThatTurnItOff) {
  const ForcedAutocast autocast;
  model.eval();
  EXPECT_EQ(model(x).dtype(), DType::BFloat16);
  EXPECT_TRUE(allclose(model(x), in_eval, {.atol = 0.02}));

  const std::vector<Tensor> results = model_of("products").call({randn({3, 3})});
  EXPECT_EQ(results[0].dtype(), DType::Float32);
  EXPECT_EQ(results[1].dtype(), DType::BFloat16);
  EXPECT_TRUE(equal(results[2], results[1] * tensor({0.0F, 1.0F, 1.0F})));
  EXPECT_TRUE(equal(results[3], arange(512).to(DType::Float32)));
}

TEST_F(Exported, RunsAMixtureOfExperts) {
  const StateDict wanted = load(file("mixture.safetensors"));
  const Tensor input = wanted.at("input").clone().requires_grad_();
  const Tensor output = model_of("mixture")(input);
  output.select(-1, 0).sum().backward();
  EXPECT_TRUE(allclose(output, wanted.at("output"), {1e-4, 1e-5}));
  EXPECT_TRUE(allclose(input.grad(), wanted.at("gradient"), {1e-4, 1e-5}));
}

TEST_F(Exported, AlphaDropoutKeepsMeanAndVariance) {
  auto layer = model_of("alpha_dropout");
  manual_seed(0);
  const Tensor input = randn({100'000});
  const Tensor output = layer(input);
  EXPECT_NEAR(output.mean().item(), 0, 0.02);
  EXPECT_NEAR(output.var().item(), 1, 0.02);
  EXPECT_NEAR(((output + 1.0595).abs() < 1e-3).sum().item<int64_t>(), 30'000, 600);
  layer.eval();
  EXPECT_TRUE(equal(layer(input), input));
}

TEST_F(Exported, RefusesAWriteThatWouldNotShow) {
  EXPECT_THAT([] { model_of("stale"); }, testing::ThrowsMessage<Error>(HasSubstr("memory that aten.meshgrid")));
}

TEST_F(Exported, FusesAsHandWrittenCodeDoes) {
  model.eval();
  const NoGradGuard no_grad;
  model(x);
  profiler::start();
  model(x);
  profiler::stop();
  EXPECT_FALSE(std::regex_search(profiler::table(), std::regex("\n(relu|add|batch_norm) +forward")))
      << profiler::table();
}

TEST_F(Exported, TakesAShapeLimitAndHooksOfItsOwn) {
  model.set_shape_limit(2);
  for (const int64_t batch : {1, 2, 3}) model.call({x.slice(0, 0, batch)});
  EXPECT_EQ(model.shapes_held(), 2);
  model.register_forward_hook([](nn::Module&, const Tensor&, const Tensor& y) { return y * 0; });
  EXPECT_FALSE(model.call({x})[0].any().item<bool>());
  model.get_submodule("head").register_forward_pre_hook([](nn::Module&, const Tensor&) {});
  EXPECT_ERROR("\"head\" is inside an exported model", model(x));
}

TEST_F(Exported, NamesWhatItExpectsOfItsInputs) {
  EXPECT_ERROR("input 0 (x) must have shape [4, 3, 6, 6], but has [4, 3, 6, 5]", model(x.slice(3, 1)));
  EXPECT_ERROR("must have shape [*, 3, 6, 6]", model(x[0]));
  EXPECT_ERROR("at most 64 in place of 68", model(x.repeat({17, 1, 1, 1})));
  EXPECT_ERROR("must be float32, but is int64", model(x.to(DType::Int64)));
  EXPECT_ERROR("takes 1 inputs, but got 2", model.call({x, x}));
  EXPECT_ERROR("undefined", model(Tensor()));

  model = model_of("pairs");
  const std::vector<Tensor> results = model.call({ones({4, 3}), ones({2, 3})});
  EXPECT_VALUES(results.at(0), 11, 11, 11, 11, 11, 11);
  EXPECT_FALSE(results.at(1).defined());
  EXPECT_VALUES(results.at(2), 2);
  EXPECT_ERROR("must have shape [4, 3], but has [5, 3]", model.call({ones({5, 3}), ones({2, 3})}));
  EXPECT_ERROR("use call", model(x));

  // Only one side of an `if` is in the graph.
  model = model_of("branches");
  EXPECT_VALUES(model(zeros({3})), 1, 1, 1);
  EXPECT_ERROR("% 3) == 0, but their shapes are [4]", model(zeros({4})));
}

TEST_F(Exported, ListsAllThatKilnLacks) {
  EXPECT_THAT([] { model_of("lacking"); },
              testing::ThrowsMessage<Error>(AllOf(
                  HasSubstr("aten.embedding.default: this value of the argument scale_grad_by_freq, in 0 (Embedding)"),
                  HasSubstr("aten.fft_rfft.default, in 1 (Spectrum)"), HasSubstr("aten.cummax.default, in 1"))));
  EXPECT_ERROR("the argument novelty, in body.0 (Conv2d)",
               nn::load_exported(replaced(R"({"name": "weight")",
                                          R"({"name": "novelty", "arg": {"as_int": 1}}, {"name": "weight")")));
}

TEST_F(Exported, AdvisesOnOtherFiles) {
  const auto archive = [&](const std::vector<std::string>& names) {
    std::vector<ZipContents> members(names.size());
    for (size_t i = 0; i < names.size(); ++i) members[i].name = "top/" + names[i];
    write_zip(folder.path("other"), members, false);
    return folder.path("other");
  };
  EXPECT_ERROR("Update Kiln", nn::load_exported(replaced(R"("major": 8)", R"("major": 9)")));
  EXPECT_ERROR("TorchScript", nn::load_exported(archive({"data.pkl", "constants.pkl"})));
  EXPECT_ERROR("AOTInductor", nn::load_exported(archive({"archive_format", "data/aotinductor/model/a.so"})));
  EXPECT_ERROR("holds no graph", nn::load_exported(file("checkpoint.pt")));
  EXPECT_ERROR("nn::load_exported reads those", load(file("net.pt2")));
  EXPECT_ERROR("not a zip archive", nn::load_exported(file("net.safetensors")));
}

TEST_F(Exported, RefusesADamagedFile) {
  EXPECT_ERROR("lies outside",
               nn::load_exported(changed("weight_0", [](const std::string& text) { return text.substr(4); })));
  EXPECT_ERROR("nested deeper",
               nn::load_exported(changed("model.json", [](const auto&) { return std::string(999, '['); })));
  EXPECT_ERROR("does not define", nn::load_exported(replaced(R"({"name": "conv2d"})", R"({"name": "other"})")));
  // Whatever a number is changed to, the file is refused or runs.
  manual_seed(0);
  for (int draw = 0; draw < 100; ++draw) {
    const std::string path = changed(draw % 4 == 0 ? "config.json" : "model.json", [](std::string text) {
      const size_t place = text.find_first_of("0123456789", default_generator().below(std::ssize(text)));
      return place == std::string::npos
                 ? text
                 : text.replace(place, 1, std::array{"0", "-3", "7", "4611686018427387904"}[place % 4]);
    });
    try {
      nn::load_exported(path).call({x});
    } catch (const Error& error) {
      EXPECT_STRNE(error.what(), "");
    }
  }
}

}  // namespace
}  // namespace kiln
