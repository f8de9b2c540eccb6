#include "attention/fused.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "attention/mask_map.h"
#include "elementwise/program.h"
#include "elementwise/vector_loops.h"
#include "kernels/pairs.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::attention {
namespace {

/// The most keys of a tile.
constexpr int64_t kTileKeys = 6 * MaskMap::kKeys;

template <class Pointer>
struct Matrix {
  Pointer data;
  int64_t pitch;

  Matrix from_row(int64_t row) const { return {data + (row * pitch), pitch}; }
  operator gemm::Factor() const { return {data, pitch}; }
  gemm::Factor transposed() const { return {data, pitch, true}; }
};

/// An array as a matrix for each head.
template <class Pointer>
struct Heads {
  explicit Heads(const Array& given) : array(given) {
    if constexpr (std::is_same_v<Pointer, ConstReals>) {
      data = given.read_reals();
    } else {
      data = given.write_reals();
    }
  }

  Matrix<Pointer> operator[](int64_t head) const {
    return {data + start_of(array, head), array.strides[array.rank() - 2]};
  }

  const Array& array;
  Pointer data;
};

/// The rows of a head lie apart in memory. Unless they are asked for early, each one stalls a product that is short.
void prefetch(const gemm::Factor& matrix, int64_t rows, int64_t columns) {
  const int64_t line = 64 / matrix.values.element_size();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += line)
      __builtin_prefetch((matrix.values + ((row * matrix.pitch) + i)).bytes(), 0, 2);
  }
}

/// With the order in memory of `model`, but for whole rows.
Array ordered_like(const Array& model, int64_t width) {
  Shape shape = model.shape;
  shape.back() = width;
  check_shape("attention", shape);
  Shape axes = axes_by_stride(model.shape, model.strides);
  std::stable_partition(axes.begin(), axes.end(), [&](int64_t axis) { return axis != model.rank() - 1; });
  return Array::strided(shape, strides_in_order(shape, axes), model.dtype);
}

/// What the threads of one pass share. A task is a block of one head's queries.
struct Job {
  const Operands& in;
  const Settings& settings;
  Heads<ConstReals> query{in.query};
  Heads<ConstReals> key{in.key};
  Heads<ConstReals> value{in.value};
  int64_t heads = in.query.shape.slice(0, in.query.rank() - 2).numel();
  int64_t group = heads / in.key.shape.slice(0, in.key.rank() - 2).numel();  ///< The heads that share a key.
  int64_t queries = in.query.shape[in.query.rank() - 2];
  int64_t keys = in.key.shape[in.key.rank() - 2];
  int64_t key_size = in.key.shape.back();
  int64_t value_size = in.value.shape.back();
  int64_t blocks = ceil_div(queries, kQueries);
  bool narrows = in.query.dtype == DType::BFloat16;
  /// Or else the scores, where the scaled queries would be rounded again.
  bool scales_queries = !narrows || settings.scale == std::exp2(std::round(std::log2(settings.scale)));
  std::optional<MaskMap> mask = in.mask.defined() ? std::optional(MaskMap(in.mask, settings.is_causal)) : std::nullopt;

  int64_t keys_for(int64_t block) const {
    return settings.is_causal ? std::min({keys, queries, (block + 1) * kQueries}) : keys;
  }

