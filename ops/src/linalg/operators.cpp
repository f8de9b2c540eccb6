#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/join.h>
#include <kiln/ops/linalg.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/reduction.h>

#include "array_math.h"
#include "kernels/arguments.h"
#include "linalg/kernels.h"
#include "operator.h"

namespace kiln::linalg {
namespace {

using autograd::Backward;
using autograd::Forward;

Array stacked(const Array& x, const Shape& batch) {
  const Shape matrix = x.shape.slice(x.rank() - 2, x.rank());
  return x.expand(join(batch, matrix)).reshape(join({batch.numel()}, matrix));
}

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }
Tensor identity_for(const Tensor& a) { return eye(a.size(-1), {a.dtype()}); }

Form transposed(Form form) {
  constexpr std::array kOther{Form::General, Form::Upper, Form::UnitUpper, Form::Lower, Form::UnitLower};
  return kOther[static_cast<size_t>(form)];
}

/// X, where A X = B.
struct Solve final : autograd::Operator {
  Solve(const char* op, Form its_form, bool refuses = false)
      : Operator(op), form(its_form), refuses_singular(refuses) {}

  Array forward(Forward& call) override {
    const Array& a = call.input(0);
    const Array& b = call.input(1);
    const Shape batch = broadcast_shapes(name, batch_of(a.shape), batch_of(b.shape));
    Array x = solved(name, form, stacked(a, batch), stacked(b, batch), refuses_singular)
                  .reshape(join(batch, b.shape.slice(b.rank() - 2, b.rank())));
    call.save_input(0, a);
    if (call.needs(0)) call.save_result(0, x);
    return x;
  }

  void vjp(Backward& pass) const override {
    const Tensor of_b = call(Solve(name, transposed(form)), pass.tracked_input(0).mT(), pass.tracked_grad());
    pass.set(1, of_b);
    if (!pass.needs(0)) return;
    Tensor of_a = -matmul(of_b, pass.tracked_result().mT());
    if (form == Form::Lower || form == Form::UnitLower) of_a = tril(std::move(of_a), form == Form::Lower ? 0 : -1);
    if (form == Form::Upper || form == Form::UnitUpper) of_a = triu(std::move(of_a), form == Form::Upper ? 0 : 1);
    pass.set(0, of_a);
  }

  Form form;
  bool refuses_singular;
};

struct Cholesky final : autograd::Operator {
  Cholesky() : Operator("linalg::cholesky") {}

  Array forward(Forward& call) override {
    const Array& a = call.input(0);
    Array factor = factored(name, stacked(a, batch_of(a.shape))).reshape(a.shape);
    call.save_result(0, factor);
    return factor;
  }

  /// As in PyTorch it is symmetric, although forward reads one triangle.
  void vjp(Backward& pass) const override {
    const Tensor upper = pass.tracked_result().mT();
    const Tensor lower = tril(matmul(upper, pass.tracked_grad()));
    const Tensor half = call(Solve(name, Form::Upper), upper, (lower + tril(lower, -1).mT()) / 2);
    pass.set(0, call(Solve(name, Form::Upper), upper, half.mT()));
  }
};

/// The logarithm, and then the sign.
struct LogDeterminant final : autograd::Operator {
  LogDeterminant() : Operator("linalg::slogdet") {}

  Array forward(Forward& call) override {
    const Array& a = call.input(0);
    const Shape batch = batch_of(a.shape);
    const Array both = determinants(stacked(a, batch));
    call.save_input(0, a);
    call.add_result(clone(both.select(1, 0)).reshape(batch));
    return clone(both.select(1, 1)).reshape(batch);
  }

  void vjp(Backward& pass) const override {
    const Tensor a = pass.tracked_input(0);
    pass.set(
        0, call(Solve(name, Form::General), a.mT(), identity_for(a)) * pass.tracked_grad().unsqueeze(-1).unsqueeze(-1));
  }
};

void require_square(const char* op, const Tensor& a) {
  require_floating(op, array_of(op, a));
  require(a.dim() >= 2 && a.size(-1) == a.size(-2), "{}: the matrices must be square, but the shape is {}", op,
          a.shape());
}

Tensor solution(const char* op, Form form, const Tensor& a, const Tensor& b, bool left) {
  require_square(op, a);
  require_type_of(op, array_of(op, a), "b", array_of(op, b));
  require(b.dim() >= 2 && b.size(left ? -2 : -1) == a.size(-1),
          "{}: the right-hand side of shape {} does not fit matrices of shape {}", op, b.shape(), a.shape());
  return left ? call(Solve(op, form, true), a, b) : call(Solve(op, transposed(form), true), a.mT(), b.mT()).mT();
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  constexpr const char* kOp = "linalg::solve";
  require_square(kOp, a);
  const bool has_vectors = array_of(kOp, b).rank() == 1 || b.shape() == a.shape().slice(0, a.dim() - 1);
  if (!has_vectors) return solution(kOp, Form::General, a, b, options.left);
  require(options.left,
          "linalg::solve: a vector can only stand on the right of the matrix; make it a row with unsqueeze");
  return solution(kOp, Form::General, a, b.unsqueeze(-1), true).squeeze(-1);
}

Tensor inv(const Tensor& a) {
  require_square("linalg::inv", a);
  return solution("linalg::inv", Form::General, a, identity_for(a), true);
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
  require(options.upper.has_value(), "linalg::solve_triangular: upper must be given");
  const Form lower = options.unitriangular ? Form::UnitLower : Form::Lower;
  return solution("linalg::solve_triangular", options.upper == true ? transposed(lower) : lower, a, b, options.left);
}

Tensor cholesky(const Tensor& a, const CholeskyOptions& options) {
  require_square("linalg::cholesky", a);
  return options.upper ? call(Cholesky(), a.mT()).mT() : call(Cholesky(), a);
}

SignAndLogarithm slogdet(const Tensor& a) {
  require_square("linalg::slogdet", a);
  const autograd::Tensors results = call_for_all(LogDeterminant(), {a});
  return {results[1].detach(), results[0]};
}

Tensor vector_norm(const Tensor& x, const VectorNormOptions& options) {
  return norm(x, options.ord, options.dim, {options.keepdim, options.dtype});
}

Tensor cross(const Tensor& input, const Tensor& other, int64_t dim) {
  constexpr const char* kOp = "linalg::cross";
  require(array_of(kOp, input).rank() == array_of(kOp, other).rank() && input.size(dim) == 3 && other.size(dim) == 3,
          "linalg::cross: the tensors must have as many dimensions, and size 3 in dimension {}, but are {} and {}", dim,
          input.shape(), other.shape());
  const auto a = unbind(input, dim);
  const auto b = unbind(other, dim);
  const auto minor = [&](int i, int j) { return addcmul(a[i] * b[j], a[j], b[i], {.value = -1}); };
  return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, dim);
}

}  // namespace kiln::linalg
