#!/bin/sh
# fresh.sh BUILD: as root, tries the README's two commands, a system install, the .deb and pip, each in a minimal Debian
# root that has only git and make. The roots get their packages as this machine does.
set -eu
[ -n "${FRESH_UNSHARED:-}" ] || FRESH_UNSHARED=1 exec unshare --mount "$0" "$@"
work=$(realpath "$1")/fresh deb=$1/dist/cudaspy_${VERSION}_amd64.deb
rm -rf --one-file-system "$work"
mkdir -p "$work"
# So that no mount made here outlives the script.
mount -t tmpfs none "$work"
# shellcheck disable=SC2016,SC2046 # apt's own placeholders, which give two words
debootstrap --variant=minbase --include=git,make,ca-certificates $(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' \
    'Identifier: Packages' 'Label: Debian' | sort -u | head -1 | sed "s| | $work/base |") >"$work/debootstrap.log"
cp -a /etc/apt/apt.conf.d/. "$work/base/etc/apt/apt.conf.d"
cp /etc/hosts "$work/base/etc"
git clone -q . "$work/base/cudaspy"

make_root() {
    root=$work/$1
    cp -a "$work/base" "$root"
    mount -t proc none "$root/proc"
    mount --rbind /dev "$root/dev"
}

inside() {
    echo "fresh: $1"
    env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root chroot "$root" sh -ec "cd /cudaspy; $1"
}

by_bare_name='LD_LIBRARY_PATH=build/sim LD_PRELOAD=libcudaspy.so build/examples/leak_driver_api || true
cudaspy report | grep "^Out of memory: a leak"'

make_root test
inside 'make test'
make_root demo
inside 'make demo'
inside "make -s install; rm build/libcudaspy.so; $by_bare_name"
make_root deb
cp -a "$work/demo/cudaspy/build" "$deb" "$root/cudaspy"
inside "dpkg -i ./*.deb; $by_bare_name"

# An ordinary user, with a compiler and a framework's copy of cuda.h, but none of the libraries' headers.
make_root pip
cp -a "$work/demo/cudaspy/build" "$root/built"
inside 'apt-get update -qq; apt-get install -y -qq --no-install-recommends gcc libc6-dev python3-venv >/dev/null
useradd -m user; chown -R user /cudaspy'
# shellcheck disable=SC2016 # for the user's shell to expand
inside 'runuser -u user -- sh -ec "cd; python3 -m venv env
install -D -t \$(echo env/lib/python*/site-packages)/nvidia/cuda_runtime/include /built/cuda/include/cuda.h
env/bin/pip install --no-index git+file:///cudaspy
LD_LIBRARY_PATH=/built/sim env/bin/cudaspy run -- /built/examples/leak_driver_api 2>&1 | grep \"^Out of memory: a leak\""'
echo "fresh: all passed"
