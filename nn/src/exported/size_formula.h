#pragma once

#include <kiln/function_ref.h>

#include <string>
#include <string_view>
#include <vector>

namespace kiln::nn::exported {

/// Arithmetic on the sizes of a program's inputs. Files hold it as SymPy writes it, `Mul(Integer(2), Symbol('s0'))`,
/// and as Python's, `L['x'].size()[0] % 2 == 0`.
class SizeFormula {
 public:
  /// `variable` numbers each symbol, and each source such as `L['x'].size()[0]`. It throws for what it cannot read.
  SizeFormula(std::string_view text, FunctionRef<size_t(const std::string&)> variable);

  /// Truth is 1.
  double operator()(const std::vector<double>& variables) const;
  const std::vector<size_t>& variables() const { return variables_; }
  bool is_variable() const { return terms_.size() == 1 && variables_.size() == 1; }

 private:
  class Parser;

  /// In postfix order. Without a function, it is a variable or a number.
  struct Term {
    double (*function)(double, double) = nullptr;
    double number = 0;
    bool is_variable = false;
  };

  std::vector<Term> terms_;
  std::vector<size_t> variables_;
};

}  // namespace kiln::nn::exported
