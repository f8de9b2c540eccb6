#!/usr/bin/env bash
# pkg_config.sh PREFIX COMPILER FOLDER: builds the installed examples in FOLDER without CMake, as docs/install.md does.
set -euo pipefail
prefix=$1
compiler=$2
mkdir -p "$3" && cd "$3"
examples=$prefix/share/doc/kiln/examples
PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name kiln.pc)")
export PKG_CONFIG_PATH
read -ra flags < <(pkg-config --cflags --libs kiln)

# expect PATTERN COMMAND...
expect() {
  local output
  output=$("${@:2}")
  [[ $output =~ $1 ]] || { echo "${*:2} printed: $output" && exit 1; }
}

"$compiler" "$examples/quickstart/quickstart.cpp" "${flags[@]}" -o quickstart
expect 'loss 0\.0[0-9]*$' ./quickstart

"$compiler" -shared -fPIC "$examples/embedded/trainer.cpp" "${flags[@]}" -o libtrainer.so
learned=$'^1.5 squared is about 2\\.[123][0-9]\nrefused: from_blob'
# conda's linker looks for a library's own dependencies under its sysroot, unless told where they are.
search=()
[[ -z $("$compiler" -print-sysroot) ]] || read -ra search < <(pkg-config --libs-only-other kiln)
# The C++ driver also links the compiler's own libstdc++, as a host that is written in C++ does.
"$compiler" -x c "$examples/embedded/simulation.c" -L. -ltrainer -Wl,-rpath,"$PWD" "${search[@]}" -o simulation
expect "$learned" ./simulation

expect "$learned" python "$examples/embedded/simulation.py" ./libtrainer.so
# Where Kiln is the first to need libstdc++, a library that comes later must still be able to format a number.
"$compiler" -shared -fPIC -x c++ - -o liblater.so <<'END'
#include <iostream>
extern "C" void say() { std::cout << 42 << ' ' << 1.5 << std::endl; }
END
library=$(pkg-config --variable=libdir kiln)/libkiln.so
expect '^42 1.5$' python -c "from ctypes import CDLL; CDLL('$library'); CDLL('./liblater.so').say()"
# A host may have loaded these before it opens the trainer.
loaded=$("$compiler" -print-file-name=libstdc++.so.6):$("$compiler" -print-file-name=libgomp.so.1)
expect "$learned" env LD_PRELOAD="$loaded" python "$examples/embedded/simulation.py" ./libtrainer.so
