"""Work that outlives the request that started it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from innkeep.errors import Unavailable

logger = logging.getLogger(__name__)


class Tasks:
    """Holds tasks until they end. Unlike in a TaskGroup, one failure is logged and harms no other task."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def repeat(self, work: Callable[[], Awaitable[object]], every_seconds: float) -> None:
        async def forever() -> None:
            while True:
                try:
                    await work()
                except Unavailable as refusal:
                    logger.warning("periodic work put off", extra={"work": work.__qualname__, "error": refusal.code})
                except Exception:
                    logger.exception("periodic work failed", extra={"work": work.__qualname__})
                await asyncio.sleep(every_seconds)

        self.spawn(forever())

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("background work failed", exc_info=error)
