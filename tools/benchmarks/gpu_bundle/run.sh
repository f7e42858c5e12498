#!/usr/bin/env bash
# Tests and times the CUDA back end on this machine's first GPU. It needs the driver, the CUDA
# toolkit that the bundle was built with, and a python3 with PyTorch.
#
#     run.sh [DIRECTORY]     DIRECTORY receives the table and each step's log; by default a temporary one.
#
# The steps' timeouts add up to under eight minutes. The exit status is 1 if any step failed.
set -uo pipefail
logs=$(realpath -m "${1:-$(mktemp -d)}")
mkdir -p "$logs" && work=$(mktemp -d) && cd "$(dirname "$0")" || exit 2
trap 'rm -rf "$work"' EXIT
tar -xzf programs.tar.gz -C "$work" || exit 2

toolkit=${CUDA_HOME:-/usr/local/cuda}
export PATH=$PATH:$toolkit/bin PYTHONDONTWRITEBYTECODE=1
# Only where the loader cannot find cuBLAS: PyTorch should keep its own.
ldd "$work/patchcraft" | grep -q 'libcublas.*not found' &&
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64

table=$logs/table.txt
: >"$table"
status=0
add_row() { printf '%-48s%s\n' "$1" "$2" >>"$table"; }

# run_step NAME SECONDS COMMAND...: runs it, and leaves its output in the file $log.
run_step() {
  local name=$1 timeout_seconds=$2 result=ok
  shift 2
  log=$logs/${name//[^a-z0-9]/-}.log
  echo "$name ..." >&2
  timeout -k 1 "$timeout_seconds" "$@" >"$log" 2>&1
  case $? in
    0) ;;
    124 | 137) result="FAILED: not done in $timeout_seconds s" ;;
    *) result="FAILED: see $log" ;;
  esac
  add_row "$name" "$result"
  [ "$result" = ok ] || { status=1; return 1; }
}

gpu=(--device cuda --precision bf16)
weights=tests/fixtures/random_weights.safetensors
add_row GPU "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1 | head -1)"

run_step tests 60 "$work/cuda-tests"
add_row "  cases" "$(tail -1 "$log")"
for tool in memcheck racecheck synccheck; do
  run_step "compute-sanitizer $tool" 35 \
    compute-sanitizer --tool "$tool" --error-exitcode 1 "$work/cuda-tests" --test-case='kernels:*'
done

"$work/demo_data" "$work/data"
if run_step "train for 300 steps" 40 "$work/patchcraft" train --data "$work/data" --out "$work/run" \
  --recipe paper --steps 300 --validation-steps 100 "${gpu[@]}"; then
  accuracy=$(sed -n 's/^finished.*accuracy \([0-9]*\).*/\1/p' "$log")
  [ "${accuracy:-0}" -ge 90 ] || { accuracy="FAILED: only $accuracy"; status=1; }
  add_row "  validation accuracy" "$accuracy %"
  add_row "  images per second from files, median" "$(
    sed -n 's/.*"images_per_second":\([0-9]*\).*/\1/p' "$work/run/log.jsonl" | sort -n | sed -n 150p)"
fi

for _ in {1..40}; do find "$work/data" -name '*.png'; done >"$work/files"
start=$(date +%s%N)
if run_step "detect, one view" 20 "$work/patchcraft" detect - --model "$weights" --views 1 "${gpu[@]}" \
  <"$work/files"; then
  add_row "  images per second from files, with start-up" \
    "$(($(wc -l <"$work/files") * 1000000000 / ($(date +%s%N) - start)))"
fi

run_step "twice as fast as pytorch" 240 python3 tools/benchmarks/compare_gpu.py --model "$weights" \
  --program "$work/patchcraft"
grep -E '^(patchcraft|PyTorch [a-z]+|speedup): (copy|inference|training)' "$log" | sed 's/^/  /' >>"$table"

echo
cat "$table"
exit $status
