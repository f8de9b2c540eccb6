#include <kiln/data/transforms.h>
#include <kiln/random.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "array_math.h"
#include "dispatch.h"
#include "image/resample.h"
#include "numbers.h"
#include "tensor_arrays.h"

namespace kiln::transforms {
namespace {

using image::Border;
using image::Filter;
using image::Size;
using Range = std::pair<double, double>;

constexpr int64_t kLongestSide = 1 << 20;

struct Box {
  int64_t top;
  int64_t left;
  Size size;
};

const Array& image_of(std::string_view op, const Tensor& tensor) {
  const Array& array = array_of(op, tensor);
  require(array.rank() >= 2 && array.numel() > 0, "{}: an image must have a shape [..., H, W] without a 0, but has {}",
          op, array.shape);
  return array;
}

Size checked_size(std::string_view op, const Shape& size) {
  const auto is_side = [](int64_t side) { return side >= 1 && side <= kLongestSide; };
  require((size.size() == 1 || size.size() == 2) && std::ranges::all_of(size, is_side),
          "{}: the size must be one or two numbers from 1 to {}, but is {}", op, kLongestSide, size);
  return {size[0], size.back()};
}

void check_probability(std::string_view op, double p) {
  require(p >= 0 && p <= 1, "{}: p must be from 0 to 1, but is {}", op, p);
}

void check_ranges(std::string_view op, Range scale, Range ratio) {
  require(scale.first >= 0 && scale.first <= scale.second && std::isfinite(scale.second),
          "{}: scale must be a least and a most from 0, but is {} and {}", op, scale.first, scale.second);
  require(ratio.first > 0 && ratio.first <= ratio.second && std::isfinite(ratio.second),
          "{}: ratio must be a positive least and most, but is {} and {}", op, ratio.first, ratio.second);
}

double uniform(double low, double high) { return low + ((high - low) * default_generator().uniform()); }

/// A box within `most`, anywhere in `whole`, if one of ten tries gives one. `ratio` is its width over its height.
std::optional<Box> random_box(Size whole, Size most, Range scale, Range ratio) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(whole.height * whole.width) * uniform(scale.first, scale.second);
    const double aspect = std::exp(uniform(std::log(ratio.first), std::log(ratio.second)));
    const double height = std::nearbyint(std::sqrt(area / aspect));
    const double width = std::nearbyint(std::sqrt(area * aspect));
    if (height < 1 || width < 1 || height > static_cast<double>(most.height) || width > static_cast<double>(most.width))
      continue;
    const Size size{static_cast<int64_t>(height), static_cast<int64_t>(width)};
    return Box{default_generator().below(whole.height - size.height + 1),
               default_generator().below(whole.width - size.width + 1), size};
  }
  return std::nullopt;
}

/// The largest box in the middle whose ratio is in range.
Box central_box(Size whole, Range ratio) {
  const auto at_most = [](int64_t side, double limit) {
    return static_cast<int64_t>(std::clamp(std::nearbyint(limit), 1.0, static_cast<double>(side)));
  };
  const Size size{at_most(whole.height, static_cast<double>(whole.width) / ratio.first),
                  at_most(whole.width, static_cast<double>(whole.height) * ratio.second)};
  return {(whole.height - size.height) / 2, (whole.width - size.width) / 2, size};
}

Array view_of(const Array& pixels, const Box& box) {
  return pixels.slice(pixels.rank() - 2, box.top, box.size.height).slice(pixels.rank() - 1, box.left, box.size.width);
}

/// What a transform works on: an image, and under `Joint` the mask that follows its pixels.
struct Subject {
  Tensor image;
  Array mask;
  double mask_fill = 0;

  /// The box may hang over the edges.
  void crop(const Array& pixels, const Box& box, Border border, double fill) {
    const Size whole = image::size_of(pixels);
    const image::Lines rows = image::window(box.top, box.size.height, whole.height, border);
    const image::Lines columns = image::window(box.left, box.size.width, whole.width, border);
    if (mask.defined()) mask = image::gather(mask, rows, columns, mask_fill);
    image = wrap(image::gather(pixels, rows, columns, fill));
  }

  void resize(const Array& pixels, const Box& box, Size size, Filter filter) {
    // Every filter but Nearest goes by the pixels' centres.
    const Filter nearest = filter == Filter::Nearest ? filter : Filter::NearestExact;
    if (mask.defined()) mask = image::resize(view_of(mask, box), size, nearest);
    image = wrap(image::resize(view_of(pixels, box), size, filter));
  }
};

/// A Transform that knows what to do with a mask.
struct Step {
  std::function<void(Subject&)> change;

