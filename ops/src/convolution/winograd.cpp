// Winograd convolution, in all three passes. Of the transformed tiles and the transformed weights, only the smaller
// exists as a whole. The larger is made piece by piece and used while it is in the cache: by blocks of tiles where
// images are large, and by panels of output channels where layers are deep.

#include <atomic>
#include <limits>

#include "convolution/kernels.h"
#include "convolution/partial_sums.h"
#include "convolution/winograd_transforms.h"
#include "fusion/pixel_reader.h"
#include "kernels/gemm.h"
#include "kernels/scan.h"
#include "packed.h"
#include "primitive.h"
#include "profile.h"

namespace kiln::conv {
namespace {

using fusion::PixelReader;
using fusion::PixelWriter;
using winograd::kPoints;
using winograd::kSpan;
using winograd::Points;

auto& layout_cache = cache::SignatureCache::create("convolution", "winograd layouts");

/// The tiles of one convolution. A strip is one row of them.
struct Tiling {
  explicit Tiling(const ConvGeometry& geometry)
      : g(geometry),
        size(g.kernel[1]),
        side(kSpan + 1 - size),
        across(ceil_div(g.out[2], side)),
        down(ceil_div(g.out[1], side)),
        strips(g.batch * down),
        depth(g.group_inputs()),
        panel(g.group_outputs() % gemm::panel_width() == 0 ? gemm::panel_width() : gemm::lanes()),
        panels(g.out_channels / panel) {}

  bool by_panels() const { return strips * across <= g.group_outputs(); }
  /// The strips of a block of about `tiles`.
  int64_t strips_for(int64_t tiles) const { return std::min(strips, ceil_div(tiles, across)); }
  int64_t first_input(int64_t index) const { return index * panel / g.group_outputs() * depth; }
  int64_t panel_weights() const { return depth * g.taps() * panel; }
  int64_t first_pixel(int64_t strip) const { return ((strip / down * g.out[1]) + (strip % down * side)) * g.out[2]; }
  int64_t height(int64_t strip) const { return std::min(side, g.out[1] - (strip % down * side)); }

  ConvGeometry g;
  int64_t size;
  int64_t side;
  int64_t across;
  int64_t down;
  int64_t strips;
  int64_t depth;
  int64_t panel;
  int64_t panels;
};

// An odd number of cache lines between the points keeps them in different sets of the cache.
int64_t point_pitch(int64_t values) { return round_up(values, 32) + 16; }

/// Memory for `items` of `channels` at every point, as [channels / block, items, block].
struct PointBuffer {
  PointBuffer(int64_t items, int64_t channels, int64_t block)
      : buffer(Buffer::floats(kPoints * point_pitch(items * channels))),
        points{buffer.data<float>(), point_pitch(items * channels), block, block, items * block} {}

  Buffer buffer;
  Points points;
};

void transform_inputs(const Tiling& t, const PixelReader& x, int64_t begin, int64_t end, const Points& to) {
  const int64_t width = (t.across * t.side) + t.size - 1;
  const int64_t pitch = width * t.g.in_channels;
  const Buffer rows = Buffer::floats(kSpan * pitch);
  for (int64_t strip = begin; strip < end; ++strip) {
    x.read_padded(strip / t.down, (strip % t.down * t.side) - t.g.padding[1], kSpan, t.g.padding[2], width,
                  rows.data<float>());
    winograd::transform_input(t.size, {rows.data<float>(), pitch, t.g.in_channels, t.g.in_channels}, t.across,
                              to.from_item((strip - begin) * t.across));
  }
}

void transform_all_inputs(const Tiling& t, const PixelReader& x, const Points& to) {
  parallel_for(t.strips, 1,
               [&](int64_t begin, int64_t end) { transform_inputs(t, x, begin, end, to.from_item(begin * t.across)); });
}

/// Reads strips of `dy`, filled up with zeros to whole tiles, and transforms any of their channels.
class GradientStrips {
 public:
  GradientStrips(const Tiling& t, int64_t count)
      : t_(&t), pitch_(t.across * t.side * t.g.out_channels), rows_(Buffer::floats(count * t.side * pitch_)) {}

  void read(const PixelReader& dy, int64_t strip, int64_t slot) const {
    dy.read_padded(strip / t_->down, strip % t_->down * t_->side, t_->side, 0, t_->across * t_->side, at(slot));
  }
  void transform(int64_t slot, int64_t first_channel, int64_t channels, const Points& to) const {
    winograd::transform_gradient(t_->size, {at(slot) + first_channel, pitch_, t_->g.out_channels, channels}, t_->across,
                                 to);
  }

 private:
  float* at(int64_t slot) const { return rows_.data<float>() + (slot * t_->side * pitch_); }

