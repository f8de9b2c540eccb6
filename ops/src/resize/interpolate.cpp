#include <fmt/ranges.h>
#include <kiln/ops/pooling.h>
#include <kiln/ops/resize.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <ranges>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "linear_map.h"
#include "primitive.h"
#include "resize/axis_map.h"

namespace kiln {
namespace {

constexpr const char* kOp = "interpolate";

auto& forward_cache = cache::SignatureCache::create(kOp, "forward");
auto& backward_cache = cache::SignatureCache::create(kOp, "backward");

enum class Mode : uint8_t { Nearest, NearestExact, Linear, Cubic, Area, SmoothLinear, SmoothCubic, Lanczos };

bool picks(Mode mode) { return mode == Mode::Nearest || mode == Mode::NearestExact; }
bool antialiases(Mode mode) { return mode >= Mode::SmoothLinear; }

Mode checked_mode(const InterpolateOptions& options, const Shape& shape) {
  struct Name {
    std::string_view text;
    Mode mode;
    int64_t rank;  ///< 0 for any.
  };
  constexpr std::array<Name, 8> kNames{{{"nearest", Mode::Nearest, 0},
                                        {"nearest-exact", Mode::NearestExact, 0},
                                        {"linear", Mode::Linear, 3},
                                        {"bilinear", Mode::Linear, 4},
                                        {"trilinear", Mode::Linear, 5},
                                        {"bicubic", Mode::Cubic, 4},
                                        {"lanczos", Mode::Lanczos, 4},
                                        {"area", Mode::Area, 0}}};
  const auto* name = std::ranges::find(kNames, options.mode, &Name::text);
  require(
      name != kNames.end(),
      "interpolate: mode must be nearest, nearest-exact, linear, bilinear, trilinear, bicubic, lanczos or area, but "
      R"(is "{}")",
      options.mode);
  require(name->rank == 0 || name->rank == shape.size(),
          R"(interpolate: mode "{}" needs an input of {} dimensions, but it has shape {})", options.mode, name->rank,
          shape);
  require(name->rank != 0 || !options.align_corners, R"(interpolate: mode "{}" has no corners to align)", options.mode);
  if (name->mode == Mode::Lanczos) {
    require(options.antialias && !options.align_corners,
            R"(interpolate: mode "lanczos" needs antialias, and cannot align corners)");
  } else if (options.antialias) {
    require(name->rank == 4, R"(interpolate: antialias needs mode bilinear, bicubic or lanczos, but it is "{}")",
            options.mode);
    return name->mode == Mode::Linear ? Mode::SmoothLinear : Mode::SmoothCubic;
  }
  return name->mode;
}

struct Axis {
  int64_t index;
  int64_t in;
  int64_t out;
  double step;  ///< How far apart the outputs are in the input.

