#include <kiln/ops/arithmetic.h>
#include <kiln/ops/embedding_bag.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <vector>

#include "array_math.h"
#include "dispatch.h"
#include "kernels/arguments.h"
#include "operator.h"
#include "parallel.h"

namespace kiln {
namespace {

using namespace autograd;

constexpr const char* kOp = "embedding_bag";

/// The checked indices of a call. They are its own, so the caller may refill its tensors before backward.
struct Bags {
  static constexpr int64_t kPadding = -1;

  int64_t count() const { return std::ssize(starts) - 1; }

  /// Calls `body(bag)` on all threads.
  void for_each_bag(FunctionRef<void(int64_t)> body) const {
    parallel_for(count(), kGrain * count() / (((std::ssize(rows) + count()) * width) + 1),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t bag = begin; bag < end; ++bag) body(bag);
                 });
  }

  /// Calls `body(place among the indices, row of the table)`, and asks early for the rows that are to come.
  template <class T>
  void for_each_row(int64_t bag, const T* table, const auto& body) const {
    constexpr int64_t kAhead = 8;
    constexpr int64_t kLine = 64 / sizeof(T);
    for (int64_t i = starts[bag]; i < starts[bag + 1]; ++i) {
      if (i + kAhead < std::ssize(rows) && rows[i + kAhead] != kPadding) {
        for (int64_t j = 0; j < std::min(width, 8 * kLine); j += kLine)
          __builtin_prefetch(table + (rows[i + kAhead] * width) + j);
      }
      if (rows[i] != kPadding) body(i, table + (rows[i] * width));
    }
  }

  /// [bags, 1]: how many rows each has.
  Tensor sizes() const {
    const Array result = Array::empty({count(), 1}, DType::Int64);
    auto* out = result.write<int64_t>();
    for (int64_t bag = 0; bag < count(); ++bag) {
      out[bag] = std::count_if(rows.begin() + starts[bag], rows.begin() + starts[bag + 1],
                               [](int64_t row) { return row != kPadding; });
    }
    return wrap(result);
  }

  int64_t height;  ///< Of the table.
  int64_t width;
  std::vector<int64_t> rows;
  std::vector<int64_t> starts;  ///< One for each bag, and the end of the last.
};

template <class T>
void add_scaled(T* __restrict to, const T* __restrict from, T factor, int64_t count) {
  for (int64_t j = 0; j < count; ++j) to[j] += factor * from[j];
}

/// The sum over all indices of (its factor) * (its row of the table) . (its bag) is linear in each of the three. This
/// gives its slope along one of them from the other two, so each pass is the derivative of the others. Absent factors
/// are ones.
struct BagSum final : Operator {
  enum Role : uint8_t { kTable, kFactors, kSums };

  BagSum(std::shared_ptr<const Bags> given, Role wanted) : Operator(kOp), bags(std::move(given)), result(wanted) {}

  Array forward(Forward& call) override {
    std::array<Array, 3> in;
    for (size_t i = 0; i < 3; ++i) {
      in[i] = to_contiguous(call.input(i));
      if (call.needs((i + 1) % 3) || call.needs((i + 2) % 3)) call.save_input(i, in[i]);
    }
    const Bags& b = *bags;
    const std::array<Shape, 3> shapes{{{b.height, b.width}, {std::ssize(b.rows)}, {b.count(), b.width}}};
    Array y = Array::empty(shapes[result], in[result == kTable ? kSums : kTable].dtype);
    require_room(y.storage->bytes());
    dispatch_float(y.dtype, [&]<class T> {
      run(in[kTable].read<T>(), in[kFactors].read<T>(), in[kSums].read<T>(), y.write<T>());
    });
    return y;
  }

