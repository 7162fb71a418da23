"""What keeps a census harmless: its time, its hold on the interpreter, and the errors that it passes over."""

import sys
import time

import native
from boot import is_interruption

# The budget is for reading. The rest is for loading this code, wording and logging the records, and letting go.
PROMISED_S = 1.0
BUDGET_S = 0.6
# For getting the interpreter to ourselves.
TRIES_MOST = 8
HOLD_MOST_S = 0.01
MOMENT_S = 0.001
# Listing the heap cannot be stopped halfway.
LISTED_ALLOCATIONS_MOST = 4_000_000


class Clock:
    """Each stage may run until its own share of the budget has passed, so that none starves those after it."""

    def __init__(self) -> None:
        self.start_s = time.monotonic()
        self.deadline_s = self.start_s
        self.problems: list[str] = []

    def allow(self, share: float) -> None:
        self.deadline_s = self.start_s + BUDGET_S * share

    def is_up(self) -> bool:
        if time.monotonic() < self.deadline_s:
            return False
        self.complain("it ran out of time")
        return True

    def left_us(self) -> int:
        return max(int((self.deadline_s - time.monotonic()) * 1e6), 0)

    def complain(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


class Alone:
    """Keeps other Python threads waiting. One that ran could drop a tensor that we still hold, and then run short."""

    def __enter__(self) -> None:
        # The interval is kept in whole microseconds, and rounded down.
        self.interval_s = sys.getswitchinterval() + 5e-7
        # A thread that is already waiting asks for the GIL after the old interval, and under the new one would keep it
        # for a second. So such waits are left to run out. If one then takes its turn, the time shows it.
        hold_s = min(self.interval_s, HOLD_MOST_S) + MOMENT_S
        for _ in range(TRIES_MOST):
            time.sleep(0)
            held_until_s = native.hold_with_interval(PROMISED_S, hold_s, self.interval_s)
            if time.monotonic() - held_until_s < MOMENT_S:
                sys.setswitchinterval(PROMISED_S)
                return

    def __exit__(self, *error: object) -> None:
        sys.setswitchinterval(self.interval_s)
        time.sleep(0)


def can_list_heap() -> bool:
    return sys.getallocatedblocks() <= LISTED_ALLOCATIONS_MOST


def pass_over(error: Exception) -> None:
    """For an error from reading an object, which is then left out."""
    if is_interruption(error):
        raise error
