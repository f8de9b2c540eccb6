#pragma once

#include <kiln/nn/quantize.h>

namespace kiln::nn {

struct LinearOptions {
  bool bias = true;
};

class Linear : public Quantizable {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});
  Linear(Linear&&) = default;
  Linear& operator=(Linear&& other) noexcept {
    assign(*this, other);
    return *this;
  }
  Tensor forward(Tensor input) override;
};

class Flatten : public Module {
 public:
  explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1);
  Tensor forward(Tensor input) override { return input.flatten(start_dim_, end_dim_); }

 private:
  int64_t start_dim_;
  int64_t end_dim_;
};

/// Splits one dimension into `sizes`, of which one may be -1.
class Unflatten : public Module {
 public:
  Unflatten(int64_t dim, const Shape& sizes);
  Tensor forward(Tensor input) override;

 private:
  int64_t dim_;
  Shape sizes_;
};

class Identity : public Module {
 public:
  Identity();
  Tensor forward(Tensor input) override { return input; }
};

}  // namespace kiln::nn
