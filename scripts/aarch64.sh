#!/bin/sh
# Cross-builds for AArch64 and runs the suites under qemu-user, after `setup.sh aarch64`. Python is emulated too; the shell
# and the other tools that the tests use stay this machine's own.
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

# The tests build their fixtures with cc, c++, strip and objcopy.
# shellcheck disable=SC2016 # for the wrapper to expand
for compiler in cc:gcc c++:g++; do
    printf '#!/bin/sh\nexec aarch64-linux-gnu-%s --sysroot="$QEMU_LD_PREFIX" "$@"\n' "${compiler#*:}" >"$build/bin/${compiler%:*}"
    chmod +x "$build/bin/${compiler%:*}"
done
for tool in strip objcopy; do ln -sf "$(command -v aarch64-linux-gnu-$tool)" "$build/bin/$tool"; done
ln -sf "$root"/usr/bin/python3 "$root"/usr/bin/python3.*[0-9] "$build/bin"
PATH=$(realpath "$build/bin"):$PATH PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig EMULATED=1 \
    exec make --no-print-directory BUILD="$build" CC=cc "$@"
