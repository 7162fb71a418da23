"""The census from start to end, and the other functions that reader.c calls.

Nothing here may form a reference cycle: it would keep the program's tensors until the next collection.
"""

from __future__ import annotations

import sys

import arrays
import facts
import remainder
from boot import describe
from claims import BY_ERROR, HELD, TEMPORARY, Keeper
from frames import AFTER_RESCUE, Scene
from graphs import Graphs
from limits import Alone, Clock, pass_over
from models import Models
from objects import users_modules
from paths import Path
from tensors import Tensors
from walk import Walk
from words import Words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import TracebackType
    from typing import Any

# enum reader_ending, of reader.h.
ENDED_NOTHING, ENDED_THREAD, ENDED_TASK = range(3)

# The functions that catch whatever the user's code did not.
LAST_CATCHERS = {
    ("threading.py", "_bootstrap_inner"): ENDED_THREAD,
    ("process.py", "_bootstrap"): ENDED_TASK,
    ("spawn.py", "_wrap"): ENDED_TASK,
    ("interactiveshell.py", "run_code"): ENDED_TASK,
}
# One of the two numbers that CPython has set aside for no kind of tool.
MONITORING_TOOL = 4
STORED_ERRORS = ("last_exc", "last_value", "last_traceback")


class Census:
    def __init__(self, scene: Scene, clock: Clock, tensors: Tensors) -> None:
        self.scene = scene
        self.clock = clock
        self.heap_objects = 0
        self.frames = scene.failing + scene.others
        self.namespaces = users_modules()
        self.words = Words([frame.code for frame in self.frames], self.namespaces.values())
        self.walk = Walk(clock, tensors, {name.partition(".")[0] for name in self.namespaces})
        self.models = Models(self.walk, self.words)
        self.graphs = Graphs(self.walk, self.models)

    def read(self) -> None:
        """The order of the stages decides which of several holders is named."""
        for value in [*self.scene.errors, *(frame.frame for frame in self.frames)]:
            self.walk.seen[id(value)] = value
        stages: list[tuple[float, Callable[[], None]]] = [
            (0.45, self._push_users_variables),
            (0.51, self._push_receivers),
            (0.55, self._push_temporaries),
            (0.58, self._push_other_threads),
            (0.61, self._push_stored_errors),
            (0.68, self.models.claim_weights),
            (0.88, self.graphs.claim_saved),
            (0.88, self._claim_work_areas),
            (0.94, self._claim_remainder),
            (0.97, self.models.claim_weights),
            (1.0, self.graphs.claim_saved),
        ]
        for share, stage in stages:
            self.clock.allow(share)
            try:
                stage()
            except Exception as error:
                pass_over(error)
                self.clock.complain(f"a stage stopped on {describe(error)}")
            self.walk.run()

    def _push_users_variables(self) -> None:
        keeper = Keeper(HELD)
        scopes = [self.namespaces.get("__main__", {})]
        for frame in self.scene.failing:
            if frame.module is not None:
                break
            if frame.is_users:
                scopes.append(frame.locals)
        variables = [pair for scope in scopes for pair in list(scope.items()) if type(pair[0]) is str]
        # A notebook gives its results names such as _3 too.
        variables.sort(key=lambda pair: pair[0].startswith("_"))
        self.walk.push_variables([pair for pair in variables if pair[0] != "__builtins__"], keeper)
        known = {id(scope) for scope in scopes}
        others = [(name, scope) for name, scope in self.namespaces.items()]
        others += [("", frame.frame.f_globals) for frame in self.frames if frame.is_users]
        for name, scope in others:
            if id(scope) not in known:
                known.add(id(scope))
                fields = [pair for pair in list(scope.items()) if type(pair[0]) is str and pair[0][:2] != "__"]
                self.walk.push_fields(fields, Path(None, name), None, keeper)

    def _push_receivers(self) -> None:
        """What a method's object keeps outlives the call, wherever the method is."""
        for frame in self.scene.failing:
            receiver = frame.locals.get("self")
            if not self.walk.tensors.is_tensor(receiver):
                self.walk.push_variables([("self", receiver)], Keeper(HELD))

    def _push_temporaries(self) -> None:
        for frame in self.scene.failing:
            self.walk.push_variables(frame.locals.items(), Keeper(TEMPORARY))

    def _push_other_threads(self) -> None:
        for frame in self.scene.others:
            self.walk.push_variables(frame.locals.items(), Keeper(HELD))

    def _push_stored_errors(self) -> None:
        keeper = Keeper(HELD, BY_ERROR)
        stored = [(name, vars(sys).get(name)) for name in STORED_ERRORS]
        self.walk.push_fields(stored, Path(None, "sys"), None, keeper)
        for value, path in self.walk.errors:
            self.walk.seen.pop(id(value), None)
            self.walk.push(value, path if path.depth <= 2 else Path(None, "(a stored exception)"), keeper)
        self.walk.push(self.scene.earlier_error, Path(None, "(the exception being handled)"), keeper)

    def _claim_work_areas(self) -> None:
        blocks = arrays.cupy_work_areas()
        path = Path(None, "cupy.fft plan cache")
        for block in blocks:
            self.walk.claims.add(block, Keeper(HELD), path)

    def _claim_remainder(self) -> None:
        roots = [value for frame in self.frames for value in frame.locals.values()]
        self.heap_objects = remainder.claim(roots, self.walk)


def take(
    thread: int, code: int, offset: int, occasion: int, raised: tuple[Any, ...] | None, named_most: int
) -> tuple[int, bytes, list[tuple[object, ...]], list[tuple[bytes, int, bytes]]]:
    """Returns the objects counted, the problem, and the fields of the NAMED and the FACT records."""
    clock = Clock()
    with Tensors() as tensors:
        scene = Scene(thread, code, offset, occasion, raised)
        if scene.is_gone and occasion != AFTER_RESCUE:
            clock.complain("the failing call's variables were already gone")
        with Alone():
            census = Census(scene, clock, tensors)
            census.read()
            found = facts.Job(scene, census.graphs).records()
            clock.allow(1.35)
            named = census.walk.claims.records(census.words, named_most, clock)
            objects = max(census.heap_objects, len(census.walk.seen))
            del census, scene
            tensors.known.clear()
    clock.allow(1.1)
    if not clock.is_up():
        found += facts.records(facts.of_allocators)
    return objects, "; ".join(clock.problems).encode(), named, found


def find_ending() -> int:
    trace = sys.exc_info()[2]
    if trace is None:
        return ENDED_NOTHING
    code = trace.tb_frame.f_code
    return LAST_CATCHERS.get((code.co_filename.rpartition("/")[2], code.co_name), ENDED_NOTHING)


def raise_again(error: BaseException, trace: TracebackType | None) -> None:
    raise BaseException.with_traceback(error, trace)


def call_at_exit(function: Callable[[], object]) -> None:
    import atexit

    atexit.register(function)


def call_at_raise(function: Callable[..., object]) -> None:
    """Before 3.12, interpreter.c's tracer does this."""
    if sys.version_info >= (3, 12):
        monitoring = sys.monitoring
        if monitoring.get_tool(MONITORING_TOOL) is not None:
            return
        monitoring.use_tool_id(MONITORING_TOOL, "cudaspy")
        monitoring.register_callback(MONITORING_TOOL, monitoring.events.RAISE, function)
        monitoring.set_events(MONITORING_TOOL, monitoring.events.RAISE)
        # The program may then still take the number. From 3.14 this would also remove the callback.
        if sys.version_info < (3, 14):
            monitoring.free_tool_id(MONITORING_TOOL)
