#pragma once

#include <kiln/scoped.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace kiln {

struct ProgressOptions {
  /// The steps that were done before, as in a resumed epoch.
  int64_t initial = 0;
  bool disable = false;
};

/// Shows steps, values, rate and time left on standard error: as a bar on a terminal, else as a plain line at each
/// tenth of the way.
class ProgressBar : Scoped {
 public:
  ProgressBar(std::string title, int64_t total, const ProgressOptions& options = {});
  ~ProgressBar();

  /// Counts one step: `bar.update({{"loss", loss.item()}})`. Each value is shown as its mean since the last display.
  void update(std::initializer_list<std::pair<std::string_view, double>> values = {});

 private:
  class Display;
  std::unique_ptr<Display> display_;
};

}  // namespace kiln
