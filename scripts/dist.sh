#!/bin/sh
# dist.sh OUT: builds a relocatable tarball, a .deb and a wheel that need only glibc 2.28, with the toolchain of
# `setup.sh dist`.
set -eu
umask 022
mkdir -p "$1"
out=$(realpath "$1") tools=$PWD/build/toolchain name=cudaspy-$VERSION-linux-x86_64
tree=$out/$name docs=$out/$name/share/doc/cudaspy
rm -rf "$tree"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# The toolchain sees none of this machine's headers. DT_RPATH, unlike DT_RUNPATH, comes before LD_LIBRARY_PATH.
install -D -m 644 -t "$out/include" /usr/include/uthash.h /usr/include/utlist.h
make --no-print-directory -s -j"$(nproc)" install BUILD="$1/build" DESTDIR="$tree" PREFIX= \
    CC=build/toolchain/bin/x86_64-conda-linux-gnu-gcc CUDA_INCLUDE=build/toolchain/targets/x86_64-linux/include \
    CFLAGS="-O2 -isystem build/toolchain/include -isystem $1/include" LDFLAGS="-Lbuild/toolchain/lib -static-libgcc -Wl,-z,now" \
    DEMANGLER=-l:libstdc++.a
strip --strip-unneeded --remove-section=.comment "$tree/bin/cudaspy" "$tree/lib/libcudaspy.so"
"$tools/bin/patchelf" --remove-rpath "$tree/lib/libcudaspy.so"
# shellcheck disable=SC2016 # the loader's own variable
"$tools/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../libexec/cudaspy' "$tree/bin/cudaspy"

needed_beyond_glibc() {
    "$tools/bin/patchelf" --print-needed "$1" | grep -vE '^(ld-linux|lib(c|m|dl|rt|pthread)\.so)' || true
}

notice() {
    record=$(grep -l "\"lib/$1\"" "$tools"/conda-meta/*.json)
    jq -r --arg file "libexec/cudaspy/$1" '"\($file)\n    \(.name) \(.version), conda-forge build \(.build)
    \(.license); see licenses/\(.name)/\n"' "$record"
    install -D -m 644 -t "$docs/licenses/$(jq -r .name "$record")" "$(jq -r .link.source "$record")"/info/licenses/*
}

bundle() {
    for library in $(needed_beyond_glibc "$1"); do
        [ ! -e "$tree/libexec/cudaspy/$library" ] || continue
        install -D -m 644 "$tools/lib/$library" "$tree/libexec/cudaspy/$library"
        strip --strip-unneeded --remove-section=.comment "$tree/libexec/cudaspy/$library"
        notice "$library"
        bundle "$tools/lib/$library"
    done
}

{
    printf '%s\n\n' "cudaspy is under the MIT licence, in LICENSE. This package also holds the work of others." \
        "The libraries in libexec/cudaspy/ are stripped but otherwise unmodified, and you may replace them.
The source of each version of elfutils is at https://sourceware.org/elfutils/ftp/."
    bundle "$tree/bin/cudaspy"
    printf '%s\n    %s\n\n' "libgcc's unwinder and libstdc++'s demangler, linked in" \
        "GPL-3.0 with the GCC Runtime Library Exception; see licenses/gcc/" \
        "uthash, compiled in" "BSD-1-Clause; see licenses/uthash/" \
        "uPlot, compiled in and copied into each HTML report" "MIT; see licenses/uplot/"
} >"$docs/NOTICE"
install -D -m 644 -t "$docs/licenses/gcc" "$tools/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION" /usr/share/common-licenses/GPL-3
# The LGPL is a set of additions to this.
install -m 644 /usr/share/common-licenses/GPL-3 "$docs/licenses/elfutils"
install -D -m 644 -t "$docs/licenses/uplot" tools/render/page/uplot/LICENSE
mkdir -p "$docs/licenses/uthash"
sed '/\*\//q' /usr/include/uthash.h >"$docs/licenses/uthash/LICENSE"

newest=$(readelf -VW "$tree/bin/cudaspy" "$tree/lib/libcudaspy.so" "$tree"/libexec/cudaspy/* | grep -o 'GLIBC_2\.[0-9]*' | sort -V | tail -1)
[ "${newest#GLIBC_2.}" -le 28 ] || { echo "dist: something needs $newest" >&2 && exit 1; }
scripts/layers.sh "$tree/lib/libcudaspy.so"
tar -C "$out" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -czf "$out/$name.tar.gz" "$name"

scripts/deb.sh "$tree" "$out"
python3 packaging/wheels.py "$tree" manylinux_2_28_x86_64 "$out"
rm -rf "$tree"
ls "$out"/cudaspy[-_]"$VERSION"[-_]*
