"""A library in a process of its own, where neither its crashes nor its OpenMP touch the others."""

import ctypes
import importlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any, Concatenate, ParamSpec, TypeVar

from .libraries import Library
from .models import BUILD
from .timing import Array, Run, turn

P = ParamSpec("P")
T = TypeVar("T")

PR_SET_PDEATHSIG = 1
# torch.compile takes minutes when its cache is empty.
PATIENCE_SECONDS = 1800


class Failure(Exception):
    """The library could not do what was asked."""


class Guest:
    """The side of a worker that lives in the other process. It keeps a `Run` for each mode."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.runs: dict[str, Run] = {}

    def enter(self, kind: str, case: object, threads: int, mode: str) -> None:
        self.runs[mode] = getattr(self.module, kind)(case, threads, mode)

    def keep_only(self, modes: list[str]) -> None:
        self.runs = {mode: run for mode, run in self.runs.items() if mode in modes}

    def result(self, mode: str) -> tuple[Array, float]:
        start = time.perf_counter()
        return self.runs[mode](), time.perf_counter() - start

    def repeat(self, mode: str, calls: int) -> None:
        for _ in range(calls):
            self.runs[mode]()

    def turn(self, mode: str, seconds: float) -> list[float]:
        return turn(self.runs[mode], seconds)


def serve(library: Library, pipe: Connection) -> None:
    # A stopped process would outlive its parent.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # The kernel hangs up on a background job's group when it finds a stopped process in it.
    os.setpgid(0, 0)
    with (BUILD / f"{library.module}.log").open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(BUILD / "inductor")
    guest = None
    while True:
        method, arguments, keywords = pipe.recv()
        try:
            guest = guest or Guest(importlib.import_module(f"bench.libraries.{library.module}"))
            pipe.send(method(guest, *arguments, **keywords))
        except Exception as error:
            traceback.print_exc()
            pipe.send(Failure(f"{type(error).__name__}: {error}".splitlines()[0][:200]))


class Worker:
    """The process is stopped between calls: idle threads spin, and would take the others' cores.

    It starts at the first call, and again after a crash.
    """

    def __init__(self, library: Library, watch_memory: bool = False) -> None:
        self.library = library
        self.watch_memory = watch_memory
        # While `watch_memory` is set: the most anonymous memory beyond that of the imports.
        self.peak_megabytes = 0.0
        self._imports = 0.0
        self._pid = 0

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._pid:
            self._process.kill()
            self._process.join()
            self._pid = 0

    def call(
        self, method: Callable[Concatenate[Guest, P], T], *arguments: P.args, **keywords: P.kwargs
    ) -> T:
        if not self._pid:
            self._start()
        answer: T = self._ask((method, arguments, keywords), self.watch_memory)
        return answer

    def _start(self) -> None:
        BUILD.mkdir(parents=True, exist_ok=True)
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(self.library, theirs))
        self._process.start()
        theirs.close()
        self._pid = self._process.pid or 0
        self._ask((Guest.keep_only, ([],), {}), watch_memory=False)
        self._imports = self._anonymous_megabytes()

    def _ask(self, request: object, watch_memory: bool) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            os.kill(self._pid, signal.SIGCONT)
            self._pipe.send(request)
            # The kernel's own high-water mark counts mapped files too, so this samples instead.
            while not self._pipe.poll(0.001 if watch_memory else 10):
                self._sample(watch_memory)
                if time.monotonic() > deadline:
                    self.close()
                    raise Failure(f"gave no answer in {PATIENCE_SECONDS} s")
            self._sample(watch_memory)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise Failure(f"crashed with status {self._process.exitcode}") from None
        os.kill(self._pid, signal.SIGSTOP)
        if isinstance(answer, Failure):
            raise answer
        return answer

    def _sample(self, watch_memory: bool) -> None:
        if watch_memory:
            now = self._anonymous_megabytes() - self._imports
            self.peak_megabytes = max(self.peak_megabytes, now)

    def _anonymous_megabytes(self) -> float:
        lines = Path(f"/proc/{self._pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) * 1024e-6
