#pragma once

// For programs that link GoogleMock. No other header includes this one.

#include <gmock/gmock.h>
#include <kiln/gradcheck.h>

#include <ostream>

namespace kiln {

/// Matches a function or module that passes `gradcheck`, and explains a failure by the worst element.
///
///     EXPECT_THAT(model, kiln::HasCorrectGradients({images}));
class HasCorrectGradients {
 public:
  using is_gtest_matcher = void;

  explicit HasCorrectGradients(std::vector<Tensor> inputs, const GradcheckOptions& options = {})
      : inputs_(std::move(inputs)), options_(options) {}

  template <class Function>
  bool MatchAndExplain(const Function& function, std::ostream* explanation) const {
    GradcheckResult result;
    if constexpr (std::is_function_v<Function>) {
      result = gradcheck(function, inputs_, options_);
    } else {
      // GoogleTest adds the const, and a module's forward has none.
      result = gradcheck(const_cast<Function&>(function), inputs_, options_);
    }
    if (explanation != nullptr) *explanation << result;
    return result.passed;
  }

  static void DescribeTo(std::ostream* stream) { *stream << "has gradients that agree with central differences"; }
  static void DescribeNegationTo(std::ostream* stream) { *stream << "has a wrong gradient"; }

 private:
  std::vector<Tensor> inputs_;
  GradcheckOptions options_;
};

}  // namespace kiln
