#pragma once

#include <gtest/gtest.h>
#include <kiln/ops.h>

#include <functional>
#include <string>
#include <vector>

/// One row for each operator and set of options. operator_table_test.cpp runs every row through every check.
namespace kiln::table {

/// Makes one argument. Its gradient is checked if it requires one.
using Input = std::function<Tensor()>;

Input normal(const Shape& shape);
Input uniform(const Shape& shape, double low, double high);
/// Whole numbers from -2 to 2, times `scale`, so that kinks and ties are hit.
Input coarse(const Shape& shape, double scale = 1);
Input labels(const Shape& shape, int64_t classes);
Input without_grad(Input input);

/// A call reads each argument once, since that may hand over the last handle to it.
class Arguments {
 public:
  Arguments(std::vector<Tensor>& tensors, bool hands_over) : tensors_(&tensors), hands_over_(hands_over) {}

  /// Undefined past the last one, so that one call serves with and without an optional argument.
  Tensor operator[](size_t index) const;

 private:
  std::vector<Tensor>* tensors_;
  bool hands_over_;
};

struct BadCall {
  std::string message;
  std::function<void(Arguments)> call;
};

struct Row {
  std::string name;
  std::vector<Input> inputs;
  std::function<Tensor(Arguments)> call;
  std::vector<BadCall> bad_calls;
};

inline void PrintTo(const Row& row, std::ostream* stream) { *stream << row.name; }

class Operator : public testing::TestWithParam<Row> {};

}  // namespace kiln::table

/// A call, written as an expression of the arguments `x[0]`, `x[1]`, ...
#define CALL(...) [=]([[maybe_unused]] ::kiln::table::Arguments x) { return __VA_ARGS__; }

#define OPERATOR_ROWS(family, rows) \
  INSTANTIATE_TEST_SUITE_P(family, Operator, ::testing::ValuesIn(rows), ::testing::PrintToStringParamName())
