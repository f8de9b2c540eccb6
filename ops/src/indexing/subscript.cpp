#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/subscript.h>

#include <algorithm>

#include "indexing/places.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using namespace indexing;

/// A subscript, applied as far as views go.
class Subscript {
 public:
  Subscript(const char* op, const Tensor& input, const Indices& indices) : op_(op), view_(input) {
    int64_t named = 0;
    for (const Index& index : indices) named += axes_named_by(index);
    const int64_t rank = array_of(op, input).rank();
    require(named <= rank, "{}: the subscript names {} dimensions, but the shape is {}", op, named, input.shape());
    require(std::ranges::count_if(
                indices, [](const Index& index) { return std::holds_alternative<EllipsisType>(index.item); }) <= 1,
            "{}: a subscript can have only one Ellipsis", op);
    skipped_ = rank - named;
    for (const Index& index : indices) std::visit([&](const auto& item) { add(item); }, index.item);
    if (view_.is_same(input)) view_ = input.view(input.shape());
    if (!lists_.empty()) bring_lists_together();
  }

  Tensor read() const {
    const Tensor part = lists_.empty() ? view_ : pick(places(), view_, positions()).reshape(shape());
    return backwards_.empty() ? part : flip(part, backwards_);
  }

  void write(const Operand& given, bool accumulate) const {
    const Shape wanted = shape();
    Tensor values = as_tensor(op_, given, view_.dtype()).to(view_.dtype());
    while (values.dim() > wanted.size() && values.size(0) == 1) values = values.squeeze(0);
    require(broadcast_shapes(op_, values.shape(), wanted) == wanted,
            "{}: values of shape {} do not broadcast to the {} that the subscript names", op_, values.shape(), wanted);
    if (!backwards_.empty()) values = flip(values.expand(wanted), backwards_);
    if (lists_.empty()) {
      accumulate ? add_(view_, values) : view_.copy_(values);
      return;
    }
    Shape part = places().flat();
    part[first_listed_] = list_shape_.numel();
    put(places(), view_, positions(), values.expand(wanted).reshape(part),
        {accumulate ? Merge::Add : Merge::Assign, /*in_place=*/true});
  }

 private:
  /// Positions over `span` axes, counted as if those were flattened.
  struct List {
    Tensor positions;
    int64_t axis;
    int64_t span;
  };

  int64_t axes_named_by(const Index& index) const {
    if (const auto* tensor = std::get_if<Tensor>(&index.item))
      return array_of(op_, *tensor).dtype == DType::Bool ? tensor->dim() : 1;
    return std::holds_alternative<int64_t>(index.item) || std::holds_alternative<Slice>(index.item) ? 1 : 0;
  }

  void add(std::monostate /*none*/) { view_ = view_.unsqueeze(next_++); }
  void add(EllipsisType /*ellipsis*/) { next_ += skipped_; }
  void add(int64_t position) { view_ = view_.select(next_, position); }

  void add(const Slice& slice) {
    require(slice.step != 0, "{}: the step of a slice cannot be 0", op_);
    const int64_t size = view_.size(next_);
    if (slice.step > 0) {
      view_ = view_.slice(next_++, slice.start.value_or(0), slice.stop.value_or(size), slice.step);
      return;
    }
    // The same elements forwards.
    const auto place = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + size : at, -1, size - 1); };
    const int64_t last = slice.start ? place(*slice.start) : size - 1;
    const int64_t before = slice.stop ? place(*slice.stop) : -1;
    const int64_t step = -std::max(slice.step, -size - 1);
    const int64_t first = last > before ? last - ((last - before - 1) / step * step) : last + 1;
    backwards_.push_back(next_);
    view_ = view_.slice(next_++, first, last + 1, step);
  }

  void add(const Tensor& index) {
    if (index.dtype() != DType::Bool) {
      require(index.dtype() == DType::Int64,
              "{}: an index tensor must be int64 or bool, but is {}; convert it with to()", op_, index.dtype());
      if (index.dim() == 0) return add(index.item<int64_t>());
      lists_.push_back({wrapped_indices(op_, index, view_.shape(), next_), next_, 1});
    } else {
      if (index.dim() == 0) view_ = view_.unsqueeze(next_);
      const Shape covered = view_.shape().slice(next_, next_ + index.dim());
      require(index.shape() == covered, "{}: the mask has shape {}, but covers dimensions of sizes {}", op_,
              index.shape(), covered);
      lists_.push_back({true_places("a subscript with a mask", index), next_, std::max<int64_t>(index.dim(), 1)});
    }
    next_ += lists_.back().span;
  }

  /// The lists' dimensions take the place of their axes or, if there are others between those, come first.
  void bring_lists_together() {
    Shape listed;
    for (const List& list : lists_) {
      list_shape_ = broadcast_shapes(op_, list_shape_, list.positions.shape());
      for (int64_t i = 0; i < list.span; ++i) listed.push_back(list.axis + i);
    }
    span_ = listed.size();
    first_listed_ = listed.back() - listed[0] + 1 == span_ ? listed[0] : 0;
    Shape others;
    for (int64_t axis = 0; axis < view_.dim(); ++axis) {
      if (std::ranges::find(listed, axis) == listed.end()) others.push_back(axis);
    }
    view_ = view_.permute(with_middle(others, listed));
    for (int64_t& axis : backwards_) {
      axis = std::ranges::find(others, axis) - others.begin();
      if (axis >= first_listed_) axis += list_shape_.size();
    }
  }

  Shape with_middle(const Shape& others, const Shape& middle) const {
    return join(join(others.slice(0, first_listed_), middle), others.slice(first_listed_, others.size()));
  }

  Places places() const { return {op_, view_.shape(), first_listed_, Places::Each::Slice, span_}; }

  Tensor positions() const {
    Tensor all = lists_[0].positions;
    int64_t axis = first_listed_ + lists_[0].span;
    for (size_t i = 1; i < lists_.size(); axis += lists_[i++].span) {
      all =
          lists_[i].positions.add(std::move(all), {.alpha = view_.shape().slice(axis, axis + lists_[i].span).numel()});
    }
    return all;
  }

  Shape shape() const {
    if (lists_.empty()) return view_.shape();
    Shape others = places().flat();
    others.erase(first_listed_);
    return with_middle(others, list_shape_);
  }

  const char* op_;
  Tensor view_;
  int64_t skipped_ = 0;  ///< How many axes an Ellipsis stands for.
  int64_t next_ = 0;     ///< The axis of the view that the next item names.
  Shape backwards_;      ///< The axes that have a negative step.
  std::vector<List> lists_;
  Shape list_shape_;
  int64_t first_listed_ = 0;
  int64_t span_ = 0;
};

