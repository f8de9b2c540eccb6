#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "array_math.h"
#include "dispatch.h"
#include "parallel.h"
#include "random_bits.h"

namespace kiln {
namespace {

thread_local Generator* scoped_generator = nullptr;

template <class T, class Draw>
void fill_by_index(const Array& array, const Draw& draw) {
  const bool direct = array.is_contiguous() && array.dtype == dtype_of<T>();
  const Array values = direct ? array : Array::empty(array.shape, dtype_of<T>());
  const RandomBits bits(default_generator(), array.numel());
  T* out = values.write<T>();
  parallel_for(array.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(draw(bits, i));
  });
  if (!direct) copy(array, values);
}

/// Box and Muller's transform, on the two halves of one draw. In float64 each half is continued by further bits, so
/// both types draw nearly the same values.
double normal(uint64_t draw, DType dtype, double deviation = 1) {
  if (dtype == DType::Float32) {
    const float radius = std::sqrt(-2 * std::log((static_cast<float>(draw >> 32) + 1) * 0x1p-32F));
    const float angle = static_cast<float>(draw & 0xffffff) * 0x1p-23F * std::numbers::pi_v<float>;
    return deviation * radius * std::cos(angle);
  }
  const uint64_t more = RandomBits::mix(draw);
  const auto continued = [](uint64_t whole, uint64_t fraction) {
    return static_cast<double>(whole) + (static_cast<double>(fraction + 1) * 0x1p-32);
  };
  const double radius = std::sqrt(-2 * std::log(continued(draw >> 32, more >> 32) * 0x1p-32));
  return deviation * radius * std::cos(continued(draw & 0xffffff, more & 0xffffffff) * 0x1p-23 * std::numbers::pi);
}

}  // namespace

Generator& Generator::operator=(const Generator& other) {
  if (this != &other) {
    seed_ = other.seed();
    position_ = other.position();
  }
  return *this;
}

Generator Generator::fork(uint64_t index) const {
  Generator branch(~seed(), index);
  return Generator(RandomBits(branch, 1)[0]);
}

double Generator::uniform() { return RandomBits(*this, 1).fine_unit(0); }

int64_t Generator::below(int64_t bound) {
  require(bound > 0, "Generator::below: the bound must be positive, but is {}", bound);
  return static_cast<int64_t>(RandomBits(*this, 1).below(0, static_cast<uint64_t>(bound)));
}

Generator& default_generator() {
  static Generator process_generator;
  return scoped_generator != nullptr ? *scoped_generator : process_generator;
}

void manual_seed(uint64_t seed) { default_generator() = Generator(seed); }

GeneratorScope::GeneratorScope(Generator& generator) : outer_(std::exchange(scoped_generator, &generator)) {}
GeneratorScope::~GeneratorScope() { scoped_generator = outer_; }

void fill_uniform(const Array& array, double low, double high) {
  if (array.dtype == DType::BFloat16) {
    // A draw that would round to `high` goes to the lowest value, as in PyTorch.
    const float least = BFloat16(static_cast<float>(low));
    const float beyond = BFloat16(static_cast<float>(high));
    return fill_by_index<BFloat16>(array, [&](const RandomBits& bits, int64_t i) {
      const float value = BFloat16(static_cast<float>(low + ((high - low) * bits.unit(i))));
      return value == beyond ? least : value;
    });
  }
  dispatch_float(array.dtype, [&]<class T> {
    // Rounding could reach `high`, which the range leaves out.
    const T most = std::nextafter(static_cast<T>(high), static_cast<T>(low));
    fill_by_index<T>(array, [&](const RandomBits& bits, int64_t i) {
      const double unit = std::is_same_v<T, float> ? bits.unit(i) : bits.fine_unit(i);
      return std::min(static_cast<T>(low + ((high - low) * unit)), most);
    });
  });
}

void fill_normal(const Array& array, double mean, double deviation) {
  dispatch_float(widened(array.dtype), [&]<class T> {
    fill_by_index<T>(
        array, [&](const RandomBits& bits, int64_t i) { return mean + normal(bits[i], dtype_of<T>(), deviation); });
  });
}

Array normal_doubles(const Shape& shape, DType dtype) {
  Array values = Array::empty(shape, DType::Float64);
  fill_by_index<double>(values, [&](const RandomBits& bits, int64_t i) { return normal(bits[i], dtype); });
  return values;
}

void fill_integers(const Array& array, int64_t low, int64_t high) {
  const auto start = static_cast<uint64_t>(low);
  const uint64_t range = static_cast<uint64_t>(high) - start;
  fill_by_index<int64_t>(array, [&](const RandomBits& bits, int64_t i) { return start + bits.below(i, range); });
}

}  // namespace kiln
