#!/bin/sh
# Installs what is missing for each named purpose: build, test, lint, extras, pythons, allocators, small-allocators,
# dist, packagers, aarch64, headers, fresh.
# Packages come from the machine's own apt sources, with sudo if need be. Everything else goes under build/,
# or for npm, node_modules/.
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

# AArch64 builds of these packages and all that they depend on, unpacked under build/ and not installed.
need_aarch64_root() (
    [ ! -d build/aarch64-root ] || return 0
    echo "setup: unpacking arm64 packages into build/aarch64-root: $*"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial" "$work/archives/partial" "$work/root"
    touch "$work/status"
    apt() {
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$work/lists" \
            -o "Dir::State::status=$work/status" -o "Dir::Cache=$work" -o Debug::NoLocking=1 \
            -o "APT::Sandbox::User=$(id -un)" "$@"
    }
    apt update
    apt install -y --download-only --no-install-recommends "$@"
    for package in "$work"/archives/*.deb; do dpkg-deb -x "$package" "$work/root"; done
    # Links to absolute paths would lead out of the tree.
    find "$work/root" -lname '/*' -exec sh -c 'ln -sfr "$1$(readlink "$2")" "$2"' - "$work/root" {} \;
    mkdir -p build
    mv "$work/root" build/aarch64-root
)

# need_conda FOLDER PACKAGE...
need_conda() {
    folder=build/$1
    shift
    [ ! -d "$folder" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "setup: install micromamba, to fetch this from conda-forge: $*" >&2
        return 1
    fi
    echo "setup: fetching $* from conda-forge into $folder"
    micromamba create -y -q -p "$PWD/$folder" -c conda-forge "$@" >/dev/null
}

# What package.json lists, for the page's linters and its tests in a browser.
need_node_modules() {
    command -v npm >/dev/null || need_packages nodejs npm
    [ ! -d node_modules ] || ! npm ls --silent >/dev/null || return 0
    echo "setup: fetching the packages of package.json into node_modules"
    npm ci --silent --ignore-scripts --no-audit --no-fund
}

# The CPU build brings what the CUDA plugin links with, without the gigabytes of CUDA libraries that it opens later.
need_jaxlib() {
    need_conda "allocators/jaxlib-$1" "jaxlib=$1=cpu*"
    CONDA_OVERRIDE_CUDA=12.9 need_conda "allocators/jaxlib-$1/cuda" --no-deps "jaxlib=$1=cuda*"
}

need_cupy() {
    CONDA_OVERRIDE_CUDA=13.0 need_conda "allocators/cupy-$1" "cupy-core=$1"
}

# llama.cpp's CUDA build without CUDA's libraries, which cannot start on the simulated driver. A test stands in for them.
need_llama() {
    need_packages libcurl4
    CONDA_OVERRIDE_CUDA=13.0 need_conda allocators/llama.cpp-7700 --no-deps 'llama.cpp=7700=cuda130*' libstdcxx libgcc libgomp
}

BUILD_PACKAGES="gcc libc6-dev uthash-dev libdw-dev libjson-c-dev zlib1g-dev"

# shellcheck disable=SC2086 # a list of words
for purpose; do
    case $purpose in
    build) need_packages $BUILD_PACKAGES; need_cuda_header ;;
    test) need_packages $BUILD_PACKAGES check pkg-config g++ git python3; need_cuda_header ;;
    lint)
        need_packages clang-format clang-tidy shellcheck
        need_node_modules
        command -v ruff >/dev/null || need_conda ruff ruff
        command -v mypy >/dev/null || need_conda mypy-tool mypy=1
        ;;
    extras)
        need_packages bindfs clang libclang-rt-dev chromium openmpi-bin prometheus golang-go man-db zsh bash-completion \
            python3-ipykernel
        need_node_modules
        ;;
    pythons) for version in 3.10 3.11 3.12 3.13 3.14; do need_conda "pythons/$version" "python=$version" || true; done ;;
    small-allocators)
        need_packages libtrilinos-kokkos-dev
        need_llama
        need_cupy 14.0.1
        ;;
    allocators)
        scripts/setup.sh small-allocators
        need_jaxlib 0.7.2
        need_jaxlib 0.10.2
        need_conda allocators/tensorflow-2.19.1 python=3.12 'tensorflow=2.19.1=cpu*'
        need_cupy 13.4.1
        ;;
    dist)
        need_packages uthash-dev binutils git jq python3
        need_conda toolchain gcc_impl_linux-64=13 gxx_impl_linux-64=13 sysroot_linux-64=2.28 cuda-cudart-dev_linux-64=12 \
            elfutils json-c zlib patchelf
        ;;
    packagers)
        need_packages uthash-dev lintian python3-pip python3-venv
        need_conda packagers rattler-build auditwheel
        ;;
    aarch64)
        need_packages g++-aarch64-linux-gnu qemu-user-static
        need_aarch64_root uthash-dev libdw-dev libjson-c-dev zlib1g-dev check libstdc++6 python3
        ;;
    headers) for version in 12 13; do need_conda "headers/$version" "cuda-cudart-dev_linux-64=$version"; done ;;
    fresh) need_packages debootstrap ;;
    *) echo "setup: $purpose is not one of: build test lint extras pythons allocators small-allocators dist packagers aarch64 headers fresh" >&2 && exit 2 ;;
    esac
done
