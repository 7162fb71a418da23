#!/bin/sh
# unpack.sh ROOT PACKAGE...: without root, unpacks those packages of the machine's apt sources under ROOT, with
# whatever they depend on that is not installed. The machine's own lists are not used, since they may be old or absent.
set -eu
command -v apt-get >/dev/null || exit
mkdir -p "$1"
root=$(realpath "$1") work=$(mktemp -d)
shift
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/archives/partial"

apt() {
    apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::State::extended_states=$work/states" -o "Dir::Cache=$work" \
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
}

echo "Unpacking $* into $root"
apt update
apt install -y --download-only --reinstall --no-install-recommends "$@"
for package in "$work"/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
