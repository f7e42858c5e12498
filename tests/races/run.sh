#!/usr/bin/env bash
# usage: run.sh BUILD ARCHER, from make test-races. The first race ends it.
set -euo pipefail
build=$1
export OMP_TOOL_LIBRARIES=$2 OMP_WAIT_POLICY=passive
# The libraries, OpenMP's among them, are not instrumented, so their own locks would go unseen.
export TSAN_OPTIONS='ignore_noninstrumented_modules=1 halt_on_error=1'
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# With many images each gets one thread. With one image the kernels use all threads.
run() {
  echo "patchcraft $*"
  "$build/patchcraft" "$@" --threads 4 >"$work/output"
}

"$build/race-canary" 2>"$work/canary" || true
grep -q 'data race' "$work/canary" || { cat "$work/canary"; echo 'The deliberate race in canary.cc was not detected'; exit 1; }
"$build/race-tests" --test-case='parallel_map*,reservations*,threads*'

data_directory=$work/data
image=docs/explain.jpg
mkdir -p "$data_directory"/{real,fake}
cp tests/fixtures/images/*.jpg "$data_directory/real"
cp tests/fixtures/images/*.png "$data_directory/fake"
small=(--data "$data_directory" --steps 3 --batch 4 --patch 16 --mosaic 32)
run train "${small[@]}" --out "$work/paper" --recipe paper
run train "${small[@]}" --out "$work/robust" --pool 4 --patches-per-image 2
run train "${small[@]}" --out "$work/reference" --recipe paper --kernels reference
for model in "$work"/{paper,robust}/model.safetensors; do
  run detect "$image" --model "$model"
  run detect tests/fixtures/images --model "$model" --report "$work/gallery.html"
  run explain "$image" --model "$model" --map-views 4 --out "$work/why.png"
  run eval --data "$data_directory" --model "$model" --distort none,jpeg:80,resize:0.5,blur:1
done
run detect "$image" --views 1
run audit "$data_directory"
echo 'No races'
