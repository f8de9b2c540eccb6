#!/usr/bin/env bash
# resnet18.sh [FILE]: downloads the weights of timm/resnet18.a1_in1k (Apache-2.0, 47 MB) to where fine_tune looks.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"

file=${1:-$root/data/resnet18.safetensors}
url=${HF_ENDPOINT:-https://huggingface.co}/timm/resnet18.a1_in1k/resolve/main/model.safetensors
sha256=80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612

[[ -s $file ]] && exit
mkdir -p "$(dirname "$file")"
download "$url" "$file" sha256sum "$sha256" || die "could not get the weights; name a local file with --weights FILE"
