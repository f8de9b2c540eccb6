#include <cmath>

#include "arrays.h"
#include "derived.h"
#include "expect_error.h"
#include "layout.h"
#include "packed.h"
#include "pending.h"

namespace kiln {
namespace {

TEST(Shape, EditsAndPrints) {
  Shape shape{2, 3};
  shape.insert(1, 5);
  shape.push_back(7);
  shape.erase(0);
  EXPECT_EQ(to_string(shape), "[5, 3, 7]");
  EXPECT_EQ(shape.numel(), 105);
  EXPECT_EQ(shape.slice(1, 3), (Shape{3, 7}));
  EXPECT_EQ(Shape().numel(), 1);
  EXPECT_ERROR("at most 8 dimensions, but 9", Shape::filled(9, 1));
  EXPECT_ERROR("at most 8 dimensions, but 9", Shape(std::vector<int64_t>(9)));
}

TEST(Shape, ChecksSizesAxesAndBroadcasts) {
  EXPECT_ERROR("negative, but the shape is [2, -1]", Array::empty({2, -1}));
  EXPECT_ERROR("more than 2^56", Array::empty({0, int64_t{1} << 40, int64_t{1} << 40}));
  EXPECT_EQ(wrap_axis("op", -1, 3), 2);
  EXPECT_EQ(wrap_axis("op", -1, 0), 0);
  EXPECT_ERROR("op: dim must be from -3 to 2", wrap_axis("op", 3, 3));
  EXPECT_EQ(broadcast_shapes("op", {4, 1}, {2, 1, 0}), (Shape{2, 4, 0}));
  EXPECT_ERROR("op: the shapes [2, 3] and [2] do not broadcast", broadcast_shapes("op", {2, 3}, {2}));
}

TEST(Array, ViewsShareTheValues) {
  const Array array = counting({2, 3});
  const std::vector<std::pair<Array, Values>> views{{array.transpose(0, 1), {0, 3, 1, 4, 2, 5}},
                                                    {array.unsqueeze(1).permute({2, 1, 0}), {0, 3, 1, 4, 2, 5}},
                                                    {array.slice(1, 0, 2, 2), {0, 2, 3, 5}},
                                                    {array.slice(0, 2, 0), {}},
                                                    {array.select(1, 2), {2, 5}},
                                                    {array.select(0, 1).expand({2, 3}), {3, 4, 5, 3, 4, 5}},
                                                    {array.reshape({3, 2}).select(0, 1), {2, 3}}};
  for (const auto& [view, expected] : views) {
    EXPECT_EQ(values_of(view), expected);
    EXPECT_EQ(view.storage, array.storage);
  }
  EXPECT_NE(array.transpose(0, 1).reshape({6}).storage, array.storage);
}

TEST(Array, KnowsItsLayout) {
  const Array image = Array::channels_last({2, 3, 4, 5});
  EXPECT_EQ(image.strides, (Shape{60, 1, 15, 3}));
  EXPECT_TRUE(image.is_channels_last() && image.is_dense() && !image.is_contiguous());
  EXPECT_TRUE(Array::like(image.slice(2, 0, 2)).is_channels_last());
  EXPECT_TRUE(Array::channels_last({2, 3, 1, 1}).is_contiguous());
  EXPECT_FALSE(image.slice(1, 0, 2).is_dense());
  EXPECT_FALSE(image.select(0, 0).covers_storage());
  EXPECT_TRUE(image.expand({2, 2, 3, 4, 5}).has_repeats());
  EXPECT_TRUE(image.is_disposable());
  EXPECT_FALSE(image.transpose(0, 1).is_disposable());
  image.storage->pin();
  EXPECT_FALSE(image.is_disposable());
}

/// Every order of the axes of dense, gapped and repeating arrays of one size.
std::vector<Array> layouts_of(const Shape& shape, DType dtype = DType::Float32) {
  const Array dense = counting(shape, dtype);
  const Array gapped = counting({shape[0], shape[1] + 1, shape[2] * 2}, dtype).slice(1, 1, shape[1]);
  std::vector<Array> layouts;
  for (const Array& array : {dense, gapped.slice(2, 1, shape[2], 2), counting({shape[2]}, dtype).expand(shape)}) {
    Shape axes{0, 1, 2};
    do {
      layouts.push_back(array.permute(axes));
    } while (std::next_permutation(axes.begin(), axes.end()));
  }
  return layouts;
}

TEST(Array, ReshapeKeepsTheOrderOfElements) {
  for (const Array& array : layouts_of({2, 3, 4})) {
    for (const Shape& shape : std::vector<Shape>{{24}, {6, 4}, {4, 6}, {1, 2, 1, 12}, {2, 2, 3, 2}, {3, 8, 1}}) {
      EXPECT_EQ(values_of(array.reshape(shape)), values_of(array)) << array.strides << " to " << shape;
    }
  }
}

TEST(Copy, HandlesEveryLayout) {
  // The last is large enough for threads and for oneDNN's reorder.
  for (const Shape& shape : std::vector<Shape>{{2, 1, 3}, {2, 0, 3}, {33, 29, 37}}) {
    for (const Array& array : layouts_of(shape)) {
      const Values expected = values_of(array);
      for (const Array& result : {to_contiguous(array), to_channels_last(array), to_dtype(array, DType::Int64)}) {
        EXPECT_EQ(values_of(result), expected) << array.shape << " with strides " << array.strides;
      }
      EXPECT_TRUE(clone(array).covers_storage());
    }
  }
}

TEST(Copy, BroadcastsConvertsAndAllowsOverlap) {
  const Array grid = Array::empty({2, 2}, DType::Bool);
  copy(grid, counting({2, 1}));
  EXPECT_EQ(values_of(grid), (Values{0, 0, 1, 1}));
  EXPECT_EQ(values_of(to_dtype(filled({}, -2.9), DType::Int64)), Values{-2});
  EXPECT_EQ(values_of(to_dtype(filled({}, 257, DType::Int64), DType::UInt8)), Values{1});
  EXPECT_EQ(values_of(to_dtype(filled({}, NAN), DType::Bool)), Values{1});
  EXPECT_EQ(*filled({}, INT64_MAX, DType::Int64).read<int64_t>(), INT64_MAX);

  const Array row = counting({4});
  copy(row.slice(0, 1, 3), row.slice(0, 0, 3));
  EXPECT_EQ(values_of(row), (Values{0, 0, 1, 2}));
  const Array square = counting({2, 2});
  copy(square, square.transpose(0, 1));
  EXPECT_EQ(values_of(square), (Values{0, 2, 1, 3}));
}

TEST(AddInto, AllowsOverlap) {
  const Array square = counting({2, 2});
  add_into(square, square.transpose(0, 1));
  EXPECT_EQ(values_of(square), (Values{0, 3, 3, 6}));
}

TEST(AddInto, GivesARepeatedElementAllItsTerms) {
  const Array row = counting({2});
  add_into(row.expand({3, 2}), counting({3, 2}).reversed({1}));
  EXPECT_EQ(values_of(row), (Values{9, 7}));
}

TEST(SumTo, MatchesALoopForEveryLayoutAndSetOfAxes) {
  for (const Shape& size : std::vector<Shape>{{3, 2, 70}, {2, 1, 3}, {2, 0, 3}}) {
    for (const Array& array : layouts_of(size)) {
      for (int summed = 0; summed < 8; ++summed) {
        Shape shape = array.shape;
        for (int axis = 0; axis < 3; ++axis) shape[axis] = (summed >> axis) % 2 == 1 ? 1 : shape[axis];
        const Values terms = values_of(array);
        const Values places = values_of(counting(shape).expand(array.shape));
        Values expected(static_cast<size_t>(shape.numel()));
        for (size_t i = 0; i < terms.size(); ++i) expected[static_cast<size_t>(places[i])] += terms[i];
        const Array sum = sum_to(array, shape);
        EXPECT_EQ(sum.shape, shape);
        EXPECT_EQ(values_of(sum), expected) << array.shape << " with strides " << array.strides << " to " << shape;
      }
    }
  }
}

TEST(SumTo, KeepsPrecisionAndWidensIntegers) {
  EXPECT_EQ(values_of(sum_to(filled({1 << 20}, 0.1), {})), Values{0.1F * (1 << 20)});
  EXPECT_EQ(values_of(sum_to(filled({300, 2}, 1, DType::UInt8), {2})), (Values{300, 300}));
  EXPECT_EQ(sum_to(filled({1}, 1, DType::Bool), {1}).dtype, DType::Int64);
}

/// Doubles its input, and counts how often.
class Doubling : public Pending {
 public:
  Doubling(Array input, int& runs) : input_(std::move(input)), runs_(&runs) {}
  std::vector<const Array*> inputs() const override { return {&input_}; }
  Array run(bool /*last_use*/) const override {
    ++*runs_;
    Array result = clone(input_);
    add_into(result, input_);
    return result;
  }

