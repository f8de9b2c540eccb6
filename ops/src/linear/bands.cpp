// A layer whose weights stay in the cache. Bands of rows go through every step while they are there too: the formula
// that gives them, the products, the bias, and what follows.

#include "derived.h"
#include "fusion/pixel_reader.h"
#include "kernels/arguments.h"
#include "kernels/panels.h"
#include "kernels/partial_sums.h"
#include "linear/product.h"
#include "profile.h"

namespace kiln::product {
namespace {

struct Bands {
  explicit Bands(const Layer& layer)
      : inputs(layer.input[1]),
        outputs(layer.output[1]),
        length(std::clamp<int64_t>(32768 / (inputs + outputs) / 24 * 24, layer.narrows ? 192 : 96, 384)),
        // Whatever the weights, a row costs as much as some products.
        partition(layer.rows(), 32 * kGrain / ((inputs + 8) * (outputs + 8))) {}

  /// Calls `body(first row, count)` for bands of about the same length.
  void cover(int64_t begin, int64_t end, FunctionRef<void(int64_t, int64_t)> body) const {
    const int64_t even = round_up(ceil_div(end - begin, ceil_div(end - begin, length)), 6);
    for (int64_t first = begin; first < end; first += even) body(first, std::min(even, end - first));
  }

  int64_t inputs;
  int64_t outputs;
  int64_t length;
  Partition partition;
};

/// Where a reader works a band out, in the type that is multiplied.
Reals room_in(const Buffer& scratch, const Layer& layer) {
  return {scratch.data(), layer.narrows ? DType::BFloat16 : DType::Float32};
}

/// The weight's gradient, of which each part adds up its own.
class WeightSums {
 public:
  /// The longer side lies along the vectors, unless the other fills them too.
  WeightSums(const Bands& bands, bool wanted_transposed)
      : wanted_transposed_(wanted_transposed),
        is_transposed_(bands.inputs % gemm::panel_width() != 0 && bands.outputs > bands.inputs),
        rows_(is_transposed_ ? bands.inputs : bands.outputs),
        columns_(is_transposed_ ? bands.outputs : bands.inputs),
        sums_(bands.partition, rows_ * columns_) {}

  void add(gemm::Multiplier& multiplier, int64_t part, ConstReals x, ConstReals dy, int64_t count, bool is_first,
           Lookahead& next) const {
    multiplier.multiply({.rows = rows_,
                         .columns = columns_,
                         .depth = count,
                         .c = sums_.of(part),
                         .c_rows = {columns_},
                         .accumulate = !is_first,
                         .lookahead = &next},
                        {is_transposed_ ? x : dy, rows_, true}, {is_transposed_ ? dy : x, columns_});
  }

  Array result() const {
    const bool as_summed = is_transposed_ == wanted_transposed_;
    const Array total = Array::empty(as_summed ? Shape{rows_, columns_} : Shape{columns_, rows_});
    if (as_summed) {
      sums_.add_into(total.write<float>());
    } else {
      gemm::transpose(sums_.total(), columns_, rows_, columns_, total.write<float>(), rows_);
    }
    return wanted_transposed_ ? total.transpose(0, 1) : total;
  }

 private:
  bool wanted_transposed_;
  bool is_transposed_;
  int64_t rows_;
  int64_t columns_;
  PartialSums sums_;
};

}  // namespace

Array bands_forward(const Layer& layer, const Array& x, const Array& weight, const Array& bias,
                    const fusion::Epilogue& epilogue) {
  const fusion::PixelReader reader(x);
  const profile::Span span({layer.op, "forward", layer.narrows ? "kiln:bands bf16" : "kiln:bands"}, x.shape,
                           layer.flops());
  const auto panels = derived::get_if(layer.inference, {weight}, cache::Signature(layer.narrows),
                                      [&] { return gemm::Panels(weight.transpose(0, 1), layer.narrows); });
  const auto* offsets = bias.read<float>();
  fusion::PixelWriter writer(Array::channels_last(layer.output, layer.output_type), {}, epilogue);
  const Bands bands(layer);
  bands.partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer scratch = reader.scratch_for(bands.length);
    const Buffer sums = writer.scratch_for(bands.length);
    gemm::Multiplier multiplier(layer.narrows);
    bands.cover(begin, end, [&](int64_t first, int64_t count) {
      Lookahead next = gemm::lookahead(count * bands.inputs * bands.outputs / (layer.narrows ? 2 : 1));
      reader.look_ahead(first + count, count, next);
      writer.look_ahead(first + count, count, next);
      float* y = writer.place_of(first, sums);
      panels->multiply(multiplier, reader.view(first, count, room_in(scratch, layer)),
                       {.rows = count, .c = y, .c_rows = {bands.outputs}, .lookahead = &next, .bias = offsets});
      writer.written(part, first, count, y);
    });
  });
  return std::move(writer).finish();
}

Gradients bands_backward(const Layer& layer, const Wanted& wanted, const Array& dy) {
  const fusion::PixelReader upstream(dy, /*is_last_read=*/true);
  std::optional<fusion::PixelReader> reader;
  if (wanted.x.defined()) reader.emplace(wanted.x);
  const int64_t products = (reader ? 1 : 0) + (wanted.weight.defined() ? 1 : 0);
  const profile::Span span({layer.op, "backward", layer.narrows ? "kiln:bands bf16" : "kiln:bands"}, layer.input,
                           layer.flops() * static_cast<double>(products));
  const Bands bands(layer);
  std::optional<gemm::Panels> panels;
  std::optional<fusion::PixelWriter> dx;
  if (wanted.weight.defined()) {
    panels.emplace(wanted.weight, layer.narrows);
    dx.emplace(fusion::gradient_writer(layer.input, layer.input_type, wanted.x));
  }
  std::optional<WeightSums> dw;
  if (reader) dw.emplace(bands, wanted.weight_is_transposed);
  channelwise::SharedTotals dbias(bands.outputs);
  bands.partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer x_scratch = reader ? reader->scratch_for(bands.length) : Buffer();
    const Buffer dy_scratch = upstream.scratch_for(bands.length);
    const Buffer sums = dx ? dx->scratch_for(bands.length) : Buffer();
    gemm::Multiplier multiplier(layer.narrows);
    bands.cover(begin, end, [&](int64_t first, int64_t count) {
      Lookahead next = gemm::lookahead(products * count * bands.inputs * bands.outputs / (layer.narrows ? 2 : 1));
      upstream.look_ahead(first + count, count, next);
      if (reader) reader->look_ahead(first + count, count, next);
      if (dx) dx->look_ahead(first + count, count, next);
      const ConstReals gradient = upstream.view(first, count, room_in(dy_scratch, layer));
      if (wanted.bias) dbias.of(part).add_values(gradient, count * bands.outputs);
      if (reader && dw)
        dw->add(multiplier, part, reader->view(first, count, room_in(x_scratch, layer)), gradient, count,
                first == begin, next);
      if (!panels || !dx) return;
      float* values = dx->place_of(first, sums);
      panels->multiply(multiplier, gradient,
                       {.rows = count, .c = values, .c_rows = {bands.inputs}, .lookahead = &next});
      dx->written(part, first, count, values);
    });
  });
  return {dx ? std::move(*dx).finish() : Array(), dw ? dw->result() : Array(),
          wanted.bias ? to_array(dbias.result().first) : Array()};
}

}  // namespace kiln::product
