#!/usr/bin/env bash
# data.sh FOLDER: puts Fashion-MNIST's four files there, from Debian's package or else from the data set's own site.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

folder=$1
package=dataset-fashion-mnist
installed=/usr/share/datasets/fashion-mnist
site=http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
# Of the site's files. Debian's are compressed anew, and apt checks those.
declare -A md5=(
  [train-images-idx3-ubyte.gz]=8d4fb7e6c68d591d4c3dfef9ec88bf0d
  [train-labels-idx1-ubyte.gz]=25c81989df183df01b3e8a0aad5dffbe
  [t10k-images-idx3-ubyte.gz]=bef4ecab320f06d8554ea6380940ec79
  [t10k-labels-idx1-ubyte.gz]=bb300cfdad3c16e7a12a480ee83cd310
)

has() { [[ -s $1/$2 || -s $1/${2%.gz} ]]; }

is_complete() {
  for name in "${!md5[@]}"; do has "$1" "$name" || return; done
}

# place SOURCE COMMAND...: runs `COMMAND SOURCE/file FOLDER/file` for each file that is missing.
place() {
  is_complete "$1" || return
  for name in "${!md5[@]}"; do has "$folder" "$name" || "${@:2}" "$1/$name" "$folder/$name" || return; done
}

from_debian() (
  command -v apt-get >/dev/null && cd "$scratch" || return
  say "fetching Debian's $package"
  if ! apt-get download -qq "$package" 2>/dev/null; then
    # The system's package lists are empty or stale, and only root could update them. Its hooks are not ours to run.
    mkdir -p lists/partial cache
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >apt.conf
    apt=(apt-get -qq -c apt.conf -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache"
      -o "APT::Sandbox::User=$(id -un 2>/dev/null)")
    "${apt[@]}" update || say "some of apt's sources did not answer"
    "${apt[@]}" download "$package" || return
  fi
  dpkg-deb --extract "$package"_*.deb unpacked && place "unpacked$installed" mv
)

from_site() {
  for name in "${!md5[@]}"; do
    has "$folder" "$name" || download "$site/$name" "$folder/$name" md5sum "${md5[$name]}" || return
  done
}

is_complete "$folder" && exit
lock data
is_complete "$folder" && exit

# Beside the files, so that moving them into place is atomic.
scratch=$folder/.unpacking
rm -rf "$scratch"
mkdir -p "$scratch"
trap 'rm -rf "$scratch"' EXIT
place "$installed" ln -sf || from_debian || from_site ||
  die "could not get Fashion-MNIST; put its four files in $folder, or name their folder with --data DIR"
