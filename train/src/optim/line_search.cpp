#include "optim/line_search.h"

#include <algorithm>
#include <cmath>

namespace kiln::optim {
namespace {

constexpr double kLeastDecrease = 1e-4;
constexpr double kFlatEnough = 0.9;

/// The minimum of the cubic through both, kept between the bounds. Their middle if it has none.
double cubic_minimum(const Trial& a, const Trial& b, double low, double high) {
  const double bend = a.slope + b.slope - (3 * (a.loss - b.loss) / (a.step - b.step));
  const double root = std::copysign(std::sqrt((bend * bend) - (a.slope * b.slope)), b.step - a.step);
  const double step = b.step - ((b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + (2 * root)));
  return std::isnan(step) ? (low + high) / 2 : std::clamp(step, low, high);
}

class Search {
 public:
  Search(FunctionRef<Trial(double)> evaluate, const Trial& start, const SearchLimits& limits)
      : evaluate_(evaluate), start_(&start), limits_(limits) {}

  /// Takes longer and longer steps until it has passed a minimum.
  Trial widen(double first_step) {
    Trial previous = *start_;
    Trial trial = evaluate_(first_step);
    for (; retries_ < limits_.most_retries; ++retries_) {
      if (!decreases(trial) || (retries_ > 1 && trial.loss >= previous.loss)) return narrow(previous, trial);
      if (is_flat(trial)) return trial;
      if (trial.slope >= 0) return narrow(previous, trial);
      const double next =
          cubic_minimum(previous, trial, trial.step + (0.01 * (trial.step - previous.step)), 10 * trial.step);
      previous = std::exchange(trial, evaluate_(next));
    }
    return trial.loss < start_->loss ? trial : *start_;
  }

 private:
  /// False for a loss that is NaN, so that the search backs away from it.
  bool decreases(const Trial& trial) const {
    return trial.loss <= start_->loss + (kLeastDecrease * trial.step * start_->slope);
  }
  bool is_flat(const Trial& trial) const { return std::abs(trial.slope) <= -kFlatEnough * start_->slope; }

  /// A minimum lies between the two.
  Trial narrow(Trial best, Trial other) {
    if (other.loss < best.loss) std::swap(best, other);
    bool was_near_an_end = false;
    for (; retries_ < limits_.most_retries && std::abs(best.step - other.step) >= limits_.shortest; ++retries_) {
      const double low = std::min(best.step, other.step);
      const double high = std::max(best.step, other.step);
      const double margin = 0.1 * (high - low);
      double step = cubic_minimum(best, other, low, high);
      // A step near an end gains little, so it is allowed only once in a row.
      was_near_an_end = !was_near_an_end && step > low && step < high && std::min(step - low, high - step) < margin;
      if (!was_near_an_end) step = std::clamp(step, low + margin, high - margin);

      Trial trial = evaluate_(step);
      if (!decreases(trial) || trial.loss >= best.loss) {
        other = std::move(trial);
        if (other.loss < best.loss) std::swap(best, other);
      } else if (is_flat(trial)) {
        return trial;
      } else {
        if (trial.slope * (other.step - best.step) >= 0) other = best;
        best = std::move(trial);
      }
    }
    return best;
  }

  FunctionRef<Trial(double)> evaluate_;
  const Trial* start_;
  SearchLimits limits_;
  int64_t retries_ = 0;
};

}  // namespace

Trial strong_wolfe_search(FunctionRef<Trial(double)> evaluate, const Trial& start, double first_step,
                          const SearchLimits& limits) {
  return Search(evaluate, start, limits).widen(first_step);
}

}  // namespace kiln::optim