  /// Calls `body(part, first task, end)` for shares of about the same work. `products` is how often the pass does the
  /// forward pass's.
  void run(const char* direction, double products, FunctionRef<void(int64_t, int64_t, int64_t)> body) const {
    const double flops = 2 * static_cast<double>(heads * queries) * static_cast<double>(keys * (key_size + value_size));
    const profile::Span span({"attention", direction, narrows ? "kiln:bf16" : "kiln"}, in.query.shape,
                             products * flops);
    std::vector<int64_t> work((heads * blocks) + 1);
    for (int64_t task = 0; task < heads * blocks; ++task) {
      const int64_t block = task % blocks;
      int64_t cells = ceil_div(keys_for(block), MaskMap::kKeys);
      if (mask) {
        const auto* all = mask->cells(task / blocks, block);
        cells = std::count_if(all, all + cells, [](const auto& cell) { return cell.drop <= MaskMap::kVanishing; });
      }
      work[task + 1] = work[task] + ((cells + 1) * ceil_div(std::min(kQueries, queries - (block * kQueries)), 16));
    }
    const auto tasks = static_cast<double>(heads * blocks);
    const int64_t parts =
        Partition(heads * blocks, static_cast<int64_t>(std::min(16 * kGrain / flops, 1.0) * tasks)).parts();
    const auto start = [&](int64_t part) {
      return std::ranges::lower_bound(work, work.back() * part / parts) - work.begin();
    };
    parallel_for(parts, 1, [&](int64_t part, int64_t /*end*/) { body(part, start(part), start(part + 1)); });
  }
};

/// One thread's memory, and the task that it is at.
class Block {
 public:
  explicit Block(const Job& job)
      : job_(job),
        multiplier_(job.narrows),
        widened_(room(job.narrows ? std::max(job.key_size, job.value_size) : 0)),
        query_columns_(room(job.key_size)),
        scores_(room(kTileKeys)),
        kept_(room(job.settings.dropout ? 2 * kTileKeys : 0)) {
    scales_.fill(static_cast<float>(job.settings.scale));
  }

  /// Rows of a tile.
  Matrix<float*> room(int64_t count) {
    return {buffers_.emplace_back(Buffer::floats(count * kQueries)).data<float>(), kQueries};
  }

  void start(int64_t task) {
    head = task / job_.blocks;
    block_ = task % job_.blocks;
    first = block_ * kQueries;
    rows = std::min(kQueries, job_.queries - first);
    columns = round_up(rows, gemm::lanes());
    key = job_.key[head / job_.group];
    value = job_.value[head / job_.group];
    query = job_.query[head].from_row(first);
    if (job_.keys <= kTileKeys && block_ == 0)
      prefetch(key, job_.keys, job_.key_size), prefetch(value, job_.keys, job_.value_size);
    const Tile queries = to_columns(query, job_.key_size, query_columns_);
    if (job_.scales_queries) scale_columns(queries, scales_.data());
  }

  /// c = a b, for c of `height` by `width`.
  void multiply(const gemm::Factor& a, const gemm::Factor& b, Matrix<float*> c, int64_t height, int64_t width,
                int64_t depth, bool accumulate) {
    multiplier_.multiply(
        {.rows = height, .columns = width, .depth = depth, .c = c.data, .c_rows = {c.pitch}, .accumulate = accumulate},
        a, b);
  }

  /// As in decoding. Queries along the vectors would leave most lanes idle.
  bool has_few_queries() const { return rows <= 2 && rows < gemm::lanes(); }

  /// The block's rows of a matrix, as the columns of a tile.
  Tile to_columns(Matrix<ConstReals> matrix, int64_t size, Matrix<float*> to) const {
    const float zero = 0;
    if (rows < columns)
      elementwise::copy_rows(to.data + columns - gemm::lanes(), kQueries, &zero, 0, 0, size, gemm::lanes());
    if (job_.narrows) {
      elementwise::copy_rows(widened_.data, size, matrix.data, 1, matrix.pitch, rows, size);
      matrix = {widened_.data, size};
    }
    gemm::transpose(matrix.data.floats(), matrix.pitch, rows, size, to.data, kQueries);
    return {to.data, size, columns};
  }

  /// The reverse.
  void to_rows(Matrix<float*> tile, int64_t size, Matrix<Reals> to) const {
    gemm::transpose(tile.data, kQueries, size, rows, job_.narrows ? widened_.data : to.data.floats(),
                    job_.narrows ? size : to.pitch);
    if (job_.narrows) elementwise::copy_rows(to.data, to.pitch, widened_.data, 1, size, rows, size);
  }