  bool has_natural_step() const { return step == static_cast<double>(in) / static_cast<double>(out); }
};

std::vector<Axis> checked_axes(const InterpolateOptions& options, const Shape& shape) {
  const int64_t rank = shape.size() - 2;
  const std::vector<double>& factors = options.scale_factor.values;
  require(options.size.empty() != factors.empty(), "interpolate: exactly one of size and scale_factor must be given");
  require(options.size.empty() || !options.recompute_scale_factor,
          "interpolate: recompute_scale_factor needs scale_factor, but size is given");
  require(factors.size() <= 1 || std::ssize(factors) == rank,
          "interpolate: scale_factor must be one number or a list of {}, but is {}", rank, factors);
  per_axis(kOp, "the input's spatial size", shape.slice(2, shape.size()), rank, 1, 1);
  std::vector<Axis> axes;
  for (int64_t i = 0; i < rank; ++i) {
    const auto in = static_cast<double>(shape[i + 2]);
    if (factors.empty()) {
      const int64_t out = per_axis(kOp, "size", options.size, rank, 1, 1)[3 - rank + i];
      axes.push_back({i + 2, shape[i + 2], out, in / static_cast<double>(out)});
      continue;
    }
    const double factor = factors[factors.size() == 1 ? 0 : i];
    require(in * factor >= 1 && in * factor <= kLargestOption,
            "interpolate: scale_factor must give sizes from 1 to {}, but is {} for shape {}", kLargestOption, factors,
            shape);
    const double out = std::floor(in * factor);
    axes.push_back(
        {i + 2, shape[i + 2], static_cast<int64_t>(out), options.recompute_scale_factor ? in / out : 1 / factor});
  }
  return axes;
}

/// Keys's cubic convolution, by default with PyTorch's constant.
double cubic_weight(double distance, double a = -0.75) {
  const double d = std::abs(distance);
  return d <= 1 ? ((((a + 2) * d) - (a + 3)) * d * d) + 1 : a * (((((d - 5) * d) + 8) * d) - 4);
}

void find_terms(const Axis& axis, Mode mode, bool align_corners, int64_t slice, std::span<AxisMap::Term> terms) {
  const auto inside = [&](double position) {
    return std::clamp<int64_t>(static_cast<int64_t>(position), 0, axis.in - 1);
  };
  const auto at = static_cast<double>(slice);
  if (picks(mode)) {
    // In float32, whose rounding decides PyTorch's ties.
    terms[0] = {inside(static_cast<float>((mode == Mode::Nearest ? at : at + 0.5) * static_cast<float>(axis.step))), 1};
    return;
  }
  double centre = align_corners
                      ? at * static_cast<double>(axis.in - 1) / std::max(static_cast<double>(axis.out - 1), 1.0)
                      : ((at + 0.5) * axis.step) - 0.5;
  const bool stays = mode == Mode::Linear && axis.in == axis.out;
  if (mode == Mode::Linear) centre = stays ? at : std::max(centre, 0.0);
  const double left = std::floor(centre);
  if (mode == Mode::Linear) {
    terms[0] = {inside(left), 1 - (centre - left)};
    // Even with a weight of 0, so that NaN and infinities spread as in PyTorch.
    terms[1] = {inside(stays ? left : left + 1), centre - left};
    return;
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    const double tap = left - 1 + static_cast<double>(i);
    terms[i] = {inside(tap), cubic_weight(centre - tap)};
  }
}

/// A filter that is as much wider as the axis shrinks. Its weights inside the input add up to 1.
AxisMap antialiased(const Axis& axis, Mode mode, bool align_corners) {
  const double between_corners =
      axis.out > 1 ? static_cast<double>(axis.in - 1) / static_cast<double>(axis.out - 1) : 0;
  const double step = align_corners ? between_corners : axis.step;
  const double stretch = std::max(step, 1.0);
  const double radius = mode == Mode::SmoothLinear ? 1 : (mode == Mode::SmoothCubic ? 2 : 3);
  const auto filter = [=](double distance) {
    const auto sinc = [](double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); };
    if (distance >= radius) return 0.0;
    if (mode == Mode::Lanczos) return sinc(distance) * sinc(distance / radius);
    return mode == Mode::SmoothLinear ? 1 - distance : cubic_weight(distance, -0.5);
  };
  const double reach = radius * stretch;
  const auto rule = [=, in = axis.in](int64_t slice, std::span<AxisMap::Term> terms) {
    const double centre = (static_cast<double>(slice) + 0.5) * step;
    const auto first = std::clamp<int64_t>(static_cast<int64_t>(std::floor(centre - reach + 0.5)), 0, in - 1);
    const int64_t last = std::min(static_cast<int64_t>(std::floor(centre + reach + 0.5)), in);
    const auto count = std::clamp<int64_t>(last - first, 1, std::ssize(terms));
    double total = 0;
    for (int64_t i = 0; i < count; ++i) {
      terms[i] = {first + i, filter(std::abs(static_cast<double>(first + i) + 0.5 - centre) / stretch)};
      total += terms[i].weight;
    }
    for (AxisMap::Term& term : terms.first(count)) term.weight /= total == 0 ? 1 : total;
    // Spare terms share the last one's weight, since a weight of 0 would turn an infinity into NaN.
    const auto spare = terms.subspan(count - 1);
    std::ranges::fill(spare, AxisMap::Term{spare[0].source, spare[0].weight / static_cast<double>(spare.size())});
  };
  const int64_t terms = round_up(std::min(static_cast<int64_t>(std::ceil(2 * reach)), axis.in), 2);
  return {axis.index, axis.in, axis.out, terms, rule};
}

/// In an order in which nothing in between is larger than both the input and the result.
std::vector<AxisMap> maps_of(const std::vector<Axis>& axes, Mode mode, bool align_corners) {
  const int64_t terms = picks(mode) ? 1 : (mode == Mode::Linear ? 2 : 4);
  std::vector<AxisMap> maps;
  // The last axis has the shortest runs, so it grows first and shrinks last.
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if ((picks(mode) && axis->step == 1) || (antialiases(mode) && axis->in == axis->out)) continue;
    const auto rule = std::bind_front(find_terms, *axis, mode, align_corners);
    maps.insert(axis->out < axis->in ? maps.begin() : maps.end(),
                antialiases(mode) ? antialiased(*axis, mode, align_corners)
                                  : AxisMap{axis->index, axis->in, axis->out, terms, rule});
  }
  return maps;
}

