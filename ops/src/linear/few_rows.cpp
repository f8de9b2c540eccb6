// A linear layer in training whose weights outweigh its batch. In all three passes, and in the optimizer's, each thread
// keeps to the same rows of the weights, where they lie. oneDNN copies them, and passes them between the cores.

#include "array_math.h"
#include "kernels/gemm.h"
#include "kernels/partial_sums.h"
#include "linear/product.h"
#include "pending.h"
#include "profile.h"

namespace kiln::product {
namespace {

constexpr int64_t kLargestBlock = 96;

/// The sizes of y [rows, outputs] = x [rows, inputs] times the transpose of the weights [outputs, inputs].
struct Sizes {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;

  double flops() const { return 2.0 * static_cast<double>(rows * inputs * outputs); }
  Partition partition() const { return {outputs, ceil_div(kGrain, inputs) / 4}; }

  /// Calls `body(first, count, lookahead)` for blocks of the weights' rows, each with the next one to fetch.
  void in_blocks(const float* weights, int64_t begin, int64_t end, int64_t block,
                 FunctionRef<void(int64_t, int64_t, Lookahead*)> body) const {
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      Lookahead next = gemm::lookahead(count * rows * inputs);
      next.add(weights, (first + count) * inputs, std::min(block, end - first - count) * inputs);
      body(first, count, &next);
    }
  }
  int64_t block() const { return std::clamp<int64_t>(32768 / inputs / 24 * 24, inputs > 4096 ? 8 : 24, kLargestBlock); }
};

/// It waits for the optimizer, whose pass is bound by memory and hides behind these multiplications.
class WeightGradient final : public PendingInPieces {
 public:
  WeightGradient(Array x, Array dy) : x_(std::move(x)), dy_(std::move(dy)) {
    x_.materialize();
    dy_.materialize();
  }

  std::vector<const Array*> inputs() const override { return {&x_, &dy_}; }

  Array run(bool /*last_use*/) const override {
    Array dw = Array::empty({dy_.shape[1], x_.shape[1]});
    run_into(dw.write<float>(), {}, [](int64_t, int64_t, const float*) {});
    return dw;
  }

  void run_into(float* result, std::span<const float* const> alongside, Consumer consume) const override {
    multiply(result, false, alongside, consume);
  }

  bool add_to(float* total) const override {
    multiply(total, true, {}, [](int64_t, int64_t, const float*) {});
    return true;
  }

 private:
  void multiply(float* result, bool adds, std::span<const float* const> alongside, Consumer consume) const {
    const Sizes s{x_.shape[0], x_.shape[1], dy_.shape[1]};
    const auto* in = x_.read<float>();
    const auto* gradient = dy_.read<float>();
    const profile::Span span({"linear", "backward weights", "kiln:few rows"}, x_.shape, s.flops());
    // The blocks of the result, the weights and the optimizer's state share the second-level cache with x.
    const int64_t block = round_up(std::clamp<int64_t>(12288 / s.inputs, 1, kLargestBlock), 6);
    s.partition().run([&](int64_t /*part*/, int64_t begin, int64_t end) {
      std::array<float, kLargestBlock * kRowsThatRepayACopy> transposed;
      s.in_blocks(result, begin, end, block, [&](int64_t first, int64_t count, Lookahead* next) {
        for (const float* other : alongside) next->add(other, first * s.inputs, count * s.inputs);
        gemm::transpose(gradient + first, s.outputs, s.rows, count, transposed.data(), s.rows);
        gemm::multiply({.rows = count,
                        .columns = s.inputs,
                        .depth = s.rows,
                        .a = transposed.data(),
                        .a_rows = {s.rows},
                        .b = in,
                        .b_step = s.inputs,
                        .c = result + (first * s.inputs),
                        .c_rows = {s.inputs},
                        .accumulate = adds,
                        .lookahead = next});
        consume(first * s.inputs, (first + count) * s.inputs, result + (first * s.inputs));
      });
    });
  }

  Array x_;
  Array dy_;
};

}  // namespace

Array times_transposed(const char* direction, const Array& x, const Array& weight, const Array& bias) {
  const Sizes s{x.shape[0], x.shape[1], weight.shape[0]};
  const auto* in = x.read<float>();
  const auto* weights = weight.read<float>();
  const auto* offsets = bias.read<float>();
  const profile::Span span({"linear", direction, "kiln:few rows"}, x.shape, s.flops());
  Array y = Array::empty({s.rows, s.outputs});
  auto* out = y.write<float>();
  s.partition().run([&](int64_t /*part*/, int64_t begin, int64_t end) {
    const int64_t width = std::min(gemm::panel_width(), round_up(s.rows, 8));
    const Buffer panels = Buffer::floats(s.inputs * round_up(s.rows, width));
    for (int64_t row = 0; row < s.rows; row += width) {
      gemm::transpose(in + (row * s.inputs), s.inputs, std::min(width, s.rows - row), s.inputs,
                      panels.data<float>() + (row * s.inputs), width);
    }
    const Buffer transposed = Buffer::floats((end - begin) * s.rows);
    s.in_blocks(weights, begin, end, s.block(), [&](int64_t first, int64_t count, Lookahead* next) {
      float* sums = transposed.data<float>() + ((first - begin) * s.rows);
      for (int64_t i = 0; i < count; ++i) {
        std::fill_n(sums + (i * s.rows), s.rows, offsets == nullptr ? 0 : offsets[first + i]);
      }
      gemm::multiply({.rows = count,
                      .columns = s.rows,
                      .depth = s.inputs,
                      .a = weights + (first * s.inputs),
                      .a_rows = {s.inputs},
                      .b = panels.data<float>(),
                      .b_step = width,
                      .b_panel = s.inputs * width,
                      .c = sums,
                      .c_rows = {s.rows},
                      .accumulate = true,
                      .lookahead = next});
    });
    gemm::transpose(transposed.data<float>(), s.rows, end - begin, s.rows, out + begin, s.outputs);
  });
  return y;
}

Array times(const char* direction, const Array& x, const Array& weight, const Array& bias) {
  const Sizes s{x.shape[0], weight.shape[1], x.shape[1]};
  const auto* in = x.read<float>();
  const auto* offsets = bias.read<float>();
  const auto* weights = weight.read<float>();
  const profile::Span span({"linear", direction, "kiln:few rows"}, x.shape, s.flops());
  const Partition partition = s.partition();
  const PartialSums sums(partition, s.rows * s.inputs);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    s.in_blocks(weights, begin, end, std::max(s.block(), s.rows / 2),
                [&](int64_t first, int64_t count, Lookahead* next) {
                  gemm::multiply({.rows = s.rows,
                                  .columns = s.inputs,
                                  .depth = count,
                                  .a = in + first,
                                  .a_rows = {s.outputs},
                                  .b = weights + (first * s.inputs),
                                  .b_step = s.inputs,
                                  .c = sums.of(part),
                                  .c_rows = {s.inputs},
                                  .accumulate = first > begin,
                                  .lookahead = next,
                                  .bias = part == 0 ? offsets : nullptr});
                });
  });
  Array y = Array::empty({s.rows, s.inputs});
  sums.add_into(y.write<float>());
  return y;
}

Array pending_outer_product(const Array& left, const Array& right) {
  const Shape shape{left.shape[1], right.shape[1]};
  // Waiting must not take more memory than the result, as it would for a slice of something large.
  const auto own = [](const Array& rows) { return rows.covers_storage() ? rows : clone(rows); };
  return deferred(shape, contiguous_strides(shape), right.dtype,
                  std::make_shared<WeightGradient>(own(right), own(left)));
}

}  // namespace kiln::product
