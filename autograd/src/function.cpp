// The user's own differentiable functions.

#include <algorithm>

#include "array_math.h"
#include "modes.h"
#include "operator.h"

namespace kiln::autograd {
namespace {

/// 0 for a tensor without a history, which a write cannot make wrong.
uint64_t version_in_graph(const Tensor& tensor) {
  return tensor.defined() && !tensor.is_leaf() ? optional_array(tensor).storage->version() : 0;
}

std::optional<size_t> position_in(const Tensors& tensors, const Tensor& tensor) {
  const auto found = std::ranges::find_if(tensors, [&](const Tensor& other) { return other.is_same(tensor); });
  return found == tensors.end() ? std::nullopt : std::optional<size_t>(found - tensors.begin());
}

}  // namespace

class UserFunction final : public Operator {
 public:
  using ForwardHalf = FunctionRef<Tensors(ForwardContext&)>;

  /// `inputs` and `forward` need to last only for the call.
  UserFunction(std::string op, const Tensors& inputs, ForwardHalf forward, BackwardOfMany backward)
      : Operator("", Kind::User),
        state_(std::make_shared<State>(State{std::move(op), std::move(backward)})),
        inputs_(&inputs),
        forward_(forward) {
    name = state_->name.c_str();
  }

  /// A trace sees the operators that the forward half calls.
  static Tensors traced(const std::string& op, size_t inputs, ForwardHalf forward) {
    ForwardContext context;
    context.needs_.resize(inputs);
    try {
      Tensors results = forward(context);
      for (Tensor& result : results) result = result.clone();
      return results;
    } catch (const onnx::Refusal& refusal) {
      fail("{} (in the function {})", refusal.what(), op);
    }
  }

  Array forward(Forward& call) override {
    const Tensors& inputs = *inputs_;
    ForwardContext context;
    std::vector<uint64_t> versions;
    for (size_t i = 0; i < inputs.size(); ++i) {
      context.needs_.push_back(call.needs(i));
      versions.push_back(version_in_graph(inputs[i]));
    }
    const Tensors results = [&] {
      const NoGradGuard no_grad;
      // What this reads, its own backward half accounts for.
      const Override reads(modes().untracked_reads, 0);
      return forward_(context);
    }();
    require(!results.empty(), "{}: the forward function returned no tensor", name);
    for (size_t i = 0; i < inputs.size(); ++i) {
      require(!call.needs(i) || version_in_graph(inputs[i]) == versions[i],
              "{}: the forward function wrote to input {}, which the graph cannot follow; write to a clone()", name, i);
    }

    // The graph would not see a later write to a result reach an input, or another result.
    std::vector<Array> arrays;
    for (const Tensor& input : inputs) arrays.push_back(optional_array(input));
    for (const Tensor& result : results) {
      const Array& array = array_of(name, result);
      const auto shares = [&](const Array& other) {
        return other.defined() && other.storage->overlaps(*array.storage);
      };
      arrays.push_back(std::ranges::any_of(arrays, shares) ? clone(array) : array);
      state_->results.emplace_back(array.shape, array.dtype);
      if (state_->results.size() > 1) call.add_result(arrays.back());
    }
    for (const Tensor& tensor : context.saved_) save(call, tensor, results);
    return arrays[inputs.size()];
  }

