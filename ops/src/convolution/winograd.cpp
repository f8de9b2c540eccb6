// Winograd convolution, in all three passes. Of the transformed tiles and the transformed weights, only the smaller
// exists as a whole. The larger is made piece by piece and used while it is in the cache: by blocks of tiles where
// images are large, and by panels of output channels where layers are deep.

#include <atomic>
#include <limits>

#include "array_math.h"
#include "convolution/kernels.h"
#include "convolution/winograd_input.h"
#include "convolution/winograd_transforms.h"
#include "derived.h"
#include "kernels/gemm.h"
#include "kernels/partial_sums.h"
#include "kernels/scan.h"
#include "packed.h"
#include "primitive.h"
#include "profile.h"

namespace kiln::conv {
namespace {

using fusion::PixelWriter;
using winograd::Input;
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

  /// The pixels of the input that the strips from `begin` read, or a few more.
  void look_ahead(const Input& x, int64_t begin, int64_t end, Lookahead& lookahead) const {
    const auto first_row = [&](int64_t strip) { return (strip / down * g.in[1]) + (strip % down * side); };
    x.look_ahead(first_row(begin) * g.in[2], (first_row(end) - first_row(begin) + 1) * g.in[2], lookahead);
  }
  int64_t multiplications(int64_t strip_count) const { return strip_count * across * kPoints * depth * g.out_channels; }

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

void transform_inputs(const Tiling& t, const Input& x, int64_t begin, int64_t end, const Points& to) {
  const int64_t width = (t.across * t.side) + t.size - 1;
  const int64_t pitch = width * t.g.in_channels;
  const Buffer rows = Buffer::floats(kSpan * pitch);
  for (int64_t strip = begin; strip < end; ++strip) {
    x.read_padded(strip / t.down, (strip % t.down * t.side) - t.g.padding[1], kSpan, t.g.padding[2], width,
                  rows.data<float>());
    // The rows that overlap the next strip are watched with that one.
    x.watch(rows.data<float>(), ((strip + 1) % t.down == 0 ? kSpan : t.side) * pitch);
    winograd::transform_input(t.size, {rows.data<float>(), pitch, t.g.in_channels, t.g.in_channels}, t.across,
                              to.from_item((strip - begin) * t.across));
  }
}

void transform_all_inputs(const Tiling& t, const Input& x, const Points& to) {
  parallel_for(t.strips, 1,
               [&](int64_t begin, int64_t end) { transform_inputs(t, x, begin, end, to.from_item(begin * t.across)); });
}

/// Reads strips of `dy`, filled up with zeros to whole tiles, and transforms any of their channels.
class GradientStrips {
 public:
  GradientStrips(const Tiling& t, int64_t count)
      : t_(&t), pitch_(t.across * t.side * t.g.out_channels), rows_(Buffer::floats(count * t.side * pitch_)) {}

  void read(const Input& dy, int64_t strip, int64_t slot) const {
    dy.read_padded(strip / t_->down, strip % t_->down * t_->side, t_->side, 0, t_->across * t_->side, at(slot));
    dy.watch(at(slot), t_->side * pitch_);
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

/// The transformed weights of all panels.
class WeightPoints {
 public:
  WeightPoints(const Tiling& t, const float* weights, bool flipped)
      : panel_(t.panel), pitch_(point_pitch(t.depth * t.panel)), values_(Buffer::floats(t.panels * panel_size())) {
    parallel_for(t.panels, 1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        winograd::transform_weights(t.size, weights + (index * t.panel_weights()), t.depth, flipped, of(index));
      }
    });
  }

  int64_t panel_size() const { return kPoints * pitch_; }
  Points of(int64_t index) const { return {values_.data<float>() + (index * panel_size()), pitch_, panel_, panel_, 0}; }

