#include "elementwise/sweep.h"

#include <kiln/settings.h>

#include <algorithm>

#include "elementwise/vector_loops.h"
#include "parallel.h"

namespace kiln::elementwise {
namespace {

using Tile = Blocks::Tile;

constexpr size_t kLargestBlockBytes = 2048;
constexpr int64_t kLine = 64;

int64_t bytes_of(DType dtype) {
  if (is_real(dtype)) return dtype == DType::Float32 ? 4 : 2;
  return static_cast<int64_t>(size_of(dtype));
}

void transfer(const Tile& to, const Tile& from, int64_t rows, int64_t columns) {
  constexpr int64_t kShort = 4;
  auto* target = const_cast<std::byte*>(to.data);
  if (is_real(to.dtype) && is_real(from.dtype) && to.step == 1 && from.step <= 1 && from.step >= 0 &&
      columns > kShort && onednn_enabled()) {
    return copy_rows({target, to.dtype}, to.pitch, {from.data, from.dtype}, from.step, from.pitch, rows, columns);
  }
  const Conversion convert = conversion(to.dtype, from.dtype);
  const int64_t to_size = bytes_of(to.dtype);
  const int64_t from_size = bytes_of(from.dtype);
  if (rows == 1 || (to.pitch == columns * to.step && from.pitch == columns * from.step)) {
    convert(target, to.step, from.data, from.step, rows * columns);
  } else if (columns <= kShort && columns < rows) {
    for (int64_t i = 0; i < columns; ++i)
      convert(target + (i * to.step * to_size), to.pitch, from.data + (i * from.step * from_size), from.pitch, rows);
  } else {
    for (int64_t i = 0; i < rows; ++i)
      convert(target + (i * to.pitch * to_size), to.step, from.data + (i * from.pitch * from_size), from.step, columns);
  }
}

}  // namespace

Blocks::Blocks(const Program& program, DType dtype, int64_t most)
    : program_(program),
      loops_(loops_for(dtype)),
      dtype_(dtype),
      element_(bytes_of(dtype)),
      // The line between two blocks keeps them from sharing cache sets.
      pitch_(std::min(kLargestBlockBytes + kLine, kBytes / program.places_ / kLine * kLine)),
      size_((static_cast<int64_t>(pitch_) - kLine) / element_) {
  for (size_t place = 0; place < program.places_; ++place) values_[place] = room(place);
  for (size_t i = 0; i < program.constants_.size(); ++i) {
    conversion(dtype, DType::Float64)(room(kMostInputs + i), 1, &program.constants_[i], 0, std::min(size_, most));
  }
}

void Blocks::run(const Tile& out, std::span<const Tile> inputs, int64_t rows, int64_t columns) {
  const auto is_usable = [&](const Tile& tile) {
    return tile.dtype == dtype_ && tile.step == 1 && (rows == 1 || tile.pitch == columns);
  };
  std::array<const std::byte*, kMostOperands> streaming;
  size_t streams = 0;
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!program_.reads(k)) continue;
    const Tile& in = inputs[k];
    if (is_usable(in)) {
      values_[k] = streaming[streams++] = in.data;
      continue;
    }
    values_[k] = room(k);
    Gathered& last = gathered_[k];
    const bool is_one_value = in.step == 0 && (in.pitch == 0 || (rows == 1 && last.rows == 1));
    const bool is_there =
        is_one_value ? rows * columns <= last.rows * last.columns : columns == last.columns && rows <= last.rows;
    if (last.from == in.data && is_there) continue;
    transfer({room(k), dtype_, 1, columns}, in, rows, columns);
    last = {in.data, rows, columns};
  }
  const auto& steps = program_.steps_;
  const bool writes_directly = is_usable(out) && !steps.empty();
  if (writes_directly) streaming[streams++] = out.data;

  // Only the first and last steps touch memory, and the CPU fetches nothing during the others unless it is asked to.
  const int64_t count = rows * columns;
  const int64_t bytes = count * element_;
  const int64_t share = program_.cost_ > 2 ? round_up(bytes / std::ssize(steps), kLine) : 0;
  int64_t fetched = 0;
  for (const Program::Step& step : steps) {
    for (const int64_t end = std::min(fetched + share, bytes); fetched < end; fetched += kLine) {
      for (size_t k = 0; k < streams; ++k) __builtin_prefetch(streaming[k] + (2 * bytes) + fetched, 0, 2);
    }
    const Loop loop = loops_[static_cast<size_t>(step.op)];
    require(loop != nullptr, "an element-wise function is not defined for {}", dtype_);
    loop(writes_directly && &step == &steps.back() ? const_cast<std::byte*>(out.data) : room(step.out),
         values_[step.in[0]], values_[step.in[1]], values_[step.in[2]], count);
  }
  if (!writes_directly)
    transfer(out, {static_cast<const std::byte*>(values_[program_.result_]), dtype_, 1, columns}, rows, columns);
}