  /// Calls `use(first key, scores)` for each tile that can matter. Without `may_skip`, those of zero weights do.
  void for_each_tile(bool may_skip, FunctionRef<void(int64_t, const Tile&)> use) {
    constexpr int64_t kCell = MaskMap::kKeys;
    const int64_t keys = job_.keys_for(block_);
    const MaskMap::Cell* cells = job_.mask ? job_.mask->cells(head, block_) : nullptr;
    std::optional<float> least_drop;
    const auto is_hidden = [&](int64_t at) {
      if (!may_skip || cells == nullptr || cells[at / kCell].drop <= MaskMap::kVanishing) return false;
      if (!least_drop) least_drop = drop_that_hides();
      return cells[at / kCell].drop > *least_drop;
    };
    for (int64_t begin = 0, end = 0; begin < keys; begin = std::max(end, begin + kCell)) {
      for (end = begin; end < std::min(keys, begin + kTileKeys) && !is_hidden(end);) end = std::min(keys, end + kCell);
      if (end == begin) continue;
      const Tile scores{scores_.data, end - begin, columns, job_.narrows};
      if (has_few_queries()) {
        dot_rows(key.from_row(begin).data, key.pitch, query.data, query.pitch, rows, job_.key_size,
                 static_cast<float>(job_.settings.scale), scores);
      } else {
        multiply(key.from_row(begin), query_columns_, scores_, scores.rows, columns, job_.key_size, false);
        if (!job_.scales_queries) scale_columns(scores, scales_.data());
      }
      for (int64_t at = begin; job_.mask && at < end; at += kCell) {
        if (!cells[at / kCell].is_clear)
          job_.mask->apply(head, first, rows, at,
                           {scores_.from_row(at - begin).data, std::min(kCell, end - at), columns});
      }
      if (job_.settings.is_causal && end > first + 1) hide_triangle(scores, begin - first);
      use(begin, scores);
    }
  }

  /// What dropout multiplies a tile's weights by. Null without dropout.
  const float* dropout_factors(int64_t first_key, const Tile& weights) const {
    if (!job_.settings.dropout) return nullptr;
    float* by_query = kept_.from_row(kTileKeys).data;
    std::fill_n(by_query, columns * weights.rows, 1);
    for (int64_t row = 0; row < rows; ++row) {
      float* factors = by_query + (row * weights.rows);
      job_.settings.dropout->apply(factors, factors, weights.rows,
                                   (((head * job_.queries) + first + row) * job_.keys) + first_key);
    }
    gemm::transpose(by_query, weights.rows, columns, weights.rows, kept_.data, kQueries);
    return kept_.data;
  }

  int64_t head = 0;
  int64_t first = 0;
  int64_t rows = 0;
  int64_t columns = 0;  ///< `rows`, in whole vectors.
  Matrix<ConstReals> query{};
  Matrix<ConstReals> key{};
  Matrix<ConstReals> value{};

 private:
  /// More than the scores can make up for. Infinite if a hidden value would still show, as NaN.
  float drop_that_hides() {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    if (std::exchange(measured_, head / job_.group) != head / job_.group) {
      const bool is_finite = largest_magnitude(value.data, job_.keys, value.pitch, job_.value_size) < kInfinity;
      largest_key_ = is_finite ? largest_magnitude(key.data, job_.keys, key.pitch, job_.key_size) : kInfinity;
    }
    return MaskMap::kVanishing +
           (4 * static_cast<float>(job_.key_size) * largest_key_ * (job_.scales_queries ? 1 : std::abs(scales_[0])) *
            largest_magnitude(query_columns_.data, job_.key_size, kQueries, rows));
  }

  const Job& job_;
  gemm::Multiplier multiplier_;
  std::array<float, kQueries> scales_;
  std::vector<Buffer> buffers_;
  Matrix<float*> widened_;
  Matrix<float*> query_columns_;
  Matrix<float*> scores_;
  Matrix<float*> kept_;
  int64_t block_ = 0;
  int64_t measured_ = -1;
  float largest_key_ = 0;
};

