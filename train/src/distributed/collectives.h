#pragma once

#include <kiln/distributed.h>

#include <span>

#include "array.h"

/// Exchanges that only Kiln's own classes need. All are for jobs of several ranks.
namespace kiln::distributed {

/// Gives every rank the values of rank `source`, in one message, after an Agreement on their types and shapes. An array
/// that already has them is not written to.
void broadcast_arrays(const std::vector<Array>& arrays, int source);

/// What `read` returns on rank 0, the only one that calls it. If it throws, so does every rank.
StateDict from_first_rank(const std::string& what, FunctionRef<StateDict()> read);

/// For synchronized batch norm.
void sum_statistics(std::span<double> values);

}  // namespace kiln::distributed
