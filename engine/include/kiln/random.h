#pragma once

#include <kiln/scoped.h>

#include <atomic>
#include <cstdint>

namespace kiln {

/// A stream of random numbers in which the n-th depends only on the seed and n. So its whole state is two integers, and
/// the numbers are the same on any machine and with any number of threads. They are not PyTorch's numbers.
class Generator {
 public:
  explicit Generator(uint64_t seed = 0, uint64_t position = 0) : seed_(seed), position_(position) {}
  Generator(const Generator& other) : Generator(other.seed(), other.position()) {}
  Generator& operator=(const Generator& other);

  uint64_t seed() const { return seed_; }
  uint64_t position() const { return position_; }
  /// An independent stream for each `index`, such as an epoch or a sample.
  Generator fork(uint64_t index) const;

  /// Uniform on [0, 1).
  double uniform();
  /// Uniform on [0, bound).
  int64_t below(int64_t bound);
  /// Skips `count` numbers, and returns the stream as it was before.
  Generator take(uint64_t count) { return Generator(seed_, position_.fetch_add(count)); }

 private:
  std::atomic<uint64_t> seed_;
  std::atomic<uint64_t> position_;
};

/// What random operators and initializers draw from: this thread's GeneratorScope, else the process's generator.
Generator& default_generator();
void manual_seed(uint64_t seed);

/// Makes `generator` the default on this thread.
class GeneratorScope : Scoped {
 public:
  explicit GeneratorScope(Generator& generator);
  ~GeneratorScope();

 private:
  Generator* outer_;
};

}  // namespace kiln
