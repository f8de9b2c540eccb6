// The operators that are also methods: `x.f(a, b)` is `f(x, a, b)`. <kiln/tensor.h> reads this list to declare them,
// and the operators' layer to define them, so it has no include guard.
//
// KILN_METHOD(result, name, (parameters), arguments...). A default argument stands in KILN_DEFAULT.

#define KILN_UNARY(name) KILN_METHOD(Tensor, name, ())
#define KILN_BINARY(name) KILN_METHOD(Tensor, name, (Operand other), std::move(other))
#define KILN_OF_TWO(name) KILN_METHOD(Tensor, name, (const Tensor& other), other)
#define KILN_OPTIONS(Type) const Type& options KILN_DEFAULT({})
#define KILN_REDUCTION(name, Options) \
  KILN_METHOD(Tensor, name, (const IntOrList& dim KILN_DEFAULT({}), KILN_OPTIONS(Options)), dim, options)
#define KILN_BOTH(name, ...) KILN_METHOD(Tensor, name, __VA_ARGS__) KILN_METHOD(Tensor, name##_, __VA_ARGS__)

// NOLINTBEGIN(misc-definitions-in-headers)
// clang-format off
// Element by element. KILN_BOTH adds the form with an underscore.
KILN_BOTH(neg, ()) KILN_BOTH(abs, ()) KILN_BOTH(exp, ()) KILN_BOTH(log, ()) KILN_BOTH(sqrt, ()) KILN_BOTH(sin, ())
KILN_BOTH(cos, ()) KILN_BOTH(tan, ()) KILN_BOTH(asin, ()) KILN_BOTH(acos, ()) KILN_BOTH(atan, ()) KILN_BOTH(sinh, ())
KILN_BOTH(cosh, ()) KILN_BOTH(erf, ()) KILN_BOTH(erfinv, ()) KILN_BOTH(rsqrt, ()) KILN_BOTH(reciprocal, ())
KILN_BOTH(square, ()) KILN_BOTH(sign, ()) KILN_BOTH(floor, ()) KILN_BOTH(ceil, ()) KILN_BOTH(trunc, ())
KILN_BOTH(log1p, ()) KILN_BOTH(expm1, ()) KILN_BOTH(log2, ()) KILN_BOTH(log10, ()) KILN_BOTH(exp2, ())
KILN_BOTH(lgamma, ()) KILN_BOTH(digamma, ()) KILN_BOTH(relu, ()) KILN_BOTH(sigmoid, ()) KILN_BOTH(tanh, ())
KILN_UNARY(logical_not) KILN_UNARY(bitwise_not) KILN_UNARY(isnan) KILN_UNARY(isinf) KILN_UNARY(isfinite)
KILN_UNARY(nonzero) KILN_UNARY(bernoulli) KILN_UNARY(median) KILN_UNARY(max) KILN_UNARY(min)
KILN_BINARY(add) KILN_BINARY(add_) KILN_BINARY(sub) KILN_BINARY(sub_) KILN_BINARY(mul) KILN_BINARY(mul_)
KILN_BINARY(div) KILN_BINARY(div_) KILN_BINARY(pow) KILN_BINARY(pow_) KILN_BINARY(remainder) KILN_BINARY(remainder_)
KILN_BINARY(fmod) KILN_BINARY(fmod_) KILN_BINARY(floor_divide) KILN_BINARY(floor_divide_)
KILN_BINARY(atan2) KILN_BINARY(atan2_) KILN_BINARY(clamp_min) KILN_BINARY(clamp_min_)
KILN_BINARY(clamp_max) KILN_BINARY(clamp_max_)
KILN_BINARY(maximum) KILN_BINARY(minimum) KILN_BINARY(logaddexp) KILN_BINARY(xlogy) KILN_BINARY(eq) KILN_BINARY(ne)
KILN_BINARY(lt) KILN_BINARY(le) KILN_BINARY(gt) KILN_BINARY(ge) KILN_BINARY(bitwise_and) KILN_BINARY(bitwise_or)
KILN_BINARY(bitwise_xor)
KILN_OF_TWO(matmul) KILN_OF_TWO(mm) KILN_OF_TWO(bmm) KILN_OF_TWO(mv) KILN_OF_TWO(dot) KILN_OF_TWO(outer)
KILN_OF_TWO(logical_and) KILN_OF_TWO(logical_or) KILN_OF_TWO(logical_xor) KILN_OF_TWO(masked_select) KILN_OF_TWO(max)
KILN_OF_TWO(min)
KILN_BOTH(add, (Operand other, const AlphaOptions& options), std::move(other), options)
KILN_BOTH(sub, (Operand other, const AlphaOptions& options), std::move(other), options)
KILN_BOTH(div, (Operand other, const DivOptions& options), std::move(other), options)
KILN_BOTH(round, (int64_t decimals KILN_DEFAULT(0)), decimals)
KILN_BOTH(clamp, (std::optional<Operand> min), std::move(min))
KILN_BOTH(clamp, (std::optional<Operand> min, std::optional<Operand> max), std::move(min), std::move(max))
KILN_BOTH(lerp, (Tensor end, Operand weight), std::move(end), std::move(weight))
KILN_BOTH(addcmul, (Tensor a, Tensor b, KILN_OPTIONS(AddcOptions)), std::move(a), std::move(b), options)
KILN_BOTH(addcdiv, (Tensor a, Tensor b, KILN_OPTIONS(AddcOptions)), std::move(a), std::move(b), options)
KILN_BOTH(nan_to_num, (KILN_OPTIONS(NanToNumOptions)), options)
KILN_BOTH(masked_fill, (const Tensor& mask, Operand value), mask, std::move(value))
KILN_METHOD(Tensor, logit, (std::optional<double> eps KILN_DEFAULT({})), eps)
KILN_METHOD(Tensor, isclose, (const Tensor& other, KILN_OPTIONS(AllcloseOptions)), other, options)
KILN_METHOD(bool, allclose, (const Tensor& other, KILN_OPTIONS(AllcloseOptions)), other, options)
KILN_METHOD(bool, equal, (const Tensor& other), other)
KILN_BOTH(tril, (int64_t diagonal KILN_DEFAULT(0)), diagonal)
KILN_BOTH(triu, (int64_t diagonal KILN_DEFAULT(0)), diagonal)