/// The gradients of one key and value, as far as one thread's queries go.
struct SharedGradients {
  SharedGradients(const Job& job, int64_t its_head)
      : head(its_head),
        memory(Buffer::floats(job.keys * (job.key_size + job.value_size))),
        key{memory.data<float>(), job.key_size},
        value{key.from_row(job.keys).data, job.value_size} {
    std::fill_n(key.data, job.keys * (job.key_size + job.value_size), 0);
  }

  int64_t head;
  Buffer memory;
  Matrix<float*> key;
  Matrix<float*> value;
};

/// One thread's backward pass.
class BackwardBlock {
 public:
  explicit BackwardBlock(const Job& job) : job_(job), block_(job) {}

  void run(int64_t task, const Heads<ConstReals>& output, const Heads<ConstReals>& dy, const float* statistics,
           const Heads<Reals>& dquery, const SharedGradients& shared) {
    block_.start(task);
    const int64_t rows = block_.rows;
    const Matrix given = dy[block_.head].from_row(block_.first);
    const Matrix result = output[block_.head].from_row(block_.first);
    const Matrix target = dquery[block_.head].from_row(block_.first);
    prefetch(result, rows, job_.value_size);
    block_.to_columns(given, job_.value_size, given_columns_);
    prefetch(target, rows, job_.key_size);
    std::array<float, kQueries> largest{};
    std::array<float, kQueries> inverse{};
    std::array<float, kQueries> expected{};
    statistics += 2 * ((block_.head * job_.queries) + block_.first);
    std::copy_n(statistics, rows, largest.begin());
    std::copy_n(statistics + rows, rows, inverse.begin());
    for (int64_t row = 0; row < rows; ++row)
      expected[row] = dot(given.from_row(row).data, result.from_row(row).data, job_.value_size);

    bool adds = false;
    const bool is_finite = largest_magnitude(expected.data(), 1, 0, rows) < std::numeric_limits<float>::infinity();
    block_.for_each_tile(is_finite, [&](int64_t first, const Tile& weights) {
      const Matrix<ConstReals> key = block_.key.from_row(first);
      block_.multiply(block_.value.from_row(first), given_columns_, dscores_, weights.rows, weights.columns,
                      job_.value_size, false);
      const float* factors = block_.dropout_factors(first, weights);
      if (factors != nullptr) multiply_by({dscores_.data, weights.rows, weights.columns}, factors);
      differentiate(weights, largest.data(), inverse.data(), expected.data(), static_cast<float>(job_.settings.scale),
                    dscores_.data);
      if (factors != nullptr) multiply_by(weights, factors);
      block_.multiply({weights.data, kQueries}, given, shared.value.from_row(first), weights.rows, job_.value_size,
                      rows, true);
      block_.multiply(dscores_, block_.query, shared.key.from_row(first), weights.rows, job_.key_size, rows, true);
      block_.multiply(key.transposed(), dscores_, dquery_columns_, job_.key_size, weights.columns, weights.rows,
                      std::exchange(adds, true));
    });
    if (!adds) std::fill_n(dquery_columns_.data, job_.key_size * kQueries, 0);
    block_.to_rows(dquery_columns_, job_.key_size, target);
  }

 private:
  const Job& job_;
  Block block_;
  Matrix<float*> given_columns_ = block_.room(job_.value_size);
  Matrix<float*> dscores_ = block_.room(kTileKeys);
  Matrix<float*> dquery_columns_ = block_.room(job_.key_size);
};

}  // namespace

