"""Times cudaspy beside each peer that is installed: bench.py BUILD [SECTION...]

Contenders take turns within each round, so drift hits all alike. Figures are medians, with the range of the middle
half of the rounds in brackets. BASELINE names another build of the library, to take turns with this one on the GPU.
"""

import glob
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

HERE, BUILD = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve()
CUDASPY, WORKLOAD = str(BUILD / "cudaspy"), str(BUILD / "tests/bench/workload")
RECORD = ["env", f"LD_PRELOAD={BUILD}/libcudaspy.so", "CUDASPY_QUIET=1"]
BASELINE = os.environ.get("BASELINE")
OTHER_BUILDS = {"the baseline": ["env", f"LD_PRELOAD={BASELINE}", "CUDASPY_QUIET=1"]} if BASELINE else {}
SIMULATED = ["env", f"LD_LIBRARY_PATH={BUILD}/sim"]
ROUNDS = int(os.environ.get("ROUNDS", "7"))
SLICES, COPIES = 100, 4


def output(command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def printed_number(command):
    """Tools add lines of their own around the workload's."""
    return next(float(line) for line in output(command).splitlines() if line.replace(".", "", 1).isdigit())


def clear():
    for path in Path.cwd().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def run_measured(command):
    """Wall seconds and peak resident MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def spread(values, digits=0):
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive") if len(values) > 1 else values * 3
    return f"{middle:,.{digits}f} [{low:,.{digits}f} to {high:,.{digits}f}]"


def margin(values):
    """Half the width of the median's 95% confidence interval."""
    ordered, reach = sorted(values), round(0.98 * len(values) ** 0.5)
    return (ordered[len(values) // 2 + reach] - ordered[len(values) // 2 - reach]) / 2


def take_turns(contenders, rounds):
    """`contenders` maps names to functions that measure once."""
    samples = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            samples[name].append(contenders[name]())
    return samples


def compare(title, samples, unit="ns", digits=0):
    """The first of `samples` is the baseline, and the second cudaspy. Returns what cudaspy adds."""
    bare, *others = samples
    print(f"{title}: {spread(samples[bare], digits)} {unit} bare")
    added = {name: [value - base for value, base in zip(samples[name], samples[bare])] for name in others}
    ours = statistics.median(added[others[0]])
    for name in others:
        middle = statistics.median(added[name])
        ratio = f"; cudaspy adds {ours / middle:.3f} of this" if name != others[0] and middle > 0 else ""
        share = middle / statistics.median(samples[bare])
        doubt = f" +-{margin(added[name]) / statistics.median(samples[bare]):.1%}" if len(added[name]) >= 20 else ""
        print(f"  {name}: adds {spread(added[name], digits)} {unit}, {share:+.1%}{doubt}{ratio}", flush=True)
    return ours


def compare_commands(title, prefixes, command):
    def measure(prefix):
        clear()
        return printed_number(prefix + command)

    compare(title, take_turns({name: partial(measure, prefix) for name, prefix in prefixes.items()}, ROUNDS))


@contextmanager
def serving(commands):
    """Starts the commands. Yields a function for each, which asks it for one measurement. They talk through named
    pipes, because a profiler keeps its program's stdin and stdout."""

    def ask(requests, replies, request=""):
        print(request, file=requests, flush=True)
        return float(replies.readline())

    def connect(index, server):
        """A server opens its pipes when it is ready."""
        while server.poll() is None:
            with suppress(OSError):
                requests = pipes.enter_context(open(os.open(f"requests{index}", os.O_WRONLY | os.O_NONBLOCK), "w"))
                return partial(ask, requests, pipes.enter_context(open(f"replies{index}")))
            time.sleep(0.01)
        sys.exit(f"failed: {server.args}")

    with ExitStack() as running, ExitStack() as pipes:
        servers = []
        for index, command in enumerate(commands):
            os.mkfifo(f"requests{index}")
            os.mkfifo(f"replies{index}")
            names = [f"WORKLOAD_REQUESTS=requests{index}", f"WORKLOAD_REPLIES=replies{index}"]
            servers.append(subprocess.Popen(["env", *names, *command], stdout=subprocess.DEVNULL))
            running.callback(servers[-1].wait, 300)
        yield [connect(index, server) for index, server in enumerate(servers)]


def compare_in_slices(title, commands, rounds=ROUNDS):
    """A machine's speed drifts within a second, so a round's processes take turns of some milliseconds. Every slice
    counts, those with a recorder's first sight of a stack or its next megabyte of log too."""
    samples = {name: [] for name in commands}
    for _ in range(rounds):
        clear()
        with serving(commands.values()) as servers:
            for name, slices in take_turns(dict(zip(commands, servers)), SLICES).items():
                samples[name].append(statistics.mean(slices))
    return compare(title, samples)


def gpu():
    prefixes = {"bare": [], "cudaspy": RECORD, "with an unused fallback": [*RECORD, "CUDASPY_FALLBACK=wait,shrink"]}
    prefixes |= OTHER_BUILDS
    if (BUILD / "tests/bench/cupti_recorder.so").exists():
        prefixes["CUPTI, no stacks"] = ["env", f"CUDA_INJECTION64_PATH={BUILD}/tests/bench/cupti_recorder.so"]
    added = {
        kind: compare_in_slices(
            f"{kind} pair", {name: [*prefix, WORKLOAD, kind, "2000"] for name, prefix in prefixes.items()}
        )
        for kind in ("synchronous", "stream_ordered")
    }
    threads = [WORKLOAD, "synchronous", "800", "8", "1000", "29", "64"]
    spinning = [*threads, str(max(1, round(added["synchronous"])))]
    commands = {"bare": threads, "cudaspy": RECORD + threads, "spinning for one thread's added time": spinning}
    commands |= {name: prefix + threads for name, prefix in OTHER_BUILDS.items()}
    compare_in_slices("synchronous pair, 8 threads", commands)


def gpu_peers():
    peers = {"bare": [], "cudaspy": RECORD}
    nsys = shutil.which("nsys") or next(
        iter(glob.glob("/opt/nvidia/nsight-compute/*/host/target-linux-x64/nsys")), None
    )
    if nsys:
        peers["Nsight Systems, with stacks"] = [
            nsys,
            "profile",
            "-t",
            "cuda",
            "--cuda-memory-usage=true",
            "--cudabacktrace=memory:0",
        ]
    if shutil.which("compute-sanitizer"):
        peers["compute-sanitizer"] = ["compute-sanitizer", "--leak-check", "full", "--error-exitcode", "0"]
    commands = {name: [*prefix, WORKLOAD, "synchronous", "1000"] for name, prefix in peers.items()}
    compare_in_slices("synchronous pair", commands, min(ROUNDS, 3))


def fallback():
    shrink = [*RECORD, "CUDASPY_FALLBACK=shrink"]
    rescued, pinned, device = map(float, output([*shrink, str(BUILD / "tests/bench/host_part")]).split())
    print(f"streaming reads: host part {rescued} GB/s, pinned {pinned} ({rescued / pinned:.0%}), device {device}")
    for name, prefix in {
        "bare": [],
        "cudaspy": RECORD,
        "host-backed": [*shrink, "CUDASPY_LIMIT=600M", "CUDASPY_RESERVE=64M"],
    }.items():
        print(f"strided writes, {name}: {output([*prefix, str(BUILD / 'examples/scatter')]).strip()}")


def compare_workloads(title, commands, rounds_by_workload):
    """Two processes of one program can differ by a few percent, so each contender has several."""
    with serving(list(commands.values()) * COPIES) as servers:
        for workload, rounds in rounds_by_workload.items():
            samples = take_turns(dict(enumerate(partial(server, workload) for server in servers)), rounds)
            pooled = {
                name: [value for copy in range(index, len(servers), len(commands)) for value in samples[copy]]
                for index, name in enumerate(commands)
            }
            compare(f"{title}, {workload}", pooled)


def pools():
    script = [sys.executable, str(HERE / "pool_steps.py")]
    commands = {"bare": script, "cudaspy": RECORD + script, "no adapters": [*RECORD, "CUDASPY_ADAPTERS=off", *script]}
    rounds = {"cupy-array": 8 * ROUNDS, "cupy-loop": 10 * ROUNDS, "jax-small": 10 * ROUNDS, "jax-large": ROUNDS}
    compare_workloads("pools", commands, rounds)


def pytorch():
    script = [sys.executable, str(HERE / "torch_steps.py")]
    commands = {"bare": script, "cudaspy": RECORD + script, "PyTorch's recorder": [*script, "history"]}
    commands |= {name: prefix + script for name, prefix in OTHER_BUILDS.items()}
    rounds = {"tensor": 8 * ROUNDS, "launch-bound": 20 * ROUNDS, "gpu-bound": (ROUNDS + 1) // 2}
    compare_workloads("PyTorch", commands, rounds)
    print(f"report on that run: {run_measured([CUDASPY, 'report'])[0]:.2f} s")


def recording():
    simulated = {"bare": SIMULATED, "cudaspy": SIMULATED + RECORD[1:]}
    compare_commands("simulated pair", simulated, [WORKLOAD, "synchronous", "1000000"])
    if shutil.which("heaptrack"):
        compare_commands(
            "malloc pair",
            {"bare": SIMULATED, "heaptrack": [*SIMULATED, "heaptrack"]},
            [WORKLOAD, "host_malloc", "1000000"],
        )
    compare_commands("simulated pair, 8 threads", simulated, [WORKLOAD, "synchronous", "1000000", "8"])
    compare_commands("simulated launch", simulated, [WORKLOAD, "launches", "5000000", "1", "1", "11"])
    for mode in ("nothing", "one_allocation"):
        starts = {
            name: lambda prefix=prefix, mode=mode: run_measured([*prefix, WORKLOAD, mode])[0] * 1000
            for name, prefix in simulated.items()
        }
        compare(f"start-up, {mode}", take_turns(starts, 101), "ms", 2)


@contextmanager
def remote_directory():
    """NETWORK_DIR, or else a FUSE mount, whose every request goes to a server process."""
    if "NETWORK_DIR" in os.environ:
        with tempfile.TemporaryDirectory(dir=os.environ["NETWORK_DIR"]) as directory:
            yield directory
        return
    with tempfile.TemporaryDirectory() as server, tempfile.TemporaryDirectory() as client:
        # Unless told, libfuse 2 takes a request for each page. Version 3 does not, and refuses the option.
        large_writes = ["-o", "big_writes"] if "version 2." in output(["bindfs", "--fuse-version"]) else []
        output(["bindfs", "--no-allow-other", *large_writes, server, client])
        try:
            yield client
        finally:
            output(["fusermount", "-uz", client])


def network():
    local = SIMULATED + RECORD[1:]
    with remote_directory() as directory:
        places = {"bare": SIMULATED, "over the network": [*local, f"CUDASPY_DIR={directory}"], "on a local disk": local}
        compare_commands("simulated pair", places, [WORKLOAD, "synchronous", "1000000"])


def pauses():
    driver = f"{BUILD}/tests/bench/instant_driver.so"
    preloads = {"bare": driver, "cudaspy": f"{BUILD}/libcudaspy.so:{driver}"}
    for name, preload in preloads.items():
        reset_ms = output([*SIMULATED, f"LD_PRELOAD={preload}", str(BUILD / "tests/bench/pauses"), "resets", "1000000"])
        print(f"a reset with a million live blocks, {name}: {reset_ms.strip()} ms", flush=True)
    for live in (1000, 1_000_000):
        print(f"200 million events, {live:,} live blocks")
        for name, preload in preloads.items():
            clear()
            command = [str(BUILD / "tests/bench/pauses"), "pairs", "100000000", str(live)]
            clock, own, running, over, mean = output([*SIMULATED, f"LD_PRELOAD={preload}", *command]).split()
            size = sum(path.stat().st_size for path in Path.cwd().iterdir()) / 2**20
            print(
                f"  {name}: worst pair {own} ms ({running} on the processor, {clock} with the run queue); "
                f"{over} over 10 ms; mean {mean} ns; log {size:.0f} MiB",
                flush=True,
            )


def time_commands(events, commands):
    for command in commands:
        seconds, resident = zip(*(run_measured([CUDASPY, *command.split()]) for _ in range(3 if events <= 1e7 else 1)))
        rate = events / statistics.median(seconds) / 1e6
        print(f"  {command}: {spread(seconds, 3)} s, {max(resident):.0f} MiB, {rate:.1f} M events/s", flush=True)


def record(title, events, *arguments):
    clear()
    pair_ns = printed_number(
        [*SIMULATED, *RECORD[1:], "CUDASPY_LOG_MAX=4G", WORKLOAD, "synchronous", str(events // 2), *arguments]
    )
    size = sum(path.stat().st_size for path in Path.cwd().iterdir())
    print(f"{title}: {size / events:.1f} B an event; {pair_ns:.0f} ns a pair with the simulated driver")


def analysis():
    events = 10_000_000
    record("10 million events, 4,096 live blocks", events, "1", "1000", "29", "4096")
    commands = {"cudaspy report": [CUDASPY, "report"]}
    if shutil.which("heaptrack_print"):
        output(
            [
                *SIMULATED,
                "heaptrack",
                "-o",
                "peer",
                WORKLOAD,
                "host_malloc",
                str(events // 2),
                "1",
                "1000",
                "29",
                "4096",
            ]
        )
        commands["heaptrack_print"] = ["heaptrack_print", *glob.glob("peer.*")]
    runs = [[run_measured(command) for command in commands.values()] for _ in range(ROUNDS)]
    for name, samples in zip(commands, zip(*runs)):
        rates = [events / seconds / 1e6 for seconds, _ in samples]
        print(f"  {name}: {spread(rates, 1)} M events/s, {max(resident for _, resident in samples):.0f} MiB")


def wide():
    exports = [
        f"export --format {name} -o out" for name in ("perfetto", "pprof", "pytorch", "folded", "csv", "prometheus")
    ]
    everything = ["report", "report --json", "report --html out", "events", "pack -o packed", "diff . .", *exports]
    for title, events, arguments in (
        ("a tiny log", 20, ()),
        ("10 million events", 10_000_000, ()),
        ("100 million events", 100_000_000, ()),
        ("a million live blocks", 4_000_000, ("1", "1000", "29", "1000000")),
        ("100,000 stacks", 2_000_000, ("1", "100000", "29", "100000")),
        ("200 frames deep", 2_000_000, ("1", "1000", "200", "4096")),
    ):
        record(title, events, *arguments)
        time_commands(events, everything)
    clear()
    print("10,000 failures")
    subprocess.run([*SIMULATED, *RECORD[1:], str(BUILD / "tests/programs/stress"), "failures", "10000"], check=False)
    time_commands(10_000, everything)
    clear()
    print("1,024 ranks")
    output([*SIMULATED, *RECORD[1:], "sh", "-c", f"for r in $(seq 1024); do RANK=$r {WORKLOAD} synchronous 5000; done"])
    time_commands(1024 * 10_000, everything)


def page():
    for title, events, arguments in (
        ("10 million events, 4,096 live blocks", 10_000_000, ("1", "1000", "29", "4096")),
        ("100,000 stacks and live blocks", 2_000_000, ("1", "100000", "29", "100000")),
    ):
        record(title, events, *arguments)
        time_page()
    print("a language model's training step")
    time_page(str(HERE.parent / "logs/fine_tune.cudaspy-pack"))


def time_page(*logs):
    seconds, _ = run_measured([CUDASPY, "report", "--html", "page.html", *logs])
    print(f"  written in {seconds:.2f} s, {Path('page.html').stat().st_size / 1e6:.1f} MB")
    for name, samples in json.loads(output(["node", str(HERE / "page.js"), "page.html", str(ROUNDS)])).items():
        print(f"  {name}: {spread(samples)} ms, at most {max(samples):.0f}", flush=True)


def main():
    has_gpu = subprocess.run([WORKLOAD, "one_allocation"], capture_output=True, check=False).returncode == 0
    sections = {
        gpu: has_gpu,
        gpu_peers: has_gpu,
        fallback: has_gpu,
        pytorch: has_gpu and find_spec("torch"),
        pools: has_gpu and find_spec("jax") and find_spec("cupy"),
        recording: True,
        network: "NETWORK_DIR" in os.environ or shutil.which("bindfs"),
        pauses: True,
        analysis: True,
        wide: True,
        page: shutil.which("chromium") and (HERE.parents[1] / "node_modules").is_dir(),
    }
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for section, possible in sections.items():
            if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
                print(
                    f"== {section.__name__}{'' if possible else ': skipped, it needs a GPU, a framework or a tool'}",
                    flush=True,
                )
                clear()
                if possible:
                    section()


main()
