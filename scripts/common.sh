# Shared by ./run and the scripts beside this file, which set $root to the checkout first.
# shellcheck shell=bash disable=SC2154

say() { echo "run: $*" >&2; }

die() {
  say "$*"
  exit 1
}

# Waits until no other process is in the step named $1, and holds it until this script ends.
lock() {
  mkdir -p "$root/.cache"
  exec 9>"$root/.cache/$1.lock"
  flock --nonblock 9 || { say "waiting for another ./run to finish its $1 step" && flock 9; }
}

# Containers often run as a user without a home, and package managers and ccache keep their caches there.
ensure_home() {
  [[ -d ${HOME:-} && -w $HOME ]] && return
  export HOME=$root/.cache/home
  mkdir -p "$HOME"
}

# Checkouts share ccache's results, precompiled headers included. In depend mode a miss costs no extra preprocessing.
configure_ccache() {
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros
}

# download URL FILE CHECKSUM_PROGRAM CHECKSUM: the file appears only if it is whole and right.
download() {
  local url=$1 file=$2 program=$3 expected=$4 actual
  say "downloading $url"
  if command -v curl >/dev/null; then
    curl --fail --location --silent --show-error --connect-timeout 20 --retry 2 --output "$file.partial" "$url"
  elif command -v wget >/dev/null; then
    wget --no-verbose --timeout 20 --tries 3 --output-document "$file.partial" "$url"
  else
    say "downloading needs curl or wget" && false
  fi || { rm -f "$file.partial" && return 1; }
  read -r actual _ < <("$program" <"$file.partial")
  if [[ $actual != "$expected" ]]; then
    say "the download is damaged: $program gives $actual, not $expected"
    rm -f "$file.partial"
    return 1
  fi
  mv "$file.partial" "$file"
}

# enter_environment [FOLDER SPECIFICATION]: creates it if need be, and puts it first on the PATH.
enter_environment() {
  local folder=$root/${1:-.env}
  "$root/scripts/environment.sh" "$folder" "$root/${2:-environment.yml}" >&2
  CONDA_PREFIX=$(readlink -f "$folder")
  export CONDA_PREFIX PATH=$CONDA_PREFIX/bin:$PATH
  export CMAKE_PREFIX_PATH=$CONDA_PREFIX${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH} PYTHONNOUSERSITE=1
  if [[ -x $CONDA_PREFIX/bin/g++ ]]; then export CC=$CONDA_PREFIX/bin/gcc CXX=$CONDA_PREFIX/bin/g++; fi
}
