#!/usr/bin/env bash
# ./run exec scripts/sanitize.sh [address] [thread]: runs the tests under sanitizers, by default under both.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

[[ -x ${CONDA_PREFIX:-}/bin/cmake ]] || die "start this as: ./run exec scripts/sanitize.sh"
(($# > 0)) || set -- address thread
ensure_home
configure_ccache
export OMP_WAIT_POLICY=passive GTEST_BRIEF=1

# build FOLDER SANITIZERS TARGETS...
build() {
  env -u CXXFLAGS -u LDFLAGS cmake --log-level=WARNING -S "$root" -B "$root/$1" -G Ninja -DKILN_SANITIZE="$2" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE='-Og -g1' -DCMAKE_PREFIX_PATH="$CONDA_PREFIX" \
    -DCMAKE_BUILD_RPATH="$CONDA_PREFIX/lib" -DCMAKE_CXX_COMPILER_LAUNCHER="$CONDA_PREFIX/bin/ccache"
  ninja -C "$root/$1" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "${@:3}"
}

# The ordinary test programs run on an instrumented library, which saves compiling them a second time.
address() {
  "$root/scripts/build.sh" all
  build build-address address,undefined kiln
  local preload="$CONDA_PREFIX/lib/libasan.so:$root/build-address/lib/libkiln.so"
  export LSAN_OPTIONS=suppressions=$root/scripts/leaks.supp:print_suppressions=0
  # These would take minutes here, to repeat paths that other tests take.
  local -x GTEST_FILTER='-*/Operator.PassesGrad*:*Awkward*:LongAxes.*:Accuracy.*:Growth.*:BroadcastDraws.*:OnnxModels.TheExamples'
  printf '%s\0' "$root"/build/bin/{ops,autograd,cache,engine,nn,train,onnx,base}_test |
    xargs -0 -n 1 -P "$(nproc)" env LD_PRELOAD="$preload"
  for cases in "$root"/tests/parity/cases/*/; do LD_PRELOAD=$preload "$root/build/bin/kiln_parity" "$cases"; done
}

# ThreadSanitizer must see every atomic that orders two threads. So the tests are instrumented too, and what cannot
# be is left out: the threads of OpenMP and TBB, and the sharing of primitives through oneDNN's own cache.
thread() {
  build build-thread thread threads_test
  # It cannot see the locks inside the OpenMP runtime, only the memory that they guard.
  local -x TSAN_OPTIONS=ignore_noninstrumented_modules=1
  KILN_NUM_THREADS=1 OMP_NUM_THREADS=1 ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 "$root/build-thread/bin/threads_test" \
    --gtest_filter='Threads.*:*ManyThreads*:Serving.Threads*:DataLoader.*:Cache.CreationBlocksNoOtherCall'
}

for kind in "$@"; do
  case $kind in
    address | thread) "$kind" ;;
    *) die "there is no sanitizer '$kind': choose address or thread" ;;
  esac
done
