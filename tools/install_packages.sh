#!/bin/sh
# install_packages.sh PACKAGE... [--if-available PACKAGE...]
# Installs those of the given Debian packages that are missing. With none missing it does nothing.
# The packages after --if-available are skipped if this release does not have them.
set -eu

if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
  echo "This system has no apt. Make sure that it has its own equivalents of: $*" >&2
  exit 0
fi

list_missing() {
  is_optional=false
  for package in "$@"; do
    if [ "$package" = --if-available ]; then
      is_optional=true
    elif ! dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed; then
      if ! $is_optional || apt-cache show "$package" 2>/dev/null | grep -q .; then printf ' %s' "$package"; fi
    fi
  done
}

[ -n "$(list_missing "$@")" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
# One unreachable third-party source fails the update, and need not fail the installation.
$as_root apt-get update -qq || true
missing=$(list_missing "$@")  # The update may have made optional packages available.
echo "Installing$missing" >&2
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >&2
