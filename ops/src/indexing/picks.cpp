#include "indexing/picks.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "parallel.h"

namespace kiln {

void for_each_pick(const Array& part, const Array& whole, const Array& choices, int64_t axis,
                   FunctionRef<void(const Run&)> body) {
  if (part.numel() == 0) return;
  Array front = whole.as_strided(part.shape, whole.strides, 0);
  front.strides[axis] = 0;
  for_each_long_run(std::array<const Array*, 3>{&part, &front, &choices}, body);
}

void for_each_pick_in_turn(const Array& part, const Array& whole, const Array& choices, int64_t axis,
                           FunctionRef<void(const Run&, Share)> body) {
  if (part.numel() == 0) return;
  std::optional<SerialScope> alone;
  if (whole.without_repeats().may_overlap()) alone.emplace();
  // Threads share out the other axis that has room for the most of them, each with a cache line to itself.
  constexpr int64_t kLine = 16;
  constexpr int64_t kFewestPlaces = 16384;  // Fewer stay in the cache, where one thread is as quick.
  int64_t shared = axis;
  int64_t most = 1;
  for (int64_t other = 0; other < part.rank(); ++other) {
    if (other == axis || whole.strides[other] == 0) continue;
    const int64_t room = part.shape[other] / ceil_div(kLine, whole.strides[other]);
    if (room > most) std::tie(shared, most) = std::pair(other, room);
  }
  const int64_t places = whole.shape[axis];
  // Long rows are best left whole.
  constexpr int64_t kLongRow = 256;
  const bool has_long_rows = most >= kLongRow / kLine && whole.strides[axis] >= kLongRow &&
                             choices.without_repeats().numel() == part.shape[axis] && places >= kLongRow;
  if (most == 1 || has_long_rows) {
    // Each thread goes through all of the choices, and acts on those in its own share.
    const bool is_worth_it = part.numel() >= 2 * kGrain && whole.strides[axis] != 0;
    parallel_for(places, is_worth_it ? kFewestPlaces / (has_long_rows ? kLongRow : 1) : places,
                 [&](int64_t begin, int64_t end) {
                   const SerialScope serial;
                   for_each_pick(part, whole, choices, axis, [&](const Run& run) { body(run, {begin, end - begin}); });
                 });
    return;
  }
  const Array all_choices = choices.expand(part.shape);
  const int64_t size = part.shape[shared];
  const std::array steps{part.strides[shared], whole.strides[shared], all_choices.strides[shared]};
  parallel_for(size, std::max(size / most, kGrain / (part.numel() / size)), [&](int64_t begin, int64_t end) {
    const SerialScope serial;
    const auto own = [&](const Array& array) { return array.slice(shared, begin, end - begin); };
    for_each_pick(own(part), whole, own(all_choices), axis, [&](Run run) {
      for (size_t k = 0; k < steps.size(); ++k) run.start[k] += begin * steps[k];
      body(run, {0, places});
    });
  });
}

Array choices_along(const Array& part, int64_t axis) {
  Array choices{.shape = part.shape, .strides = Shape::filled(part.rank(), 0)};
  choices.strides[axis] = 1;
  return choices;
}

}  // namespace kiln
