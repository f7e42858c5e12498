#!/usr/bin/env bash
# deb.sh BUILD: packs the program and the library. install.mk calls it, and sets its variables.
# The dependencies are read off this build, so they follow its formats.
set -euo pipefail
shopt -s inherit_errexit
umask 022

fail() { echo "$1" >&2 && exit 1; }
command -v dpkg-shlibdeps >/dev/null || fail 'This needs dpkg-dev. Run "make setup deb"'

build=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
program=$work/patchcraft
library=$work/libpatchcraft${SONAME##*.}
headers=$work/libpatchcraft-dev
libdir=/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
mkdir -p {"$program","$library","$headers"}/{DEBIAN,usr} "$library$libdir" "$work/debian"
touch "$work/debian/control"  # dpkg-shlibdeps requires one.

# Prints the packages of the shared libraries that a binary loads, each with its minimum version.
# The distribution's directory comes first, because the compiler may have its own libgomp and libgcc_s.
find_dependencies() {
  local dependencies
  dependencies=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 -l"$libdir" "$1") ||
    fail "A library of this build belongs to no Debian package. If it is CUDA's, add CUDA=0"
  # Where libheif's HEVC decoder is a plugin, libheif itself may not depend on it.
  if [[ $dependencies = *libheif* ]] && dpkg-query --show libheif-plugin-libde265 &>/dev/null; then
    dependencies+=", libheif-plugin-libde265"
  fi
  echo "${dependencies#shlibs:Depends=}"
}

# build_package DIRECTORY, with the package's own fields on standard input.
build_package() {
  local name=${1##*/}
  install -D -m 644 LICENSE "$1/usr/share/doc/$name/copyright"
  (cd "$1" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  cat >"$1/DEBIAN/control" <<END
Package: $name
Version: $VERSION
Architecture: $(dpkg --print-architecture)
Maintainer: $MAINTAINER
Installed-Size: $(du -sk "$1/usr" | cut -f1)
Priority: optional
$(cat)
END
  rm -f "$build/$name"_*.deb
  dpkg-deb --root-owner-group -Zgzip -z6 --build "$1" "$build"
}

DESTDIR=$program PREFIX=/usr LIBDIR=$libdir tools/packaging/install.sh install "$build" >/dev/null
rm -r "$program/usr/share/patchcraft"  # dpkg keeps its own list of the files.
rm "$program$libdir/libpatchcraft.a"   # It links only with the compiler of this build.
mv "$program$libdir/$SONAME" "$library$libdir"
mv "$program"/usr/{include,lib} "$headers/usr"
strip --strip-unneeded "$program/usr/bin/patchcraft" "$library$libdir/$SONAME"
echo 'activate-noawait ldconfig' >"$library/DEBIAN/triggers"

program_dependencies=$(find_dependencies "$program/usr/bin/patchcraft")
library_dependencies=$(find_dependencies "$library$libdir/$SONAME")

build_package "$program" <<END
Section: graphics
Depends: $program_dependencies
Description: detector of AI-generated images
 Scores images with the PatchCraft method and a built-in model, and trains,
 evaluates and explains such models.
END

build_package "$library" <<END
Section: libs
Depends: $library_dependencies
Description: detector of AI-generated images (shared library)
 The shared library, with the built-in model.
END

build_package "$headers" <<END
Section: libdevel
Depends: ${library##*/} (= $VERSION), pkg-config
Description: detector of AI-generated images (development files)
 The headers, the pkg-config file and the CMake package configuration.
END
