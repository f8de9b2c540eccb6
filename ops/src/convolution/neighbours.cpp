#include "convolution/neighbours.h"

#include <algorithm>
#include <functional>

#include "array_math.h"
#include "fusion/pixel_reader.h"
#include "kernels/gemm.h"
#include "kernels/scan.h"
#include "packed.h"

namespace kiln::conv {
namespace {

/// The time for one pixel, in vector multiplications for each kernel row and input channel.
double cost(const ConvGeometry& g, int64_t count) {
  // With one vector of outputs, each multiplication waits for a load of its own.
  const double vectors = count * g.out_channels <= gemm::lanes() ? 1.4 : 2;
  return vectors * static_cast<double>(g.kernel[2] + ((count - 1) * g.stride[2])) / static_cast<double>(count);
}

int64_t best_count(const ConvGeometry& g) {
  int64_t best = 1;
  if (g.transposed) return best;
  for (int64_t count = 2; count * g.out_channels <= gemm::panel_width(); ++count) {
    if (g.out[2] % count == 0 && cost(g, count) < cost(g, best)) best = count;
  }
  return best;
}

}  // namespace

Neighbours::Neighbours(const ConvGeometry& geometry, const Array& input)
    : single_(geometry), joint_(geometry), count_(best_count(geometry)) {
  if (count_ > 1 && input.defined() && !all_finite(fusion::in_memory(input, /*is_forward=*/false))) count_ = 1;
  joint_.kernel[2] += (count_ - 1) * single_.stride[2];
  joint_.stride[2] *= count_;
  joint_.out[2] /= count_;
  joint_.out_channels *= count_;
}

void Neighbours::for_each_row(FunctionRef<void(int64_t, int64_t)> visit) const {
  const int64_t rows = single_.out_channels * single_.in_channels * single_.kernel[0] * single_.kernel[1];
  for (int64_t n = 0; n < count_; ++n) {
    for (int64_t row = 0; row < rows; ++row) {
      visit(row * single_.kernel[2], (((n * rows) + row) * joint_.kernel[2]) + (n * single_.stride[2]));
    }
  }
}

Array Neighbours::joint_weights(const Array& weight) const {
  if (count_ == 1) return weight;
  const PackedInput from(widened(weight), nullptr);
  Array result = filled(joint_.weight_shape(), 0, DType::Float32);
  auto* to = result.write<float>();
  for_each_row([&](int64_t one, int64_t all) { std::copy_n(from.data() + one, single_.kernel[2], to + all); });
  return result;
}

Array Neighbours::single_gradient(const Array& joint_gradient) const {
  if (count_ == 1) return joint_gradient;
  const auto* from = joint_gradient.read<float>();
  Array result = filled(single_.weight_shape(), 0, DType::Float32);
  auto* to = result.write<float>();
  for_each_row([&](int64_t one, int64_t all) {
    std::transform(to + one, to + one + single_.kernel[2], from + all, to + one, std::plus());
  });
  return result;
}

}  // namespace kiln::conv
