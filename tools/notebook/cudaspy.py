"""The %cudaspy magic, which shows the report on a notebook's latest shortage of GPU memory.

A kernel from `cudaspy kernel` loads this by itself. It only tells the library where cells begin and end, and runs
the program.
"""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import sys
from typing import Any

# enum cudaspy_cell_event, of format.h.
COMPILED, SUCCEEDED, FAILED = range(3)

NOT_RECORDING = (
    'This kernel does not record. Run `cudaspy kernel` in a terminal, change to the kernel "Python (cudaspy)", '
    "and run the cells again."
)


def show_report(line: str) -> None:
    """Say why this kernel ran out of GPU memory. It takes the arguments of `cudaspy report`; see %cudaspy --help."""
    program = os.environ.get("CUDASPY_PROGRAM")
    if not program:
        print(NOT_RECORDING, file=sys.stderr)
        return
    command = [program, "report", *shlex.split(line, comments=True)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    print(result.stderr, end="", file=sys.stderr, flush=True)
    print(result.stdout, end="")


def follow_cells(shell: Any, log_cell: Any) -> None:
    """Only the compiler knows both a cell's number and the file that its frames will name."""
    cache = shell.compile.cache

    def cache_and_log(code: str, number: int = 0, *more: Any, **named: Any) -> str:
        file: str = cache(code, number, *more, **named)
        log_cell(COMPILED, number, os.fsencode(file))
        return file

    def log_ending(result: Any) -> None:
        log_cell(FAILED if result is not None and result.error_in_exec is not None else SUCCEEDED, 0, None)

    shell.compile.cache = cache_and_log
    shell.events.register("post_run_cell", log_ending)


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(show_report, magic_name="cudaspy")
    shell.extension_manager.loaded.add("cudaspy")
    log_cell = getattr(ctypes.CDLL(None), "cudaspy_cell", None)
    if log_cell:
        follow_cells(shell, log_cell)
    else:
        print(NOT_RECORDING, file=sys.stderr)
