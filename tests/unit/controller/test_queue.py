import asyncio
import contextlib

from inferpool.controller.queue import WorkQueue
from inferpool.kube.errors import ApiError


@contextlib.asynccontextmanager
async def working(queue, handle, workers):
    tasks = [asyncio.create_task(queue.work(handle)) for _ in range(workers)]
    async with asyncio.timeout(30):
        yield
    for task in tasks:
        task.cancel()


async def test_changes_during_a_reconcile_cause_one_more_and_never_two_at_once():
    queue, started, finish = WorkQueue(), asyncio.Queue(), asyncio.Event()

    async def handle(key):
        started.put_nowait(key)
        if key == "a":
            await finish.wait()

    async with working(queue, handle, workers=3):
        queue.add("a")
        assert await started.get() == "a"
        for key in "aaab":
            queue.add(key)
        assert await started.get() == "b"
        finish.set()
        assert await started.get() == "a"
        queue.add("c")
        assert await started.get() == "c"


async def test_a_failing_key_is_retried_and_holds_up_no_other():
    queue, handled, done = WorkQueue(), [], asyncio.Event()

    async def handle(key):
        handled.append(key)
        if handled.count("bad") == 3:
            done.set()
        elif key == "bad":
            queue.add("bad")  # Adding it again does not shorten its back-off.
            raise RuntimeError

    async with working(queue, handle, workers=1):
        queue.add("bad")
        queue.add("good")
        await done.wait()
    assert handled == ["bad", "good", "bad", "bad"]


async def test_a_key_waits_as_long_as_the_api_server_asks(monkeypatch):
    queue, waits = WorkQueue(), asyncio.Queue()

    async def handle(_):
        monkeypatch.setattr(asyncio.get_running_loop(), "call_later", lambda seconds, *_: waits.put_nowait(seconds))
        raise ApiError(429, "too many requests", retry_after_seconds=8)

    async with working(queue, handle, workers=1):
        queue.add("a")
        assert await waits.get() == 8
        monkeypatch.undo()
