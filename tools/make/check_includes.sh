#!/usr/bin/env bash
# Checks the dependency rules of docs/tour.md, and prints each line that breaks one.
set -euo pipefail
cd "$(dirname "$0")/../.."
status=0

# forbid MESSAGE PATTERN PATHSPEC...: no C++ file in PATHSPEC may match PATTERN.
forbid() {
  if git grep --untracked -I -n -i -E "$2" -- "${@:3}" ':!*.py' ':!*.sh' ':!*.mk'; then
    echo "Error: $1" >&2
    status=1
  fi
}

forbid_includes() { forbid "$1 must not include $2" "^#include \"($2)" "$1"; }

# From the top layer to the bottom one. Each directory may include only those after it.
upper='tests/'
for directory in tools patchcraft/{report,training,evaluation,detection,models} layers engine kernels data base; do
  forbid_includes "$directory" "$upper"
  upper+="|$directory/"
done
for directory in layers engine kernels; do forbid_includes "$directory" 'data/|patchcraft/'; done
for directory in patchcraft/models data base; do forbid_includes "$directory" 'patchcraft/patchcraft\.h'; done
forbid_includes data/image data/dataset/
forbid_includes patchcraft/models/paper patchcraft/models/patchwise/

forbid 'only engine/device.* may name CUDA' 'cuda|cublas|tensor.core' engine ':!engine/device.*'
forbid 'only the registry and the recipes may name an architecture' \
  '^#include "patchcraft/models/.*/|patchwise' \
  tools/cli patchcraft/{report,training,evaluation,detection} ':!patchcraft/training/recipes'

# tsort fails if the headers include each other in a cycle.
git grep --untracked -o -P '^#include "\K[^"]+' -- '*.h' '*.cuh' | tr : ' ' | tsort >/dev/null || status=1
exit $status
