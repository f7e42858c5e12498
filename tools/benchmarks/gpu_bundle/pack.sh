#!/usr/bin/env bash
# pack.sh BUILD OUT, from the repository's root: the last step of `make gpu-bundle`.
set -euo pipefail
build=$1 out=$2

rm -rf "$out"
mkdir -p "$out"/{programs/lib,tests/fixtures}
cp "$build"/{patchcraft,cuda-tests,examples/demo_data} "$out/programs"
cp tools/benchmarks/gpu_bundle/run.sh LICENSE "$out"
cp --parents tools/{benchmarks/{compare_gpu,peers},reference/torch_network}.py "$out"
cp tests/fixtures/random_{weights,reference}.safetensors "$out/tests/fixtures"

# The host has the C and C++ libraries and the toolkit. Some of the others have no static form in Debian.
ldd "$build/patchcraft" | awk '$2 == "=>" { print $3 }' |
  grep -Ev '/lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cublas|cublasLt)\.so' | xargs cp -L -t "$out/programs/lib"
tar -czf "$out/programs.tar.gz" -C "$out/programs" .  # To fit the limit. run.sh unpacks it.
rm -r "$out/programs"

bytes=$(du -sb "$out" | cut -f1)
echo "$out has $((bytes / 1000000)) MB. Copy it to a GPU host, and start its run.sh there."
[ "$bytes" -lt 25000000 ] || { echo "That is over the limit of 25 MB." >&2; exit 1; }
