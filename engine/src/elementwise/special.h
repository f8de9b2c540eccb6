#pragma once

/// Functions that the standard library lacks, to nearly the precision of a double.
namespace kiln::elementwise {

double inverse_erf(double x);
/// The derivative of lgamma of order `order + 1`.
double polygamma(int order, double x);

}  // namespace kiln::elementwise
