#include "optim/update_pass.h"

#include <algorithm>
#include <cstring>

#include "array_math.h"
#include "layout.h"
#include "parallel.h"
#include "pending.h"
#include "profile.h"
#include "tensor_arrays.h"

namespace kiln::optim {
namespace {

// Threads part at multiples of this many elements, and so share no cache line.
constexpr int64_t kBlock = 64;

Stretch part_of(Stretch whole, int64_t begin, int64_t end) {
  const int64_t skipped = begin * static_cast<int64_t>(size_of(whole.dtype));
  whole.count = std::min(end, whole.count) - begin;
  whole.param += skipped;
  if (whole.grad != nullptr) whole.grad += skipped;
  for (std::byte*& state : whole.state) {
    if (state != nullptr) state += skipped;
  }
  return whole;
}

void set_zero(std::byte* memory, int64_t bytes) {
  parallel_for(bytes, 4 * kGrain,
               [&](int64_t begin, int64_t end) { std::memset(memory + begin, 0, static_cast<size_t>(end - begin)); });
}

}  // namespace

std::byte* UpdatePass::open(const Array& array, const LayoutPtr& layout, PackedOutput::Mode mode) {
  if (array.dtype == DType::Float32) {
    return reinterpret_cast<std::byte*>(packed_outputs_.emplace_back(array, layout, mode).data());
  }
  return plain_outputs_.emplace_back(array, to_contiguous(widened(array))).second.write_bytes();
}

void UpdatePass::add(const Tensor& param, const Tensor& grad, StateDict& state, std::span<const std::string> names) {
  const Array& values = writable(op_, param);
  const Array gradient = to_dtype(array_of(op_, grad), values.dtype);
  LayoutPtr layout = packed_layout(values);
  if (layout && layout->is_padded()) layout = nullptr;

  Stretch whole{.dtype = widened(values.dtype), .count = values.numel()};
  whole.param = open(values, layout, PackedOutput::Mode::Update);
  if (values.dtype != DType::Float32) {
    whole.grad = plain_inputs_.emplace_back(to_contiguous(widened(gradient))).read_bytes();
  } else if (!layout && gradient.is_contiguous() && pending_as<PendingInPieces>(gradient)) {
    pending_.emplace_back(wholes_.size(), gradient);
  } else {
    whole.grad = reinterpret_cast<const std::byte*>(packed_inputs_.emplace_back(gradient, layout).data());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const auto found = state.find(names[i]);
    const bool is_new = found == state.end();
    // The parameter's type may have changed since the last step.
    const Tensor tensor = is_new ? wrap(Array::empty(values.shape, values.dtype)) : found->second.to(values.dtype);
    whole.state.at(i) =
        open(array_of(op_, tensor), layout, is_new ? PackedOutput::Mode::Overwrite : PackedOutput::Mode::Update);
    if (is_new) set_zero(whole.state[i], whole.count * static_cast<int64_t>(size_of(whole.dtype)));
    state[names[i]] = tensor;
  }
  wholes_.push_back(whole);
}

void UpdatePass::follow_pending(Kernel kernel) {
  // All that can fail comes first, so that a failure leaves every parameter as it was.
  std::vector<Array> results;
  for (const auto& [index, gradient] : pending_) {
    // Opening another parameter has run the computation if it reads that parameter.
    const auto computation = pending_as<PendingInPieces>(gradient);
    const bool is_sparse = computation && computation->is_sparse();
    results.emplace_back(is_sparse ? Array() : (computation ? Array::empty(gradient.shape) : gradient)).read_bytes();
  }

  const auto floats = [](const std::byte* array) { return reinterpret_cast<const float*>(array); };
  for (size_t i = 0; i < pending_.size(); ++i) {
    const size_t index = pending_[i].first;
    const Array& gradient = pending_[i].second;
    Stretch& whole = wholes_[index];
    const auto computation = pending_as<PendingInPieces>(gradient);
    const auto update = [&](int64_t begin, int64_t end, const float* values) {
      Stretch part = part_of(whole, begin, end);
      part.grad = reinterpret_cast<const std::byte*>(values);
      kernel(index, part);
    };
    const auto run = [&](bool /*last_use*/) {
      const std::array alongside{floats(whole.param), floats(whole.state[0]), floats(whole.state[1])};
      computation->run_into(results[i].write<float>(), alongside, update);
      return results[i].storage;
    };
    if (computation && gradient.storage->resolve(computation, run)) {
      whole.count = 0;
    } else {
      whole.grad = gradient.read_bytes();
    }
  }
}

void UpdatePass::run(FunctionRef<void(size_t, const Stretch&)> kernel) {
  const profile::Span span({op_, "step", "highway"});
  follow_pending(kernel);
  int64_t elements = 0;
  for (const Stretch& whole : wholes_) elements += whole.count;
  // Each thread takes the share of each parameter that the kernels gave it, which may still be in its cache.
  const int64_t parts = Partition(elements, kGrain).parts();
  parallel_for(parts, 1, [&](int64_t part, int64_t /*end*/) {
    for (size_t i = 0; i < wholes_.size(); ++i) {
      const int64_t blocks = ceil_div(wholes_[i].count, kBlock);
      const int64_t first = ceil_div(blocks * part, parts);
      const int64_t last = ceil_div(blocks * (part + 1), parts);
      if (first < last) kernel(i, part_of(wholes_[i], first * kBlock, last * kBlock));
    }
  });
  for (const PackedOutput& output : packed_outputs_) output.finish();
  for (const auto& [array, contiguous] : plain_outputs_) {
    if (contiguous.storage != array.storage) copy(array, contiguous);
  }
}

}  // namespace kiln::optim
