#!/bin/sh
# Cross-builds for AArch64 and runs the suites under qemu-user, after `setup.sh aarch64`. The shell and the other tools
# that the tests use stay this machine's own.
set -eu
build=$1 root=$PWD/build/aarch64-root
shift
if [ -z "${QEMU_LD_PREFIX:-}" ]; then
    # A private binfmt_misc, from Linux 6.7, lets the kernel start AArch64 programs without changing the machine.
    QEMU_LD_PREFIX=$root exec unshare --user --map-root-user --mount "$0" "$build" "$@"
fi
mkdir -p "$build/binfmt" "$build/bin"
mount -t binfmt_misc none "$build/binfmt"
cat /usr/lib/binfmt.d/qemu-aarch64.conf >"$build/binfmt/register"

# The tests compile their fixtures with cc and c++.
# shellcheck disable=SC2016 # for the wrapper to expand
for compiler in cc:gcc c++:g++; do
    printf '#!/bin/sh\nexec aarch64-linux-gnu-%s --sysroot="$QEMU_LD_PREFIX" "$@"\n' "${compiler#*:}" >"$build/bin/${compiler%:*}"
    chmod +x "$build/bin/${compiler%:*}"
done
PATH=$(realpath "$build/bin"):$PATH PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig EMULATED=1 \
    exec make --no-print-directory BUILD="$build" CC=cc "$@"