 private:
  Array input_;
  int* runs_;
};

Array doubled(const Array& input, int& runs) {
  return deferred(input.shape, input.strides, DType::Float32, std::make_shared<Doubling>(input, runs));
}

TEST(Storage, APendingResultRunsOnceAndOnlyIfRead) {
  int runs = 0;
  doubled(counting({3}), runs);
  const Array result = doubled(counting({3}), runs);
  EXPECT_NE(pending_as<Doubling>(result), nullptr);
  EXPECT_EQ(pending_as<Doubling>(result.slice(0, 0, 2)), nullptr);
  EXPECT_EQ(runs, 0);
  EXPECT_EQ(values_of(result), (Values{0, 2, 4}));
  result.materialize();
  EXPECT_EQ(runs, 1);
}

TEST(Storage, AWriteDoesNotChangeAPendingResult) {
  int runs = 0;
  const Array input = counting({3});
  const Array result = doubled(doubled(input, runs), runs);
  const uint64_t version = input.storage->version();
  fill(input, 9);
  EXPECT_GT(input.storage->version(), version);
  EXPECT_EQ(values_of(result), (Values{0, 4, 8}));
}

TEST(Storage, NothingWaitsOnTheUsersMemory) {
  int runs = 0;
  std::array<float, 2> memory{1, 2};
  const Array input{std::make_shared<Storage>(sizeof memory, memory.data(), nullptr), DType::Float32, {2}, {1}};
  const Array result = doubled(input, runs);
  memory[0] = 5;
  EXPECT_EQ(values_of(result), (Values{2, 4}));
  EXPECT_EQ(values_of(input), (Values{5, 2}));
}

/// How many values have to be made when each view is asked for once.
int misses(const std::vector<Array>& views) {
  int count = 0;
  for (const Array& view : views) derived::get({view}, cache::Signature(), [&] { return ++count; });
  return count;
}

TEST(Derived, EverySliceOfAStackKeepsItsValue) {
  const Array stack = filled({500, 1000}, 0);
  std::vector<Array> slices(500);
  for (int64_t i = 0; i < 500; ++i) slices[i] = stack.select(0, i);
  EXPECT_EQ(misses(slices), 500);
  EXPECT_EQ(misses(slices), 0);
  fill(slices[0], 1);
  EXPECT_EQ(misses(slices), 500);
}

TEST(Derived, OverlappingViewsAreBoundedWithoutACliff) {
  const Array row = filled({100'000}, 0);
  std::vector<Array> windows(17);
  for (int64_t i = 0; i < 17; ++i) windows[i] = row.slice(0, i, 90'000);
  int total = 0;
  for (int round = 0; round < 20; ++round) total += misses(windows);
  EXPECT_LT(total, 20 * 17 * 3 / 4);

  auto held = std::make_shared<int>();
  for (int64_t i = 0; i < 200; ++i) derived::get({row.slice(0, i, 90'000)}, cache::Signature(), [&] { return held; });
  EXPECT_LE(held.use_count(), 17);
}

Values packed_values(const Array& array, const LayoutPtr& layout) {
  const PackedInput input(array, layout);
  return {input.data(), input.data() + (layout->bytes() / sizeof(float))};
}

TEST(Packed, AnArrayTakesOnTheFirstLayoutUntilItIsWritten) {
  const Array array = counting({2, 2, 2});
  const LayoutPtr first = Layout::permuted(array.shape, {2, 1, 0});
  EXPECT_EQ(packed_values(array, first), (Values{0, 4, 2, 6, 1, 5, 3, 7}));
  EXPECT_EQ(packed_values(array, Layout::permuted(array.shape, {0, 2, 1})), (Values{0, 2, 1, 3, 4, 6, 5, 7}));
  EXPECT_EQ(packed_layout(array), first);
  add_into(array, counting(array.shape));
  EXPECT_EQ(packed_layout(array), first);
  EXPECT_EQ(values_of(array), (Values{0, 2, 4, 6, 8, 10, 12, 14}));
  fill(array.select(0, 0), 1);
  EXPECT_EQ(packed_layout(array), nullptr);
  EXPECT_EQ(packed_values(array, first), (Values{1, 8, 1, 12, 1, 10, 1, 14}));
}

TEST(Packed, UpdatesReachWholeArraysViewsAndPinnedMemory) {
  const Array pinned = counting({2, 3});
  const auto* pointer = pinned.read<float>();
  pinned.storage->pin();
  for (const Array& array :
       {counting({2, 3}), counting({3, 2}).transpose(0, 1), counting({2, 2, 3}).select(0, 1), pinned}) {
    Values expected = values_of(array);
    const PackedOutput output(array, Layout::permuted({2, 3}, {1, 0}), PackedOutput::Mode::Update);
    output.data()[1] += 100;
    output.finish();
    expected[3] += 100;
    EXPECT_EQ(values_of(array), expected);
  }
  EXPECT_EQ(pointer[3], 103);
}

TEST(Packed, APaddedLayoutIsOnlyEverACopy) {
  using dnnl::memory;
  const Array array = counting({1, 3, 1, 1});
  const LayoutPtr blocked =
      Layout::make({{1, 3, 1, 1}, memory::data_type::f32, memory::format_tag::nChw8c}, contiguous_desc(array.shape));
  EXPECT_EQ(packed_values(array, blocked), (Values{0, 1, 2, 0, 0, 0, 0, 0}));
  EXPECT_EQ(packed_layout(array), nullptr);
}

TEST(Storage, AFailedComputationBlocksNoWriteToItsInputs) {
  struct Failing final : Pending {
    explicit Failing(Array given) : input(std::move(given)) {}
    std::vector<const Array*> inputs() const override { return {&input}; }
    Array run(bool /*last_use*/) const override { throw Error("out of memory"); }
    Array input;
  };
  const Array input = counting({2});
  const Array result = deferred({2}, {1}, DType::Float32, std::make_shared<Failing>(input));
  input.write<float>()[0] = 7;
  EXPECT_EQ(input.read<float>()[0], 7);
  EXPECT_ERROR("out of memory", result.materialize());
}

}  // namespace
}  // namespace kiln
