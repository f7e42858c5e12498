#!/usr/bin/env bash
# fresh_root_test.sh ROOT: tries the last commit as a new user would, in two copies of a bare Debian
# system that debootstrap has made. It needs root's rights, Debian's archive, and micromamba.
set -Eeuo pipefail
base=$(realpath "${1:?Name the directory that debootstrap has made}")
cd "$(dirname "$0")/../.."
[ -x "$base/usr/bin/apt-get" ] || { echo "$base is not a Debian system" >&2 && exit 2; }

work=$(mktemp -d)
trap 'echo "Failed. The two systems are kept in $work" >&2' ERR

# run_in_root NAME SCRIPT runs the script in that copy. Its /proc is mounted for that process alone.
run_in_root() {
  unshare --mount-proc --root="$work/$1" env -i HOME=/root PATH=/usr/local/bin:/usr/bin:/usr/sbin \
    DEBIAN_FRONTEND=noninteractive MAKEFLAGS="${MAKEFLAGS-}" \
    ${OMP_WAIT_POLICY:+"OMP_WAIT_POLICY=$OMP_WAIT_POLICY"} bash -euxo pipefail -c "cd; $2"
}

for name in builder consumer; do
  cp -a "$base" "$work/$name"
  cp docs/explain.jpg "$work/$name/root/photo.jpg"
  cp tools/examples/score.cc "$work/$name/root"
done
install -D "$(command -v micromamba)" "$work/builder/usr/local/bin/micromamba"
install -D -m 644 {,"$work/builder"}/etc/ssl/certs/ca-certificates.crt
git clone --quiet --bare "file://$PWD" "$work/builder/origin.git"

# The README's commands, in a clone whose origin is gone. Then the installation, without the clone.
run_in_root builder '
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends make git >/dev/null
  git clone file:///origin.git clone
  rm -r /origin.git
  cd clone
  tools/install_gcc.sh /usr/local
  make setup test
  make setup run
  (cd && clone/build/patchcraft detect --format csv photo.jpg >expected)
  make setup install deb
  cd
  mv clone/build/*.deb .
  rm -r clone
  patchcraft detect --format csv photo.jpg | cmp - expected
  g++-16 -std=c++20 score.cc $(pkg-config --cflags --libs patchcraft) -o score
  ./score photo.jpg >expected-score'

# The packages, with only their own dependencies and the distribution's compiler.
cp "$work"/builder/root/{*.deb,expected*} "$work/consumer/root"
run_in_root consumer '
  install() { apt-get install -y -qq --no-install-recommends "$@" >/dev/null; }
  apt-get update -qq
  install ./patchcraft_*.deb
  patchcraft detect --format csv photo.jpg | cmp - expected
  install ./libpatchcraft*.deb g++
  g++ -std=c++20 score.cc $(pkg-config --cflags --libs patchcraft) -o score
  ./score <photo.jpg | cmp - expected-score
  dpkg --purge libpatchcraft-dev libpatchcraft0 patchcraft
  [ -z "$(find /usr -name "*patchcraft*")" ]'
rm -rf --one-file-system "$work"
echo "The clone, the installation and the packages work in a fresh system"
