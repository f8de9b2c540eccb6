#include "packed.h"

#include "array_math.h"
#include "derived.h"
#include "layout.h"
#include "shapes.h"

namespace kiln {
namespace {

bool is_whole(const Array& array) { return array.is_contiguous() && array.covers_storage(); }

// Padding must stay zero, which an optimizer's pass over it would not promise.
bool can_take_on(const Array& array, const Layout& layout) {
  return is_whole(array) && !layout.is_padded() && layout.desc().get_data_type() == dnnl::memory::data_type::f32;
}

bool is_plain(const LayoutPtr& layout) { return layout == nullptr || layout->is_plain(); }

}  // namespace

LayoutPtr packed_layout(const Array& array) { return is_whole(array) ? array.storage->packed_layout() : nullptr; }

Array repacked(const Array& array, const Layout& layout) {
  Array result = Array::empty(
      {ceil_div(static_cast<int64_t>(layout.bytes()), static_cast<int64_t>(size_of(array.dtype)))}, array.dtype);
  const LayoutPtr current = packed_layout(array);
  const std::byte* packed =
      current && *current->plain() == *layout.plain() ? array.storage->read_packed(current) : nullptr;
  if (packed != nullptr) {
    reorder(*current, packed, layout, result.write_bytes());
  } else {
    reorder(*layout.plain(), to_contiguous(array).read_bytes(), layout, result.write_bytes());
  }
  return result;
}

PackedInput::PackedInput(const Array& array, const LayoutPtr& layout, bool inference) : holder_(array) {
  if (is_plain(layout)) {
    if (!array.is_contiguous()) {
      holder_ = *derived::get_if(inference, {array}, cache::Signature(), [&] { return to_contiguous(array); });
    }
  } else {
    if (can_take_on(array, *layout) && (!inference || packed_layout(array))) {
      data_ = reinterpret_cast<const float*>(array.storage->read_packed(layout));
      if (data_ != nullptr) return;
    }
    holder_ = *derived::get_if(inference, {array}, cache::Signature(*layout), [&] { return repacked(array, *layout); });
  }
  data_ = layout ? holder_.read_reals().floats() : holder_.read<float>();
}

PackedOutput::PackedOutput(Array array, LayoutPtr layout, Mode mode)
    : target_(std::move(array)), layout_(std::move(layout)), contiguous_(to_contiguous(target_)) {
  if (is_plain(layout_)) {
    data_ = contiguous_.write<float>();
    return;
  }
  if (can_take_on(contiguous_, *layout_)) {
    data_ = reinterpret_cast<float*>(contiguous_.storage->write_packed(layout_));
    if (data_ != nullptr) return;
  }
  copy_ = Buffer(layout_->bytes());
  data_ = copy_.data<float>();
  if (mode == Mode::Update) reorder(*layout_->plain(), contiguous_.read_bytes(), *layout_, data_);
}

void PackedOutput::finish() const {
  if (copy_) reorder(*layout_, data_, *layout_->plain(), contiguous_.write_bytes());
  if (contiguous_.storage != target_.storage) copy(target_, contiguous_);
}

}  // namespace kiln
