#pragma once

#include <kiln/function_ref.h>

#include <initializer_list>
#include <oneapi/dnnl/dnnl.hpp>
#include <span>

#include "layout.h"
#include "parallel.h"
#include "signature_cache.h"

namespace kiln {

/// A oneDNN primitive, and the one place where those are created and launched. It holds no tensor data and no
/// scratchpad, so threads may run one at the same time.
class Primitive {
 public:
  static constexpr size_t kMostArguments = 24;  ///< With the scratchpad.

  /// Builds the descriptor from the engine and attributes that every primitive must use.
  using Describe = FunctionRef<dnnl::primitive_desc_base(const dnnl::engine&, const dnnl::primitive_attr&)>;

  struct Argument {
    int id;
    const void* data;                          ///< Null leaves the argument out.
    const dnnl::memory::desc* desc = nullptr;  ///< For scales and zero points, which a primitive does not describe.
  };

  /// `owner` names it in messages and profiles. Its work is split for the threads available now.
  Primitive(const cache::SignatureCache& owner, Describe describe, double flops = 0);

  /// oneDNN's name for the implementation that it chose.
  const char* kernel() const { return kernel_; }
  dnnl::memory::desc desc(int argument) const;
  void run(std::span<const Argument> arguments) const;
  void run(std::initializer_list<Argument> arguments) const { run(std::span(arguments)); }

 private:
  void create(Describe describe);

  const cache::SignatureCache* owner_;
  int threads_;
  double flops_;
  mutable bool has_run_ = false;
  dnnl::primitive primitive_;
  const_dnnl_primitive_desc_t descriptor_ = nullptr;  ///< Owned by the primitive.
  size_t scratchpad_bytes_ = 0;
  const char* kernel_ = nullptr;
  Shape shape_;
};

/// The value for `key` and the thread count, from `make()` on a miss.
template <class Make>
auto cached(cache::SignatureCache& cache, cache::Signature&& key, const Make& make) {
  return cache.get(key.add(available_threads()), make);
}

}  // namespace kiln
