#include <kiln/optim/plateau.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "state_reader.h"

namespace kiln::optim {

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options)
    : optimizer_(&optimizer), options_(std::move(options)) {
  require(options_.mode == "min" || options_.mode == "max",
          R"(ReduceLROnPlateau: mode must be "min" or "max", but is "{}")", options_.mode);
  require(options_.threshold_mode == "rel" || options_.threshold_mode == "abs",
          R"(ReduceLROnPlateau: threshold_mode must be "rel" or "abs", but is "{}")", options_.threshold_mode);
  require(options_.factor >= 0 && options_.factor < 1,
          "ReduceLROnPlateau: factor must be at least 0 and below 1, but is {}", options_.factor);
  require(options_.patience >= 0 && options_.cooldown >= 0,
          "ReduceLROnPlateau: patience and cooldown must be at least 0, but are {} and {}", options_.patience,
          options_.cooldown);
  progress_.best = (options_.mode == "min" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

bool ReduceLROnPlateau::is_better(double metric) const {
  const double margin = options_.mode == "min" ? -options_.threshold : options_.threshold;
  const double bar = options_.threshold_mode == "rel" ? progress_.best * (1 + margin) : progress_.best + margin;
  return options_.mode == "min" ? metric < bar : metric > bar;
}

void ReduceLROnPlateau::step(double metric) {
  auto& [best, num_bad_epochs, cooldown_counter, last_epoch] = progress_;
  ++last_epoch;
  ++num_bad_epochs;
  if (is_better(metric)) {
    best = metric;
    num_bad_epochs = 0;
  }
  if (cooldown_counter > 0) {
    --cooldown_counter;
    num_bad_epochs = 0;
  }
  if (num_bad_epochs <= options_.patience) return;
  for (ParamGroup& group : optimizer_->param_groups()) {
    const double lr = std::max(group["lr"] * options_.factor, options_.min_lr);
    if (group["lr"] - lr > options_.eps) group["lr"] = lr;
  }
  cooldown_counter = options_.cooldown;
  num_bad_epochs = 0;
}

StateDict ReduceLROnPlateau::state_dict() const {
  return {{"best", number_entry(progress_.best)},
          {"num_bad_epochs", number_entry(progress_.num_bad_epochs)},
          {"cooldown_counter", number_entry(progress_.cooldown_counter)},
          {"last_epoch", number_entry(progress_.last_epoch)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  StateReader reader("ReduceLROnPlateau", state);
  const Progress loaded{reader.real("best"), reader.count("num_bad_epochs"), reader.count("cooldown_counter"),
                        reader.count("last_epoch")};
  reader.finish();
  require(!std::isnan(loaded.best), "ReduceLROnPlateau: the saved \"best\" is NaN, which no metric improves on");
  progress_ = loaded;
}

}  // namespace kiln::optim
