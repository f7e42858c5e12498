#!/usr/bin/env bash
# install.sh install BUILD, or install.sh uninstall. install.mk calls it, and sets its variables.
set -euo pipefail
umask 022

# Some shells leave the tilde in PREFIX=~/.local as it is.
make_absolute() { realpath --canonicalize-missing --no-symlinks -- "${1/#\~\//$HOME/}"; }
prefix=$(make_absolute "$PREFIX/")
libdir=$(make_absolute "$LIBDIR")
root=${DESTDIR:+$(make_absolute "$DESTDIR")}

# Lists what was installed, so that exactly that is removed, whichever version put it there.
manifest=$prefix/share/patchcraft/installed-files

# install_file MODE PATH, with the contents on standard input. A running program keeps its old file.
install_file() {
  mkdir -p "$root${2%/*}"
  printf '%s\n' "$2" >>"$root$manifest"
  rm -f "$root$2"
  cat >"$root$2"
  chmod "$1" "$root$2"
}

# install_link TARGET PATH
install_link() {
  printf '%s\n' "$2" >>"$root$manifest"
  ln -sfn "$1" "$root$2"
}

remove_files() {
  local path directory
  while IFS= read -r path; do rm -f "$root$path"; done <"$root$manifest"
  rm "$root$manifest"
  for directory in "$root$prefix"/{include,share,share/doc,lib*/cmake,lib/*/cmake}/patchcraft; do
    [ ! -d "$directory" ] || find "$directory" -type d -empty -delete
  done
}

# All headers go under include/patchcraft/, so data/image/image.h becomes patchcraft/data/image/image.h.
install_headers() {
  local header
  for header in $HEADERS; do
    sed -E 's,^#include "(patchcraft/)?,#include "patchcraft/,' "$header" |
      install_file 644 "$prefix/include/patchcraft/${header#patchcraft/}"
  done
}

escape_for_pkg_config() { sed -E "s/[[:space:]\\\"'#]/\\\\&/g" <<<"$1"; }

install_pkg_config_file() {
  local directory=${libdir#"$prefix"/}
  [[ $directory = /* ]] || directory="\${prefix}/$directory"
  # Outside /usr the dynamic loader may not search libdir, or only after ldconfig.
  local rpath=' -Wl,-rpath,${libdir}'
  [ "$prefix" != /usr ] || rpath=
  install_file 644 "$libdir/pkgconfig/patchcraft.pc" <<END
prefix=$(escape_for_pkg_config "$prefix")
includedir=\${prefix}/include
libdir=$(escape_for_pkg_config "$directory")

Name: patchcraft
Description: Detector of AI-generated images (C++20)
Version: $VERSION
Cflags: -I\${includedir}
Libs: -L\${libdir} -lpatchcraft$rpath
Libs.private: $LIBRARIES
END
}

install_cmake_package() {
  local directory=$libdir/cmake/patchcraft name include_path
  include_path=$(realpath --canonicalize-missing --no-symlinks --relative-to="$directory" "$prefix/include")
  for name in patchcraftConfig patchcraftConfigVersion; do
    local text
    text=$(<"tools/packaging/$name.cmake.in")
    text=${text//@VERSION@/$VERSION} text=${text//@SONAME@/$SONAME}
    install_file 644 "$directory/$name.cmake" <<<"${text//@INCLUDE_PATH@/"$include_path"}"
  done
}

if [ "$1" = install ]; then
  [ ! -e "$root$manifest" ] || remove_files
  mkdir -p "$root${manifest%/*}"
  install_file 755 "$prefix/bin/patchcraft" <"$2/patchcraft"
  install_file 644 "$libdir/libpatchcraft.a" <"$2/libpatchcraft.a"
  install_file 755 "$libdir/$SONAME" <"$2/libpatchcraft.so"
  install_link "$SONAME" "$libdir/libpatchcraft.so"
  install_headers
  install_pkg_config_file
  install_cmake_package
  for page in README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs/*.*; do
    install_file 644 "$prefix/share/doc/patchcraft/$page" <"$page"
  done
  echo "Installed in $root$prefix"
elif [ -e "$root$manifest" ]; then
  remove_files
  echo "Removed from $root$prefix"
else
  echo "\"make install\" has put nothing in $root$prefix. Is it another PREFIX?" >&2
fi
