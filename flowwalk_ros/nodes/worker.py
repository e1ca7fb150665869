"""A thread that always takes the newest job, so that latency stays bounded."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_Job = TypeVar("_Job")


class Worker(Generic[_Job]):
    """An exception from `work` ends the thread, and is kept in `failure` for the main thread to report."""

    def __init__(self, work: Callable[[_Job], None]):
        self.skipped = 0
        self.failure: Exception | None = None
        self._work, self._changed = work, threading.Condition()
        self._job: _Job | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, job: _Job) -> None:
        with self._changed:
            self.skipped += self._job is not None
            self._job = job
            self._changed.notify()

    def stop(self, timeout: float) -> bool:
        """Returns whether the thread has ended."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._job is not None or self._stopping)
                job, self._job = self._job, None
            if self._stopping or job is None:
                return
            try:
                self._work(job)
            except Exception as error:
                self.failure = error
                return
