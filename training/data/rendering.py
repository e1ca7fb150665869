"""Renders scenes in other processes, in order, while training goes on with the first of them."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from pathlib import Path

import cv2
from rich.progress import track

from flowwalk_ros.engines.device import CORES
from flowwalk_ros.errors import FlowwalkError

from .rendered import Renders

_LOWEST_PRIORITY = 19
_RENDERS: list[Renders] = []  # in a rendering process: what it renders


class Rendering:
    """Starts on those of the scenes that are not stored yet."""

    def __init__(self, renders: Renders | None = None, numbers: Sequence[int] = ()):
        self.folders, self._done = [renders.folder(number) for number in numbers] if renders else [], 0
        self._pool: ProcessPoolExecutor | None = None
        self._jobs: dict[Path, Future[None]] = {}
        missing = {folder: number for folder, number in zip(self.folders, numbers, strict=True) if not folder.exists()}
        if renders and missing:
            context = multiprocessing.get_context("spawn")  # a fork would copy the locks of threads that it leaves out
            self._pool = ProcessPoolExecutor(CORES, context, _begin, (renders,))
            self._jobs = {folder: self._pool.submit(_store, number) for folder, number in missing.items()}

    def wait_for(self, count: int, shown: bool = False) -> None:
        """Until the first `count` folders are there."""
        jobs = [self._jobs[folder] for folder in self.folders[self._done : count] if folder in self._jobs]
        try:
            for job in track(jobs, "Rendering") if shown and jobs else jobs:
                job.result()
        except BrokenExecutor:
            raise FlowwalkError("a rendering process was killed, perhaps for lack of memory") from None
        self._done = max(self._done, count)
        if self._done >= len(self.folders):
            self.close()

    def finished(self) -> list[Path]:
        try:
            self.wait_for(len(self.folders), shown=True)
        finally:
            self.close()
        return self.folders

    def close(self) -> None:
        """Drop what has not been begun."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def _begin(renders: Renders) -> None:
    os.nice(_LOWEST_PRIORITY)
    cv2.setNumThreads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _RENDERS.append(renders)


def _store(number: int) -> None:
    _RENDERS[0].store(number)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
