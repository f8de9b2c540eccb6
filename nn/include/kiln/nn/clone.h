#pragma once

#include <kiln/nn/module.h>
#include <kiln/random.h>

/// Deep copies of modules, as Python's `copy.deepcopy` makes them.
///
/// C++ cannot copy references such as `nn::Linear& fc` to other objects. So a module is constructed again, and then
/// takes over the parameters, buffers, ties, `requires_grad`, modes, hooks and replaced layers of the original.
/// Gradients and other members are not copied. A type of your own says how to construct it:
///
///     explicit Net(int64_t classes) : fc(add("fc", nn::Linear(512, classes))) { cloneable<Net>(classes); }
namespace kiln::nn {

/// For a type that does not call `cloneable`: `blank` is a new module, constructed with the arguments that `source`
/// had. After an exception it is partly changed.
void clone_into(Module& blank, const Module& source);

/// For a module whose type is known only at run time.
std::shared_ptr<Module> clone(const Module& source);

namespace cloning {

/// Throws unless `source` is of exactly that type, and has a recipe for it.
const Recipe& recipe_of(const Module& source, const std::type_info& type);
/// `clone_into`, for a module from the recipe of `source`.
void finish(Module& made, const Module& source);

}  // namespace cloning

/// It leaves `default_generator()` where it was.
template <std::derived_from<Module> M>
M clone(const M& source) {
  Generator scratch;
  const GeneratorScope scope(scratch);
  M copy = static_cast<const cloning::RecipeOf<M>&>(cloning::recipe_of(source, typeid(M))).make();
  cloning::finish(copy, source);
  return copy;
}

}  // namespace kiln::nn