  const Tiling* t_;
  int64_t pitch_;
  Buffer rows_;
};

/// Weights as [groups, panels, inputs, taps, panel] for the convolution and for its input gradient.
struct Layouts {
  LayoutPtr forward;
  LayoutPtr backward;
};

ConvGeometry input_gradient_geometry(const ConvGeometry& g) {
  ConvGeometry back = g.adjoint();
  back.transposed = false;
  for (size_t axis = 1; axis < 3; ++axis) back.padding[axis] = g.kernel[axis] - 1 - g.padding[axis];
  return back;
}

auto layouts_of(const ConvGeometry& g) {
  return cached(layout_cache, cache::Signature(g.groups, g.weight_shape()), [&] {
    const int64_t out = Tiling(g).panel;
    const int64_t in = Tiling(input_gradient_geometry(g)).panel;
    const Shape shape{g.groups, g.group_outputs() / out, out, g.group_inputs() / in, in, g.taps()};
    return Layouts{Layout::permuted(shape, {0, 1, 3, 4, 5, 2}), Layout::permuted(shape, {0, 3, 1, 2, 5, 4})};
  });
}

/// One panel of output channels, for the strips from `begin`, whose transformed tiles are `inputs`.
void compute_panel(const Tiling& t, int64_t index, int64_t begin, int64_t end, const Points& inputs,
                   const Points& weights, const Points& products, float* y) {
  for (int64_t point = 0; point < kPoints; ++point) {
    gemm::multiply({.rows = (end - begin) * t.across,
                    .columns = t.panel,
                    .depth = t.depth,
                    .a = inputs.data + (point * inputs.point_pitch) + t.first_input(index),
                    .a_rows = {inputs.item_pitch},
                    .b = weights.data + (point * weights.point_pitch),
                    .b_step = t.panel,
                    .c = products.data + (point * products.point_pitch),
                    .c_rows = {t.panel}});
  }
  const int64_t channels = t.g.out_channels;
  for (int64_t strip = begin; strip < end; ++strip) {
    winograd::restore_output(t.size, products.from_item((strip - begin) * t.across), t.across,
                             {y + (t.first_pixel(strip) * channels) + (index * t.panel), t.g.out[2] * channels,
                              channels, t.panel, t.height(strip), t.g.out[2]});
  }
}

/// False if a result is not finite. The transforms spread such values over their tiles, so it must be worked out again.
bool correlate(const Tiling& t, const PixelReader& x, const float* weights, bool flipped, const PixelWriter& y) {
  std::atomic<bool> finite = true;
  const auto finish = [&](int64_t part, int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t pixels = t.height(strip) * t.g.out[2];
      const float* values = y.data() + (t.first_pixel(strip) * t.g.out_channels);
      if (!all_below(values, pixels * t.g.out_channels, std::numeric_limits<float>::infinity())) finite = false;
      y.written(part, t.first_pixel(strip), pixels);
    }
  };
  const auto transform_panel = [&](int64_t index, const Points& to) {
    winograd::transform_weights(t.size, weights + (index * t.panel_weights()), t.depth, flipped, to);
  };

  if (t.by_panels()) {
    const PointBuffer inputs(t.strips * t.across, t.g.in_channels, t.g.in_channels);
    transform_all_inputs(t, x, inputs.points);
    parallel_for(t.panels, 1, [&](int64_t begin, int64_t end) {
      const PointBuffer panel(t.depth, t.panel, t.panel);
      const PointBuffer products(t.strips * t.across, t.panel, t.panel);
      for (int64_t index = begin; index < end; ++index) {
        transform_panel(index, panel.points);
        compute_panel(t, index, 0, t.strips, inputs.points, panel.points, products.points, y.data());
      }
    });
    Partition(t.strips, 1).run(finish);
    return finite;
  }

  const int64_t pitch = point_pitch(t.depth * t.panel);
  const Buffer transformed = Buffer::floats(t.panels * kPoints * pitch);
  const auto panel = [&](int64_t index) {
    return Points{transformed.data<float>() + (index * kPoints * pitch), pitch, t.panel, t.panel, 0};
  };
  parallel_for(t.panels, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) transform_panel(index, panel(index));
  });
  const int64_t block = t.strips_for(24);
  Partition(t.strips, 1).run([&](int64_t part, int64_t begin, int64_t end) {
    const PointBuffer inputs(block * t.across, t.g.in_channels, t.g.in_channels);
    const PointBuffer products(block * t.across, t.panel, t.panel);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t last = std::min(end, first + block);
      transform_inputs(t, x, first, last, inputs.points);
      for (int64_t index = 0; index < t.panels; ++index) {
        compute_panel(t, index, first, last, inputs.points, panel(index), products.points, y.data());
      }
      finish(part, first, last);
    }
  });
  return finite;
}

/// At one point: sums [inputs, panel] gets the products of `tiles` transformed inputs and gradients.
void add_tiles(const Tiling& t, int64_t index, int64_t tiles, const Points& inputs, int64_t point,
               const float* gradients, float* sums, bool accumulate) {
  for (int64_t input = 0; input < t.depth; input += inputs.block) {
    gemm::multiply({.rows = inputs.block,
                    .columns = t.panel,
                    .depth = tiles,
                    .a = inputs.at(0, t.first_input(index) + input) + (point * inputs.point_pitch),
                    .a_rows = {1},
                    .a_step = inputs.item_pitch,
                    .b = gradients,
                    .b_step = t.panel,
                    .c = sums + (input * t.panel),
                    .c_rows = {t.panel},
                    .accumulate = accumulate});
  }
}

