#include "layout.h"

#include <gtest/gtest.h>

#include <numeric>

namespace kiln {
namespace {

using dnnl::memory;

/// Layouts of one shape. The later half are those of an array whose first two axes are swapped, as a deconvolution's.
std::vector<LayoutPtr> layouts(const memory::dims& shape) {
  using enum memory::format_tag;
  std::vector<LayoutPtr> all;
  for (const auto plain : {oihw, iohw}) {
    for (const auto packed : {oihw, iohw, hwio, OIhw8i8o, OIhw8o8i, OIhw4i16o4i, Ohwi16o}) {
      all.push_back(Layout::make({shape, memory::data_type::f32, packed}, {shape, memory::data_type::f32, plain}));
    }
  }
  return all;
}

TEST(Layout, HasTheSameKeyExactlyWhenItIsEqual) {
  const auto all = layouts({16, 16, 3, 3});
  for (const LayoutPtr& a : all) {
    for (const LayoutPtr& b : all) {
      EXPECT_EQ(a == b, *a == *b);
      EXPECT_EQ(a == b, std::ranges::equal(cache::Signature(*a).words(), cache::Signature(*b).words()));
    }
  }
}

TEST(Layout, ReordersTheSameWithoutOneDnn) {
  for (const LayoutPtr& layout : layouts({19, 10, 2, 3})) {
    std::vector<float> plain(layout->plain()->bytes() / sizeof(float));
    std::iota(plain.begin(), plain.end(), 1.0F);
    std::vector<float> expected(layout->bytes() / sizeof(float), -1);
    std::vector<float> packed = expected;
    reorder(*layout->plain(), plain.data(), *layout, expected.data());
    reorder_without_onednn(*layout->plain(), plain.data(), *layout, packed.data());
    EXPECT_EQ(packed, expected);
    std::vector<float> restored(plain.size());
    reorder_without_onednn(*layout, packed.data(), *layout->plain(), restored.data());
    EXPECT_EQ(restored, plain);
  }
}

}  // namespace
}  // namespace kiln