Result forward(const Operands& in, const Settings& settings) {
  const Job job{in, settings};
  Result result{ordered_like(in.query, job.value_size), Array::empty({job.heads, 2 * job.queries})};
  const Heads<Reals> output(result.output);
  auto* statistics = result.statistics.write<float>();
  job.run("forward", 1, [&](int64_t /*part*/, int64_t begin, int64_t end) {
    Block block(job);
    const Matrix sums = block.room(job.value_size);
    const Matrix<float*> by_rows{block.room(job.value_size).data, job.value_size};
    for (int64_t task = begin; task < end; ++task) {
      block.start(task);
      const Matrix target = output[block.head].from_row(block.first);
      prefetch(target, block.rows, job.value_size);
      // Not -inf, so that a query that sees nothing has the powers 0 and not NaN.
      std::array<float, kQueries> largest;
      largest.fill(std::numeric_limits<float>::lowest());
      std::array<float, kQueries> total{};
      bool adds = false;
      block.for_each_tile(true, [&](int64_t first, const Tile& scores) {
        take_powers(scores, largest.data(), total.data(), {sums.data, adds ? job.value_size : 0, scores.columns});
        if (const float* factors = block.dropout_factors(first, scores)) multiply_by(scores, factors);
        if (!block.has_few_queries()) {
          return block.multiply(block.value.from_row(first).transposed(), {scores.data, kQueries}, sums, job.value_size,
                                scores.columns, scores.rows, std::exchange(adds, true));
        }
        block.multiply({scores.data, kQueries, true}, block.value.from_row(first), by_rows, block.rows, job.value_size,
                       scores.rows, false);
        if (!std::exchange(adds, true)) std::fill_n(sums.data, job.value_size * kQueries, 0);
        for (int64_t row = 0; row < block.rows; ++row) {
          for (int64_t i = 0; i < job.value_size; ++i) sums.from_row(i).data[row] += by_rows.from_row(row).data[i];
        }
      });
      if (!adds) std::fill_n(sums.data, job.value_size * kQueries, 0);
      for (float& sum : total) sum = sum == 0 ? 0 : 1 / sum;
      scale_columns({sums.data, job.value_size, block.columns}, total.data());
      block.to_rows(sums, job.value_size, target);
      float* own = statistics + (2 * ((block.head * job.queries) + block.first));
      std::copy_n(total.begin(), block.rows, std::copy_n(largest.begin(), block.rows, own));
    }
  });
  return result;
}

std::array<Array, 3> backward(const Operands& in, const Settings& settings, const Result& result, const Array& dy) {
  const Job job{in, settings};
  const Heads<ConstReals> output(result.output);
  const Heads<ConstReals> upstream(dy);
  const auto* statistics = result.statistics.read<float>();
  const std::array gradients{ordered_like(in.query, job.key_size), ordered_like(in.key, job.key_size),
                             ordered_like(in.value, job.value_size)};
  const std::array out{Heads<Reals>(gradients[0]), Heads<Reals>(gradients[1]), Heads<Reals>(gradients[2])};
  const int64_t tasks_of_a_key = job.group * job.blocks;
  // The thread that starts on a key writes its gradients. What a later one has for it is added in the end.
  std::vector<std::optional<SharedGradients>> rests(available_threads());
  job.run("backward", 2.5, [&](int64_t part, int64_t begin, int64_t end) {
    BackwardBlock block(job);
    for (int64_t task = begin; task < end;) {
      SharedGradients shared(job, task / tasks_of_a_key);
      const bool is_first = task % tasks_of_a_key == 0;
      for (; task < std::min(end, (shared.head + 1) * tasks_of_a_key); ++task)
        block.run(task, output, upstream, statistics, out[0], shared);
      if (!is_first) {
        rests[part] = std::move(shared);
        continue;
      }
      for (const auto& [to, from] : {std::pair(out[1][shared.head], shared.key), {out[2][shared.head], shared.value}})
        elementwise::copy_rows(to.data, to.pitch, from.data, 1, from.pitch, job.keys, from.pitch);
    }
  });
  for (const auto& rest : rests) {
    if (!rest) continue;
    for (const auto& [to, from] : {std::pair(out[1][rest->head], rest->key), {out[2][rest->head], rest->value}}) {
      for (int64_t row = 0; row < job.keys; ++row) {
        const elementwise::Stream sum{to.from_row(row).data.bytes(), to.data.dtype()};
        elementwise::addition().run(DType::Float32, sum, std::array{sum, elementwise::Stream{from.from_row(row).data}},
                                    from.pitch);
      }
    }
  }
  return gradients;
}

}  // namespace kiln::attention
