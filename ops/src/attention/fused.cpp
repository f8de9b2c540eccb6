#include "attention/fused.h"

#include <algorithm>

#include "array_math.h"
#include "attention/scores.h"
#include "kernels/gemm.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::attention {
namespace {

template <class T>
struct Matrix {
  T* data;
  int64_t pitch;

  Matrix from_row(int64_t row) const { return {data == nullptr ? nullptr : data + (row * pitch), pitch}; }
  operator Matrix<const T>() const { return {data, pitch}; }
};

/// The matrix of one head, in the memory of `array` that starts at `data`.
template <class T>
Matrix<T> matrix_of(const Array& array, T* data, int64_t head) {
  if (data == nullptr) return {nullptr, 0};
  for (int64_t axis = array.rank() - 3; axis >= 0; head /= array.shape[axis--]) {
    data += head % array.shape[axis] * array.strides[axis];
  }
  return {data, array.strides[array.rank() - 2]};
}

/// The rows of a head lie apart in memory. Unless they are asked for early, each one stalls a product that is short.
void prefetch_head(const Array& array, const float* data, int64_t head) {
  constexpr int64_t kLine = 16;
  constexpr int64_t kMostFloats = 4096;
  const int64_t rows = array.shape[array.rank() - 2];
  const int64_t columns = array.shape.back();
  if (rows * columns > kMostFloats) return;
  const Matrix matrix = matrix_of(array, data, head);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += kLine) __builtin_prefetch(matrix.from_row(row).data + i, 0, 2);
  }
}

/// c = a b, for c of `rows` by `columns`.
void multiply(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, int64_t rows, int64_t columns,
              int64_t depth) {
  gemm::multiply({.rows = rows,
                  .columns = columns,
                  .depth = depth,
                  .a = a.data,
                  .a_rows = {a.pitch},
                  .b = b.data,
                  .b_step = b.pitch,
                  .c = c.data,
                  .c_rows = {c.pitch}});
}

/// The same with the transpose of a.
void multiply_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, int64_t rows, int64_t columns,
                         int64_t depth, bool accumulate) {
  gemm::multiply({.rows = rows,
                  .columns = columns,
                  .depth = depth,
                  .a = a.data,
                  .a_rows = {1},
                  .a_step = a.pitch,
                  .b = b.data,
                  .b_step = b.pitch,
                  .c = c.data,
                  .c_rows = {c.pitch},
                  .accumulate = accumulate});
}

/// What the threads of one pass share.
struct Job {
  const Operands& in;
  const Settings& settings;
  const float* query = in.query.read<float>();
  const float* key = in.key.read<float>();
  const float* value = in.value.read<float>();
  const float* mask = in.mask.read<float>();
  int64_t heads = in.query.shape.slice(0, in.query.rank() - 2).numel();
  int64_t queries = in.query.shape[in.query.rank() - 2];
  int64_t keys = in.key.shape[in.key.rank() - 2];
  int64_t key_size = in.key.shape.back();
  int64_t value_size = in.value.shape.back();

  /// `products` is how often the pass does the forward pass's work.
  void run(const char* direction, double products, FunctionRef<void(int64_t, int64_t)> body) const {
    const double flops = 2 * static_cast<double>(queries * keys) * static_cast<double>(key_size + value_size);
    const profile::Span span({"attention", direction, "kiln"}, in.query.shape,
                             products * flops * static_cast<double>(heads));
    parallel_for(heads, static_cast<int64_t>(16 * kGrain / flops), body);
  }
};

/// One thread's memory, and the weights of the queries that it is at.
class Weights {
 public:
  explicit Weights(const Job& job)
      : job_(job),
        pitch_(round_up(job.keys, gemm::lanes())),
        block_rows_(std::min(job.queries, kTileRows * std::max<int64_t>(kBlockFloats / kTileRows / pitch_, 1))),
        key_columns_(room(job.key_size)),
        weights_(room(block_rows_)),
        kept_(job.settings.dropout ? room(block_rows_) : weights_) {}

  int64_t block_rows() const { return block_rows_; }
  /// Zeros, in rows that hold whole vectors with an element for each key.
  Matrix<float> room(int64_t rows) {
    auto* data = buffers_.emplace_back(Buffer::floats(rows * pitch_)).data<float>();
    std::fill_n(data, rows * pitch_, 0.0F);
    return {data, pitch_};
  }

