// Indexing, reductions and sorting at sizes that reach their vector loops and threads.

#include <algorithm>
#include <numeric>

#include "draws.h"
#include "expect_error.h"
#include "memory_use.h"

namespace kiln::draws {
namespace {

Shape large_shape() { return pick<Shape>({{70'001}, {3, 40'000}, {40'000, 3}, {301, 257}, {515, 300}, {33, 65, 47}}); }

Tensor in_any_order(const Tensor& x) { return laid_out(x, static_cast<Order>(between(0, 3))); }

TEST(TensorDraws, ScattersMergeInTheOrderOfTheirIndices) {
  for_each_seed(24, [] {
    const Shape shape = large_shape();
    const int64_t dim = between(0, shape.size() - 1);
    const int64_t places = pick({1, 5, 5000});
    const int64_t inner = shape.slice(dim + 1, shape.size()).numel();
    Shape target = shape;
    target[dim] = std::min(places, shape[dim]);
    const Tensor start = randn(target);
    const Tensor source = randn(shape);
    const bool by_slice = one_in(2);
    Shape along = Shape::filled(shape.size(), 1);
    along[dim] = shape[dim];
    const Tensor index = randint(target[dim], by_slice ? along : shape);

    auto sums = start.to_vector();
    auto last = sums;
    const auto values = source.to_vector();
    const auto indices = index.expand(shape).to_vector<int64_t>();
    for (int64_t i = 0; i < shape.numel(); ++i) {
      const int64_t place = (((i / inner / shape[dim] * target[dim]) + indices[i]) * inner) + (i % inner);
      sums[place] += values[i];
      last[place] = values[i];
    }
    const Tensor x = in_any_order(start);
    const Tensor src = in_any_order(source);
    EXPECT_TRUE(equal(by_slice ? index_add(x, dim, index.flatten(), src) : scatter_add(x, dim, index, src),
                      tensor(sums, target)));
    EXPECT_TRUE(
        equal(by_slice ? index_copy(x, dim, index.flatten(), src) : scatter(x, dim, index, src), tensor(last, target)));
  });
}

TEST(TensorDraws, MasksFindTheirElementsInOrder) {
  for_each_seed(9, [] {
    const Tensor x = in_any_order(randn(large_shape()));
    const float bound = pick<float>({-9, 0, 3, 9});
    auto wanted = x.to_vector();
    std::erase_if(wanted, [&](float value) { return value <= bound; });
    EXPECT_EQ(x[x > bound].to_vector(), wanted);
    const Tensors columns = nonzero(x > bound).unbind(1);
    EXPECT_EQ(x.index(indexing::Indices(columns.begin(), columns.end())).to_vector(), wanted);
  });
}

TEST(TensorDraws, LinesAreRankedAsByAStableSort) {
  for_each_seed(12, [] {
    const Shape shape = large_shape();
    const int64_t dim = between(0, shape.size() - 1);
    const DType dtype = pick<DType>({DType::Float32, DType::Float32, DType::Float64, DType::Int64});
    const Tensor x = in_any_order((randn(shape) * 300).round().to(dtype));
    const auto lines = x.movedim(dim, -1).to_vector();
    const int64_t size = shape[dim];
    std::vector<int64_t> order(lines.size());
    for (int64_t first = 0; first < shape.numel(); first += size) {
      const std::span line(order.begin() + first, size);
      std::iota(line.begin(), line.end(), 0);
      std::ranges::stable_sort(line, {}, [&](int64_t i) { return lines[first + i]; });
    }
    const Tensor wanted = tensor(order, x.movedim(dim, -1).shape()).movedim(-1, dim);
    const Tensor sorted = x.gather(dim, wanted);
    EXPECT_TRUE(equal(x.argsort({.dim = dim}), wanted));
    EXPECT_TRUE(equal(x.topk(2, {.dim = dim, .largest = false}).indices, wanted.narrow(dim, 0, 2)));
    EXPECT_TRUE(equal(x.min(dim).indices, wanted.select(dim, 0)));
    EXPECT_TRUE(equal(x.max(dim).values, sorted.select(dim, -1)));
    EXPECT_TRUE(equal(x.median(dim).values, sorted.select(dim, (size - 1) / 2)));
    const auto [values, inverse, counts] = unique(x, {.return_inverse = true, .return_counts = true});
    EXPECT_TRUE(equal(values.repeat_interleave(counts), x.flatten().sort().values));
    EXPECT_TRUE(equal(values[inverse], x));
    EXPECT_TRUE(equal(bucketize(x, values), inverse));
  });
}

TEST(TensorDraws, ReductionsAndScansAreAsInFloat64) {
  for_each_seed(6, [] {
    const Tensor x = randn(large_shape(), {.requires_grad = true});
    const int64_t dim = between(0, x.dim() - 1);
    for (const Function& function :
         std::vector<Function>{[=](const Tensors& in) { return in[0].logsumexp(dim); },
                               [=](const Tensors& in) { return var_mean(in[0], dim).var; },
                               [=](const Tensors& in) { return in[0].norm(3, dim); },
                               [=](const Tensors& in) { return in[0].cumsum(dim); },
                               [=](const Tensors& in) { return (in[0] / 256 + 1).prod(dim); },
                               [=](const Tensors& in) { return (in[0] / 256 + 1).cumprod(dim); },
                               [=](const Tensors& in) { return in[0].roll(5, dim).repeat_interleave(2, dim); }}) {
      expect_as_in_float64(function, {x});
    }
    const Tensor wide = x.detach().to(DType::Float64);
    EXPECT_TRUE(allclose(wide.cumsum(dim).select(dim, -1), wide.sum(dim)));
    EXPECT_TRUE(allclose(wide.logsumexp(dim), wide.exp().sum(dim).log()));
  });
}

TEST(TensorDraws, LargeSystemsAreSolvedAsInFloat64) {
  for_each_seed(6, [] {
    const int64_t side = between(33, 200);
    const Tensor a = (randn({side, side}) / side + eye(side)).requires_grad_();
    const Tensor b = randn({side, pick({1, 16, 45, 300})}, {.requires_grad = true});
    const linalg::SolveTriangularOptions options{.upper = one_in(2), .unitriangular = one_in(2)};
    expect_as_in_float64([](const Tensors& in) { return linalg::solve(in[0].flip(0), in[1]); }, {a, b});
    expect_as_in_float64([=](const Tensors& in) { return linalg::solve_triangular(in[0], in[1], options); }, {a, b});
    const Tensor order = randperm(side);
    const Tensor mixed = a[order];
    EXPECT_TRUE(allclose(mixed.mm(linalg::inv(mixed)), eye(side), {.atol = 1e-5}));
    const auto [sign, logarithm] = linalg::slogdet(mixed);
    const auto inversions = triu(order.unsqueeze(1) > order).sum().item<int>();
    EXPECT_EQ(sign.item(), inversions % 2 == 0 ? 1 : -1);
    EXPECT_NEAR(logarithm.item(), linalg::cholesky(a.mm(a.t())).diagonal().log().sum().item(), 1e-4);
    EXPECT_ERROR("singular", linalg::inv(mixed.index_fill(1, tensor({20}), 0)));
  });
}

TEST(Memory, OfAnOperatorIsNoMoreThanItsResultNeeds) {
  const Tensor x = randn({1024, 1024});
  const Tensor few = tensor({3, 1});
  const Tensor points = randn({128, 1024});
  const size_t whole = 4 * x.numel();
  const std::vector<std::pair<const char*, std::function<Tensor()>>> calls{
      {"logsumexp", [&] { return x.logsumexp(1); }},
      {"var_mean", [&] { return var_mean(x, 0).var; }},
      {"vector_norm", [&] { return linalg::vector_norm(x, {.ord = 3}); }},
      {"count_nonzero", [&] { return x.count_nonzero(); }},
      {"max", [&] { return x.max(0).indices; }},
      {"median", [&] { return x.median(1).values; }},
      {"topk", [&] { return x.flatten().topk(5).values; }},
      {"cosine_similarity", [&] { return cosine_similarity(x, x); }},
      {"cdist", [&] { return cdist(points, points, {.p = 1}); }},
      {"subscript", [&] { return Tensor(x.t()[{few, few}]); }},
      {"index_add_", [&] { return x.index_add_(1, few, x.narrow(1, 0, 2).clone()); }},
      {"einsum", [&] { return einsum("ij,jk,k->i", {x, x, x[0]}); }}};
  for (const auto& [name, call] : calls) EXPECT_LT(pool_bytes_for([&] { call().materialize(); }), whole / 4) << name;
}

}  // namespace
}  // namespace kiln::draws
