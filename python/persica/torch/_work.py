"""Calls that go on in the background, and what torch waits on."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch

import persica

IDLE_SECONDS = 1.0
"""How long a lane keeps its thread with nothing to do. There is a lane for each peer and tag in use."""


class Work(torch.distributed.Work):
    """One call. For a collective on CUDA tensors, it ends once the call is enqueued, and waits order streams."""

    def __init__(self, outputs: list[torch.Tensor], on_gpu: list[torch.Tensor] | None = None) -> None:
        super().__init__()
        self._outputs = outputs
        self._on_gpu = on_gpu
        self._error: BaseException | None = None
        self._future = torch.futures.Future(devices=[on_gpu[0].device] if on_gpu else None)
        self._ended = threading.Event()
        self._is_complete = False
        self.lane: Lane | None = None

    def run(self, call: Callable[[], None]) -> None:
        self.make(call)
        self.complete()

    def make(self, call: Callable[[], None]) -> None:
        try:
            call()
        except Exception as error:
            self._error = error
        self._ended.set()

    def complete(self) -> None:
        """Runs the program's callbacks."""
        if not self._is_complete:
            self._is_complete = True
            # The future finds the streams to wait for from the tensors in its result.
            self._future.set_result(self._on_gpu)

    def result(self) -> list[torch.Tensor]:
        if self._error is not None:
            raise self._error
        return self._outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._catch_up()
        # To torch, zero means no limit.
        if not self._ended.wait(timeout.total_seconds() if timeout else None):
            raise persica.TimedOut(f"gave up after {timeout} of waiting for a call of torch.distributed")
        if self._on_gpu:
            self._future.wait()
        self.result()
        return True

    def is_completed(self) -> bool:
        return self._ended.is_set()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def get_future(self) -> Any:
        # A wait on the future is C++'s, and never comes back here.
        if self._catch_up():
            self.complete()
        # C++ would take what `set_exception` stores for a result. It does see a callback that raises.
        return self._future.then(lambda _: self.result())

    def _catch_up(self) -> bool:
        return self.lane is not None and self.lane.catch_up(self._ended)


class Lane:
    """Makes calls one after another, on a thread that exists while there are any."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Work, Callable[[], None]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._made: deque[Work] = deque()
        self._submitted = 0
        self._served = 0

    def is_idle(self) -> bool:
        return self._served == self._submitted

    def submit(self, work: Work, call: Callable[[], None]) -> None:
        work.lane = self
        with self._lock:
            self._submitted += 1
            self._calls.put((work, call))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="persica-torch", daemon=True)
                self._thread.start()

    def catch_up(self, ended: threading.Event) -> bool:
        """Makes the calls up to one that a callback is about to wait for, if this is the lane's thread, and says so.

        Their own callbacks run after this one.
        """
        if threading.current_thread() is not self._thread:
            return False
        while not ended.is_set():
            self._make_one()
        return True

    def finish(self, timeout: float | None) -> None:
        """Waits for the calls so far, and for the thread's end."""
        with self._lock:
            thread = self._thread
            self._calls.put(None)
        if thread is not None:
            thread.join(timeout)

    def _serve(self) -> None:
        while True:
            if not self._make_one():
                with self._lock:
                    if self._calls.empty():
                        self._thread = None
                        return
            while self._made:
                self._made.popleft().complete()
                self._served += 1

    def _make_one(self) -> bool:
        # A function of its own, so that an idle thread holds no tensor.
        try:
            item = self._calls.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            return False
        if item is not None:
            item[0].make(item[1])
            self._made.append(item[0])
        return item is not None
