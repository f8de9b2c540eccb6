#include <kiln/image.h>
#include <kiln/ops.h>

#include "array_math.h"
#include "numbers.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

Tensor stretched(const Tensor& images, bool scale_each) {
  const Tensor values = images.to(DType::Float32);
  const IntOrList dims = scale_each ? IntOrList{1, 2, 3} : IntOrList{0, 1, 2, 3};
  const Tensor least = amin(values, dims, {.keepdim = true});
  return (values - least) / clamp(amax(values, dims, {.keepdim = true}) - least, 1e-5);
}

}  // namespace

Tensor make_grid(const Tensor& images, const GridOptions& options) {
  constexpr int64_t kMostPadding = 1 << 20;
  Array batch = array_of("make_grid", images);
  require(batch.rank() >= 2 && batch.rank() <= 4 && batch.numel() > 0,
          "make_grid: the images must have shape [N, C, H, W], [C, H, W] or [H, W], without a 0, but have {}",
          batch.shape);
  require(options.nrow >= 1 && options.padding >= 0 && options.padding <= kMostPadding,
          "make_grid: nrow must be positive and padding from 0 to {}, but they are {} and {}", kMostPadding,
          options.nrow, options.padding);
  while (batch.rank() < 4) batch = batch.unsqueeze(0);
  if (options.normalize) batch = take("make_grid", stretched(wrap(batch), options.scale_each));

  require_fits("make_grid", options.pad_value, batch.dtype);
  const int64_t count = batch.shape[0];
  const int64_t padding = count == 1 ? 0 : options.padding;
  const int64_t columns = std::min(options.nrow, count);
  const int64_t height = batch.shape[2];
  const int64_t width = batch.shape[3];
  const Array grid =
      filled({batch.shape[1] == 1 ? 3 : batch.shape[1], (ceil_div(count, columns) * (height + padding)) + padding,
              (columns * (width + padding)) + padding},
             options.pad_value, batch.dtype);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t top = (i / columns * (height + padding)) + padding;
    const int64_t left = (i % columns * (width + padding)) + padding;
    copy(grid.slice(1, top, height).slice(2, left, width), batch.select(0, i));
  }
  return wrap(grid);
}

}  // namespace kiln
