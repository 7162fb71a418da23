"""Times swap beside shrink and beside programs rewritten to offload: swap.py BUILD [RUN...]

A run is JOB[:ROOMS[:WAY[:expandable]]]. ROOMS is the device memory left for its buffers, in percent of their peak.
With a rising list such as 50,80, one process takes some steps in each. WAY is swap, shrink, plain, or a peer: the rest
of a function's name in swap_jobs.py. A peer's room is "all". A job's first run is plain JOB, which the others are
compared with. JOB:turns has the job take turns with itself on the whole card: plain, recorded, and under swap.

The card is made small by holding the rest of it here. A step's time is the median of those after the first two.
"""

import ctypes
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE, BUILD = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve()
MIB = 1 << 20
RESERVE_BYTES = 256 * MIB
PATIENCE_SECONDS = int(os.environ.get("PATIENCE_SECONDS", "120"))
STARTED_AHEAD = 6
WARMING_STEPS, TIMED_STEPS, KERNEL_STEPS, TURNS = 2, 3, 6, 14
KERNEL_JOBS = ("streaming", "strided", "pointers")
FALLBACKS = ("swap", "shrink")

Figures = dict[str, Any]


def usual_runs() -> list[str]:
    rooms = {"mlp": "50,80", "tune": "50,60,66,80,101", "vision": "50,80", "prefill": "50,70,80", "decode": "50,80,90"}
    runs = []
    for job, listed in rooms.items():
        runs += [job, f"{job}:{listed}", f"{job}:50,80:swap:expandable"]
    for job in ("compiled", "ddp", "cupy", *KERNEL_JOBS):
        runs += [job, f"{job}:80"]
    runs += ["tune:all:save_on_cpu", "tune:all:fsdp", "prefill:all:accelerate", "gaps", "gaps:110", "gaps:110:plain"]
    runs += [f"{job}:80:shrink" for job in ("mlp", "cupy", *KERNEL_JOBS)]
    return [*runs, "tune:101:plain", "mlp:turns", "decode:turns"]


class Ballast:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.address, context = ctypes.c_uint64(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: Any) -> None:
        if error := getattr(self.driver, name)(*arguments):
            sys.exit(f"{name}: error {error}")

    def hold(self, size_bytes: int) -> None:
        self.call("cuMemFree_v2", self.address)
        self.address.value = 0
        if size_bytes > 0:
            self.call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(size_bytes))


class JobError(Exception):
    pass


