"""Other processes that compile kernels, for as long as one long compile lasts.

A worker is this file, run as a program. So it needs no fork, and runs nothing of the user's. It reads batches from its
standard input and ends when that does, which is at the latest when its parent does. A batch gives the same file
whoever compiles it, so a worker that is slow to start, or fails, only leaves more to the parent.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Self

from tensorscript.backend import cache
from tensorscript.backend.objects import ObjectFile
from tensorscript.backend.systems import at_fork
from tensorscript.jit.batches import Batch
from tensorscript.jit.garbage import Garbage
from tensorscript.jit.lowering import Lowering
from tensorscript.passes.manager import deep_recursion

_running: set[subprocess.Popen[bytes]] = set()


def _forget_workers() -> None:
    """A child of `fork` must not hold a worker's input open."""
    for process in _running:
        assert process.stdin is not None
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), process.stdin.fileno(), inheritable=False)
    _running.clear()


at_fork(after_in_child=_forget_workers)


def _can_start_python() -> bool:
    """A program that embeds Python, or is frozen with it, may give its own path as `sys.executable`."""
    return Path(sys.executable or "").name.startswith("python") and not getattr(sys, "frozen", False)


class Workers:
    """They take batches from one end of a queue, and the parent from the other."""

    def __init__(self) -> None:
        self.queue: deque[Batch] = deque()
        self.files: list[ObjectFile] = []
        """What the workers have compiled."""
        self._processes: list[subprocess.Popen[bytes]] = []
        self._threads: list[threading.Thread] = []
        self._change = threading.Condition()
        self._busy, self._is_over = 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._change:
            self._is_over = True
            self._change.notify_all()
        for process in self._processes:
            process.kill()
        for thread in self._threads:
            thread.join()
        for process in self._processes:
            _running.discard(process)
            with contextlib.suppress(BrokenPipeError), process:
                pass

    def start(self, count: int) -> None:
        """Make them this many. They take most of a second to be ready, so start them well before the kernels exist."""
        command = [sys.executable, "-P", "-m", __name__]
        # Imports skip what is no string. A relative entry stays so, since the working directory may have been deleted.
        path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str))
        environment = {**os.environ, "PYTHONPATH": path}
        for _ in range(count - len(self._processes) if _can_start_python() else 0):
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                )
            except OSError:
                return
            self._processes.append(process)
            _running.add(process)
            thread = threading.Thread(target=self._feed, args=(process,), daemon=True)
            thread.start()
            self._threads.append(thread)

    def share(self, batches: list[Batch]) -> None:
        with self._change:
            self.queue.extend(batches)
            self._change.notify_all()

    def take(self) -> Batch | None:
        """The next batch for the parent. None once the workers have finished all the others."""
        with self._change:
            self._change.wait_for(lambda: self.queue or not self._busy)
            return self.queue.pop() if self.queue else None

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None and process.stdout is not None
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError, RecursionError):
            # It may have found another copy of the compiler, or this one may have been edited since it was imported.
            if process.stdout.readline().strip() != cache.key_for("worker").encode():
                return
            while (batch := self._next_for_worker()) is not None:
                file = None
                try:
                    process.stdin.write(pickle.dumps(batch))
                    process.stdin.flush()
                    file = pickle.load(process.stdout)
                finally:
                    self._finish(batch, file)

    def _next_for_worker(self) -> Batch | None:
        with self._change:
            self._change.wait_for(lambda: self.queue or self._is_over)
            if self._is_over:
                return None
            self._busy += 1
            return self.queue.popleft()

    def _finish(self, batch: Batch, file: ObjectFile | None) -> None:
        """A batch that failed goes to the parent, which reports why."""
        with self._change:
            if file is None:
                self.queue.append(batch)
            else:
                self.files.append(file)
            self._busy -= 1
            self._change.notify_all()


def _serve() -> None:
    gc.disable()
    requests, replies, garbage = sys.stdin.buffer, sys.stdout.buffer, Garbage()
    replies.write(f"{cache.key_for('worker')}\n".encode())
    replies.flush()
    with contextlib.suppress(EOFError), deep_recursion():
        while True:
            batch: Batch = pickle.load(requests)
            replies.write(pickle.dumps(batch.lower(Lowering())()))
            replies.flush()
            garbage.collect_if_crowded()


if __name__ == "__main__":
    _serve()
