#include <kiln/autograd.h>
#include <kiln/ops.h>
#include <kiln/optim/lbfgs.h>

#include <cmath>

#include "dispatch.h"
#include "elementwise/program.h"
#include "optim/line_search.h"
#include "state_reader.h"

namespace kiln::optim {
namespace {

constexpr const char* kOp = "LBFGS";

// These two take contiguous vectors of one type.
double inner(const Tensor& left, const Tensor& right) {
  if (left.dtype() == DType::BFloat16) return inner(left.to(DType::Float32), right.to(DType::Float32));
  return dispatch_float(left.dtype(), [&]<class T> {
    const T* a = array_of(kOp, left).read<T>();
    const T* b = array_of(kOp, right).read<T>();
    const int64_t count = left.numel();
    double total = 0;
#pragma omp simd reduction(+ : total) simdlen(16)
    for (int64_t i = 0; i < count; ++i) total += static_cast<double>(a[i]) * b[i];
    return total;
  });
}

void add_multiple(const Tensor& to, const Tensor& from, double factor) {
  using elementwise::X;
  const Array& total = array_of(kOp, to);
  elementwise::compiled([](X a, X b, X times) {
    return a + (b * times);
  }).run(total, {total, array_of(kOp, from), factor});
}

double largest_size(const Tensor& vector) { return vector.numel() == 0 ? 0 : amax(abs(vector)).item<double>(); }

/// The parameters, or their gradients, as one vector.
Tensor joined(const std::vector<Tensor>& params, bool gradients) {
  std::vector<Tensor> parts;
  for (const Tensor& param : params) {
    const Tensor part = gradients ? param.grad() : param;
    parts.push_back(part.defined() ? part.flatten() : zeros({param.numel()}, {param.dtype()}));
  }
  return cat(parts);
}

void assign(const std::vector<Tensor>& params, const Tensor& vector) {
  int64_t first = 0;
  for (const Tensor& param : params) {
    param.copy_(vector.narrow(0, first, param.numel()).reshape(param.shape()));
    first += param.numel();
  }
}

Hyperparameters hyperparameters_of(const LBFGSOptions& options) {
  require(options.line_search_fn.empty() || options.line_search_fn == "strong_wolfe",
          R"(LBFGS: line_search_fn must be empty or "strong_wolfe", but is "{}")", options.line_search_fn);
  const auto iterations = static_cast<double>(options.max_iter);
  return {{"lr", options.lr},
          {"max_iter", iterations},
          {"max_eval", options.max_eval ? static_cast<double>(*options.max_eval) : std::floor(1.25 * iterations)},
          {"tolerance_grad", options.tolerance_grad},
          {"tolerance_change", options.tolerance_change},
          {"history_size", options.history_size},
          {"strong_wolfe", !options.line_search_fn.empty()},
          {"maximize", options.maximize}};
}

/// An option that is a count.
int64_t whole(double option) { return static_cast<int64_t>(std::min(option, 1e18)); }

}  // namespace

LBFGS::LBFGS(std::vector<Tensor> params, const LBFGSOptions& options)
    : Optimizer(kOp, hyperparameters_of(options), {}) {
  add_param_group(std::move(params));
}

void LBFGS::update(const std::vector<Job>& /*jobs*/) { fail("LBFGS: step needs a closure that computes the loss"); }

void LBFGS::check(const ParamGroup& group) const {
  Optimizer::check(group);
  require(
      param_groups().empty() || (!group.params().empty() && group.params()[0].is_same(param_groups()[0].params()[0])),
      "LBFGS: it takes only one group of parameters");
  require(group["history_size"] >= 1, "LBFGS: history_size must be at least 1, but is {}", group["history_size"]);
  for (const Tensor& param : group.params()) {
    require(param.dtype() == group.params()[0].dtype(),
            "LBFGS: all parameters must have one type, but there are {} and {}", group.params()[0].dtype(),
            param.dtype());
  }
}

void LBFGS::remember(const Tensor& gradient, size_t most) {
  const Tensor change = gradient - gradient_;
  const double product = inner(change, move_);
  // Without curvature along the move, the estimate of the Hessian would not stay positive.
  if (product > 1e-10) history_.push_back({move_, change, product});
  if (history_.size() > most) history_.erase(history_.begin(), history_.end() - static_cast<ptrdiff_t>(most));
}

/// Minus the gradient, times the estimate of the inverse Hessian.
Tensor LBFGS::direction_from(const Tensor& gradient) const {
  Tensor direction = -gradient;
  if (history_.empty()) return direction;
  std::vector<double> shares(history_.size());
  for (size_t i = history_.size(); i-- > 0;) {
    shares[i] = inner(history_[i].of_params, direction) / history_[i].product;
    add_multiple(direction, history_[i].of_gradient, -shares[i]);
  }
  direction *= history_.back().product / inner(history_.back().of_gradient, history_.back().of_gradient);
  for (size_t i = 0; i < history_.size(); ++i) {
    add_multiple(direction, history_[i].of_params,
                 shares[i] - (inner(history_[i].of_gradient, direction) / history_[i].product));
  }
  return direction;
}

Tensor LBFGS::minimize(Closure closure) {
  const ParamGroup& group = param_groups()[0];
  check(group);
  const NoGradGuard no_grad;
  const double sign = group["maximize"] != 0 ? -1 : 1;
  const double least_change = group["tolerance_change"];
  int64_t evaluations = 0;
  Tensor first_loss;
  const auto evaluate = [&] {
    const Tensor loss = closure();
    require(loss.defined() && loss.numel() == 1, "LBFGS: the closure must return the loss, which is one number");
    if (evaluations++ == 0) first_loss = loss;
    return Trial{.loss = sign * loss.item<double>(), .gradient = joined(group.params(), true) * sign};
  };

  Trial here = evaluate();
  // A model that has changed its type starts afresh.
  if (gradient_.defined() && gradient_.dtype() != here.gradient.dtype()) load_shared_state({});
  for (int64_t iteration = 1; iteration <= whole(group["max_iter"]); ++iteration) {
    if (largest_size(here.gradient) <= group["tolerance_grad"]) break;
    const bool is_first = !gradient_.defined();
    if (!is_first) remember(here.gradient, whole(group["history_size"]));
    const Tensor direction = direction_from(here.gradient);
    const Trial start{0, here.loss, inner(here.gradient, direction), here.gradient};
    double step = group["lr"] * (is_first ? std::min(1.0, 1 / sum(abs(here.gradient)).item<double>()) : 1);
    gradient_ = here.gradient;
    move_ = direction * step;
    if (start.slope > -least_change) break;

    const Tensor origin = joined(group.params(), false);
    const auto move_by = [&](double length) { assign(group.params(), origin + direction * length); };
    if (group["strong_wolfe"] != 0) {
      const auto try_step = [&](double length) {
        move_by(length);
        const Trial trial = evaluate();
        return Trial{length, trial.loss, inner(trial.gradient, direction), trial.gradient};
      };
      here = strong_wolfe_search(try_step, start, step,
                                 {whole(group["max_eval"]) - evaluations, least_change / largest_size(direction)});
      step = here.step;
      move_ = direction * step;
    }
    move_by(step);
    if (iteration == whole(group["max_iter"])) break;
    if (group["strong_wolfe"] == 0) here = evaluate();
    const bool has_stalled = largest_size(move_) <= least_change || std::abs(here.loss - start.loss) < least_change;
    if (has_stalled || evaluations >= whole(group["max_eval"])) break;
  }
  return first_loss;
}

StateDict LBFGS::shared_state() const {
  if (!gradient_.defined()) return {};
  StateDict state{{"move", move_}, {"gradient", gradient_}};
  for (size_t i = 0; i < history_.size(); ++i) {
    state[fmt::format("history.{}.params", i)] = history_[i].of_params;
    state[fmt::format("history.{}.gradient", i)] = history_[i].of_gradient;
  }
  return state;
}

void LBFGS::load_shared_state(const StateDict& state) {
  const NoGradGuard no_grad;
  const Tensor model = joined(param_groups()[0].params(), false);
  StateReader reader(kOp, state);
  const auto vector = [&](const std::string& name) {
    return reader.take(name, model.shape()).to(model.dtype()).contiguous().clone();
  };
  const Tensor move = state.empty() ? Tensor() : vector("move");
  const Tensor gradient = state.empty() ? Tensor() : vector("gradient");
  std::vector<Change> history;
  while (reader.contains(fmt::format("history.{}.params", history.size()))) {
    const Tensor of_params = vector(fmt::format("history.{}.params", history.size()));
    const Tensor of_gradient = vector(fmt::format("history.{}.gradient", history.size()));
    history.push_back({of_params, of_gradient, inner(of_gradient, of_params)});
  }
  reader.finish();
  history_ = std::move(history);
  move_ = move;
  gradient_ = gradient;
}

}  // namespace kiln::optim
