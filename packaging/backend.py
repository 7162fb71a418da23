"""How pip builds cudaspy from source (PEP 517): with the machine's own compiler, for that machine, and without root."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import wheels

# Relative, since make cannot take the spaces that a checkout's path may have.
BUILD = Path("build/pip")
UNPACKED = BUILD / "unpacked"
TREE = BUILD / "tree"

# Each header, with its package in Debian and in Fedora.
HEADERS = {
    "uthash.h": ("uthash-dev", "uthash-devel"),
    "elfutils/libdwfl.h": ("libdw-dev", "elfutils-devel"),
    "json-c/json.h": ("libjson-c-dev", "json-c-devel"),
    "zlib.h": ("zlib1g-dev", "zlib-devel"),
}
CUDA_HEADER_PACKAGE = "nvidia-cuda-runtime-cu12"
# A package's libdw.so may be a link to a file that is installed and so was not unpacked.
UNPACKED_LIBRARIES = "-l:libdw.so.1 -l:libelf.so.1 -l:libjson-c.so.5 -l:libz.so.1"


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def make(*arguments: str) -> str:
    command = ["make", "--silent", "--no-print-directory", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit("cudaspy did not compile; the reason is above.")
    return result.stdout.strip()


def require_tools() -> None:
    if sys.platform != "linux":
        sys.exit("cudaspy runs only on Linux.")
    missing = [tool for tool in ("make", compiler()[0]) if not shutil.which(tool)]
    if missing:
        sys.exit(f"cudaspy cannot be built without {' and '.join(missing)}. Install gcc and make, or cudaspy's wheel.")


def find_cuda_header() -> Path | None:
    """The toolkit's, or else the copy that came with a framework. pip hides the environment only from sys.path."""
    toolkit = make("cuda-include")
    places = [*sys.path, sysconfig.get_path("platlib"), site.getusersitepackages()]
    headers = [header for place in places for header in sorted(Path(place).glob("nvidia/cu*/include/cuda.h"))]
    return Path(toolkit, "cuda.h") if toolkit else next(iter(headers), None)


def missing_headers(flags: list[str]) -> list[str]:
    command = [*compiler(), *shlex.split(os.environ.get("CPPFLAGS", "")), *flags, "-E", "-"]
    return [
        header
        for header in HEADERS
        if subprocess.run(command, input=f"#include <{header}>", text=True, capture_output=True).returncode != 0
    ]


def provide_libraries() -> list[str]:
    """Returns make's variables for the packages that had to be unpacked."""
    missing = missing_headers([])
    if not missing:
        return []
    subprocess.run(["scripts/unpack.sh", str(UNPACKED), *(HEADERS[header][0] for header in missing)])
    flags = ["-isystem", f"{UNPACKED}/usr/include"]
    if missing_headers(flags):
        debian, fedora = (" ".join(packages) for packages in zip(*(HEADERS[header] for header in missing)))
        sys.exit(
            f"cudaspy cannot be built without {', '.join(missing)}.\n"
            f"  On Debian or Ubuntu: apt-get install {debian}\n"
            f"  On Fedora or RHEL:   dnf install {fedora}\n"
            "Without root, install cudaspy's wheel, which `make dist` builds on another machine."
        )
    own = TREE / "libexec/cudaspy"
    own.mkdir(parents=True)
    for library in UNPACKED.glob("**/lib*.so.?"):
        shutil.copy(library, own)
    # As DT_RPATH, which also serves the libraries that those need.
    search = f"-L{own} -Wl,-rpath-link,{own},--disable-new-dtags,-rpath,'$$ORIGIN/../libexec/cudaspy'"
    return [
        f"CPPFLAGS={os.environ.get('CPPFLAGS', '')} {' '.join(flags)}",
        f"SYSTEM_LIBRARIES={search} {UNPACKED_LIBRARIES}",
    ]


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    require_tools()
    return [] if find_cuda_header() else [CUDA_HEADER_PACKAGE]


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    """Without this, pip would compile everything just to learn the version."""
    folder = Path(metadata_directory, f"cudaspy-{wheels.version()}.dist-info")
    folder.mkdir(parents=True)
    (folder / "METADATA").write_bytes(wheels.metadata())
    return folder.name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    require_tools()
    header = find_cuda_header()
    if not header:
        sys.exit(f"cudaspy cannot be built without cuda.h. Set CUDA_HOME, or: pip install {CUDA_HEADER_PACKAGE}")
    shutil.rmtree(BUILD, ignore_errors=True)
    (BUILD / "cuda").mkdir(parents=True)
    shutil.copy(header, BUILD / "cuda")
    variables = [f"BUILD={BUILD}", f"DESTDIR={TREE}", "PREFIX=", f"CUDA_INCLUDE={BUILD}/cuda", *provide_libraries()]
    make(f"--jobs={len(os.sched_getaffinity(0))}", "install", f"CFLAGS={os.environ.get('CFLAGS', '-O2')}", *variables)
    return wheels.write_wheel(TREE, sysconfig.get_platform().replace("-", "_"), Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Of the last commit."""
    stem = f"cudaspy-{wheels.version()}"
    source = subprocess.run(["git", "archive", f"--prefix={stem}/", "HEAD"], stdout=subprocess.PIPE, check=True).stdout
    description = wheels.metadata()
    entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
    entry.size = len(description)
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as sdist:
        with tarfile.open(fileobj=io.BytesIO(source)) as archive:
            for member in archive:
                sdist.addfile(member, archive.extractfile(member) if member.isfile() else None)
        sdist.addfile(entry, io.BytesIO(description))
    return f"{stem}.tar.gz"
