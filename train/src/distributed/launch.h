#pragma once

#include "distributed/transport.h"

/// What a process finds out from its surroundings when it joins a job.
namespace kiln::distributed {

/// Starts MPI. Null unless a launcher started this process as one of several.
Transport* open_transport();

/// Collective. Lowers the default thread count so that the ranks of a machine do not oversubscribe it.
void share_machine();

}  // namespace kiln::distributed
