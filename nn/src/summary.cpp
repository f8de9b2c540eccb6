#include <kiln/autograd.h>
#include <kiln/nn/summary.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "eval_scope.h"
#include "inspection.h"
#include "shapes.h"

namespace kiln::nn {
namespace {

using Outputs = std::unordered_map<const Module*, Shape>;

int64_t count(const std::vector<Tensor>& tensors, bool only_trainable = false) {
  int64_t total = 0;
  for (const Tensor& tensor : tensors) total += !only_trainable || tensor.requires_grad() ? tensor.numel() : 0;
  return total;
}

std::string grouped(int64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string table(Module& model, const Outputs& outputs) {
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows{{"Module", "Type", outputs.empty() ? "" : "Output", "Parameters", "Trainable"}};
  for (const auto& [name, module] : model.named_modules()) {
    const auto output = outputs.find(module);
    const std::vector<Tensor> parameters = module->parameters();
    rows.push_back({name.empty() ? "(all)" : name, type_name(*module),
                    output == outputs.end() ? "" : to_string(output->second), grouped(count(parameters)),
                    grouped(count(parameters, true))});
  }
  std::array<size_t, 5> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].empty() ? 0 : row[i].size() + 2);
  }
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("{:<{}}{:<{}}{:<{}}{:>{}}{:>{}}\n", row[0], widths[0], row[1], widths[1], row[2], widths[2],
                        row[3], widths[3] - 2, row[4], widths[4]);
  }
  return text;
}

}  // namespace

std::string summary(Module& model) { return table(model, {}); }

std::string summary(Module& model, const Tensor& example) {
  Outputs outputs;
  const auto see = [&](const Module& module, const Tensor& output) {
    if (output.defined()) outputs.try_emplace(&module, output.shape());
  };
  const EvalScope eval(model);
  const NoGradGuard no_grad;
  const CallObserver observer(see);
  model(example.clone());
  return table(model, outputs);
}

}  // namespace kiln::nn
