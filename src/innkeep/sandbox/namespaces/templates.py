"""Keeps a template for each program in use: started when first needed, and replaced if it dies or hangs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from innkeep.sandbox.interface import Program, SandboxError
from innkeep.sandbox.namespaces import lessons
from innkeep.sandbox.namespaces.cgroups import Cgroups
from innkeep.sandbox.namespaces.template import Template, Unforkable
from innkeep.sandbox.namespaces.view import View

# Each holds about as much memory as its agent.
MAX_IDLE_TEMPLATES = 8
RETRY_SECONDS = 60


@dataclass(frozen=True)
class _Failure:
    reason: str
    until: float


class Templates:
    def __init__(self, cgroups: Cgroups, view: Callable[[Program], View]) -> None:
        self._cgroups, self._view = cgroups, view
        self._current: dict[str, Template] = {}
        """Least recently used first."""
        self._retired: set[Template] = set()
        self._failures: dict[str, _Failure] = {}
        self._starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closing: set[asyncio.Task[None]] = set()

    async def borrow(self, program: Program) -> Template:
        """Raises Unforkable. The template lasts at least until it is given back."""
        async with self._starting[program.id]:
            if (template := self._current.get(program.id)) and not template.alive:
                self.retire(program.id, template)
            template = self._current.pop(program.id, None) or await self._start(program)
            self._current[program.id] = template
            template.borrowers += 1
            return template

    def give_back(self, template: Template) -> None:
        template.borrowers -= 1
        idle = [program_id for program_id, other in self._current.items() if not other.borrowers]
        self._retired |= {self._current.pop(program_id) for program_id in idle[:-MAX_IDLE_TEMPLATES]}
        self._close_unused()

    def retire(self, program_id: str, template: Template) -> None:
        """Make no more sandboxes from it. Those that it has made run on."""
        if self._current.get(program_id) is template:
            self._retired.add(self._current.pop(program_id))
            self._close_unused()

    async def release(self, program_id: str) -> None:
        async with self._starting[program_id]:
            self._failures.pop(program_id, None)
            if template := self._current.get(program_id):
                self.retire(program_id, template)
        if self._closing:
            await asyncio.wait(self._closing)

    async def close(self) -> None:
        for program_id in list(self._starting):
            await self.release(program_id)

    def _close_unused(self) -> None:
        for template in [template for template in self._retired if not template.borrowers]:
            self._retired.remove(template)
            self._closing.add(closing := asyncio.create_task(template.close()))
            closing.add_done_callback(self._closing.discard)

    async def _start(self, program: Program) -> Template:
        if (failure := self._failures.get(program.id)) and time.monotonic() < failure.until:
            raise Unforkable(failure.reason)
        lesson = await asyncio.to_thread(lessons.recall, program)  # The lack of one is not remembered: it may come.
        try:
            return await Template.start(program, self._view(program), lesson, self._cgroups)
        except Unforkable as error:
            self._failures[program.id] = _Failure(str(error), float("inf"))
            raise
        except SandboxError as error:
            self._failures[program.id] = _Failure(str(error), time.monotonic() + RETRY_SECONDS)
            raise Unforkable(str(error)) from error
