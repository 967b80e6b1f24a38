"""A work queue with client-go's guarantees: a key waits at most once, and is never worked on twice at a time."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from inferpool.kube.errors import ApiError

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 15.0

Key = TypeVar("Key", bound=Hashable)


class WorkQueue(Generic[Key]):
    def __init__(self) -> None:
        self._waiting: asyncio.Queue[Key] = asyncio.Queue()
        self._dirty: set[Key] = set()  # The keys that need work, whether or not they can be started now.
        self._processing: set[Key] = set()  # The keys that are being worked on, or are backing off.
        self._failures: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._dirty)

    def add(self, key: Key) -> None:
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._processing:
                self._waiting.put_nowait(key)

    async def work(self, handle: Callable[[Key], Awaitable[None]]) -> None:
        """Be one worker, for ever. A key that fails is tried again later, and holds no worker meanwhile."""
        while True:
            key = await self._waiting.get()
            self._dirty.discard(key)
            self._processing.add(key)
            try:
                await handle(key)
            except Exception as error:
                # Errors from the API server are to be expected. Anything else is a bug, and needs its traceback.
                log.warning("%s will be tried again: %s", key, error, exc_info=not isinstance(error, ApiError))
                self._back_off(key, error.retry_after_seconds if isinstance(error, ApiError) else 0)
            else:
                self._failures.pop(key, None)
                self._release(key)
            # A reconcile that has nothing to write never awaits anything, and would keep other tasks from running.
            await asyncio.sleep(0)

    def _back_off(self, key: Key, min_seconds: float) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        seconds = min(MAX_RETRY_SECONDS, FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 16))
        self._dirty.add(key)
        asyncio.get_running_loop().call_later(max(min_seconds, seconds * random.uniform(0.75, 1)), self._release, key)

    def _release(self, key: Key) -> None:
        self._processing.discard(key)
        if key in self._dirty:
            self._waiting.put_nowait(key)