  template <class T>
  void run(const T* table, const T* multipliers, const T* sums, T* out) const {
    const Bags& b = *bags;
    const int64_t width = b.width;
    const auto factor = [=](int64_t i) { return multipliers == nullptr ? T{1} : multipliers[i]; };
    if (result == kSums) {
      b.for_each_bag([&](int64_t bag) {
        T* sum = std::fill_n(out + (bag * width), width, 0) - width;
        b.for_each_row(bag, table, [&](int64_t i, const T* row) { add_scaled(sum, row, factor(i), width); });
      });
    } else if (result == kFactors) {
      std::fill_n(out, b.rows.size(), 0);
      b.for_each_bag([&](int64_t bag) {
        b.for_each_row(bag, table, [&, sum = sums + (bag * width)](int64_t i, const T* row) {
          T total = 0;
#pragma omp simd reduction(+ : total)
          for (int64_t j = 0; j < width; ++j) total += row[j] * sum[j];
          out[i] = total;
        });
      });
    } else {
      // Each thread has some rows of the table to itself, so every sum keeps its order.
      const int64_t work = ((b.height + std::ssize(b.rows)) * width) + 1;
      parallel_for(b.height, kGrain * b.height / work, [&](int64_t begin, int64_t end) {
        std::fill(out + (begin * width), out + (end * width), 0);
        for (int64_t bag = 0; bag < b.count(); ++bag) {
          for (int64_t i = b.starts[bag]; i < b.starts[bag + 1]; ++i) {
            const int64_t row = b.rows[i];
            if (row >= begin && row < end) add_scaled(out + (row * width), sums + (bag * width), factor(i), width);
          }
        }
      });
    }
  }

  void vjp(Backward& pass) const override {
    const Tensor upstream = pass.tracked_grad();
    for (const Role role : {kTable, kFactors, kSums}) {
      if (!pass.needs(role)) continue;
      const auto input = [&](Role i) {
        return i == role ? Tensor() : (i == result ? upstream : pass.tracked_input(i));
      };
      pass.set(role, call(BagSum(bags, role), input(kTable), input(kFactors), input(kSums)));
    }
  }

  std::shared_ptr<const Bags> bags;
  Role result;
};

/// For each bag and column, the first row with the largest value, or 0 if there is none. As in PyTorch, NaN counts only
/// in a bag's first row.
Tensor rows_of_maxima(const Bags& b, const Array& weight) {
  const Array table = to_contiguous(widened(weight));
  const Array result = filled({b.count(), b.width}, 0, DType::Int64);
  const Array maxima = Array::like(result, table.dtype);
  dispatch_float(table.dtype, [&]<class T> {
    b.for_each_bag([&, in = table.read<T>(), all = maxima.write<T>(), out = result.write<int64_t>()](int64_t bag) {
      const int64_t width = b.width;
      T* best = all + (bag * width);
      int64_t* chosen = out + (bag * width);
      bool is_first = true;
      b.for_each_row(bag, in, [&](int64_t i, const T* row) {
        const int64_t number = b.rows[i];
        if (std::exchange(is_first, false)) {
          std::copy_n(row, width, best);
          std::fill_n(chosen, width, number);
          return;
        }
        for (int64_t j = 0; j < width; ++j) {
          chosen[j] ^= (chosen[j] ^ number) & -static_cast<int64_t>(row[j] > best[j]);
          best[j] = std::max(best[j], row[j]);
        }
      });
    });
  });
  return wrap(result);
}

