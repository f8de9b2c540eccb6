// Judges each element twice. Backward in float64 must match the central difference closely, which finds a wrong formula
// even in a small element. Backward in float32 must match it to within float32's rounding, which finds a wrong kernel.

#include <kiln/gradcheck.h>

#include <kiln/functional.h>
#include <algorithm>
#include <cmath>
#include <ostream>
#include <set>

#include "gradcheck/probe.h"
#include "modes.h"

namespace kiln {
namespace autograd {
namespace {

constexpr int kMostJitters = 3;
// Rounding to bfloat16 moves each value by up to 2^-8 of it, which also takes some of them across a kink. Which ones
// differs from point to point, so a miss is tried again at others.
constexpr double kNarrowRtol = 0x1p-4;
constexpr int kMostNarrowJitters = 12;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Place {
  size_t variable;
  int64_t element;
};

struct Finding {
  double analytic;
  double numeric;
  double tolerance;

  double error() const { return std::abs(analytic - numeric); }
  /// Above 1 for a failure.
  double excess() const {
    if (!std::isfinite(error())) return kInfinity;
    return error() == 0 ? 0 : error() / tolerance;
  }
  bool passes() const { return excess() <= 1; }
};

double largest_finite(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

/// The gradients at the probe's current point, and how closely each must match.
class Judge {
 public:
  Judge(Probe& probe, const GradcheckOptions& options)
      : probe_(&probe),
        options_(options),
        narrow_(probe.gradients(false)),
        is_rounded_(modes().narrow_results != narrow_results_),
        wide_(probe.gradients(true)) {
    double narrow_scale = 0;
    for (size_t i = 0; i < wide_.size(); ++i) {
      scales_.push_back(largest_finite(wide_[i]));
      narrow_scale = std::max(narrow_scale, largest_finite(narrow_[i]));
    }
    // A gradient that cancels, like that of a bias before a batch norm, keeps the rounding of the terms that did.
    // Those are about as large as the other gradients or, if all cancel, as the upstream ones.
    const double largest = std::ranges::max(scales_);
    cancelled_scale_ = 0.1 * (largest < 1e-6 * narrow_scale ? 1 : largest);
  }

  /// Whether the function computed anything in bfloat16.
  bool is_rounded() const { return is_rounded_; }

  /// All elements of a small variable. Of a large one a sample, with the largest, the least precise and the most
  /// suspect gradient.
  std::set<int64_t> choose_elements(size_t variable, Generator& random) const {
    const Values& narrow = narrow_[variable];
    const Values& wide = wide_[variable];
    const int64_t count = std::ssize(wide);
    std::set<int64_t> chosen;
    // Floyd's way to draw without repeats.
    for (int64_t last = count - std::min(count, options_.max_elements); last < count; ++last) {
      if (!chosen.insert(random.below(last + 1)).second) chosen.insert(last);
    }
    if (count == 0) return chosen;
    Values gaps(wide.size());
    for (size_t i = 0; i < gaps.size(); ++i) gaps[i] = Finding{narrow[i], wide[i], 1}.excess();
    chosen.insert(std::ranges::max_element(gaps) - gaps.begin());
    chosen.insert(std::ranges::max_element(wide, {}, [](double value) { return std::abs(value); }) - wide.begin());
    if (std::ssize(chosen) < count) chosen.insert(most_suspect(variable, random));
    return chosen;
  }

  struct Verdict {
    Finding finding;
    bool on_kink = false;  ///< Differences say little here, whether they agree or not.
    double steepest = 0;
    bool may_be_rounding = false;  ///< Only the pass in bfloat16 misses.
  };

  Verdict examine(const Place& place) const {
    const Probe::Variable& variable = probe_->variables()[place.variable];
    const double magnitude = std::abs(variable.values[place.element]);
    const double step = options_.eps * (std::isfinite(magnitude) ? std::max(magnitude, variable.typical) : 1);
    const auto slope_over = [&](double length) { return probe_->slope(place.variable, place.element, length); };
    const Slope slope = slope_over(step);
    const Finding formula = compare_formula(place, slope);
    Verdict verdict{.finding = compare(place, slope),
                    .on_kink = std::abs(slope.right - slope.left) > formula.tolerance + slope.noise,
                    .steepest = std::max(std::abs(slope.left), std::abs(slope.right))};
    if (verdict.finding.passes()) return verdict;

    verdict.may_be_rounding = is_rounded_ && formula.passes() && std::isfinite(verdict.finding.error());

    // A shorter step may stay clear of a kink or a pole. It earns no wider tolerance for its noise.
    const Slope near = slope_over((magnitude > 0 ? std::min(step, options_.eps * magnitude) : step) / 16);
    const Finding second = compare(place, {near.left, near.right, std::isfinite(slope.noise) ? slope.noise : 0});
    if (second.passes()) return {second, false, verdict.steepest};

    verdict.on_kink = verdict.on_kink || std::abs(slope.central() - near.central()) > formula.tolerance + near.noise;
    if (!verdict.on_kink && formula.passes()) {
      // float32 may have rounded to the other side of a kink that is more than a step away.
      const Slope far = slope_over(100 * step);
      verdict.on_kink = std::abs(far.right - far.left) > verdict.finding.error() / 2;
    }
    return verdict;
  }

 private:
  /// Finds a fault that a sample would miss: moves many elements at once, and keeps the half whose effect the gradient
  /// predicts worse.
  int64_t most_suspect(size_t variable, Generator& random) const {
    const Probe::Variable& subject = probe_->variables()[variable];
    Values steps;
    for (const double value : subject.values) {
      const double size = std::isfinite(value) ? std::max(std::abs(value), subject.typical) : 0;
      steps.push_back(options_.eps * size * (0.5 + random.uniform()) * (random.below(2) == 0 ? 1 : -1));
    }
    const auto miss = [&](size_t begin, size_t end) {
      Values offsets(steps.size());
      double predicted = 0;
      for (size_t i = begin; i < end; ++i) {
        offsets[i] = steps[i];
        predicted += steps[i] * wide_[variable][i];
      }
      return probe_->change_along(variable, offsets) - predicted;
    };
    size_t begin = 0;
    size_t end = steps.size();
    double whole = miss(begin, end);
    while (end - begin > 1) {
      const size_t middle = (begin + end) / 2;
      const double first = miss(begin, middle);
      const bool in_first = std::abs(first) > std::abs(whole - first);
      (in_first ? end : begin) = middle;
      whole = in_first ? first : whole - first;
    }
    return static_cast<int64_t>(begin);
  }

  Finding compare_formula(const Place& place, const Slope& slope) const {
    const double size = std::abs(slope.central()) + (0.01 * scales_[place.variable]);
    return {wide_[place.variable][place.element], slope.central(), tolerance(size, slope)};
  }

  Finding compare(const Place& place, const Slope& slope) const {
    const double size = std::max({std::abs(slope.central()), scales_[place.variable], cancelled_scale_});
    const Finding kernel{narrow_[place.variable][place.element], slope.central(),
                         tolerance(size, slope) + (is_rounded_ ? kNarrowRtol * size : 0)};
    const Finding formula = compare_formula(place, slope);
    return kernel.passes() && !formula.passes() ? formula : kernel;
  }

  double tolerance(double size, const Slope& slope) const {
    return options_.atol + (options_.rtol * size) + slope.noise;
  }

  Probe* probe_;
  GradcheckOptions options_;
  uint64_t narrow_results_ = modes().narrow_results;
  std::vector<Values> narrow_;
  bool is_rounded_;
  std::vector<Values> wide_;
  Values scales_;
  double cancelled_scale_ = 0;
};

class Check {
 public:
  Check(const detail::GradcheckSubject& subject, const std::vector<Tensor>& inputs, const GradcheckOptions& options)
      : options_(options), random_(Generator(options.seed).fork(0)), probe_(subject, inputs, random_) {}

  GradcheckResult run() {
    const Judge judge(probe_, options_);
    std::vector<Place> open;
    for (size_t variable = 0; variable < probe_.variables().size(); ++variable) {
      for (const int64_t element : judge.choose_elements(variable, random_)) open.push_back({variable, element});
    }
    result_.checked = std::ssize(open);
    open = settle(judge, open, true);
    result_.kinks = std::ssize(open);
    for (int jitters = 1; !open.empty() && result_.passed; ++jitters) {
      probe_.jitter();
      open = settle(Judge(probe_, options_), open, jitters < (judge.is_rounded() ? kMostNarrowJitters : kMostJitters));
    }
    return result_;
  }

 private:
  /// Records a finding for each place, except those that have to be tried at another point, which it returns.
  std::vector<Place> settle(const Judge& judge, const std::vector<Place>& places, bool may_defer) {
    std::vector<Judge::Verdict> verdicts;
    Values steepest(probe_.variables().size());
    for (const Place& place : places) {
      verdicts.push_back(judge.examine(place));
      steepest[place.variable] = std::max(steepest[place.variable], verdicts.back().steepest);
    }
    std::vector<Place> deferred;
    for (size_t i = 0; i < places.size(); ++i) {
      // On a kink any slope in the range of those around it will do, but no other, and no NaN.
      const bool is_plausible = std::abs(verdicts[i].finding.analytic) <= 2 * steepest[places[i].variable];
      if (may_defer && ((verdicts[i].on_kink && is_plausible) || verdicts[i].may_be_rounding)) {
        deferred.push_back(places[i]);
      } else {
        record(places[i], verdicts[i].finding);
      }
    }
    return deferred;
  }

  void record(const Place& place, const Finding& finding) {
    if (finding.excess() <= worst_) return;
    worst_ = finding.excess();
    const Probe::Variable& variable = probe_.variables()[place.variable];
    result_.passed = finding.passes();
    result_.input = variable.name;
    result_.index = index_of(place.element, variable.point.shape);
    result_.analytic = finding.analytic;
    result_.numeric = finding.numeric;
    result_.tolerance = finding.tolerance;
  }

  GradcheckOptions options_;
  Generator random_;
  Probe probe_;
  GradcheckResult result_;
  double worst_ = -1;
};

}  // namespace
}  // namespace autograd

GradcheckResult detail::run_gradcheck(const GradcheckSubject& subject, const Tensors& inputs,
                                      const GradcheckOptions& options) {
  require(options.eps > 0 && options.max_elements > 0,
          "gradcheck: eps and max_elements must be positive, but are {} and {}", options.eps, options.max_elements);
  require(options.atol >= 0 && options.rtol >= 0, "gradcheck: atol and rtol cannot be negative, but are {} and {}",
          options.atol, options.rtol);
  return autograd::Check(subject, inputs, options).run();
}

GradcheckResult detail::run_gradgradcheck(const GradcheckSubject& subject, const Tensors& inputs,
                                          const GradcheckOptions& options) {
  Generator random = Generator(options.seed).fork(1);
  autograd::Probe first(subject, inputs, random);
  first.gradients(false);
  Tensors variables;
  for (const auto& variable : first.variables()) variables.push_back(variable.tensor);

  const auto gradients = [&](Tensors& arguments) {
    Tensors outputs = subject.call(arguments);
    std::erase_if(outputs,
                  [](const Tensor& output) { return !output.defined() || !is_floating_point(output.dtype()); });
    return detail::pull_back(outputs, variables, first.upstream(), {.create_graph = true});
  };
  GradcheckSubject second{gradients, subject.parameters, subject.buffers};
  for (size_t i = 0; i < first.upstream().size(); ++i) {
    second.parameters.emplace_back(fmt::format("the upstream gradient {}", i), first.upstream()[i].requires_grad_());
  }
  return run_gradcheck(second, inputs, options);
}

void detail::refuse_input_count(const char* op, size_t count) {
  fail("{}: the function cannot be called with {} tensors, or does not return a Tensor or a vector of them", op, count);
}

std::string to_string(const GradcheckResult& result) {
  std::string text = fmt::format("gradcheck {} on {} elements", result.passed ? "passed" : "failed", result.checked);
  if (result.kinks > 0) text += fmt::format(" ({} on kinks)", result.kinks);
  if (result.input.empty()) return text;
  return text + fmt::format(
                    ". The worst is {} at {}: backward gives {:.7g} and central differences give {:.7g}, with "
                    "a tolerance of {:.2g}",
                    result.input, result.index, result.analytic, result.numeric, result.tolerance);
}

std::ostream& operator<<(std::ostream& stream, const GradcheckResult& result) { return stream << to_string(result); }

}  // namespace kiln