// Along dimensions
KILN_REDUCTION(sum, ReduceOptions) KILN_REDUCTION(mean, ReduceOptions) KILN_REDUCTION(prod, ReduceOptions)
KILN_REDUCTION(amax, ReduceOptions) KILN_REDUCTION(amin, ReduceOptions) KILN_REDUCTION(logsumexp, ReduceOptions)
KILN_REDUCTION(any, ReduceOptions) KILN_REDUCTION(all, ReduceOptions) KILN_REDUCTION(count_nonzero, ReduceOptions)
KILN_REDUCTION(var, VarOptions) KILN_REDUCTION(std, VarOptions)
KILN_METHOD(Tensor, norm, (double p KILN_DEFAULT(2), const IntOrList& dim KILN_DEFAULT({}), KILN_OPTIONS(ReduceOptions)),
            p, dim, options)
KILN_METHOD(Tensor, argmax, (std::optional<int64_t> dim KILN_DEFAULT({}), KILN_OPTIONS(ReduceOptions)), dim, options)
KILN_METHOD(Tensor, argmin, (std::optional<int64_t> dim KILN_DEFAULT({}), KILN_OPTIONS(ReduceOptions)), dim, options)
KILN_METHOD(ValuesAndIndices, max, (detail::Dim dim, KILN_OPTIONS(ReduceOptions)), dim, options)
KILN_METHOD(ValuesAndIndices, min, (detail::Dim dim, KILN_OPTIONS(ReduceOptions)), dim, options)
KILN_METHOD(ValuesAndIndices, median, (detail::Dim dim, KILN_OPTIONS(ReduceOptions)), dim, options)
KILN_METHOD(ValuesAndIndices, topk, (int64_t k, KILN_OPTIONS(TopkOptions)), k, options)
KILN_METHOD(ValuesAndIndices, sort, (KILN_OPTIONS(SortOptions)), options)
KILN_METHOD(Tensor, argsort, (KILN_OPTIONS(SortOptions)), options)
KILN_METHOD(Tensor, cumsum, (int64_t dim, KILN_OPTIONS(ScanOptions)), dim, options)
KILN_METHOD(Tensor, cumprod, (int64_t dim, KILN_OPTIONS(ScanOptions)), dim, options)
KILN_METHOD(Tensor, softmax, (int64_t dim), dim)
KILN_METHOD(Tensor, log_softmax, (int64_t dim), dim)

