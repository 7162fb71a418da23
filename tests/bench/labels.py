"""labels.py BUILD CUDA_INCLUDE: the processor time that labels and ranges add to each use, on the simulated driver."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
FIXTURES = Path(__file__).resolve().parent.parent / "fixtures/allocators"
DRIVER = [f"-L{BUILD}/sim", "-l:libcuda.so.1", "-ldl", "-pthread"]
ROUNDS = 9
# What is used, the command, and how many times it uses that.
CASES = [
    ("an NVTX range with a new name", ["./ranges", "2000000"], 2_000_000),
    ("a Kokkos kernel", ["./views", "kernels"], 1_000_000),
    ("a Kokkos View", ["./views", "churn"], 60_000),
]


def processor_seconds(command: list[str], adapters: str) -> float:
    library = str(BUILD / "libcudaspy.so")
    settings = {"LD_PRELOAD": library, "NVTX_INJECTION64_PATH": library, "CUDASPY_ADAPTERS": adapters}
    environment = os.environ | settings | {"LD_LIBRARY_PATH": str(BUILD / "sim")}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=environment, capture_output=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    subprocess.run(["cc", "-O2", f"-I{sys.argv[2]}", "-o", "ranges", FIXTURES / "ranges.c", *DRIVER], check=True)
    kokkos = ["-I/usr/include/trilinos", FIXTURES / "views.cpp", "-ltrilinos_kokkoscore"]
    subprocess.run(["c++", "-O2", "-o", "views", *kokkos, *DRIVER], check=True)
    for name, command, count in CASES:
        rounds = [[processor_seconds(command, adapters) for adapters in ("off", "on")] for _ in range(ROUNDS)]
        without, with_adapters = (min(times) / count * 1e9 for times in zip(*rounds, strict=True))
        print(f"{name}: {without:.0f} ns with CUDASPY_ADAPTERS=off, {with_adapters:.0f} ns with it on")


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    main()
