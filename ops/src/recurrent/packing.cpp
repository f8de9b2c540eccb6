#include "recurrent/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "array_math.h"
#include "parallel.h"

namespace kiln::recurrent {
namespace {

constexpr int64_t kMostSteps = 64;
// Each piece makes a pass over the weights' gradients, which costs more than a few rows of padding.
constexpr int64_t kFewestSteps = 8;
constexpr int64_t kBatchSizes = 8;

int64_t power_of_two_within(int64_t count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count)));
}

}  // namespace

Packing::Packing(int64_t steps, int64_t batch, const Array& lengths, bool reverse, bool is_exact)
    : batch_(batch), order_(batch), last_rows_(batch) {
  std::vector<int64_t> sorted(batch, steps);
  std::iota(order_.begin(), order_.end(), 0);
  if (lengths.defined()) {
    const Array dense = to_contiguous(lengths);
    const auto* given = dense.read<int64_t>();
    std::ranges::stable_sort(order_, std::greater(), [&](int64_t sequence) { return given[sequence]; });
    std::ranges::transform(order_, sorted.begin(), [&](int64_t sequence) { return given[sequence]; });
  }
  fills_all_ = sorted.back() == steps;
  cut(sorted, is_exact);
  if (fills_all_ && !reverse) {
    std::iota(last_rows_.begin(), last_rows_.end(), rows_ - batch);
    return;
  }
  places_.reserve(rows_);
  for (int64_t step = 0; const Piece& piece : pieces_) {
    for (const int64_t end = step + piece.steps; step < end; ++step) {
      for (int64_t rank = 0; rank < piece.batch; ++rank) {
        const int64_t left = sorted[rank] - 1 - step;
        if (left == 0) last_rows_[rank] = std::ssize(places_);
        has_padding_ = has_padding_ || left < 0;
        places_.push_back(left < 0 ? kPadding : ((reverse ? left : step) * batch) + order_[rank]);
      }
    }
  }
}

void Packing::cut(const std::vector<int64_t>& sorted_lengths, bool is_exact) {
  const int64_t unit = is_exact ? 1 : ceil_div(batch_, kBatchSizes);
  const int64_t longest = sorted_lengths.front();
  for (int64_t step = 0; step < longest;) {
    const int64_t running = std::ranges::lower_bound(sorted_lengths, step, std::greater()) - sorted_lengths.begin();
    const int64_t full_units = (running - 1) / unit * unit;
    const int64_t until_fewer = sorted_lengths[full_units] - step;
    const int64_t most = is_exact ? 1 : std::min(std::clamp(until_fewer, kFewestSteps, kMostSteps), longest - step);
    const int64_t steps = fills_all_ ? most : power_of_two_within(most);
    pieces_.push_back({rows_, steps, std::min(full_units + unit, batch_)});
    rows_ += steps * pieces_.back().batch;
    step += steps;
  }
}

Array Packing::pack(const Array& sequences, bool marks) const {
  const int64_t size = sequences.shape[2];
  if (is_identity()) return to_contiguous(sequences).reshape({rows_, size});
  const Array from = sequences.strides[2] == 1 ? sequences : to_contiguous(sequences);
  const int64_t width = size + (marks ? 1 : 0);
  Array packed = Array::empty({rows_, width});
  const auto* in = from.read<float>();
  auto* out = packed.write<float>();
  parallel_for(rows_, ceil_div(kGrain, width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t place = places_[row];
      float* to = out + (row * width);
      if (place == kPadding) {
        std::fill_n(to, size, 0.0F);
      } else {
        std::copy_n(in + (place / batch_ * from.strides[0]) + (place % batch_ * from.strides[1]), size, to);
      }
      if (marks) to[size] = place == kPadding ? 1 : 0;
    }
  });
  return packed;
}

void Packing::unpack(const Array& packed, const Array& sequences) const {
  if (!fills_all_) fill(sequences, 0);
  const int64_t size = sequences.shape[2];
  const auto* in = packed.read<float>();
  auto* out = sequences.write<float>();
  parallel_for(rows_, ceil_div(kGrain, size), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t place = is_identity() ? row : places_[row];
      if (place != kPadding) std::copy_n(in + (row * packed.shape[1]), size, out + (place * size));
    }
  });
}

void Packing::sort(const Array& states, const Array& sorted) const {
  const Array from = to_contiguous(states);
  const int64_t size = from.shape[1];
  for (int64_t rank = 0; rank < batch_; ++rank) {
    std::copy_n(from.read<float>() + (sequence(rank) * size), size, sorted.write<float>() + (rank * size));
  }
}

void Packing::unsort(const Array& rows, const Array& states, FunctionRef<int64_t(int64_t)> row_of) const {
  const int64_t size = states.shape[1];
  for (int64_t rank = 0; rank < batch_; ++rank) {
    std::copy_n(rows.read<float>() + (row_of(rank) * size), size, states.write<float>() + (sequence(rank) * size));
  }
}

}  // namespace kiln::recurrent
