#include "attention/mask_map.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/gemm.h"
#include "parallel.h"

namespace kiln::attention {
namespace {

using Cell = MaskMap::Cell;
constexpr int64_t kKeys = MaskMap::kKeys;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

void describe(const uint8_t* mask, int64_t rows, int64_t pitch, int64_t keys, bool /*is_causal*/, Cell* cells) {
  std::vector<uint8_t> all(keys, 1);
  std::vector<uint8_t> any(keys, 0);
  for (; rows > 0; --rows, mask += pitch) {
    std::transform(all.begin(), all.end(), mask, all.begin(), std::bit_and());
    std::transform(any.begin(), any.end(), mask, any.begin(), std::bit_or());
  }
  for (int64_t first = 0; first < keys; first += kKeys) {
    const int64_t count = std::min(kKeys, keys - first);
    *cells++ = {std::count(&all[first], &all[first] + count, 1) == count,
                std::count(&any[first], &any[first] + count, 0) == count ? kInfinity : 0};
  }
}

void describe(const float* mask, int64_t rows, int64_t pitch, int64_t keys, bool is_causal, Cell* cells) {
  std::vector<float> lows(keys, kInfinity);
  std::vector<float> highs(keys, -kInfinity);
  float lowest_top = kInfinity;
  bool is_usual = true;
  for (; rows > 0; --rows, mask += pitch) {
    float top = -kInfinity;
    int unusual = 0;
#pragma omp simd reduction(max : top) reduction(| : unusual)
    for (int64_t key = 0; key < keys; ++key) {
      const float value = mask[key];
      lows[key] = value < lows[key] ? value : lows[key];
      highs[key] = value > highs[key] ? value : highs[key];
      top = value > top ? value : top;
      unusual |= value < kInfinity ? 0 : 1;
    }
    is_usual = is_usual && unusual == 0;
    if (top > -kInfinity) lowest_top = std::min(lowest_top, top);
  }
  for (int64_t first = 0; first < keys && is_usual; first += kKeys, ++cells) {
    const int64_t count = std::min(kKeys, keys - first);
    const float high = *std::max_element(&highs[first], &highs[first] + count);
    cells->is_clear = high == 0 && *std::min_element(&lows[first], &lows[first] + count) == 0;
    // The sums of such terms and the scores are rounded.
    const float rounding = 0x1p-20F * std::max(std::abs(high), std::abs(lowest_top));
    cells->drop = high == -kInfinity ? kInfinity : (is_causal ? 0 : lowest_top - high - rounding);
  }
}

}  // namespace

MaskMap::MaskMap(const Array& mask, bool is_causal) : mask_(mask), values_(mask.read_bytes()) {
  const int64_t axis = mask.rank() - 2;
  const int64_t keys = mask.shape.back();
  Array distinct = mask.without_repeats();
  distinct.shape.back() = keys;
  const int64_t queries = distinct.shape[axis];
  const int64_t blocks = ceil_div(queries, kQueries);
  const int64_t per_block = ceil_div(keys, kKeys);
  const Shape shape = join(distinct.shape.slice(0, axis), {blocks, per_block});
  places_ = Array{.shape = shape, .strides = contiguous_strides(shape)}.expand(
      join(mask.shape.slice(0, axis), {ceil_div(mask.shape[axis], kQueries), per_block}));
  cells_.resize(shape.numel());
  const int64_t pitch = mask.strides[axis];
  parallel_for(shape.numel() / per_block, 4 * kGrain / (keys * std::min(queries, kQueries)),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   const int64_t first = i % blocks * kQueries;
                   const auto describe_as = [&](const auto* values) {
                     describe(values + start_of(distinct, i / blocks) + (first * pitch),
                              std::min(kQueries, queries - first), pitch, keys, is_causal, &cells_[i * per_block]);
                   };
                   mask.dtype == DType::Bool ? describe_as(reinterpret_cast<const uint8_t*>(values_))
                                             : describe_as(reinterpret_cast<const float*>(values_));
                 }
               });
}

void MaskMap::apply(int64_t head, int64_t first_query, int64_t queries, int64_t first_key, const Tile& scores) const {
  int64_t pitch = mask_.strides[mask_.rank() - 2];
  const int64_t start = start_of(mask_, head) + (first_query * pitch) + first_key;
  alignas(64) std::array<float, kQueries * kKeys> by_query;
  alignas(64) std::array<float, kQueries * kKeys> by_key;
  const float* terms = by_query.data();
  if (mask_.dtype == DType::Bool) {
    const auto* visible = reinterpret_cast<const uint8_t*>(values_) + start;
    for (int64_t query = 0; query < (pitch == 0 ? 1 : queries); ++query) {
      std::array<uint8_t, kKeys> row{};
      // The usual length as a constant, so that it is copied without a call.
      std::copy_n(visible + (query * pitch), scores.rows == kKeys ? kKeys : scores.rows, row.begin());
      std::ranges::transform(row, &by_query[query * kKeys], [](uint8_t flag) { return flag != 0 ? 0 : -kInfinity; });
    }
    pitch = pitch == 0 ? 0 : kKeys;
  } else {
    terms = reinterpret_cast<const float*>(values_) + start;
  }
  if (queries < scores.columns) by_key.fill(0);
  gemm::transpose(terms, pitch, queries, scores.rows, by_key.data(), kQueries);
  add_to(scores, by_key.data());
}

}  // namespace kiln::attention
