// The operators on tensors as such: mathematics, reductions, shapes, indexing and linear algebra.

#include <kiln/ops.h>

#include <sstream>

#include "call.h"

namespace kiln::parity {
namespace {

template <class Options>
Options options(Call& call) {
  Options result;
  KILN_FIELD(accumulate);
  KILN_FIELD(alpha);
  KILN_FIELD(append);
  KILN_FIELD(atol);
  KILN_FIELD(beta);
  KILN_FIELD(compute_mode);
  KILN_FIELD(correction);
  KILN_FIELD(descending);
  KILN_FIELD(dim);
  KILN_FIELD(dtype);
  KILN_FIELD(eps);
  KILN_FIELD(equal_nan);
  KILN_FIELD(include_self);
  KILN_FIELD(indexing);
  KILN_FIELD(keepdim);
  KILN_FIELD(largest);
  KILN_FIELD(left);
  KILN_FIELD(minlength);
  KILN_FIELD(n);
  KILN_FIELD(nan);
  KILN_FIELD(neginf);
  KILN_FIELD(ord);
  KILN_FIELD(p);
  KILN_FIELD(posinf);
  KILN_FIELD(prepend);
  KILN_FIELD(reduce);
  KILN_FIELD(return_counts);
  KILN_FIELD(return_inverse);
  KILN_FIELD(right);
  KILN_FIELD(rounding_mode);
  KILN_FIELD(rtol);
  KILN_FIELD(side);
  KILN_FIELD(sorter);
  KILN_FIELD(unitriangular);
  KILN_FIELD(upper);
  KILN_FIELD(value);
  KILN_FIELD(weights);
  return result;
}

Results all_of(const ValuesAndIndices& both) { return {both.values, both.indices}; }

/// Python's syntax. A name stands for that tensor.
indexing::Indices subscript(Call& call) {
  indexing::Indices indices;
  std::istringstream items(call.get<std::string>("subscript"));
  for (std::string item; std::getline(items, item, ',');) {
    if (item.find(':') != std::string::npos) {
      std::istringstream parts(item);
      std::array<std::optional<int64_t>, 3> numbers;
      for (auto& number : numbers) {
        if (std::string part; std::getline(parts, part, ':') && !part.empty()) number = std::stoll(part);
      }
      indices.emplace_back(indexing::Slice(numbers[0], numbers[1], numbers[2]));
    } else if (item == "None" || item == "...") {
      indices.push_back(item == "None" ? indexing::Index(indexing::None) : indexing::Ellipsis);
    } else {
      indices.push_back(item[0] == 't' ? indexing::Index(call.tensor(item)) : std::stoll(item));
    }
  }
  return indices;
}

std::vector<int64_t> vector_of(const Shape& values) { return {values.begin(), values.end()}; }

// Each row is an expression of the call `c`.
#define ROW(name, ...) {name, [](Call& c) -> Results { return __VA_ARGS__; }}
#define UNARY(name) ROW(#name, name(c.input()))
#define BINARY(name) ROW(#name, name(c.operand("input"), c.operand("other")))
#define OF_TWO(name) ROW(#name, name(c.input(), c.tensor("other")))
#define REDUCTION(name, Options) ROW(#name, kiln::name(c.input(), c.get("dim", IntOrList()), options<Options>(c)))
#define CHOICE(name)                                                                                          \
  ROW(#name, c.get("dim", std::optional<int64_t>()) ? all_of(name(c.input(), DIM, options<ReduceOptions>(c))) \
                                                    : Results(name(c.input())))
#define DIM c.get<int64_t>("dim")
#define OPTIONAL_DIM c.get("dim", std::optional<int64_t>())
#define INTEGER(name, fallback) c.get<int64_t>(name, fallback)
#define LIST(name) c.get<IntOrList>(name)

const Table kMath{
    UNARY(exp),
    UNARY(log),
    UNARY(sqrt),
    UNARY(neg),
    UNARY(abs),
    UNARY(sin),
    UNARY(cos),
    UNARY(tan),
    UNARY(asin),
    UNARY(acos),
    UNARY(atan),
    UNARY(sinh),
    UNARY(cosh),
    UNARY(erf),
    UNARY(erfinv),
    UNARY(rsqrt),
    UNARY(reciprocal),
    UNARY(square),
    UNARY(sign),
    UNARY(floor),
    UNARY(ceil),
    UNARY(trunc),
    UNARY(log1p),
    UNARY(expm1),
    UNARY(log2),
    UNARY(log10),
    UNARY(exp2),
    UNARY(lgamma),
    UNARY(digamma),
    UNARY(bitwise_not),
    UNARY(logsigmoid),
    UNARY(selu),
    UNARY(softsign),
    UNARY(nonzero),
    BINARY(mul),
    BINARY(pow),
    BINARY(atan2),
    BINARY(remainder),
    BINARY(fmod),
    BINARY(floor_divide),
    BINARY(logaddexp),
    BINARY(xlogy),
    BINARY(bitwise_and),
    BINARY(bitwise_or),
    BINARY(bitwise_xor),
    BINARY(maximum),
    BINARY(minimum),
    OF_TWO(logical_xor),
    ROW("add", c.optional_operand("alpha") ? add(c.input(), c.operand("other"), options<AlphaOptions>(c))
                                           : add(c.input(), c.operand("other"))),
    ROW("sub", c.optional_operand("alpha") ? sub(c.input(), c.operand("other"), options<AlphaOptions>(c))
                                           : sub(c.input(), c.operand("other"))),
    ROW("div", div(c.input(), c.operand("other"), options<DivOptions>(c))),
    ROW("round", round(c.input(), INTEGER("decimals", 0))),
    ROW("logit", logit(c.input(), c.get("eps", std::optional<double>()))),
    ROW("lerp", lerp(c.input(), c.tensor("end"), c.operand("weight"))),
    ROW("addcmul", addcmul(c.input(), c.tensor("tensor1"), c.tensor("tensor2"), options<AddcOptions>(c))),
    ROW("addcdiv", addcdiv(c.input(), c.tensor("tensor1"), c.tensor("tensor2"), options<AddcOptions>(c))),
    ROW("nan_to_num", nan_to_num(c.input(), options<NanToNumOptions>(c))),
    ROW("clamp", clamp(c.input(), c.optional_operand("min"), c.optional_operand("max"))),
    ROW("clamp_min", clamp_min(c.input(), c.operand("min"))),
    ROW("clamp_max", clamp_max(c.input(), c.operand("max"))),
    ROW("isclose", isclose(c.input(), c.tensor("other"), options<AllcloseOptions>(c))),
    ROW("celu", celu(c.input(), options<EluOptions>(c))),
    ROW("glu", glu(c.input(), INTEGER("dim", -1))),
    ROW("logspace",
        logspace(c.get<double>("start"), c.get<double>("end"), c.get<int64_t>("steps"), c.get("base", 10.0))),
};

const Table kReductions{
    REDUCTION(sum, ReduceOptions),
    REDUCTION(mean, ReduceOptions),
    REDUCTION(prod, ReduceOptions),
    REDUCTION(amax, ReduceOptions),
    REDUCTION(amin, ReduceOptions),
    REDUCTION(logsumexp, ReduceOptions),
    REDUCTION(count_nonzero, ReduceOptions),
    REDUCTION(any, ReduceOptions),
    REDUCTION(all, ReduceOptions),
    REDUCTION(var, VarOptions),
    REDUCTION(std, VarOptions),
    CHOICE(max),
    CHOICE(min),
    CHOICE(median),
    {"var_mean",
     [](Call& c) -> Results {
       const auto [spread, centre] = var_mean(c.input(), c.get("dim", IntOrList()), options<VarOptions>(c));
       return {spread, centre};
     }},
    {"std_mean",
     [](Call& c) -> Results {
       const auto [spread, centre] = std_mean(c.input(), c.get("dim", IntOrList()), options<VarOptions>(c));
       return {spread, centre};
     }},
    ROW("argmax", argmax(c.input(), OPTIONAL_DIM, options<ReduceOptions>(c))),
    ROW("argmin", argmin(c.input(), OPTIONAL_DIM, options<ReduceOptions>(c))),
    ROW("cumsum", cumsum(c.input(), DIM, options<ScanOptions>(c))),
    ROW("cumprod", cumprod(c.input(), DIM, options<ScanOptions>(c))),
    ROW("diff", diff(c.input(), options<DiffOptions>(c))),
    ROW("argsort", argsort(c.input(), options<SortOptions>(c))),
    ROW("searchsorted", searchsorted(c.tensor("sorted_sequence"), c.input(), options<SearchsortedOptions>(c))),
    ROW("bucketize", bucketize(c.input(), c.tensor("boundaries"), options<BucketizeOptions>(c))),
    ROW("bincount", bincount(c.input(), options<BincountOptions>(c))),
    ROW("vector_norm", linalg::vector_norm(c.tensor("x"), options<linalg::VectorNormOptions>(c))),
    {"unique",
     [](Call& c) {
       const auto [values, inverse, counts] = unique(c.input(), options<UniqueOptions>(c));
       Results given{values, inverse, counts};
       std::erase_if(given, [](const Tensor& result) { return !result.defined(); });
       return given;
     }},
};

const Table kShapes{
    ROW("unbind", unbind(c.input(), INTEGER("dim", 0))),
    ROW("unflatten", unflatten(c.input(), DIM, LIST("sizes"))),
    ROW("repeat", repeat(c.input(), LIST("repeats"))),
    ROW("tile", tile(c.input(), LIST("dims"))),
    ROW("repeat_interleave", repeat_interleave(c.input(), c.operand("repeats"), OPTIONAL_DIM)),
    ROW("meshgrid", meshgrid(c.list("t"), options<MeshgridOptions>(c))),
    ROW("movedim", movedim(c.input(), LIST("source"), LIST("destination"))),
    ROW("swapaxes", swapaxes(c.input(), c.get<int64_t>("axis0"), c.get<int64_t>("axis1"))),
    ROW("roll", roll(c.input(), LIST("shifts"), c.get("dims", IntOrList()))),
    ROW("Tensor.unfold", c.input().unfold(c.get<int64_t>("dimension"), c.get<int64_t>("size"), c.get<int64_t>("step"))),
    ROW("diagonal", diagonal(c.input(), INTEGER("offset", 0), INTEGER("dim1", 0), INTEGER("dim2", 1))),
    ROW("diag", diag(c.input(), INTEGER("diagonal", 0))),
    ROW("diag_embed", diag_embed(c.input(), INTEGER("offset", 0), INTEGER("dim1", -2), INTEGER("dim2", -1))),
    ROW("broadcast_to", broadcast_to(c.input(), LIST("size"))),
    ROW("tensor_split", INTEGER("sections", 0) > 0 ? tensor_split(c.input(), INTEGER("sections", 0), DIM)
                                                   : tensor_split(c.input(), vector_of(LIST("indices")), DIM)),
    ROW("hstack", hstack(c.list("t"))),
    ROW("vstack", vstack(c.list("t"))),
};

const Table kIndexing{
    ROW("getitem", index(c.input(), subscript(c))),
    ROW("setitem", index_put(c.input(), subscript(c), c.operand("values"), options<IndexPutOptions>(c))),
    ROW("gather", gather(c.input(), DIM, c.tensor("index"))),
    ROW("index_select", index_select(c.input(), DIM, c.tensor("index"))),
    ROW("take_along_dim", take_along_dim(c.input(), c.tensor("indices"), OPTIONAL_DIM)),
    ROW("masked_fill", masked_fill(c.input(), c.tensor("mask"), c.operand("value"))),
    ROW("masked_select", masked_select(c.input(), c.tensor("mask"))),
    ROW("scatter", scatter(c.input(), DIM, c.tensor("index"), c.operand("src"), options<ScatterOptions>(c))),
    ROW("scatter_add", scatter_add(c.input(), DIM, c.tensor("index"), c.tensor("src"))),
    ROW("scatter_reduce", scatter_reduce(c.input(), DIM, c.tensor("index"), c.tensor("src"),
                                         c.get<std::string>("reduce"), options<ScatterReduceOptions>(c))),
    ROW("index_add", index_add(c.input(), DIM, c.tensor("index"), c.tensor("source"), options<AlphaOptions>(c))),
    ROW("index_copy", index_copy(c.input(), DIM, c.tensor("index"), c.tensor("source"))),
    ROW("index_fill", index_fill(c.input(), DIM, c.tensor("index"), c.operand("value"))),
};

const Table kMatrices{
    OF_TWO(mm),
    OF_TWO(bmm),
    OF_TWO(mv),
    OF_TWO(dot),
    OF_TWO(outer),
    ROW("addmm", addmm(c.input(), c.tensor("mat1"), c.tensor("mat2"), options<AddmmOptions>(c))),
    ROW("baddbmm", baddbmm(c.input(), c.tensor("batch1"), c.tensor("batch2"), options<AddmmOptions>(c))),
    ROW("einsum", einsum(c.get<std::string>("equation"), c.list("t"))),
    ROW("cdist", cdist(c.tensor("x1"), c.tensor("x2"), options<CdistOptions>(c))),
    ROW("cosine_similarity", cosine_similarity(c.tensor("x1"), c.tensor("x2"), options<CosineSimilarityOptions>(c))),
    ROW("normalize", normalize(c.input(), options<NormalizeOptions>(c))),
    ROW("cross", linalg::cross(c.input(), c.tensor("other"), INTEGER("dim", -1))),
    ROW("solve", linalg::solve(c.tensor("A"), c.tensor("B"), options<linalg::SolveOptions>(c))),
    ROW("solve_triangular",
        linalg::solve_triangular(c.input(), c.tensor("B"), options<linalg::SolveTriangularOptions>(c))),
    ROW("inv", linalg::inv(c.tensor("A"))),
    ROW("cholesky", linalg::cholesky(c.input(), options<linalg::CholeskyOptions>(c))),
    {"slogdet",
     [](Call& c) -> Results {
       const auto [sign, logarithm] = linalg::slogdet(c.tensor("A"));
       return {sign, logarithm};
     }},
};

}  // namespace
}  // namespace kiln::parity