/// The mask of a subscript like [:, :, mask], in a shape that broadcasts to `whole`. Undefined for any other subscript.
Tensor lone_mask(const Shape& whole, const Indices& indices) {
  const auto is_all = [](const Index& index) {
    const auto* slice = std::get_if<Slice>(&index.item);
    return slice != nullptr && !slice->start && !slice->stop && slice->step == 1;
  };
  const int64_t first = std::ranges::find_if_not(indices, is_all) - indices.begin();
  const auto* mask = first + 1 == std::ssize(indices) ? std::get_if<Tensor>(&indices.back().item) : nullptr;
  if (mask == nullptr || mask->dtype() != DType::Bool) return {};
  const int64_t end = first + mask->dim();
  if (end > whole.size() || mask->shape() != whole.slice(first, end)) return {};
  return mask->view(join(mask->shape(), Shape::filled(whole.size() - end, 1)));
}

}  // namespace

Tensor index(const Tensor& input, const Indices& indices) { return Subscript("index", input, indices).read(); }

Tensor index_put_(Tensor self, const Indices& indices, Operand values, const IndexPutOptions& options) {
  constexpr const char* kOp = "index_put_";
  // One value needs no list of places, whose length a trace could not follow.
  if (const Tensor mask = onnx::is_tracing() ? lone_mask(self.shape(), indices) : Tensor(); mask.defined()) {
    const Tensor value = as_tensor(kOp, values, self.dtype()).to(self.dtype());
    if (value.numel() == 1)
      return self.copy_(where(mask, options.accumulate ? self + value.view({}) : value.view({}), self));
  }
  Subscript(kOp, self, indices).write(values, options.accumulate);
  return self;
}

Tensor index_put(const Tensor& input, const Indices& indices, Operand values, const IndexPutOptions& options) {
  return index_put_(input.clone(), indices, std::move(values), options);
}

Selection Tensor::operator[](const Index& index) const { return {*this, {index}}; }
Selection Tensor::operator[](std::initializer_list<Index> indices) const { return {*this, indices}; }

void Tensor::operator=(Operand values) && {  // NOLINT(misc-unconventional-assign-operator)
  require(defined() && is_view(*this),
          "=: the left side is a temporary that is not a view, so this would change nothing. Assign to a variable, or "
          "use copy_ or set_grad");
  kiln::index_put_(*this, {}, std::move(values));
}

namespace indexing {

Index::Index(const std::vector<int64_t>& positions) : item(tensor(positions)) {}

Selection::Selection(Tensor whole, Indices indices)
    : Tensor(kiln::index(whole, indices)), whole_(std::move(whole)), indices_(std::move(indices)) {}

Selection& Selection::operator=(Tensor other) & {
  Tensor::operator=(std::move(other));
  whole_ = Tensor();
  indices_.clear();
  return *this;
}

void Selection::operator=(Operand values) && {  // NOLINT(misc-unconventional-assign-operator)
  kiln::index_put_(whole_, indices_, std::move(values));
}

}  // namespace indexing
}  // namespace kiln