 private:
  int64_t panel_;
  int64_t pitch_;
  Buffer values_;
};

/// The products of one panel at every point, over `depth` of the channels from `first_input`.
void multiply_points(const Tiling& t, int64_t tiles, int64_t first_input, int64_t depth, const Points& inputs,
                     const Points& weights, const Points& products, Lookahead& lookahead) {
  for (int64_t point = 0; point < kPoints; ++point) {
    gemm::multiply({.rows = tiles,
                    .columns = t.panel,
                    .depth = depth,
                    .a = inputs.at(0, first_input) + (point * inputs.point_pitch),
                    .a_rows = {inputs.item_pitch},
                    .b = weights.data + (point * weights.point_pitch),
                    .b_step = t.panel,
                    .c = products.data + (point * products.point_pitch),
                    .c_rows = {t.panel},
                    .accumulate = first_input % t.depth > 0,
                    .lookahead = &lookahead});
  }
}

/// `y` is where the strip `begin` starts.
void restore_panel(const Tiling& t, int64_t index, int64_t begin, int64_t end, const Points& products, float* y) {
  const int64_t channels = t.g.out_channels;
  for (int64_t strip = begin; strip < end; ++strip) {
    winograd::restore_output(t.size, products.from_item((strip - begin) * t.across), t.across,
                             {y + ((t.first_pixel(strip) - t.first_pixel(begin)) * channels) + (index * t.panel),
                              t.g.out[2] * channels, channels, t.panel, t.height(strip), t.g.out[2]});
  }
}

/// Hands finished strips on. False if a value is not finite.
bool pass_on(const Tiling& t, const PixelWriter& y, int64_t part, int64_t begin, int64_t end, const float* values) {
  bool finite = true;
  for (int64_t strip = begin; strip < end; ++strip) {
    const int64_t pixels = t.height(strip) * t.g.out[2];

    finite = finite && all_below(values, pixels * t.g.out_channels, std::numeric_limits<float>::infinity());
    y.written(part, t.first_pixel(strip), pixels, values);
    values += pixels * t.g.out_channels;
  }
  return finite;
}

bool correlate_by_panels(const Tiling& t, const Input& x, const float* weights, bool flipped, const PixelWriter& y,
                         const WeightPoints* kept) {
  const int64_t tiles = t.strips * t.across;
  // A stretch of transformed weights stays in the cache, and pays for adding to the products again.
  int64_t stretch = t.depth;
  while (!kept && stretch % 32 == 0 && stretch / 2 >= std::max<int64_t>(tiles, 32)) stretch /= 2;
  const PointBuffer inputs(tiles, t.g.in_channels, stretch);
  const Buffer scratch = y.scratch_for(t.g.batch * volume(t.g.out));
  float* values = y.place_of(0, scratch);
  transform_all_inputs(t, x, inputs.points);
  parallel_for(t.panels, 1, [&](int64_t begin, int64_t end) {
    const PointBuffer transformed(stretch, t.panel, t.panel);
    const PointBuffer products(tiles, t.panel, t.panel);
    const int64_t stretch_weights = stretch * t.g.taps() * t.panel;
    for (int64_t index = begin; index < end; ++index) {
      if (kept) {
        Lookahead next = gemm::lookahead(tiles * kPoints * stretch * t.panel);
        next.add(kept->of(index).data, stretch * t.panel, kept->panel_size());
        multiply_points(t, tiles, t.first_input(index), stretch, inputs.points, kept->of(index), products.points, next);
      }
      for (int64_t first = 0; !kept && first < t.depth; first += stretch) {
        const int64_t start = (index * t.panel_weights()) + (first / stretch * stretch_weights);
        winograd::transform_weights(t.size, weights + start, stretch, flipped, transformed.points);
        Lookahead next = gemm::lookahead(tiles * kPoints * stretch * t.panel);
        if (index + 1 < end || first + stretch < t.depth) next.add(weights, start + stretch_weights, stretch_weights);
        multiply_points(t, tiles, t.first_input(index) + first, stretch, inputs.points, transformed.points,
                        products.points, next);
      }
      restore_panel(t, index, 0, t.strips, products.points, values);
    }
  });
  std::atomic<bool> finite = true;
  Partition(t.strips, 1).run([&](int64_t part, int64_t begin, int64_t end) {
    if (!pass_on(t, y, part, begin, end, values + (t.first_pixel(begin) * t.g.out_channels))) finite = false;
  });
  return finite;
}

bool correlate_by_tiles(const Tiling& t, const Input& x, const WeightPoints& weights, const PixelWriter& y) {
  std::atomic<bool> finite = true;
  const int64_t block = t.strips_for(24);
  Partition(t.strips, 1).run([&](int64_t part, int64_t begin, int64_t end) {
    const PointBuffer inputs(block * t.across, t.g.in_channels, t.g.in_channels);
    const PointBuffer products(block * t.across, t.panel, t.panel);
    const Buffer scratch = y.scratch_for(block * t.side * t.g.out[2]);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t last = std::min(end, first + block);
      transform_inputs(t, x, first, last, inputs.points);
      Lookahead next = gemm::lookahead(t.multiplications(last - first));
      y.look_ahead(t.first_pixel(last), t.first_pixel(last + block) - t.first_pixel(last), next);
      t.look_ahead(x, last, last + block, next);
      float* values = y.place_of(t.first_pixel(first), scratch);
      for (int64_t index = 0; index < t.panels; ++index) {
        multiply_points(t, (last - first) * t.across, t.first_input(index), t.depth, inputs.points, weights.of(index),
                        products.points, next);
        restore_panel(t, index, first, last, products.points, values);
      }
      if (!pass_on(t, y, part, first, last, values)) finite = false;
    }
  });
  return finite;
}

/// False if a result is not finite. The transforms spread such values over their tiles, so it must be worked out again.
bool correlate(const Tiling& t, const Input& x, const Array& weight, const LayoutPtr& layout, bool flipped,
               const PixelWriter& y) {
  if (t.by_panels() && !t.g.inference) {
    return correlate_by_panels(t, x, PackedInput(widened(weight), layout).data(), flipped, y, nullptr);
  }
  const auto transformed = derived::get_if(t.g.inference, {weight}, cache::Signature(t.g.groups), [&] {
    if (t.g.inference) return WeightPoints(t, repacked(widened(weight), *layout).read<float>(), flipped);
    return WeightPoints(t, PackedInput(widened(weight), layout).data(), flipped);
  });
  if (t.by_panels()) return correlate_by_panels(t, x, nullptr, flipped, y, transformed.get());
  return correlate_by_tiles(t, x, *transformed, y);
}

/// At one point: sums [inputs, panel] gets the products of `tiles` transformed inputs and gradients.
void add_tiles(const Tiling& t, int64_t index, int64_t tiles, const Points& inputs, int64_t point,
               const float* gradients, float* sums, bool accumulate, Lookahead* lookahead = nullptr) {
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
                    .accumulate = accumulate,
                    .lookahead = lookahead});
  }
}

