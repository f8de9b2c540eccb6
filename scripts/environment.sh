#!/usr/bin/env bash
# environment.sh FOLDER SPECIFICATION: makes FOLDER the conda environment that SPECIFICATION describes.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

folder=$1
specification=$2
micromamba_url=https://github.com/mamba-org/micromamba-releases/releases/download/1.5.7-0/micromamba-linux-64
micromamba_sha256=07fdfa75b1b66f8ee515cdc2cd4c51179f7d19ca12ddc399d0484f93c032218d

# Written last, so an interrupted set-up has none. It holds the location because an environment cannot be moved.
stamp() { readlink -f "$folder" && cat "$specification"; }
is_current() { [[ -f $folder/kiln-stamp && $(<"$folder/kiln-stamp") == "$(stamp)" ]]; }

fetch_micromamba() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "put micromamba, mamba or conda on the PATH"
  download "$micromamba_url" "$1" sha256sum "$micromamba_sha256" ||
    die "could not fetch micromamba; put micromamba, mamba or conda on the PATH"
}

is_current && exit
lock environment
is_current && exit
ensure_home

if ! manager=$(type -P micromamba || type -P mamba || type -P conda); then
  manager=$root/.cache/micromamba
  [[ -f $manager ]] || fetch_micromamba "$manager"
  chmod +x "$manager"
  export MAMBA_ROOT_PREFIX=$root/.cache/mamba
fi

say "creating $folder with ${manager##*/}; this takes a few minutes, once"
[[ -L $folder ]] || rm -f "$folder/kiln-stamp"
rm -rf "$folder"
# The three managers agree on `create`, but not on how `env create` treats a file's channels.
listed() { sed -n "/^dependencies:/,\$ s/^$1- \([^[:space:]#:]*\)\( .*\)\?\$/\1/p" "$specification"; }
mapfile -t packages < <(listed '  ')
mapfile -t wheels < <(listed '      ')
"$manager" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "${packages[@]}" &&
  { ((${#wheels[@]} == 0)) || "$folder/bin/python" -m pip install --quiet --root-user-action=ignore "${wheels[@]}"; } ||
  die "could not create $folder from $specification; the next ./run tries again"
stamp >"$folder/kiln-stamp"
