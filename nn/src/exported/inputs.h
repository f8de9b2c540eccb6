#pragma once

#include <nlohmann/json_fwd.hpp>

#include "exported/size_formula.h"
#include "exported/values.h"

namespace kiln::nn::exported {

/// What a program asks of its inputs. Its graph holds only the branches of Python code that such inputs take.
class Inputs {
 public:
  Inputs() = default;
  /// From the whole model.json. `refuse` hears of each condition that cannot be checked.
  Inputs(const nlohmann::json& program, FunctionRef<void(const std::string&)> refuse);

  /// Throws, with the shape that is expected, unless they fit.
  void check(const Tensors& given) const;

 private:
  /// One size of an input, or the value of an input that is a number.
  struct Size {
    int64_t fixed;
    std::optional<SizeFormula> formula;
    size_t variable;  ///< What conditions call it.
  };
  struct Input {
    std::string name;
    DType dtype;
    bool is_number;
    std::vector<Size> sizes;
  };
  struct Range {
    size_t symbol;
    double least;
    double most;
  };

  std::vector<double> solve(const Tensors& given) const;
  [[noreturn]] void refuse(size_t index, const Tensor& given, const std::vector<double>& values) const;

  std::vector<Input> inputs_;
  size_t variables_ = 0;
  std::vector<Range> ranges_;
  std::vector<std::pair<SizeFormula, std::string>> conditions_;
};

}  // namespace kiln::nn::exported
