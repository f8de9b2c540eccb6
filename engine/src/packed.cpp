#include "packed.h"

#include "array_math.h"
#include "layout.h"

namespace kiln {
namespace {

bool is_whole(const Array& array) { return array.is_contiguous() && array.covers_storage(); }

// Padding must stay zero, which an optimizer's pass over it would not promise.
bool can_take_on(const Array& array, const Layout& layout) { return is_whole(array) && !layout.is_padded(); }

bool is_plain(const LayoutPtr& layout) { return layout == nullptr || layout->is_plain(); }

}  // namespace

LayoutPtr packed_layout(const Array& array) { return is_whole(array) ? array.storage->packed_layout() : nullptr; }

PackedInput::PackedInput(const Array& array, const LayoutPtr& layout) : source_(to_contiguous(array)) {
  if (is_plain(layout)) {
    data_ = source_.read<float>();
    return;
  }
  if (can_take_on(source_, *layout)) {
    data_ = reinterpret_cast<const float*>(source_.storage->read_packed(layout));
    if (data_ != nullptr) return;
  }
  copy_ = Buffer(layout->bytes());
  data_ = copy_.data<float>();
  const LayoutPtr current = packed_layout(source_);
  if (current && *current->plain() == *layout->plain()) {
    reorder(*current, source_.storage->read_packed(current), *layout, copy_.data());
  } else {
    reorder(*layout->plain(), source_.read_bytes(), *layout, copy_.data());
  }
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