// Shapes
KILN_METHOD(std::vector<Tensor>, split, (int64_t size, int64_t dim KILN_DEFAULT(0)), size, dim)
KILN_METHOD(std::vector<Tensor>, split, (const std::vector<int64_t>& sizes, int64_t dim KILN_DEFAULT(0)), sizes, dim)
KILN_METHOD(std::vector<Tensor>, chunk, (int64_t chunks, int64_t dim KILN_DEFAULT(0)), chunks, dim)
KILN_METHOD(std::vector<Tensor>, unbind, (int64_t dim KILN_DEFAULT(0)), dim)
KILN_METHOD(Tensor, unflatten, (int64_t dim, const Shape& sizes), dim, sizes)
KILN_METHOD(Tensor, movedim, (const IntOrList& source, const IntOrList& destination), source, destination)
KILN_METHOD(Tensor, swapaxes, (int64_t axis0, int64_t axis1), axis0, axis1)
KILN_METHOD(Tensor, broadcast_to, (const Shape& shape), shape)
KILN_METHOD(Tensor, repeat, (const IntOrList& repeats), repeats)
KILN_METHOD(Tensor, tile, (const IntOrList& dims), dims)
KILN_METHOD(Tensor, repeat_interleave, (Operand repeats, std::optional<int64_t> dim KILN_DEFAULT({})), std::move(repeats), dim)
KILN_METHOD(Tensor, roll, (const IntOrList& shifts, const IntOrList& dims KILN_DEFAULT({})), shifts, dims)
KILN_METHOD(Tensor, flip, (const IntOrList& dims), dims)
KILN_METHOD(Tensor, diag, (int64_t diagonal KILN_DEFAULT(0)), diagonal)

// Indexing
KILN_METHOD(Tensor, index, (const indexing::Indices& indices), indices)
KILN_BOTH(index_put, (const indexing::Indices& indices, Operand values, KILN_OPTIONS(IndexPutOptions)), indices,
          std::move(values), options)
KILN_METHOD(Tensor, index_select, (int64_t dim, const Tensor& index), dim, index)
KILN_METHOD(Tensor, gather, (int64_t dim, const Tensor& index), dim, index)
KILN_METHOD(Tensor, take_along_dim, (const Tensor& indices, std::optional<int64_t> dim KILN_DEFAULT({})), indices, dim)
KILN_BOTH(scatter, (int64_t dim, const Tensor& index, Operand src, KILN_OPTIONS(ScatterOptions)), dim, index,
          std::move(src), options)
KILN_BOTH(scatter_add, (int64_t dim, const Tensor& index, const Tensor& src), dim, index, src)
KILN_BOTH(scatter_reduce, (int64_t dim, const Tensor& index, const Tensor& src, const std::string& reduce,
                           KILN_OPTIONS(ScatterReduceOptions)), dim, index, src, reduce, options)
KILN_BOTH(index_add, (int64_t dim, const Tensor& index, const Tensor& source, KILN_OPTIONS(AlphaOptions)), dim, index,
          source, options)
KILN_BOTH(index_copy, (int64_t dim, const Tensor& index, const Tensor& source), dim, index, source)
KILN_BOTH(index_fill, (int64_t dim, const Tensor& index, Operand value), dim, index, std::move(value))

// New and random values
KILN_METHOD(Tensor, new_empty, (const Shape& shape, KILN_OPTIONS(TensorOptions)), shape, options)
KILN_METHOD(Tensor, new_zeros, (const Shape& shape, KILN_OPTIONS(TensorOptions)), shape, options)
KILN_METHOD(Tensor, new_ones, (const Shape& shape, KILN_OPTIONS(TensorOptions)), shape, options)
KILN_METHOD(Tensor, new_full, (const Shape& shape, Scalar value, KILN_OPTIONS(TensorOptions)), shape, value, options)
KILN_METHOD(Tensor, uniform_, (double from KILN_DEFAULT(0), double to KILN_DEFAULT(1)), from, to)
KILN_METHOD(Tensor, normal_, (double mean KILN_DEFAULT(0), double deviation KILN_DEFAULT(1)), mean, deviation)
KILN_METHOD(Tensor, bernoulli_, (double p KILN_DEFAULT(0.5)), p)
KILN_METHOD(Tensor, multinomial, (int64_t num_samples, KILN_OPTIONS(MultinomialOptions)), num_samples, options)
// clang-format on
// NOLINTEND(misc-definitions-in-headers)

#undef KILN_UNARY
#undef KILN_BINARY
#undef KILN_OF_TWO
#undef KILN_OPTIONS
#undef KILN_REDUCTION
#undef KILN_BOTH
#undef KILN_METHOD
#undef KILN_DEFAULT