void Blocks::run_line(const Stream& out, std::span<const Stream> inputs, int64_t count) {
  std::array<Tile, kMostInputs> tiles;
  for (int64_t done = 0; done < count; done += size_) {
    const auto tile_of = [&](const Stream& stream) -> Tile {
      const int64_t skipped = done == 0 || stream.data == nullptr ? 0 : done * stream.step * bytes_of(stream.dtype);
      return {static_cast<const std::byte*>(stream.data) + skipped, stream.dtype, stream.step, 0};
    };
    std::ranges::transform(inputs, tiles.begin(), tile_of);
    run(tile_of(out), std::span(tiles).first(inputs.size()), 1, std::min(size_, count - done));
  }
}

Sweep::Sources::Sources(const Program& program, DType dtype, std::span<const Argument> inputs) : count(inputs.size()) {
  for (size_t k = 0; k < count; ++k) {
    const auto& [array, number] = inputs[k];
    if (!program.reads(k)) continue;
    if (array != nullptr) {
      streams[k] = {array->read_bytes(), array->dtype};
    } else if (number.is_integer() && !is_floating_point(dtype)) {
      streams[k] = {&(integers[k] = number.as<int64_t>()), DType::Int64, 0};
    } else {
      streams[k] = {&(reals[k] = number.as<double>()), DType::Float64, 0};
    }
  }
}

Sweep::Sweep(const Program& program, DType dtype, const Array& out, std::span<const Argument> inputs)
    : program_(program), dtype_(dtype), sources_(program, dtype, inputs) {
  const Array number;
  std::array<const Array*, kMostOperands> arrays{&out};
  for (size_t k = 0; k < inputs.size(); ++k)
    arrays[k + 1] = program.reads(k) && inputs[k].array != nullptr ? inputs[k].array : &number;
  loops_ = merge_axes(std::span(arrays).first(inputs.size() + 1));
}

void Sweep::run(int64_t begin, int64_t end, std::byte* to, DType out_dtype, int64_t skipped) const {
  Blocks blocks(program_, dtype_, end - begin);
  const size_t count = sources_.count;
  // A row that takes several blocks is cut evenly.
  const int64_t width = loops_.sizes[0];
  const int64_t most_columns = std::min(blocks.size(), round_up(ceil_div(width, ceil_div(width, blocks.size())), 16));
  for_each_tile(loops_, count + 1, begin, end, blocks.size() / width, [&](const Run& run, int64_t rows) {
    std::array<Tile, kMostInputs> tiles;
    for (int64_t done = 0; done < run.length; done += most_columns) {
      const auto tile_of = [&](size_t operand, const void* data, DType dtype, int64_t before) -> Tile {
        const int64_t start = run.start[operand] + (done * run.step[operand]) - before;
        return {static_cast<const std::byte*>(data) + (start * bytes_of(dtype)), dtype, run.step[operand],
                loops_.steps[operand][1]};
      };
      for (size_t k = 0; k < count; ++k)
        tiles[k] = tile_of(k + 1, sources_.streams[k].data, sources_.streams[k].dtype, 0);
      blocks.run(tile_of(0, to, out_dtype, skipped), std::span(tiles).first(count), rows,
                 std::min(most_columns, run.length - done));
    }
  });
}

void Sweep::run_all(const Program& program, DType dtype, const Array& out, std::span<const Argument> inputs) {
  const int64_t grain = kGrain / std::clamp<int64_t>(program.cost() / 4, 1, 4);
  bool is_one_line = out.numel() < 2 * grain && out.is_contiguous();
  for (size_t k = 0; k < inputs.size() && is_one_line; ++k) {
    const Array* array = program.reads(k) ? inputs[k].array : nullptr;
    is_one_line = array == nullptr || (array->shape == out.shape && array->has_strides(out.strides));
  }
  if (is_one_line || out.numel() == 0) {
    const Sources sources(program, dtype, inputs);
    return program.run(dtype, {out.write_bytes(), out.dtype}, std::span(sources.streams).first(inputs.size()),
                       out.numel());
  }
  const Sweep sweep(program, dtype, out, inputs);
  std::byte* target = out.write_bytes();
  parallel_for(out.numel(), grain, [&](int64_t begin, int64_t end) { sweep.run(begin, end, target, out.dtype, 0); });
}

}  // namespace kiln::elementwise
