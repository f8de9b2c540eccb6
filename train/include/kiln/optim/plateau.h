#pragma once

#include <kiln/optim/optimizer.h>

namespace kiln::optim {

struct ReduceLROnPlateauOptions {
  std::string mode = "min";  ///< Or "max".
  double factor = 0.1;
  int64_t patience = 10;
  double threshold = 1e-4;
  std::string threshold_mode = "rel";  ///< Or "abs".
  int64_t cooldown = 0;
  double min_lr = 0;
  double eps = 1e-8;
};

/// Multiplies the learning rates by `factor` when a metric has not improved for more than `patience` steps. The
/// optimizer must stay where it is meanwhile.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options = {});

  /// NaN counts as no improvement.
  void step(double metric);
  int64_t last_epoch() const { return progress_.last_epoch; }
  std::vector<double> get_last_lr() const { return optimizer_->learning_rates(); }

  /// The counters and the best metric. The learning rates are part of the optimizer's state.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  struct Progress {
    double best = 0;
    int64_t num_bad_epochs = 0;
    int64_t cooldown_counter = 0;
    int64_t last_epoch = 0;
  };

  bool is_better(double metric) const;

  Optimizer* optimizer_;
  ReduceLROnPlateauOptions options_;
  Progress progress_;
};

}  // namespace kiln::optim
