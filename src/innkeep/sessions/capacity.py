"""How many sandboxes may run, and which one gives way when the machine is full."""

import asyncio
import os
import random
import resource
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from innkeep import metrics
from innkeep.errors import Busy
from innkeep.sandbox.namespaces.cgroups import enclosing_memory_groups
from innkeep.sessions.headroom import allowances
from innkeep.sessions.live import LiveSession
from innkeep.settings import MEBIBYTE, Settings

# A forked session takes about half of this, and a cold one of a large agent somewhat more.
MEMORY_PER_SANDBOX = 96 * MEBIBYTE
# A pod's memory is its node's, and the server holds only its tunnel.
MEMORY_PER_POD = 4 * MEBIBYTE
DESCRIPTORS_PER_SANDBOX = 24
LEAST_FREE_MEMORY = 0.05
MEMORY_SWEEP_SECONDS = 1
MOST_WAITING = 2000
EVICTION_GRACE_SECONDS = 5
# After this long a start is probably not using the CPU, and must not keep others from starting.
START_SLOT_SECONDS = 3
PODS_STARTING = 64


def most_sandboxes(settings: Settings) -> int:
    if settings.max_sandboxes:
        return settings.max_sandboxes
    memory = min(allowance.total for allowance in allowances(enclosing_memory_groups()))
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(2, min(memory // _memory_for_one(settings), descriptors // DESCRIPTORS_PER_SANDBOX))


def _memory_for_one(settings: Settings) -> int:
    return MEMORY_PER_POD if settings.sandbox == "kubernetes" else MEMORY_PER_SANDBOX


class Capacity:
    """Counts a sandbox from `add` to `remove`. `has_work` tells whether one with no turn is busy all the same."""

    def __init__(self, settings: Settings, has_work: Callable[[LiveSession], Awaitable[bool]]) -> None:
        self.limit = most_sandboxes(settings)
        self.share = settings.subject_sandboxes or max(1, self.limit // 2)
        self._has_work = has_work
        self._groups, self._memory_for_one = enclosing_memory_groups(), _memory_for_one(settings)
        self._owned: Counter[str] = Counter()
        self._count = self._waiting = 0
        self._idle: dict[LiveSession, None] = {}
        """Least recently used first. One that has become busy again is dropped when it comes up."""
        self._passed_over: set[LiveSession] = set()
        """Those that had work in the background when they came up. Nothing tells us when that ends."""
        self._changed = asyncio.Event()
        at_once = PODS_STARTING if settings.sandbox == "kubernetes" else 2 * len(os.sched_getaffinity(0))
        self._start_slots = asyncio.Semaphore(settings.concurrent_starts or at_once)
        metrics.most_sandboxes.set(self.limit)
        metrics.live_sandboxes.set_function(lambda: self._count)
        metrics.waiting_turns.set_function(lambda: self._waiting)

    def has_room(self, owner_id: str) -> bool:
        if self._count >= self.limit or self._owned[owner_id] >= self.share:
            return False
        return not self._count or not self.is_short_of_memory()

    def is_short_of_memory(self) -> bool:
        # Under a small limit, the share that is kept free would not hold one more sandbox.
        return any(
            each.available < max(LEAST_FREE_MEMORY * each.total, min(self._memory_for_one, each.total / 4))
            for each in allowances(self._groups)
        )

    async def sweep(self) -> None:
        """Running sandboxes grow, shrink and end their background work while none starts or stops."""
        while self._idle and self.is_short_of_memory() and (victim := self._least_recently_used(None)):
            await self._evict(victim)
        while self._passed_over:
            self.rest(self._passed_over.pop())
        if self._waiting and self._count < self.limit:
            self.announce()

    async def make_room(self, owner_id: str, deadline: float | None) -> None:
        """Stop an idle sandbox, or wait for any change; then the caller looks again. Refuses past `deadline`."""
        at_share = self._owned[owner_id] >= self.share
        if victim := self._least_recently_used(owner_id if at_share else None):
            return await self._evict(victim)
        if self._waiting >= MOST_WAITING:
            raise self._refusal(at_share)
        self._waiting += 1
        try:
            async with asyncio.timeout(deadline and deadline - time.monotonic()):
                await self._changed.wait()
        except TimeoutError:
            raise self._refusal(at_share) from None
        finally:
            self._waiting -= 1

    def add(self, live: LiveSession) -> None:
        self._count += 1
        self._owned[live.session.owner_id] += 1
        live.on_idle = self.rest
        self.announce()  # other turns may be waiting for this very session

    def rest(self, live: LiveSession) -> None:
        self._idle.pop(live, None)
        if not live.stopping.is_set():
            self._idle[live] = None
            self.announce()

    def remove(self, live: LiveSession) -> None:
        self._count -= 1
        self._owned -= Counter([live.session.owner_id])
        self._idle.pop(live, None)
        self._passed_over.discard(live)
        self.announce()

    def announce(self) -> None:
        """Have every waiting turn look again, in order of arrival."""
        self._changed.set()
        self._changed.clear()

    async def wait_to_start(self, live: LiveSession) -> None:
        """Starts that run all at once all finish late, and starve the turns of running sessions."""
        await self._start_slots.acquire()
        slot = asyncio.create_task(live.started.wait())
        slot.add_done_callback(lambda _: self._start_slots.release())
        asyncio.get_running_loop().call_later(START_SLOT_SECONDS, slot.cancel)

    async def _evict(self, victim: LiveSession) -> None:
        del self._idle[victim]
        try:
            has_work = await self._has_work(victim)
        finally:
            self._passed_over.add(victim)  # not sooner, or a sweep meanwhile would have it pass for just used
        if not has_work and not victim.open_turns and victim not in self._idle:
            metrics.evictions.inc()
            victim.log("status", "This idle sandbox is being stopped to make room; its files are kept.")
            victim.ask_to_stop(EVICTION_GRACE_SECONDS)
            await victim.gone.wait()

    def _least_recently_used(self, owner_id: str | None) -> LiveSession | None:
        for live in list(self._idle):
            if live.open_turns or live.stopping.is_set():
                del self._idle[live]
            elif owner_id in (None, live.session.owner_id):
                return live
        return None

    def _refusal(self, at_share: bool) -> Busy:
        metrics.quota_refusals.labels("subject_sandboxes" if at_share else "max_sandboxes").inc()
        if at_share:
            cause = f"This user has {self.share} busy sessions, the most allowed (--subject-sandboxes)."
        elif self._count < self.limit:
            cause = f"This server is short of memory, and all {self._count} of its sandboxes are busy."
        else:
            cause = f"All {self._count} sandboxes that this server has room for are busy (--max-sandboxes)."
        # Refused together, clients should not all come back together.
        return Busy(f"{cause} Try again shortly.", code="session_quota_exceeded", retry_after=random.randint(1, 5))
