#include <kiln/progress.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <optional>
#include <vector>

#include "log.h"
#include "require.h"

// In place of indicators' own measure of text, which changes the process's locale and throws if LANG names one that is
// not installed. This one counts UTF-8 characters.
#define INDICATORS_DISPLAY_WIDTH
namespace unicode {
static int display_width(const std::string& text) {
  return static_cast<int>(std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
}
}  // namespace unicode
#include <indicators/progress_bar.hpp>

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kRedrawInterval = std::chrono::milliseconds(200);
constexpr int64_t kPlainLines = 10;
constexpr size_t kBarWidth = 12;

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

class ProgressBar::Display : Scoped {
 public:
  Display(std::string title, int64_t total, int64_t initial)
      : title_(std::move(title)), total_(total), initial_(initial), done_(initial) {
    if (isatty(STDERR_FILENO) == 0) return;
    namespace option = indicators::option;
    bar_.emplace(option::PrefixText{title_ + " "}, option::BarWidth{kBarWidth},
                 option::MaxProgress{static_cast<size_t>(total)}, option::Stream{std::cerr});
  }

  // A bar that stopped short still has its line to end.
  ~Display() {
    if (bar_ && done_ > initial_ && !bar_->is_completed()) std::cerr << '\n';
  }

  void add(std::string_view name, double value) {
    auto mean = std::ranges::find(means_, name, &Mean::name);
    if (mean == means_.end()) mean = means_.insert(mean, {std::string(name)});
    mean->sum += value;
    ++mean->count;
  }

  void advance() {
    if (done_ == total_) return;
    ++done_;
    const Clock::time_point now = Clock::now();
    const bool is_due = bar_ ? now >= next_redraw_ : done_ * kPlainLines / total_ > (done_ - 1) * kPlainLines / total_;
    if (!is_due && done_ < total_) return;
    const std::string text = status(std::chrono::duration<double>(now - start_).count());
    if (bar_) {
      bar_->set_option(indicators::option::PostfixText{text + "\033[K"});  // Erases the rest of a longer line.
      bar_->set_progress(static_cast<size_t>(done_));
    } else {
      std::cerr << fmt::format("{}  {}\n", title_, text);
    }
    means_.clear();
    next_redraw_ = now + kRedrawInterval;
  }

 private:
  struct Mean {
    std::string name;
    double sum = 0;
    double count = 0;
  };

  std::string status(double seconds) const {
    std::string text = fmt::format("{}/{}", done_, total_);
    for (const Mean& mean : means_) text += fmt::format("  {} {:#.4g}", mean.name, mean.sum / mean.count);
    const double rate = static_cast<double>(done_ - initial_) / std::max(seconds, 1e-9);
    const std::string time = done_ == total_ ? "in " + clock_time(seconds)
                                             : clock_time(static_cast<double>(total_ - done_) / rate) + " left";
    return fmt::format("{}  {:.{}f} steps/s  {}", text, rate, rate < 10 ? 2 : 1, time);
  }

  std::string title_;
  int64_t total_;
  int64_t initial_;
  int64_t done_;
  std::vector<Mean> means_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_redraw_ = start_;
  std::optional<indicators::ProgressBar> bar_;
};

ProgressBar::ProgressBar(std::string title, int64_t total, const ProgressOptions& options) {
  require(options.initial >= 0 && options.initial <= total,
          "ProgressBar: initial must be from 0 to the total, but they are {} and {}", options.initial, total);
  if (!options.disable && logging::is_first_rank())
    display_ = std::make_unique<Display>(std::move(title), total, options.initial);
}

ProgressBar::~ProgressBar() = default;

void ProgressBar::update(std::initializer_list<std::pair<std::string_view, double>> values) {
  if (!display_) return;
  for (const auto& [name, value] : values) display_->add(name, value);
  display_->advance();
}

}  // namespace kiln
