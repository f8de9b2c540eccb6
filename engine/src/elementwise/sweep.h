#pragma once

#include "elementwise/loops.h"
#include "elementwise/program.h"

/// How a program goes over memory.
namespace kiln::elementwise {

/// One thread's memory for a program, with a block for each of its constants and temporaries.
class Blocks : Scoped {
 public:
  static constexpr size_t kMostPlaces = 256;

  /// Rows of a Stream, `pitch` elements apart.
  struct Tile {
    const std::byte* data;
    DType dtype;
    int64_t step;
    int64_t pitch;
  };

  /// No block will have more than `most` elements.
  Blocks(const Program& program, DType dtype, int64_t most);

  int64_t size() const { return size_; }
  /// For at most `size()` elements. An input that is as in the last call must not have changed.
  void run(const Tile& out, std::span<const Tile> inputs, int64_t rows, int64_t columns);
  /// For any number.
  void run_line(const Stream& out, std::span<const Stream> inputs, int64_t count);

 private:
  static constexpr size_t kBytes = 32768;

  struct Gathered {
    const std::byte* from;
    int64_t rows;
    int64_t columns;
  };

  std::byte* room(size_t place) { return memory_.data() + (place * pitch_); }

  const Program& program_;
  const Loops& loops_;
  DType dtype_;
  int64_t element_;
  size_t pitch_;
  int64_t size_;
  std::array<Gathered, kMostInputs> gathered_{};
  std::array<const void*, kMostPlaces> values_;
  alignas(64) std::array<std::byte, kBytes> memory_;
};

/// A program over whole arrays, which any thread can run for a range of the result's elements.
class Sweep : Scoped {
 public:
  /// It borrows the program and the inputs' values. Of `out` it takes the shape and the strides.
  Sweep(const Program& program, DType dtype, const Array& out, std::span<const Argument> inputs);

  /// The range counts elements in their order in memory. `to` is where the first of them goes.
  void run(int64_t begin, int64_t end, Reals to) const { run(begin, end, to.bytes(), to.dtype(), begin); }
  /// Writes all of `out`, on all threads.
  static void run_all(const Program& program, DType dtype, const Array& out, std::span<const Argument> inputs);

 private:
  /// The inputs as streams from their first elements.
  struct Sources : Scoped {
    Sources(const Program& program, DType dtype, std::span<const Argument> inputs);

    size_t count;
    std::array<Stream, kMostInputs> streams;
    std::array<int64_t, kMostInputs> integers;
    std::array<double, kMostInputs> reals;
  };

  /// `to` points `skipped` elements into the result.
  void run(int64_t begin, int64_t end, std::byte* to, DType out_dtype, int64_t skipped) const;

  const Program& program_;
  DType dtype_;

  Sources sources_;
  NestedLoops loops_;
};

}  // namespace kiln::elementwise
