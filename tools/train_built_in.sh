#!/usr/bin/env bash
# Makes the built-in model. docs/model.md describes the data and the stages.
set -euo pipefail

if [ $# != 3 ]; then
  cat >&2 <<'END'
usage: tools/train_built_in.sh TRAIN_DATA VALIDATION_DATA OUT

Trains on TRAIN_DATA, validates and calibrates on VALIDATION_DATA, and writes OUT/built_in_model.safetensors.
Run it again to continue after an interruption.
END
  exit 2
fi
train_data=$1 validation_data=$2 out=$3
program=${PATCHCRAFT:-$(dirname "$0")/../build/patchcraft}
distortions=none,jpeg:85,resize:0.5+jpeg:85

# Status 1 means that files were skipped, or that a model is at chance, which calibrate refuses.
run_program() { "$program" "$@" || [ $? = 1 ]; }

run_program train --data "$train_data" --val "$validation_data" --out "$out/first" --resume
run_program train --data "$train_data" --val "$validation_data" --out "$out/second" --resume \
  --init "$out/first/checkpoint.safetensors" --seed 1 --steps 20000 \
  --source-exponent 0.3 --downsample-probability 0.4 --jpeg-probability 0.65
run_program refit --data "$train_data" --model "$out/second/checkpoint.safetensors" \
  --out "$out/refitted.safetensors" --force --distort $distortions --per-source 32
run_program calibrate --data "$validation_data" --model "$out/refitted.safetensors" \
  --out "$out/built_in_model.safetensors" --force --distort $distortions \
  --false-alarm-rate 4% --miss-rate 20%
