#pragma once

// For programs that link GoogleMock. No other header includes this one.

#include <gmock/gmock.h>
#include <kiln/gradcheck.h>

#include <ostream>

namespace kiln {

namespace detail {

/// Explains a failure by the worst element.
template <int Order>
class GradientMatcher {
 public:
  using is_gtest_matcher = void;

  explicit GradientMatcher(std::vector<Tensor> inputs, const GradcheckOptions& options = {})
      : inputs_(std::move(inputs)), options_(options) {}

  template <class Function>
  bool MatchAndExplain(const Function& function, std::ostream* explanation) const {
    GradcheckResult result;
    if constexpr (std::is_function_v<Function>) {
      result = check(function);
    } else {
      // GoogleTest adds the const, and a module's forward has none.
      result = check(const_cast<Function&>(function));
    }
    if (explanation != nullptr) *explanation << result;
    return result.passed;
  }

  static void DescribeTo(std::ostream* stream) {
    *stream << (Order == 1 ? "has" : "has second") << " gradients that agree with central differences";
  }
  static void DescribeNegationTo(std::ostream* stream) {
    *stream << "has a wrong " << (Order == 1 ? "gradient" : "second gradient");
  }

 private:
  template <class Function>
  GradcheckResult check(Function& function) const {
    return Order == 1 ? gradcheck(function, inputs_, options_) : gradgradcheck(function, inputs_, options_);
  }

  std::vector<Tensor> inputs_;
  GradcheckOptions options_;
};

}  // namespace detail

/// Matches a function or module that passes `gradcheck`.
///
///     EXPECT_THAT(model, kiln::HasCorrectGradients({images}));
class HasCorrectGradients : public detail::GradientMatcher<1> {
 public:
  using GradientMatcher::GradientMatcher;
};

/// The same for `gradgradcheck`.
class HasCorrectSecondGradients : public detail::GradientMatcher<2> {
 public:
  using GradientMatcher::GradientMatcher;
};

}  // namespace kiln
