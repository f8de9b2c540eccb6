#pragma once

#include <vector>

namespace kiln::cache {

class SignatureCache;

void register_cache(SignatureCache& cache);
std::vector<SignatureCache*> all_caches();
/// Applies the KILN_CACHE_ variables. Not done at start-up, where an exception could not be caught.
void read_environment_once();

}  // namespace kiln::cache