bool weight_gradient(const Tiling& t, const PixelReader& x, const PixelReader& dy, float* dw) {
  constexpr int64_t kInputBlock = 16;
  std::atomic<bool> finite = true;
  const auto restore_panel = [&](int64_t index, const Points& sums) {
    float* weights = dw + (index * t.panel_weights());
    winograd::restore_weights(t.size, sums, t.depth, weights);
    if (!all_below(weights, t.panel_weights(), std::numeric_limits<float>::infinity())) finite = false;
  };

  if (t.by_panels()) {
    const int64_t tiles = t.strips * t.across;
    const PointBuffer inputs(tiles, t.g.in_channels, kInputBlock);
    transform_all_inputs(t, x, inputs.points);
    const GradientStrips strips(t, t.strips);
    parallel_for(t.strips, 1, [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) strips.read(dy, strip, strip);
    });
    parallel_for(t.panels, 1, [&](int64_t begin, int64_t end) {
      const PointBuffer gradients(tiles, t.panel, t.panel);
      const PointBuffer sums(t.depth, t.panel, t.panel);
      for (int64_t index = begin; index < end; ++index) {
        for (int64_t strip = 0; strip < t.strips; ++strip) {
          strips.transform(strip, index * t.panel, t.panel, gradients.points.from_item(strip * t.across));
        }
        for (int64_t point = 0; point < kPoints; ++point) {
          add_tiles(t, index, tiles, inputs.points, point,
                    gradients.points.data + (point * gradients.points.point_pitch),
                    sums.points.data + (point * sums.points.point_pitch), false);
        }
        restore_panel(index, sums.points);
      }
    });
    return finite;
  }

  const int64_t block = t.strips_for(std::clamp<int64_t>(t.depth, 32, 96));
  const int64_t panel_size = t.depth * t.panel;
  const int64_t pitch = point_pitch(t.panels * panel_size);
  const Partition partition(t.strips, 1);
  const PartialSums sums(partition, kPoints * pitch);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const PointBuffer inputs(block * t.across, t.g.in_channels, kInputBlock);
    const PointBuffer gradients(block * t.across, t.g.out_channels, t.panel);
    const GradientStrips strips(t, 1);
    float* sum = sums.zeroed(part);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t last = std::min(end, first + block);
      transform_inputs(t, x, first, last, inputs.points);
      for (int64_t strip = first; strip < last; ++strip) {
        strips.read(dy, strip, 0);
        strips.transform(0, 0, t.g.out_channels, gradients.points.from_item((strip - first) * t.across));
      }
      for (int64_t point = 0; point < kPoints; ++point) {
        for (int64_t index = 0; index < t.panels; ++index) {
          add_tiles(t, index, (last - first) * t.across, inputs.points, point,
                    gradients.points.at(0, index * t.panel) + (point * gradients.points.point_pitch),
                    sum + (point * pitch) + (index * panel_size), true);
        }
      }
    }
  });
  float* total = sums.add_into(sums.of(0));
  parallel_for(t.panels, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      restore_panel(index, {total + (index * panel_size), pitch, t.panel, t.panel, 0});
  });
  return finite;
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  const PixelReader reader(x);
  const profile::Span span({"convolution", "forward", "kiln:winograd"}, x.shape, g.flops());
  PixelWriter y(Array::channels_last(g.output_shape()), bias, epilogue);
  if (correlate(Tiling(g), reader, PackedInput(weight, layouts_of(g)->forward).data(), false, y))
    return std::move(y).finish();
  if (epilogue.moments != nullptr) epilogue.moments->reset();
  return kOneDnn.forward(g, x, weight, bias, epilogue);
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const PixelReader upstream(dy);
  const auto layouts = layouts_of(g);
  Gradients result;
  bool finite = true;
  if (x.defined()) {
    const PixelReader reader(x);
    const profile::Span span({"convolution", "backward weights", "kiln:winograd"}, x.shape, g.flops());
    result.weight = Array::empty(g.weight_shape());
    const PackedOutput dw(result.weight, layouts->forward);
    finite = weight_gradient(Tiling(g), reader, upstream, dw.data());
    dw.finish();
  }
  if (weight.defined() && finite) {
    const profile::Span span({"convolution", "backward data", "kiln:winograd"}, g.input_shape(), g.flops());
    PixelWriter dx(Array::channels_last(g.input_shape()), {}, {});
    finite = correlate(Tiling(input_gradient_geometry(g)), upstream, PackedInput(weight, layouts->backward).data(),
                       true, dx);
    result.input = std::move(dx).finish();
  }
  return finite ? result : kOneDnn.backward(g, x, weight, dy);
}

}  // namespace

const Kernel kWinograd{forward, backward};

}  // namespace kiln::conv
