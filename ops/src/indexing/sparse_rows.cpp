#include "indexing/sparse_rows.h"

#include <algorithm>
#include <numeric>

#include "array_math.h"
#include "elementwise/loops.h"
#include "parallel.h"
#include "pending.h"
#include "profile.h"

namespace kiln {
namespace {

constexpr int64_t kPiece = 4096;

class SparseRows final : public PendingInPieces {
 public:
  SparseRows(const Shape& table, const Array& indices, Array dy, int64_t withheld)
      : table_(table),
        dy_(std::move(dy)),
        band_(std::max<int64_t>(kPiece / table[1], 1)),
        starts_(ceil_div(table[0], band_) + 2) {
    // A counting sort by band, which keeps the order in which a row's terms are added.
    const std::span rows(indices.read<int64_t>(), static_cast<size_t>(indices.numel()));
    for (const int64_t row : rows) starts_[(row / band_) + 2] += row != withheld ? 1 : 0;
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    lookups_.resize(starts_.back());
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i] != withheld) lookups_[starts_[(rows[i] / band_) + 1]++] = {rows[i], i};
    }
    dy_.materialize();
  }

  std::vector<const Array*> inputs() const override { return {&dy_}; }
  bool is_sparse() const override { return true; }

  Array run(bool /*last_use*/) const override {
    const profile::Span span({"embedding", "backward", "kiln:rows"}, table_);
    Array gradient = Array::empty(table_);
    run_into(gradient.write<float>(), {}, [](int64_t, int64_t, const float*) {});
    return gradient;
  }

  void run_into(float* result, std::span<const float* const> /*alongside*/, Consumer consume) const override {
    const int64_t width = table_[1];
    const auto* dy = dy_.read<float>();
    const auto add = elementwise::loops_for(DType::Float32)[static_cast<size_t>(elementwise::Op::Add)];
    parallel_for(ceil_div(table_[0], band_), kGrain / kPiece, [&](int64_t begin, int64_t end) {
      alignas(64) std::array<float, kPiece> room;
      for (int64_t band = begin; band < end; ++band) {
        const int64_t last = std::min((band + 1) * band_, table_[0]) * width;
        // Only a band of one row takes several pieces.
        for (int64_t first = band * band_ * width; first < last; first += kPiece) {
          const int64_t count = std::min(kPiece, last - first);
          float* piece = result == nullptr ? room.data() : result + first;
          std::fill_n(piece, count, 0);
          for (int64_t i = starts_[band]; i < starts_[band + 1]; ++i) {
            const int64_t skipped = first % width;
            float* sum = piece + (lookups_[i].row * width) + skipped - first;
            const float* term = dy + (lookups_[i].source * width) + skipped;
            add(sum, sum, term, term, std::min(width, count));
          }
          for (int64_t i = starts_[band + 1]; band + 1 < end && i < starts_[band + 2]; ++i) {
            for (int64_t k = 0; k < std::min<int64_t>(width, 64); k += 16)
              __builtin_prefetch(dy + (lookups_[i].source * width) + k);
          }
          consume(first, first + count, piece);
        }
      }
    });
  }

 private:
  struct Lookup {
    int64_t row;
    int64_t source;
  };

  Shape table_;
  Array dy_;
  int64_t band_;                 ///< The rows of a piece.
  std::vector<int64_t> starts_;  ///< Of each band's lookups.
  std::vector<Lookup> lookups_;
};

}  // namespace

Array sparse_rows(const Shape& table, const Array& indices, const Array& dy, int64_t withheld) {
  return deferred(table, contiguous_strides(table), DType::Float32,
                  std::make_shared<SparseRows>(table, to_contiguous(indices), to_contiguous(dy), withheld));
}

}  // namespace kiln
