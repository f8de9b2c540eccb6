#pragma once

#include <kiln/optim/optimizer.h>

namespace kiln::optim {

struct LBFGSOptions {
  double lr = 1;
  int64_t max_iter = 20;            ///< In one step.
  std::optional<int64_t> max_eval;  ///< Calls of the closure in one step. By default 1.25 times `max_iter`.
  double tolerance_grad = 1e-7;
  double tolerance_change = 1e-9;
  int64_t history_size = 100;
  std::string line_search_fn;  ///< Empty, or "strong_wolfe".
  bool maximize = false;
};

/// Limited-memory BFGS, over one group of parameters of one type. It keeps 2 * `history_size` copies of them.
///
///     optimizer.step([&] {
///       optimizer.zero_grad();
///       Tensor loss = mse_loss(model(x), y);
///       loss.backward();
///       return loss;
///     });
class LBFGS final : public Optimizer {
 public:
  explicit LBFGS(std::vector<Tensor> params, const LBFGSOptions& options = {});

 protected:
  void update(const std::vector<Job>& jobs) override;
  void check(const ParamGroup& group) const override;
  Tensor minimize(Closure closure) override;
  StateDict shared_state() const override;
  void load_shared_state(const StateDict& state) override;

 private:
  /// How the parameters and the gradient changed in one iteration.
  struct Change {
    Tensor of_params;
    Tensor of_gradient;
    double product;
  };

  void remember(const Tensor& gradient, size_t most);
  Tensor direction_from(const Tensor& gradient) const;

  std::vector<Change> history_;  ///< The oldest first.
  // Those of the last iteration, if there was one.
  Tensor move_;
  Tensor gradient_;
};

}  // namespace kiln::optim
