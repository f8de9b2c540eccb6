#!/usr/bin/env bash
# ./run exec scripts/fuzz.sh SECONDS [PARSERS]: runs libFuzzer on each parser in turn. Findings land in build-fuzz/.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

[[ -x ${CONDA_PREFIX:-}/bin/clang++-22 && $# -gt 0 ]] || die "start this as: ./run exec scripts/fuzz.sh SECONDS [PARSERS]"
seconds=$1
shift
(($# > 0)) || set -- safetensors index idx npy npz cifar image pt pt2
build=$root/build-fuzz
mkdir -p "$build"
"$root/scripts/build.sh" kiln

# Only the parsers are instrumented. They take the place of their namesakes in the library, which gives the rest.
cd "$root"
flags=(-std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -DFMT_SHARED
  -isystem "$CONDA_PREFIX/include" -Itests/support)
for folder in */include */src */internal; do flags+=("-I$folder"); done
objects=()
for source in tests/fuzz/parsers.cpp base/src/archive.cpp engine/src/{encoding,json_object,safetensors,shard_index}.cpp \
  engine/src/torch/*.cpp nn/src/exported/{graph,inputs,plan,read,records,size_formula}.cpp \
  train/src/data/{array_file,cifar,idx,npy}.cpp train/src/image/{exif,jpeg,png,read}.cpp; do
  objects+=("$build/${source//\//-}.o")
  ccache clang++-22 "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
clang++-22 "${flags[@]}" "${objects[@]}" -o "$build/fuzz" -Lbuild/lib -L"$CONDA_PREFIX/lib" \
  -lkiln -lgtest -lfmt -lz -lzip -lpng -ljpeg -Wl,-rpath,"$root/build/lib:$CONDA_PREFIX/lib",-rpath-link,"$CONDA_PREFIX/lib"

for parser in "$@"; do
  mkdir -p "$build/$parser"
  cd "$build/$parser"
  PARSER=$parser TORCH_FILES=$root/tests/nn/exported KILN_NUM_THREADS=1 "$build/fuzz" . -max_total_time="$seconds" \
    -max_len=16384 -timeout=10 -malloc_limit_mb=256 -artifact_prefix="$build/$parser-"
done