void on_maps(Array x, const std::vector<AxisMap>& maps, const Array& y) {
  if (maps.empty()) copy(y, x);
  for (const AxisMap& map : maps) {
    Shape shape = x.shape;
    shape[map.axis] = map.output_size;
    const Array next = &map == &maps.back() ? y : Array::channels_last(shape, x.dtype);
    map.apply({kOp, "forward", "kiln"}, x, next);
    x = next;
  }
}

/// Where oneDNN's forward pass is PyTorch's. Its backward pass is slower than the maps, and runs only on request.
bool suits_onednn(const Array& x, const std::vector<Axis>& axes, Mode mode, bool align_corners) {
  if (!is_accelerated(x) || !x.is_channels_last() || mode == Mode::Cubic || antialiases(mode) || align_corners)
    return false;
  // A primitive keeps tables that are as long as the axes.
  constexpr int64_t kLongestAxis = 16384;
  if (std::ranges::max(axes, {}, &Axis::out).out > kLongestAxis) return false;
  if (!std::ranges::all_of(axes, &Axis::has_natural_step)) return false;
  if (mode == Mode::Linear) return all_finite(x);
  // The kinds of nearest, and their roundings, agree on powers of two.
  return std::ranges::all_of(axes, [](const Axis& axis) {
    return axis.out % axis.in == 0 && std::has_single_bit(static_cast<uint64_t>(axis.out / axis.in));
  });
}

/// oneDNN finds a pixel's terms with the inverse of the forward map. In float32 the two disagree on long axes.
bool backward_suits_onednn(const std::vector<Axis>& axes) {
  return std::ranges::all_of(axes, [](const Axis& axis) { return axis.in * axis.out <= 1 << 20; });
}

/// Forward, or from the gradient of the output to that of the input.
void on_onednn(bool is_backward, bool is_linear, const Array& input, const Array& output) {
  const auto describe = [&](const auto& engine, const auto& attributes) -> dnnl::primitive_desc_base {
    const auto algorithm = is_linear ? dnnl::algorithm::resampling_linear : dnnl::algorithm::resampling_nearest;
    const auto source = channels_last_desc(input.shape);
    const auto target = channels_last_desc(output.shape);
    const auto kind = is_backward ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
    dnnl::resampling_forward::primitive_desc forward(engine, kind, algorithm, source, target, attributes);
    if (!is_backward) return forward;
    return dnnl::resampling_backward::primitive_desc(engine, algorithm, source, target, forward, attributes);
  };
  auto& cache = is_backward ? backward_cache : forward_cache;
  const auto primitive =
      cached(cache, cache::Signature(input.shape, output.shape, is_linear), [&] { return Primitive(cache, describe); });
  if (is_backward) {
    primitive->run({{DNNL_ARG_DIFF_DST, output.read<float>()}, {DNNL_ARG_DIFF_SRC, input.write<float>()}});
  } else {
    primitive->run({{DNNL_ARG_SRC, input.read<float>()}, {DNNL_ARG_DST, output.write<float>()}});
  }
}