bool weight_gradient(const Tiling& t, const Input& x, const Input& dy, float* dw) {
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
      Lookahead next = gemm::lookahead(t.multiplications(last - first));
      t.look_ahead(x, last, last + block, next);
      dy.look_ahead(t.first_pixel(last), t.first_pixel(last + block) - t.first_pixel(last), next);
      for (int64_t point = 0; point < kPoints; ++point) {
        for (int64_t index = 0; index < t.panels; ++index) {
          add_tiles(t, index, (last - first) * t.across, inputs.points, point,
                    gradients.points.at(0, index * t.panel) + (point * gradients.points.point_pitch),
                    sum + (point * pitch) + (index * panel_size), true, &next);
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
  const Input reader(x, g.groups);
  const profile::Span span({"convolution", "forward", "kiln:winograd"}, x.shape, g.flops());
  PixelWriter y(Array::channels_last(g.output_shape(), g.out_type), bias, epilogue);
  if (correlate(Tiling(g), reader, weight, layouts_of(g)->forward, false, y) && !reader.has_outliers()) {
    return std::move(y).finish();
  }
  if (epilogue.moments != nullptr) epilogue.moments->reset();
  return kOneDnn.forward(g, x, weight, bias, epilogue);
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const Input upstream(dy, g.groups);
  const auto layouts = layouts_of(g);
  Gradients result;
  bool sound = true;
  if (x.defined()) {
    const Input reader(x, g.groups);
    const profile::Span span({"convolution", "backward weights", "kiln:winograd"}, x.shape, g.flops());
    result.weight = Array::empty(g.weight_shape());
    const PackedOutput dw(result.weight, layouts->forward);
    sound = weight_gradient(Tiling(g), reader, upstream, dw.data()) && !reader.has_outliers();
    dw.finish();
  }
  if (weight.defined() && sound) {
    const profile::Span span({"convolution", "backward data", "kiln:winograd"}, g.input_shape(), g.flops());
    PixelWriter dx = fusion::gradient_writer(g.input_shape(), g.in_type, x);
    sound = correlate(Tiling(input_gradient_geometry(g)), upstream, weight, layouts->backward, true, dx);
    result.input = std::move(dx).finish();
  }
  return sound && !upstream.has_outliers() ? result : kOneDnn.backward(g, x, weight, dy);
}

}  // namespace

const Kernel kWinograd{forward, backward};

}  // namespace kiln::conv