class Process:
    """A job that takes a step when it is told to."""

    def __init__(self, job: str, way: str, mode: str, logs: Path) -> None:
        self.way, self.logs, self.is_ready = way, logs, False
        self.steps: list[Figures] = []
        logs.mkdir(parents=True)
        settings = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "PYTHONHASHSEED": "0", "CUDASPY_DIR": str(logs)}
        if way in (*FALLBACKS, "recorded"):
            settings["LD_PRELOAD"] = str(BUILD / "libcudaspy.so")
        if way in FALLBACKS:
            settings["CUDASPY_FALLBACK"] = way
        if mode == "expandable":
            settings["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        function = job if way in (*FALLBACKS, "recorded", "plain") else f"{job}_{way}"
        command = [sys.executable, str(HERE / "swap_jobs.py"), function]
        if job in KERNEL_JOBS:
            command = [str(BUILD / "tests/bench/swap_kernels"), function, str(KERNEL_STEPS)]
        with (logs / "errors").open("w") as errors:
            pipe = subprocess.PIPE
            self.child = subprocess.Popen(command, 0, env=os.environ | settings, stdin=pipe, stdout=pipe, stderr=errors)

    def read(self) -> Figures:
        assert self.child.stdout
        while select.select([self.child.stdout], [], [], PATIENCE_SECONDS)[0]:
            line = self.child.stdout.readline()
            if line.startswith(b"{"):
                figures: Figures = json.loads(line)
                return figures
            if not line:
                raise JobError((self.logs / "errors").read_text()[-1500:])
        self.child.kill()
        raise JobError("no answer")

    def wait_until_ready(self) -> None:
        if not self.is_ready:
            self.read()
        self.is_ready = True

    def take_steps(self, count: int) -> list[Figures]:
        assert self.child.stdin
        self.wait_until_ready()
        for _ in range(count):
            self.child.stdin.write(b"\n")
            self.steps.append(self.read())
        return self.steps[-count:]

    def end(self) -> None:
        self.child.communicate(timeout=PATIENCE_SECONDS)


class Run:
    def __init__(self, name: str) -> None:
        self.name = name
        self.job, *rest = name.split(":")
        rooms, self.way, self.mode = rest + ["all", "swap" if rest else "plain", "native"][len(rest) :]
        self.rooms = rooms.split(",")
        self.processes: list[Process] = []

    def start(self, directory: Path) -> None:
        ways = ["plain", "recorded", "swap"] if self.rooms == ["turns"] else [self.way]
        logs = directory / self.name.replace(":", "-")
        self.processes = self.processes or [Process(self.job, way, self.mode, logs / way) for way in ways]

    def count_steps(self, room: str) -> int:
        if self.job in KERNEL_JOBS:
            return KERNEL_STEPS
        is_slow = self.way == "shrink" or (room.isdigit() and int(room) <= 50)
        # torch.compile records its graphs in the second step.
        return WARMING_STEPS + (self.job == "compiled") + (1 if is_slow else TIMED_STEPS)


def step_ms(steps: list[Figures]) -> float:
    return 1000 * statistics.median(float(step["seconds"]) for step in steps[WARMING_STEPS:])


def moves(process: Process) -> str:
    report = subprocess.run([BUILD / "cudaspy", "report", "--json", process.logs], capture_output=True, check=True)
    step = (json.loads(report.stdout)["processes"][0].get("swap") or {}).get("per_step")
    if not step:
        return ""
    return (
        f"; a step has {step['stops']} stops of {step['lost_us'] / 1000:.0f} ms in all, "
        f"{step['in_bytes'] // MIB} MiB in, {step['out_bytes'] // MIB} out, "
        f"{step['mapping_us'] / 1000:.0f} ms of mapping"
    )


def is_identical(steps: list[Figures], plain: list[Figures]) -> bool:
    return [step["result"] for step in steps] == [step["result"] for step in plain[: len(steps)]]


def take_turns(run: Run) -> bool:
    """The machine's speed drifts, so each step is compared with the plain one beside it."""
    for _ in range(WARMING_STEPS + TURNS):
        for process in run.processes:
            process.take_steps(1)
    plain, *others = run.processes
    for other in others:
        pairs = list(zip(other.steps, plain.steps, strict=True))[WARMING_STEPS:]
        low, median, high = statistics.quantiles(100 * (own["seconds"] / bare["seconds"] - 1) for own, bare in pairs)
        print(f"{run.name}: {other.way} adds {median:.1f}% [{low:.1f} to {high:.1f}] to {step_ms(plain.steps):.1f} ms")
    return all(is_identical(other.steps, plain.steps) for other in others)


class Benchmark:
    def __init__(self, names: list[str]) -> None:
        self.runs = [Run(name) for name in names]
        self.ballast = Ballast()
        self.plain: dict[str, list[Figures]] = {}

    def take_plain_steps(self, run: Run) -> None:
        """As many as any other run of the job will be compared with."""
        count = max(sum(map(other.count_steps, other.rooms)) for other in self.runs if other.job == run.job)
        steps = self.plain[run.job] = run.processes[0].take_steps(count)
        print(f"{run.name}: {step_ms(steps):.1f} ms, peak {steps[-1]['peak_bytes'] // MIB} MiB")

    def compare(self, run: Run, room: str) -> bool:
        process, plain = run.processes[0], self.plain[run.job]
        peak_bytes = plain[-1]["peak_bytes"]
        if room != "all":
            self.ballast.hold(plain[-1]["left_bytes"] - peak_bytes * int(room) // 100 - RESERVE_BYTES)
        steps = process.take_steps(run.count_steps(room))
        text = f"{run.job}:{room}:{run.way}:{run.mode}: {step_ms(steps):.1f} ms, {step_ms(steps) / step_ms(plain):.2f}x"
        text += f" ({' '.join(format(1000 * step['seconds'], '.0f') for step in steps)})"
        if run.way not in FALLBACKS:
            print(f"{text}, with {steps[-1]['peak_bytes'] / peak_bytes:.0%} of the peak")
            return True
        agrees = is_identical(process.steps, plain)
        print(text + (", identical" if agrees else ", DIFFERENT") + moves(process))
        return agrees

    def perform(self, run: Run) -> bool:
        self.ballast.hold(0)
        if run.rooms == ["turns"]:
            return take_turns(run)
        if run.name == run.job:
            self.take_plain_steps(run)
            return True
        if run.job not in self.plain:
            raise JobError("there is no plain run to compare it with")
        agreements = [self.compare(run, room) for room in run.rooms]
        return all(agreements)

    def measure(self, directory: Path) -> bool:
        all_well = True
        for index, run in enumerate(self.runs):
            # Imports take longer than most runs.
            for coming in self.runs[index : index + 1 + STARTED_AHEAD]:
                coming.start(directory)
            try:
                all_well &= self.perform(run)
            except JobError as error:
                is_expected = run.way == "plain" and "OutOfMemoryError" in str(error)
                print(f"{run.name}: out of memory" if is_expected else f"{run.name}: FAILED\n{error}")
                all_well &= is_expected
            for process in run.processes:
                process.end()
            sys.stdout.flush()
        return all_well


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not Benchmark(sys.argv[2:] or usual_runs()).measure(Path(os.environ.get("KEEP_LOGS", scratch))))
