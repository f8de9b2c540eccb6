#include "array_math.h"
#include "dispatch.h"
#include "kernels/eigen_maps.h"
#include "linear/product.h"
#include "profile.h"

namespace kiln::product {

Array reference(const Array& a, const Array& b, const Array& bias) {
  const profile::Span span({"linear", "", "eigen"}, a.shape);
  Array result = filled({a.shape[0], b.shape[1]}, 0, a.dtype);
  if (a.numel() > 0 && b.numel() > 0) {
    dispatch_float(a.dtype, [&]<class T> {
      writable_rows_of<T>(result, b.shape[1]).matrix().noalias() =
          rows_of<T>(to_contiguous(a), a.shape[1]).matrix() * rows_of<T>(to_contiguous(b), b.shape[1]).matrix();
    });
  }
  if (bias.defined()) add_into(result, bias);
  return result;
}

}  // namespace kiln::product
