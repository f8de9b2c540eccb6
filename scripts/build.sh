#!/usr/bin/env bash
# build.sh [TARGETS]: configures build/ for the environment that ./run has entered, then builds the targets, if any.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

build=$root/build
lock build
ensure_home
configure_ccache

# Packages keep their old file times, so Ninja cannot see that the environment has changed.
stamp=$(echo "$root" && cat "$CONDA_PREFIX/kiln-stamp" "${BASH_SOURCE[0]}")
if [[ ! -f $build/build.ninja || ! -f $build/kiln-stamp || $(<"$build/kiln-stamp") != "$stamp" ]]; then
  rm -f "$build/kiln-stamp" "$build/.ninja_log" "$build/.ninja_deps"
  # Flags that the shell has for another toolchain would mix its libraries with these.
  env -u CXXFLAGS -u LDFLAGS cmake --fresh --log-level=WARNING -S "$root" -B "$build" -G Ninja \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$CONDA_PREFIX" -DCMAKE_BUILD_RPATH="$CONDA_PREFIX/lib" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$CONDA_PREFIX/bin/ccache" -DKILN_WARNINGS_AS_ERRORS=ON -DKILN_MPI=ON
  echo "$stamp" >"$build/kiln-stamp"
fi

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)}
ninja -C "$build" -j "$jobs" "${@:-build.ninja}"