  /// Calls `use(first query, the weights, the weights after dropout)` for each block of one head's queries.
  void for_each_block(int64_t head, FunctionRef<void(int64_t, const Scores&, Matrix<float>)> use) const {
    const Matrix key = matrix_of(job_.in.key, job_.key, head);
    gemm::transpose(key.data, key.pitch, job_.keys, job_.key_size, key_columns_.data, pitch_);
    const Matrix query = matrix_of(job_.in.query, job_.query, head);
    const Matrix mask = matrix_of(job_.in.mask, job_.mask, head);
    const auto& [scale, is_causal, dropout] = job_.settings;
    for (int64_t first = 0; first < job_.queries; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, job_.queries - first);
      const Scores scores{weights_.data, rows, is_causal ? std::min(job_.keys, first + rows) : job_.keys, pitch_,
                          static_cast<float>(scale)};
      const int64_t padded = round_up(scores.columns, gemm::lanes());
      multiply(query.from_row(first), key_columns_, weights_, rows, padded, job_.key_size);
      normalize(scores, mask.from_row(first).data, mask.pitch, is_causal ? first + 1 : job_.keys);
      for (int64_t row = 0; dropout && row < rows; ++row) {
        dropout->apply(weights_.from_row(row).data, kept_.from_row(row).data, padded,
                       ((head * job_.queries) + first + row) * job_.keys);
      }
      use(first, scores, kept_);
    }
  }

 private:
  static constexpr int64_t kTileRows = 24;  // Whole tiles of the matrix product.
  static constexpr int64_t kBlockFloats = 8192;

  const Job& job_;
  int64_t pitch_;
  int64_t block_rows_;
  std::vector<Buffer> buffers_;
  Matrix<float> key_columns_;
  Matrix<float> weights_;
  Matrix<float> kept_;
};

}  // namespace

Array forward(const Operands& in, const Settings& settings) {
  const Job job{in, settings};
  Shape shape = in.query.shape;
  shape.back() = job.value_size;
  check_shape("attention", shape);
  Array y =
      Array::strided(shape, strides_in_order(shape, axes_by_stride(in.query.shape, in.query.strides)), DType::Float32);
  auto* out = y.write<float>();
  job.run("forward", 1, [&](int64_t begin, int64_t end) {
    const Weights weights(job);
    for (int64_t head = begin; head < end; ++head) {
      prefetch_head(in.query, job.query, head);
      prefetch_head(in.value, job.value, head);
      prefetch_head(y, out, head);
      weights.for_each_block(head, [&](int64_t first, const Scores& scores, Matrix<float> kept) {
        multiply(kept, matrix_of(in.value, job.value, head), matrix_of(y, out, head).from_row(first), scores.rows,
                 job.value_size, scores.columns);
      });
    }
  });
  return y;
}

std::array<Array, 3> backward(const Operands& in, const Settings& settings, const Array& dy) {
  const Job job{in, settings};
  const auto* upstream = dy.read<float>();
  const std::array gradients{Array::like(in.query), Array::like(in.key), Array::like(in.value)};
  // The first block of a causal head does not reach every key.
  if (settings.is_causal) std::for_each(gradients.begin() + 1, gradients.end(), [](const Array& sum) { fill(sum, 0); });
  const std::array out{gradients[0].write<float>(), gradients[1].write<float>(), gradients[2].write<float>()};
  job.run("backward", 2.5, [&](int64_t begin, int64_t end) {
    Weights weights(job);
    const Matrix value_columns = weights.room(job.value_size);
    const Matrix dscores = weights.room(weights.block_rows());
    for (int64_t head = begin; head < end; ++head) {
      prefetch_head(in.query, job.query, head);
      prefetch_head(dy, upstream, head);
      for (size_t i = 0; i < out.size(); ++i) prefetch_head(gradients[i], out[i], head);
      const Matrix value = matrix_of(in.value, job.value, head);
      gemm::transpose(value.data, value.pitch, job.keys, job.value_size, value_columns.data, value_columns.pitch);
      const auto gradient = [&](size_t i) { return matrix_of(gradients[i], out[i], head); };
      weights.for_each_block(head, [&](int64_t first, const Scores& scores, Matrix<float> kept) {
        const bool adds = settings.is_causal || first > 0;
        const Matrix given = matrix_of(dy, upstream, head).from_row(first);
        multiply_transposed(kept, given, gradient(2), scores.columns, job.value_size, scores.rows, adds);
        multiply(given, value_columns, dscores, scores.rows, round_up(scores.columns, gemm::lanes()), job.value_size);
        differentiate(scores, kept.data, dscores.data);
        multiply(dscores, matrix_of(in.key, job.key, head), gradient(0).from_row(first), scores.rows, job.key_size,
                 scores.columns);
        multiply_transposed(dscores, matrix_of(in.query, job.query, head).from_row(first), gradient(1), scores.columns,
                            job.key_size, scores.rows, adds);
      });
    }
  });
  return gradients;
}

}  // namespace kiln::attention
