#include "pooling/taps.h"

#include "parallel.h"

namespace kiln::pooling {

void for_each_row(const PoolGeometry& g, bool backward, FunctionRef<void(const RowOfTaps&)> body) {
  const Triple& own = backward ? g.in : g.out;
  const Triple& other = backward ? g.out : g.in;
  const bool numbered = g.kind == PoolGeometry::Kind::Max;
  std::array<AxisTaps, 3> taps;
  int64_t step = g.channels;
  int64_t numbers = numbered ? 1 : 0;
  for (size_t axis = 3; axis-- > 0; step *= other[axis], numbers *= g.kernel[axis]) {
    taps[axis].resize(own[axis]);
    for (int64_t position = 0; position < g.out[axis]; ++position) {
      const auto window = g.window(axis, position);
      for (int64_t i = 0; i < window.count; ++i) {
        const int64_t source = window.start + (i * g.dilation[axis]);
        taps[axis][backward ? source : position].push_back({(backward ? position : source) * step,
                                                            static_cast<int32_t>((window.first_tap + i) * numbers),
                                                            1 / static_cast<float>(window.divisor)});
      }
    }
  }
  const int64_t row_size = own[2] * g.channels;
  const int64_t work = row_size * ceil_div(volume(other), volume(own));
  Partition(g.batch * own[0] * own[1], kGrain / work).run([&](int64_t part, int64_t begin, int64_t end) {
    std::vector<Tap> outer;
    for (int64_t row = begin; row < end; ++row) {
      outer.clear();
      for (const Tap& d : taps[0][row / own[1] % own[0]]) {
        for (const Tap& h : taps[1][row % own[1]]) {
          outer.push_back({d.offset + h.offset, d.number + h.number, d.share * h.share});
        }
      }
      body({outer, &taps[2], g.channels, row / (own[0] * own[1]) * step, row * row_size, part});
    }
  });
}

}  // namespace kiln::pooling
