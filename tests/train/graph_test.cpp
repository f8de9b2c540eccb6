#include <kiln/graph.h>
#include <kiln/ops.h>

#include "expect_error.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

TEST(MakeDot, ShowsEachNodeOnceWithItsShapes) {
  const Tensor weight = ones({3, 2}, {.requires_grad = true});
  const Tensor hidden = linear(ones({5, 2}), weight);
  EXPECT_EQ(make_dot(hidden + hidden, {{"fc.weight", weight}}), R"(digraph kiln {
  node [fontname=monospace, fontsize=10, style=filled];
  n0 [label="add\n[5, 3]", shape=box, fillcolor=palegreen];
  n1 -> n0;
  n1 -> n0;
  n1 [label="linear\n[5, 3]\nsaved [5, 2]", shape=box, fillcolor=whitesmoke];
  n2 -> n1;
  n2 [label="fc.weight\n[3, 2]", shape=ellipse, fillcolor=lightblue];
}
)");
  EXPECT_ERROR("has no graph", make_dot(ones({1})));
}

TEST(MakeDot, KeepsNamesAsText) {
  const Tensor leaf = ones({}, {.requires_grad = true});
  EXPECT_THAT(make_dot(leaf, {{"a\"];\\N &lt;\r", leaf}}), HasSubstr(R"(label="a\"];\\N &amp;lt; \n[]")"));
}

}  // namespace
}  // namespace kiln