  Tensor operator()(Tensor input) const {
    Subject subject{std::move(input)};
    change(subject);
    return std::move(subject.image);
  }
};

void apply_step(const Transform& transform, Subject& subject) {
  if (const auto* step = transform.target<Step>()) return step->change(subject);
  require(!subject.mask.defined(),
          "Joint: the mask cannot follow a function of your own. If that moves no pixel, pass ImageOnly(function); "
          "else write a JointTransform");
  subject.image = transform(std::move(subject.image));
}

Border border_named(const std::string& mode) {
  if (mode == "edge") return Border::Edge;
  if (mode == "reflect") return Border::Reflect;
  require(mode == "constant", R"(RandomCrop: padding_mode must be "constant", "edge" or "reflect", but is {:?})", mode);
  return Border::Constant;
}

Transform random_flip(std::string_view op, double p, bool horizontal) {
  check_probability(op, p);
  return Step{[=](Subject& subject) {
    const Array& pixels = image_of(op, subject.image);
    const bool flips = default_generator().uniform() < p;
    if (flips && subject.mask.defined()) subject.mask = image::flip(subject.mask, !horizontal, horizontal);
    subject.image = wrap(flips ? image::flip(pixels, !horizontal, horizontal) : pixels);
  }};
}

}  // namespace

Transform Compose(std::vector<Transform> steps) {
  std::erase(steps, nullptr);
  return Step{[steps = std::move(steps)](Subject& subject) {
    for (const Transform& step : steps) apply_step(step, subject);
  }};
}

Transform ImageOnly(Transform transform) {
  if (!transform) return transform;
  return Step{[transform = std::move(transform)](Subject& subject) {
    subject.image = transform(std::move(subject.image));
    if (!subject.mask.defined()) return;
    const Array& pixels = image_of("ImageOnly", subject.image);
    require(image::size_of(pixels) == image::size_of(subject.mask),
            "ImageOnly: the function must keep the height and width of the mask, which has shape {}, but gave {}",
            subject.mask.shape, pixels.shape);
  }};
}

JointTransform Joint(Transform transform, const JointOptions& options) {
  return [transform = std::move(transform), options](Tensor input, const Tensor& target) {
    require(target.defined(), "Joint: the mask is undefined");
    const Array& pixels = image_of("Joint", input);
    const Array& mask = array_of("Joint", target);
    require(mask.rank() >= 2 && image::size_of(mask) == image::size_of(pixels),
            "Joint: an image and its mask must end in the same height and width, but have shapes {} and {}",
            pixels.shape, mask.shape);
    require_fits("Joint", options.fill, mask.dtype);
    Subject subject{std::move(input), mask, options.fill};
    if (transform) apply_step(transform, subject);
    return data::Sample{std::move(subject.image), wrap(std::move(subject.mask))};
  };
}

Transform ToTensor() {
  return ImageOnly([](const Tensor& input) {
    const Array& pixels = array_of("ToTensor", input);
    if (is_floating_point(pixels.dtype)) return wrap(pixels);
    require(pixels.dtype == DType::UInt8, "ToTensor: the image must be uint8 or floating-point, but is {}",
            pixels.dtype);
    const Array bytes = to_contiguous(pixels);
    const Array result = Array::empty(pixels.shape);
    std::transform(bytes.read<uint8_t>(), bytes.read<uint8_t>() + bytes.numel(), result.write<float>(),
                   [](uint8_t byte) { return static_cast<float>(byte) / 255; });
    return wrap(result);
  });
}

Transform Normalize(const std::vector<double>& mean, const std::vector<double>& std) {
  require(std::ranges::find(std, 0.0) == std.end(), "Normalize: std must not hold a 0");
  return ImageOnly([=](const Tensor& input) {
    const Array pixels = to_contiguous(widened(image_of("Normalize", input)));
    require(is_floating_point(pixels.dtype), "Normalize: the image must be floating-point, but is {}; apply ToTensor",
            pixels.dtype);
    const size_t channels = pixels.rank() > 2 ? pixels.shape[pixels.rank() - 3] : 1;
    require((mean.size() == 1 || mean.size() == channels) && (std.size() == 1 || std.size() == channels),
            "Normalize: an image of shape {} needs 1 or {} of mean and of std, but there are {} and {}", pixels.shape,
            channels, mean.size(), std.size());
    const Array result = Array::empty(pixels.shape, pixels.dtype);
    const Size size = image::size_of(pixels);
    const int64_t area = size.height * size.width;
    dispatch_float(pixels.dtype, [&]<class T> {
      for (int64_t plane = 0; plane < pixels.numel() / area; ++plane) {
        const auto centre = static_cast<T>(mean[plane % mean.size()]);
        const auto spread = static_cast<T>(std[plane % std.size()]);
        const T* from = pixels.read<T>() + (plane * area);
        std::transform(from, from + area, result.write<T>() + (plane * area),
                       [=](T value) { return (value - centre) / spread; });
      }
    });
    return wrap(to_dtype(result, input.dtype()));
  });
}

