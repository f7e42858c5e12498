#!/usr/bin/env bash
# Trains and evaluates the variants of the paper's tables 4 and 6, and prints them as one table.
set -euo pipefail

if [ $# -lt 2 ] || [[ $1 == -* || $2 == -* ]]; then
  cat >&2 <<'END'
usage: tools/ablate.sh DATA OUT [FLAGS OF train...]

Trains on DATA. Evaluates on $TEST, or else on DATA/test, or else on the validation images.
$SEED seeds both, and $EVAL_FLAGS go to eval. Run it again to continue after an interruption.
END
  exit 2
fi
data=$1 out=$2
shift 2
program=${PATCHCRAFT:-$(dirname "$0")/../build/patchcraft}
seed=(--seed "${SEED:-0}")
read -ra eval_flags <<<"${EVAL_FLAGS:-}"

if [ -n "${TEST:-}" ]; then
  test_data=(--data "$TEST")
elif [ -d "$data/test" ]; then
  test_data=(--data "$data" --split test)
else
  test_data=(--data "$data" --split holdout)
  for flag in "$@"; do
    if [[ $flag =~ ^--(val|holdout)(=|$) ]]; then
      echo "ablate.sh: with $flag, set TEST to the images to evaluate on" >&2
      exit 2
    fi
  done
fi

# Status 1 means that files were skipped or that a variant is at chance, which is a result too.
run_program() { "$program" "$@" || [ $? = 1 ]; }

scores=()
mkdir -p "$out"
for variant in full no-smash no-boundary no-contrast no-hpf patch-16 patch-64; do
  case $variant in
    full) variant_flags=() ;;
    patch-*) variant_flags=(--patch "${variant#patch-}") ;;
    *) variant_flags=(--ablation "$variant") ;;
  esac
  directory=$out/$variant
  echo "== $variant" >&2
  run_program train --data "$data" --out "$directory" --resume --recipe paper "${seed[@]}" "${variant_flags[@]}" "$@" >&2
  run_program eval "${test_data[@]}" --model "$directory/model.safetensors" --scores "$directory/scores.csv" \
    "${seed[@]}" "${eval_flags[@]}" >"$directory/results.txt"
  scores+=(--from "$variant=$directory/scores.csv")
done
run_program eval "${scores[@]}" "${seed[@]}" --report "$out/report.html" >"$out/results.txt"
sed -n '/^Accuracy by detector/,/^$/p; /^\* Published/p' "$out/results.txt"
