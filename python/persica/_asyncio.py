"""Awaits requests and events through descriptors, so an event loop sleeps until there is something to do."""

import asyncio
import itertools
import os
import weakref
from collections.abc import AsyncIterator

from persica._errors import TimedOut
from persica._native import Alarm, Ended, Endpoint, Lost, Message, Released, Request

EVENTS_IN_A_ROW = 64
"""After so many, the loop's other tasks get a turn, however fast peers send."""


class _Waiters:
    """Those of one loop, by the id of their request. One descriptor serves them all."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.alarm = Alarm()
        self.futures: dict[int, set[asyncio.Future[None]]] = {}
        loop.add_reader(self.alarm.fileno(), self._wake)

    def _wake(self) -> None:
        for request in self.alarm.take_ended():
            for future in self.futures.get(request, ()):
                _resolve(future)


_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = weakref.WeakKeyDictionary()


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def wait(request: Request) -> None:
    loop = asyncio.get_running_loop()
    waiters = _waiters.get(loop) or _waiters.setdefault(loop, _Waiters(loop))
    if waiters.alarm.set(request):
        futures, future = waiters.futures.setdefault(request.id, set()), loop.create_future()
        futures.add(future)
        try:
            await future
        finally:
            futures.remove(future)
            if not futures:
                del waiters.futures[request.id]
    request.wait()


async def events(endpoint: Endpoint) -> AsyncIterator[Message | Ended | Released | Lost]:
    for turn in itertools.count(1):
        if turn % EVENTS_IN_A_ROW == 0:
            await asyncio.sleep(0)
        if endpoint.closed:
            return
        try:
            event = endpoint.next_event(timeout=0)
        except TimedOut:
            await _until_readable(endpoint)
        else:
            yield event


async def _until_readable(endpoint: Endpoint) -> None:
    loop = asyncio.get_running_loop()
    # A loop has one reader for each descriptor, and other tasks may be waiting for this one too.
    descriptor, future = os.dup(endpoint.fileno()), loop.create_future()
    try:
        loop.add_reader(descriptor, _resolve, future)
        await future
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)
