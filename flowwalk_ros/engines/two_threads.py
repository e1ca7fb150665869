"""Runs lists of steps on two threads of a CPU. Engines and kernels let go of the interpreter while they work."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from time import perf_counter

_Steps = Sequence[Callable[[], object]]
_Call = tuple[Iterator[_Steps], "SimpleQueue[float | Exception]"]


def timed(jobs: Iterable[_Steps]) -> float:
    """Runs them, and returns the seconds that they took."""
    started = perf_counter()
    for job in jobs:
        for step in job:
            step()
    return perf_counter() - started


def side_by_side(jobs: Sequence[_Steps]) -> float:
    """Each thread takes the next job when it is free. Returns the seconds for which the busier one worked.

    An executor's futures would double the cost of handing over.
    """
    calls, waiting, answer = _helper(), iter(jobs), SimpleQueue[float | Exception]()
    calls.put((waiting, answer))
    try:
        seconds = timed(waiting)
    finally:
        with suppress(Empty):  # on a busy machine, the other thread may not have started yet
            _answer(calls.get_nowait())
        other = answer.get()
    if isinstance(other, Exception):
        raise other
    return max(seconds, other)


def _answer(call: _Call) -> None:
    jobs, answer = call
    try:
        answer.put(timed(jobs))
    except Exception as error:
        answer.put(error)


@cache
def _helper() -> "SimpleQueue[_Call]":
    calls = SimpleQueue[_Call]()

    def serve() -> None:
        while True:
            _answer(calls.get())

    threading.Thread(target=serve, name="flowwalk", daemon=True).start()
    return calls
