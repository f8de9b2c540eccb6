#include "distributed/bucket.h"

#include "array_math.h"
#include "distributed/job.h"
#include "layout.h"
#include "packed.h"
#include "profile.h"

namespace kiln::distributed {
namespace {

constexpr const char* kOp = "DataParallel";

void pack(const Array& gradient, const Array& place) {
  const LayoutPtr layout = packed_layout(gradient);
  if (const std::byte* packed = layout ? gradient.storage->read_packed(layout) : nullptr) {
    reorder(*layout, packed, *layout->plain(), place.write_bytes());
  } else {
    copy(place, gradient);
  }
}

void unpack(const Array& sum, const Array& gradient) {
  const double factor = 1.0 / job::size();
  const LayoutPtr layout = packed_layout(gradient);
  if (std::byte* packed = layout ? gradient.storage->write_packed(layout) : nullptr) {
    multiply_into(sum, sum, factor);
    reorder(*layout->plain(), sum.read_bytes(), *layout, packed);
  } else {
    multiply_into(gradient, sum, factor);
  }
}

}  // namespace

bool Bucket::takes(const Tensor& leaf, double cap_bytes) const {
  const auto bytes = static_cast<double>(values_ + leaf.numel()) * static_cast<double>(size_of(leaf.dtype()));
  return leaf.dtype() == leaves_.front().dtype() && bytes <= cap_bytes;
}

void Bucket::add(Tensor leaf) {
  values_ += leaf.numel();
  leaves_.push_back(std::move(leaf));
}

void Bucket::start(Channel& channel) {
  const profile::Span span({"distributed", "pack", "kiln"});
  message_ = Array::empty({values_ + std::ssize(leaves_)}, widened(leaves_.front().dtype()));
  int64_t first = 0;
  int64_t count = values_;
  for (const Tensor& leaf : leaves_) {
    const Array place = message_.slice(0, first, leaf.numel()).reshape(leaf.shape());
    if (leaf.grad().defined()) {
      pack(array_of(kOp, leaf.grad()), place);
    } else {
      fill(place, 0);
    }
    fill(message_.select(0, count++), leaf.grad().defined() ? 1 : 0);
    first += place.numel();
  }
  request_ = channel.all_reduce(message_.write_bytes(), message_.numel(), message_.dtype, ReduceOp::Sum);
}

void Bucket::finish() {
  job::wait(*request_);
  const profile::Span span({"distributed", "unpack", "kiln"});
  int64_t first = 0;
  int64_t count = values_;
  for (const Tensor& leaf : leaves_) {
    const Array sum = message_.slice(0, first, leaf.numel()).reshape(leaf.shape());
    first += sum.numel();
    if (wrap(message_.select(0, count++)).item() == 0) continue;
    if (!leaf.grad().defined()) leaf.set_grad(wrap(Array::empty(leaf.shape(), leaf.dtype())));
    unpack(sum, array_of(kOp, leaf.grad()));
  }
  message_ = {};
}

}  // namespace kiln::distributed