std::vector<int64_t> checked_starts(const Shape& shape, const Tensor& offsets, bool includes_last) {
  if (shape.size() == 2) {
    require(!offsets.defined(), "embedding_bag: each row of an input of shape {} is a bag, so it takes no offsets",
            shape);
    require_room(shape[0] * sizeof(int64_t));
    std::vector<int64_t> starts(shape[0] + 1);
    for (int64_t bag = 0; bag <= shape[0]; ++bag) starts[bag] = bag * shape[1];
    return starts;
  }
  require(offsets.defined(), "embedding_bag: an input of shape {} needs offsets", shape);
  require(offsets.dim() == 1 && offsets.dtype() == DType::Int64,
          "embedding_bag: offsets must be a vector of int64, but are {} of shape {}", offsets.dtype(), offsets.shape());
  std::vector<int64_t> starts = offsets.to_vector<int64_t>();
  require(starts.empty() || starts[0] == 0, "embedding_bag: offsets must start at 0, but start at {}",
          starts.empty() ? 0 : starts[0]);
  if (includes_last) {
    require(!starts.empty() && starts.back() == shape[0],
            "embedding_bag: with include_last_offset, offsets must end at the number of indices, {}, but end at {}",
            shape[0], starts.empty() ? 0 : starts.back());
  } else {
    starts.push_back(shape[0]);
  }
  for (size_t i = 1; i < starts.size(); ++i) {
    require(starts[i - 1] <= starts[i],
            "embedding_bag: offsets must not fall, nor pass the {} indices, but offset {} is {}", shape[0], i - 1,
            starts[i - 1]);
  }
  return starts;
}

Bags checked_bags(const Tensor& input, const Shape& table, const Tensor& offsets, const EmbeddingBagOptions& options) {
  const Array& indices = array_of(kOp, input);
  require(indices.dtype == DType::Int64 && (indices.rank() == 1 || indices.rank() == 2),
          "embedding_bag: the input must be a vector or a matrix of int64, but is {} of shape {}", indices.dtype,
          indices.shape);
  int64_t padding = Bags::kPadding;
  if (const auto row = options.padding_idx) {
    require(*row >= -table[0] && *row < table[0], "embedding_bag: padding_idx {} is outside the {} rows of weight",
            *row, table[0]);
    padding = *row < 0 ? *row + table[0] : *row;
  }
  require_room(indices.numel() * sizeof(int64_t));
  Bags bags{table[0], table[1], input.to_vector<int64_t>(),
            checked_starts(indices.shape, offsets, options.include_last_offset)};
  for (int64_t& row : bags.rows) {
    require(row >= 0 && row < table[0], "embedding_bag: index {} is outside the {} rows of weight", row, table[0]);
    if (row == padding) row = Bags::kPadding;
  }
  check_shape(kOp, {bags.count(), bags.width});
  return bags;
}

}  // namespace

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets,
                     const EmbeddingBagOptions& options) {
  const Array& table = array_of(kOp, weight);
  require(table.rank() == 2 && is_floating_point(table.dtype),
          "embedding_bag: weight must be a floating-point [num_embeddings, embedding_dim], but is {} of shape {}",
          table.dtype, table.shape);
  const std::string& mode = options.mode;
  require(mode == "sum" || mode == "mean" || mode == "max",
          R"(embedding_bag: mode must be "sum", "mean" or "max", but is "{}")", mode);
  onnx::refuse(kOp, "has no ONNX form");
  const auto bags = std::make_shared<const Bags>(checked_bags(input, table.shape, offsets, options));
  Tensor factors = options.per_sample_weights;
  if (factors.defined()) {
    require(mode == "sum", R"(embedding_bag: per_sample_weights need mode "sum", but it is "{}")", mode);
    const Array& given = array_of(kOp, factors);
    require(given.shape == input.shape() && widened(given.dtype) == widened(table.dtype),
            "embedding_bag: per_sample_weights must be {} of the input's shape {}, but are {} of shape {}", table.dtype,
            input.shape(), given.dtype, given.shape);
    factors = factors.flatten();
  }
  if (mode == "max" && table.numel() > 0) {
    return masked_fill(gather(weight, 0, rows_of_maxima(*bags, table)), bags->sizes() == 0, 0);
  }
  Tensor sums = call(BagSum(bags, BagSum::kSums), weight, factors, Tensor());
  return mode == "mean" ? std::move(sums) / clamp(bags->sizes(), 1).to(weight.dtype()) : sums;
}

}  // namespace kiln
