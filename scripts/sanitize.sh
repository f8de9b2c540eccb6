#!/usr/bin/env bash
# ./run exec scripts/sanitize.sh [thread] [address]: runs the caches' tests under sanitizers, by default under both.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

[[ -x ${CONDA_PREFIX:-}/bin/cmake ]] || die "start this as: ./run exec scripts/sanitize.sh"
(($# > 0)) || set -- thread address
export OMP_WAIT_POLICY=passive

for kind in "$@"; do
  case $kind in
    # ThreadSanitizer cannot see how OpenMP's threads wait for each other, so it gets one.
    thread) threads=1 tests='Threads.*:Cache.CreationBlocksNoOtherCall' ;;
    address) threads=2 tests='*' ;;
    *) die "there is no sanitizer '$kind': choose thread or address" ;;
  esac
  build=$root/build-$kind
  env -u CXXFLAGS -u LDFLAGS cmake --log-level=WARNING -S "$root" -B "$build" -G Ninja -DKILN_SANITIZE="$kind" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE='-O1 -g1' -DCMAKE_PREFIX_PATH="$CONDA_PREFIX" \
    -DCMAKE_BUILD_RPATH="$CONDA_PREFIX/lib"
  cmake --build "$build" --target cache_test --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  KILN_NUM_THREADS=$threads OMP_NUM_THREADS=$threads "$build/bin/cache_test" --gtest_filter="$tests" --gtest_brief=1
done