  void vjp(Backward& pass) const override {
    const Tensors upstream = upstream_of(pass);
    // With a history, these show whether each gradient was made from them by operators.
    Tensors stand_ins;
    Tensors given;
    for (const Tensor& gradient : upstream) {
      const bool needs_history = pass.creates_graph() && gradient.defined() && !gradient.requires_grad();
      if (needs_history) stand_ins.push_back(gradient.requires_grad_());
      // The user may write to it, and other nodes can share it.
      const bool is_own = !gradient.defined() || (!pass.creates_graph() && optional_array(gradient).is_disposable());
      given.push_back(is_own ? gradient : gradient.clone());
    }

    const uint64_t reads = modes().untracked_reads;
    const auto needs = [&](size_t input) { return pass.needs(input); };
    const auto saved = [&](size_t index) { return recall(pass, index); };
    const Tensors gradients = state_->backward(BackwardContext(needs, saved), given);
    const size_t count = pass.of_inputs().size();
    require(gradients.size() == count, "{} backward: it must return {} gradients, one for each input, but returned {}",
            name, count, gradients.size());

    for (size_t i = 0; i < count; ++i) {
      const bool is_traced = modes().untracked_reads == reads && gradients[i].defined() && gradients[i].requires_grad();
      pass.set(i, is_traced || !pass.creates_graph() || !gradients[i].defined()
                      ? gradients[i]
                      : pass.opaque(optional_array(gradients[i]), upstream,
                                    "its backward function does not make the gradients with Kiln's operators alone"));
    }
    for (const Tensor& stand_in : stand_ins) stand_in.requires_grad_(false);
  }

 private:
  struct State {
    std::string name;
    BackwardOfMany backward;
    std::vector<std::pair<Shape, DType>> results;
    std::vector<std::pair<Saved::Of, size_t>> saved;  ///< In the user's order.
  };

  void save(Forward& call, const Tensor& tensor, const Tensors& results) {
    const Array& array = optional_array(tensor);
    if (const auto input = position_in(*inputs_, tensor)) {
      call.save_input(state_->saved.emplace_back(Saved::Of::Input, *input).second, array);
    } else if (const auto result = position_in(results, tensor)) {
      call.save_result(state_->saved.emplace_back(Saved::Of::Result, *result).second, array);
    } else {
      call.save_extra(state_->saved.emplace_back(Saved::Of::Extra, state_->saved.size()).second, array);
    }
  }

  Tensor recall(const Backward& pass, size_t position) const {
    require(position < state_->saved.size(), "{} backward: saved tensor {} was asked for, but {} were saved", name,
            position, state_->saved.size());
    const auto [of, index] = state_->saved[position];
    if (of != Saved::Of::Extra) {
      const Tensor tensor = of == Saved::Of::Input ? pass.tracked_input(index) : pass.tracked_result(index);
      return pass.creates_graph() ? tensor : wrap(optional_array(tensor));
    }
    const Array& array = pass.extra(index);
    if (!pass.creates_graph() || !array.defined() || !is_floating_point(array.dtype)) return wrap(array);
    return pass.opaque(array, {}, "it saved a tensor that is neither one of its inputs nor one of its results");
  }

  Tensors upstream_of(Backward& pass) const {
    Tensors gradients;
    for (const auto& [shape, dtype] : state_->results) {
      const size_t index = gradients.size();
      const bool is_unused = !pass.has_grad(index) && is_floating_point(dtype);
      gradients.push_back(is_unused ? wrap(filled(shape, 0, dtype)) : pass.tracked_grad(index));
      optional_array(gradients.back()).materialize();
    }
    return gradients;
  }

  std::shared_ptr<State> state_;
  const Tensors* inputs_;
  ForwardHalf forward_;
};

Tensors apply_many(std::string name, const Tensors& inputs, FunctionRef<Tensors(ForwardContext&)> forward,
                   BackwardOfMany backward) {
  require(backward != nullptr, "{}: the backward function is empty", name);
  if (onnx::is_tracing()) return UserFunction::traced(name, inputs.size(), forward);
  return call_for_all(UserFunction(std::move(name), inputs, forward, std::move(backward)), inputs);
}

Tensor apply(std::string name, const Tensors& inputs, FunctionRef<Tensor(ForwardContext&)> forward,
             BackwardFunction backward) {
  require(backward != nullptr, "{}: the backward function is empty", name);
  return apply_many(
      std::move(name), inputs, [&](ForwardContext& context) { return Tensors{forward(context)}; },
      [backward = std::move(backward)](const BackwardContext& context, const Tensors& gradients) {
        return backward(context, gradients[0]);
      })[0];
}

}  // namespace kiln::autograd
