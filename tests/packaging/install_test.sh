#!/usr/bin/env bash
# install_test.sh BUILD, for `make test-install`: installs into a temporary directory, builds programs
# against that alone, uninstalls, and looks into the Debian packages.
set -euo pipefail
trap 'echo "Failed at line $LINENO: $BASH_COMMAND" >&2' ERR

checkout=$PWD
build=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp tools/examples/{score,train_paper}.cc tests/packaging/{plugin.cc,CMakeLists.txt} "$work"
cp docs/explain.jpg "$work/photo.jpg"
cd "$work"

make_goal() { $MAKE --silent --no-print-directory -C "$checkout" "$@"; }
# compile ARGUMENT...: pkg-config quotes its output for a shell.
compile() { eval "$CONSUMER_CXX -std=c++20 -Wall -Wextra -Werror $* $(pkg-config --cflags --libs patchcraft)"; }
# Runs a command with the distribution's libstdc++, libgcc_s and libgomp, and resolves every symbol.
system_runtime=$(dirname "$(realpath "$($CONSUMER_CXX -print-file-name=libstdc++.so)")")
run_on_system_runtime() { LD_LIBRARY_PATH=.:$system_runtime LD_BIND_NOW=1 "$@"; }

echo "DESTDIR holds everything, and leaves no trace in the files"
prefix="$work/Ann's tools"
(umask 077 && make_goal install DESTDIR="$work/stage" PREFIX="$prefix" LIBDIR="$prefix/lib64")
[ ! -e "$prefix" ]
mv "stage$prefix" "$prefix"
[ -z "$(find stage -type f)" ]
[ -z "$(find "$prefix" ! -perm -o=r)" ]
[ "$(ls "$prefix/include")" = patchcraft ]
export PKG_CONFIG_PATH=$prefix/lib64/pkgconfig
[[ $(run_on_system_runtime "$prefix/bin/patchcraft" --version) = *"$(pkg-config --modversion patchcraft)"* ]]

echo "The program and the shared library need no C++ runtime, and the library exports only its own names"
[[ $(readelf --dynamic "$prefix/bin/patchcraft" "$prefix/lib64/libpatchcraft.so") != *libstdc++* ]]
[ -z "$(nm --dynamic --defined-only "$prefix/lib64/libpatchcraft.so" | grep -v 10patchcraft)" ]

echo "The example gives the installed program's logit and verdict, from a file and from a buffer"
mkdir -p data/image && echo '#error "one of the headers of the user"' >data/image/image.h
compile -I. score.cc -o score
IFS=, read -r _ verdict logit _ < <("$prefix/bin/patchcraft" detect --format csv photo.jpg | tail -1)
expected=$(LC_ALL=C printf '%g %s' "$logit" "$verdict")
[[ $(./score photo.jpg) = "$expected "* ]]
[[ $(run_on_system_runtime ./score <photo.jpg) = "$expected "* ]]

echo "CMake finds the package"
cmake -S . -B cmake-build -DCMAKE_CXX_COMPILER="$CONSUMER_CXX" \
  -Dpatchcraft_DIR="$prefix/lib64/cmake/patchcraft" >/dev/null
cmake --build cmake-build >/dev/null
[[ $(run_on_system_runtime cmake-build/score photo.jpg) = "$expected "* ]]

echo "The static library links with the compiler that built it"
flags=$(pkg-config --static --cflags --libs patchcraft)
eval "$CXX -std=c++20 score.cc ${flags/-lpatchcraft/-l:libpatchcraft.a} -o static-score"
[[ $(./static-score photo.jpg) = "$expected "* ]]

echo "The library links into a shared object, where a Detector may be a global and exceptions are caught"
compile -shared -fPIC -Wl,--no-undefined plugin.cc -o libplugin.so
$CONSUMER_CXX -x c++ - -L. -lplugin -o host <<<'extern "C" void print_logit(const char*);
  int main() { print_logit("photo.jpg"); }'
[[ $(run_on_system_runtime ./host | xargs -d '\n') = "${expected% *} "*absent.pth* ]]

echo "The installed headers need nothing that is not installed"
(cd "$prefix/include" && find patchcraft -name '*.h' -printf '#include <%p>\n') >all.cc
$CXX -std=c++23 -fsyntax-only -I"$prefix/include" all.cc

echo "They are enough to load images and train, and the engine alone links no image codec"
eval "$CXX -std=c++23 train_paper.cc" '-I"$prefix/include/patchcraft"' \
  "$(pkg-config --cflags --libs patchcraft) -o train_paper"
install -D "$checkout/tests/fixtures/images/rgb.png" images/fake/rgb.png
install -D photo.jpg images/real/photo.jpg
./train_paper images model.safetensors 1
"$prefix/bin/patchcraft" info model.safetensors >/dev/null
libraries=$(readelf --dynamic "$build/examples/resnet_digits")
[[ $libraries != *@(jpeg|png|webp|heif|avif|tiff|gif|stb)* ]]

echo "Uninstalling removes what was installed, and nothing else"
touch "$prefix/bin/other" "$prefix/include/patchcraft/mine.h"
make_goal uninstall PREFIX="$prefix" DESTDIR=
[ "$(cd "$prefix" && find . ! -type d | sort | xargs)" = "./bin/other ./include/patchcraft/mine.h" ]
[ ! -e "$prefix/include/patchcraft/data" ]
[ ! -e "$prefix/lib64/cmake/patchcraft" ]

if ! command -v dpkg-shlibdeps >/dev/null; then
  echo "Skipped: the Debian packages, which need dpkg-dev"
  exit
fi
echo "The packages hold the program and the library, and name what those need"
make_goal deb
for package in "$build"/{patchcraft,libpatchcraft0,libpatchcraft-dev}_*.deb; do dpkg-deb --extract "$package" root; done
[ "$(run_on_system_runtime root/usr/bin/patchcraft detect photo.jpg)" = "$("$build/patchcraft" detect photo.jpg)" ]
ls root/usr/include/patchcraft/patchcraft.h root/usr/lib/*/{libpatchcraft.so{,.0},pkgconfig/*.pc,cmake/*/*.cmake} >/dev/null
[[ $(dpkg-deb --field "$build"/patchcraft_*.deb Depends) = *libpng16-*" (>= "* ]]
[[ $(dpkg-deb --field "$build"/patchcraft_*.deb Depends) != *-dev* ]]
[[ $(dpkg-deb --field "$build"/libpatchcraft0_*.deb Depends) = *libgomp1* ]]
[[ $(dpkg-deb --field "$build"/libpatchcraft-dev_*.deb Depends) = *libpatchcraft0* ]]
echo "The installation works"