struct Resampling {
  Array apply(const Array& given) const {
    Array y = Array::channels_last(shape, given.dtype);
    require_room(y.storage->bytes());
    // Of an input that shrinks much, most is never read.
    constexpr int64_t kMostShrinking = 4;
    const Array x = given.numel() / kMostShrinking <= y.numel() ? to_channels_last(given) : given;
    suits_onednn(x, axes, mode, align_corners) ? on_onednn(false, mode == Mode::Linear, x, y)
                                               : on_maps(x, maps_of(axes, mode, align_corners), y);
    return y;
  }

  Array transposed(Array dy, const Shape& input) const {
    if (prefers_onednn() && backward_suits_onednn(axes)) {
      dy = to_channels_last(dy);
      if (suits_onednn(dy, axes, mode, align_corners)) {
        Array dx = Array::channels_last(input);
        on_onednn(true, mode == Mode::Linear, dx, dy);
        return dx;
      }
    }
    const std::vector<AxisMap> maps = maps_of(axes, mode, align_corners);
    for (const AxisMap& map : std::views::reverse(maps)) dy = map.backward({kOp, "backward", "kiln"}, dy);
    return dy;
  }

  onnx::Value to_onnx(onnx::Call& c) const {
    onnx::Value x = c.input(0);
    // ONNX's operator serves where no rounding can tell it from PyTorch's.
    const auto suits = [&](const Axis& axis) {
      const bool repeats = axis.out % axis.in == 0 && std::has_single_bit(static_cast<uint64_t>(axis.out / axis.in));
      return axis.has_natural_step() && (picks(mode) ? repeats : mode == Mode::Linear && axis.out > 1);
    };
    if (x.dtype == DType::Float32 && std::ranges::all_of(axes, suits)) {
      const char* centres = align_corners ? "align_corners" : "half_pixel";
      return c.node("Resize", {x, {}, {}, c.integers(shape)},
                    {{"mode", picks(mode) ? "nearest" : "linear"},
                     {"coordinate_transformation_mode", picks(mode) ? "asymmetric" : centres},
                     {"nearest_mode", "floor"}});
    }
    for (const AxisMap& map : maps_of(axes, mode, align_corners)) x = map.to_onnx(c, x, shape.size());
    return x;
  }

  Shape shape;
  std::vector<Axis> axes;
  Mode mode;
  bool align_corners;
};

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  const Array& given = array_of(kOp, input);
  require(given.rank() >= 3 && given.rank() <= 5,
          "interpolate: the input must be [N, C] and one to three spatial dimensions, but has shape {}", given.shape);
  const Mode mode = checked_mode(options, given.shape);
  if (!picks(mode)) require_floating(kOp, given);
  const std::vector<Axis> axes = checked_axes(options, given.shape);
  Shape shape = given.shape;
  for (const Axis& axis : axes) shape[axis.index] = axis.out;
  check_shape(kOp, shape);
  if (mode == Mode::Area) {
    constexpr std::array kPools{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d};
    return kPools[axes.size() - 1](input, shape.slice(2, shape.size()));
  }

  return call(
      autograd::Linear(kOp, Resampling{shape, axes, mode, options.align_corners}, autograd::Operator::Kind::Fast),
      input);
}

}  // namespace kiln