Transform Resize(const IntOrList& size, const ResizeOptions& options) {
  const Size wanted = checked_size("Resize", size);
  const Filter filter = image::filter_named("Resize", options.interpolation);
  return Step{[=, keeps_proportions = size.size() == 1](Subject& subject) {
    const Array& pixels = image_of("Resize", subject.image);
    const auto [height, width] = image::size_of(pixels);
    const int64_t shorter = std::min(height, width);
    const Shape scaled{wanted.height * height / shorter, wanted.width * width / shorter};
    subject.resize(pixels, {0, 0, {height, width}}, keeps_proportions ? checked_size("Resize", scaled) : wanted,
                   filter);
  }};
}

Transform CenterCrop(const IntOrList& size) {
  return Step{[wanted = checked_size("CenterCrop", size)](Subject& subject) {
    // Halves round to even, as in torchvision.
    const auto start = [](int64_t spare) { return spare < 0 ? spare / 2 : std::lrint(static_cast<double>(spare) / 2); };
    const Array& pixels = image_of("CenterCrop", subject.image);
    const Size whole = image::size_of(pixels);
    const Box box{start(whole.height - wanted.height), start(whole.width - wanted.width), wanted};
    subject.crop(pixels, box, Border::Constant, 0);
  }};
}

Transform RandomCrop(const IntOrList& size, const RandomCropOptions& options) {
  const Size wanted = checked_size("RandomCrop", size);
  const Border border = border_named(options.padding_mode);
  require(options.padding >= 0 && options.padding <= kLongestSide,
          "RandomCrop: padding must be from 0 to {}, but is {}", kLongestSide, options.padding);
  return Step{[=](Subject& subject) {
    const Array& pixels = image_of("RandomCrop", subject.image);
    require_fits("RandomCrop", options.fill, pixels.dtype);
    const auto start = [&](int64_t side, int64_t length) {
      const int64_t spare = side + (2 * options.padding) - length;
      require(spare >= 0 || options.pad_if_needed,
              "RandomCrop: an image of shape {} with padding {} is smaller than {}; set pad_if_needed", pixels.shape,
              options.padding, size);
      return std::min<int64_t>(spare, 0) - options.padding + default_generator().below(std::abs(spare) + 1);
    };
    const Size whole = image::size_of(pixels);
    const Box box{start(whole.height, wanted.height), start(whole.width, wanted.width), wanted};
    subject.crop(pixels, box, border, options.fill);
  }};
}

Transform RandomResizedCrop(const IntOrList& size, const RandomResizedCropOptions& options) {
  const Size wanted = checked_size("RandomResizedCrop", size);
  const Filter filter = image::filter_named("RandomResizedCrop", options.interpolation);
  check_ranges("RandomResizedCrop", options.scale, options.ratio);
  return Step{[=](Subject& subject) {
    const Array& pixels = image_of("RandomResizedCrop", subject.image);
    const Size whole = image::size_of(pixels);
    const Box box = random_box(whole, whole, options.scale, options.ratio).value_or(central_box(whole, options.ratio));
    subject.resize(pixels, box, wanted, filter);
  }};
}

Transform RandomHorizontalFlip(double p) { return random_flip("RandomHorizontalFlip", p, true); }
Transform RandomVerticalFlip(double p) { return random_flip("RandomVerticalFlip", p, false); }

Transform RandomErasing(const RandomErasingOptions& options) {
  check_probability("RandomErasing", options.p);
  check_ranges("RandomErasing", options.scale, options.ratio);
  return ImageOnly([=](const Tensor& input) {
    const Array& pixels = image_of("RandomErasing", input);
    require_fits("RandomErasing", options.value, pixels.dtype);
    if (default_generator().uniform() >= options.p) return wrap(pixels);
    const Size whole = image::size_of(pixels);
    const std::optional<Box> box = random_box(whole, {whole.height - 1, whole.width - 1}, options.scale,
                                              {1 / options.ratio.second, 1 / options.ratio.first});
    if (!box) return wrap(pixels);
    const Array result = clone(pixels);
    fill(view_of(result, *box), options.value);
    return wrap(result);
  });
}

}  // namespace kiln::transforms
