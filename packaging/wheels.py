"""Packs an installed tree as a wheel: wheels.py TREE PLATFORM OUT, from the top of the checkout.

The tree goes under the environment's prefix as it is, so `cudaspy` on PATH is the C program itself.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import sys
import time
import zipfile
from pathlib import Path

# `pip install --target` drops whatever a wheel has under lib/.
MOVED = {"lib/libcudaspy.so": "libexec/cudaspy/libcudaspy.so", "lib/pkgconfig/cudaspy.pc": None}


def version() -> str:
    return str(re.findall(r"^VERSION := (\S+)", Path("Makefile").read_text(encoding="utf-8"), re.MULTILINE)[0])


def metadata() -> bytes:
    fields = [
        "Metadata-Version: 2.1",
        "Name: cudaspy",
        f"Version: {version()}",
        "Summary: Find out why a CUDA program ran out of memory",
        "License: MIT",
        "Classifier: Environment :: GPU :: NVIDIA CUDA",
        "Classifier: Operating System :: POSIX :: Linux",
        "Classifier: Programming Language :: C",
        "Classifier: Topic :: Software Development :: Debuggers",
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", ""]).encode() + Path("README.md").read_bytes()


def record(members: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, content in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def write_wheel(tree: Path, platform: str, out: Path) -> str:
    """Returns the wheel's name."""
    stem, tag = f"cudaspy-{version()}", f"py3-none-{platform}"
    # With this, `%load_ext cudaspy` in a kernel that does not record says what to do.
    members = {"cudaspy.py": Path("tools/notebook/cudaspy.py").read_bytes()}
    for path in sorted(tree.rglob("*")):
        name = str(path.relative_to(tree))
        place = MOVED.get(name, name)
        if place and path.is_file():
            members[f"{stem}.data/data/{place}"] = path.read_bytes()
    about = f"{stem}.dist-info"
    members[f"{about}/METADATA"] = metadata()
    members[f"{about}/LICENSE"] = Path("LICENSE").read_bytes()
    members[f"{about}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: cudaspy\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    members[f"{about}/RECORD"] = record(members, f"{about}/RECORD")

    # A zip file cannot hold a date before 1980.
    date = max(time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH") or time.time()))[:6], (1980, 1, 1, 0, 0, 0))
    with zipfile.ZipFile(out / f"{stem}-{tag}.whl", "w") as wheel:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name, date)
            entry.external_attr = (0o100755 if name.endswith("/bin/cudaspy") else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"{stem}-{tag}.whl"


if __name__ == "__main__":
    write_wheel(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
