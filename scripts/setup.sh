#!/bin/sh
# Installs what is missing for each named purpose: build, test, lint, extras, pythons.
# Packages come from the machine's own apt sources, with sudo if need be. Everything else goes under build/.
set -eu
cd "$(dirname "$0")/.."

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "setup: no apt-get here; if the build fails, install the equivalents of: $*" >&2
        return
    fi
    missing=
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "setup: installing$missing"
    as_root apt-get update -qq
    # shellcheck disable=SC2086 # a list of words
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
}

# The distribution keeps cuda.h in a section that is seldom enabled, inside a very large package. The section is
# enabled for this one download, and only the header is kept.
fetch_header_with_apt() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    chmod 755 "$work"
    mkdir -p "$work/lists/partial" build/cuda/include
    origin=Debian section=non-free keyring=debian
    if grep -qi ubuntu /etc/os-release; then origin=Ubuntu section=multiverse keyring=ubuntu; fi
    as_root apt-get update -qq
    # shellcheck disable=SC2016 # apt's own placeholders
    apt-get indextargets --format '$(REPO_URI) $(RELEASE)' 'Identifier: Packages' "Origin: $origin" | sort -u |
        sed "s|.*|deb [signed-by=/usr/share/keyrings/$keyring-archive-keyring.gpg] & $section|" >"$work/sources.list"
    set -- -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists" \
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update
    (cd "$work" && apt-get "$@" download nvidia-cuda-dev)
    dpkg-deb --fsys-tarfile "$work"/nvidia-cuda-dev_*.deb 2>/dev/null | tar -xO --occurrence ./usr/include/cuda.h >"$work/cuda.h"
    mv "$work/cuda.h" build/cuda/include/
}

need_cuda_header() {
    [ -z "$(make -s --no-print-directory cuda-include)" ] || return 0
    echo "setup: no CUDA toolkit; fetching NVIDIA's cuda.h (under NVIDIA's licence) into build/cuda, out of nvidia-cuda-dev: about 800 MB"
    fetch_header_with_apt
}

need_conda() {
    [ -d "build/$1" ] && return
    if command -v micromamba >/dev/null; then
        echo "setup: fetching $2 from conda-forge into build/$1"
        micromamba create -y -q -p "$PWD/build/$1" -c conda-forge "$2" >/dev/null
    else
        echo "setup: $2 is missing, and there is no micromamba to fetch it" >&2
    fi
}

BUILD_PACKAGES="gcc libc6-dev uthash-dev libdw-dev libjson-c-dev zlib1g-dev"

# shellcheck disable=SC2086 # a list of words
for purpose; do
    case $purpose in
    build) need_packages $BUILD_PACKAGES; need_cuda_header ;;
    test) need_packages $BUILD_PACKAGES check pkg-config g++ git python3; need_cuda_header ;;
    lint)
        need_packages clang-format clang-tidy shellcheck eslint
        command -v ruff >/dev/null || need_conda ruff ruff
        ;;
    extras) need_packages clang libclang-rt-dev chromium openmpi-bin prometheus golang-go ;;
    pythons) for version in 3.10 3.11 3.12 3.13 3.14; do need_conda "pythons/$version" "python=$version"; done ;;
    *) echo "setup: $purpose is not one of: build test lint extras pythons" >&2 && exit 2 ;;
    esac
done
