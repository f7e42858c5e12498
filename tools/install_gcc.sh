#!/usr/bin/env bash
# install_gcc.sh PREFIX
# Installs GCC 16 from conda-forge as PREFIX/bin/g++-16, for a Debian release that does not have it.
# It needs micromamba. The compiler builds against the system's headers and libraries.
set -euo pipefail
prefix=$(realpath -m "${1:?Usage: install_gcc.sh PREFIX}")
root=$prefix/lib/gcc-16
machine=$(uname -m)
platform=linux-${machine/x86_64/64}
triplet=$machine-linux-gnu

# --no-deps omits conda's own sysroot, whose glibc would not match the system's libraries.
micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge --prefix "$root" \
  {gcc_impl,gxx_impl,libgcc-devel,libstdcxx-devel}_"$platform"=16 {binutils,ld}_impl_"$platform" \
  {libgcc,libstdcxx,libgomp,libsanitizer}=16

# conda's specs give every program a run path into $root. One with a static libstdc++ needs none.
gcc_directory=("$root/lib/gcc/$machine"-conda-linux-gnu/16.*)
rm "${gcc_directory[0]}/specs"
printf '*link_libgcc:\n+ -rpath-link %s\n' "/usr/lib/$triplet" >"$root/static.specs"
printf '*link_libgcc:\n+ -rpath-link %s -rpath %s\n' "/usr/lib/$triplet" "$root/lib" >"$root/shared.specs"

mkdir -p "$prefix/bin"
cat >"$prefix/bin/g++-16" <<END
#!/bin/sh
case " \$* " in *" -static-libstdc++ "*) runtime=static ;; *) runtime=shared ;; esac
exec "$root/bin/$machine-conda-linux-gnu-g++" -specs="$root/\$runtime.specs" --sysroot=/ \\
  -idirafter /usr/include/$triplet -B /usr/lib/$triplet "\$@"
END
chmod 755 "$prefix/bin/g++-16"
echo "Installed $prefix/bin/g++-16. make uses it if $prefix/bin is in PATH."
