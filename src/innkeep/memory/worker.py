"""Turns queued conversations into memories: extract, admit, embed, consolidate."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from innkeep.db import Connection, Database
from innkeep.errors import Refusal
from innkeep.memory import admission, consolidation, prompting, refusals, updates, verbatim
from innkeep.memory.access import Scope
from innkeep.memory.admission import Testimony
from innkeep.memory.consolidation import Overtaken, Plan
from innkeep.memory.embedding import Embeddings
from innkeep.memory.policy import BUILTIN, Policy
from innkeep.memory.recall import Recall
from innkeep.memory.records import Candidate, Memory, Usage
from innkeep.memory.transcript import PIECE, Line
from innkeep.memory.updates import Job, LeaseLost
from innkeep.models.embedder import Vectors
from innkeep.models.upstream import Upstream
from innkeep.tasks import Tasks

logger = logging.getLogger(__name__)

AT_ONCE = 16
LOOK_SECONDS = 2  # how soon work that another server queued or abandoned is noticed
SHOWN_MEMORIES = 40
QUESTION = 2000  # characters of what the assistant said last, without which the user's answer may make no sense


class Worker:
    def __init__(self, database: Database, upstream: Upstream, embeddings: Embeddings, recall: Recall) -> None:
        self._database, self._upstream, self._embeddings, self._recall = database, upstream, embeddings, recall
        self._jobs, self._slots = Tasks(), asyncio.Semaphore(AT_ONCE)
        self.wake = asyncio.Event()

    async def attend(self) -> None:
        """Start the next update that is due, or else wait until there may be one."""
        self.wake.clear()
        due_at = await self._database.read(updates.next_due)
        pause = LOOK_SECONDS if due_at is None else min(LOOK_SECONDS, due_at - time.time())
        if pause > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wake.wait(), pause)
            return
        async with self._slots:
            job = await self._database.write(updates.claim)
        if job:
            self._jobs.spawn(self._run(job))

    async def run(self) -> None:
        while True:
            try:
                await self.attend()
            except Exception:
                logger.exception("the memory queue could not be read")
                await asyncio.sleep(LOOK_SECONDS)

    async def close(self) -> None:
        await self._jobs.close()

    async def _run(self, job: Job) -> None:
        heartbeat = self._jobs.spawn(self._keep_lease(job))
        try:
            async with self._slots:
                await self._process(job)
        except LeaseLost:
            pass
        except (Overtaken, asyncio.CancelledError):
            await self._database.write(updates.release, job)
        except Refusal as failure:
            logger.warning("memory update failed", extra={"update": job.id, "cause": failure.message})
            await self._database.write(updates.fail, job, failure, may_pass=not isinstance(failure, prompting.Unusable))
        except Exception:
            unexpected = Refusal("The update failed inside the server. Its log has the cause.", code="internal_error")
            await self._database.write(updates.fail, job, unexpected, may_pass=True)
            raise
        finally:
            heartbeat.cancel()
            self.wake.set()

    async def _keep_lease(self, job: Job) -> None:
        while True:
            await asyncio.sleep(updates.LEASE_SECONDS / 3)
            await self._database.write(updates.extend, job)

    async def _process(self, job: Job) -> None:
        testimony = await asyncio.to_thread(Testimony, job.lines)
        for start, end in _steps(job.lines, job.progress):
            scope, usage = await self._database.read(updates.current_scope, job), Usage()
            index = await self._recall.index(scope)
            existing = [entry.memory for entry in index.entries] if index else []
            source, policy = job.lines[start].source if job.lines else None, scope.store.policy
            spoken = [line.text for line in job.lines[start:end] if line.role == "user" and line.text]
            seen: Sequence[Memory] = ()
            if scope.store.definition.chat_model == BUILTIN or not spoken:
                admitted, refused = await asyncio.to_thread(_quote, spoken, policy, testimony)
            else:
                seen = existing if len(existing) <= SHOWN_MEMORIES else await self._related(scope, spoken, usage)
                before = job.lines[max(start - 1, 0) : start]
                question = [Line(role, text[-QUESTION:]) for role, text, _ in before if role == "assistant"]
                proposed = await self._ask(scope, seen, [*question, *job.lines[start:end]], usage)
                admitted, refused = await asyncio.to_thread(_vet, proposed, policy, testimony)
            plan = Plan(await asyncio.to_thread(consolidation.plan, admitted, existing, source), seen)
            vectors = await self._embeddings.of(scope.store, [write.content for write in plan.writes], usage)
            await self._database.write(_commit, job, end, plan, vectors, source, refused, usage)

    async def _related(self, scope: Scope, spoken: Sequence[str], usage: Usage) -> list[Memory]:
        """The memories that each part of the talk is likeliest to repeat or contradict."""
        parts = [part for message in spoken for part in verbatim.statements(message)][-SHOWN_MEMORIES:] or spoken[-1:]
        related: dict[str, Memory] = {}
        for part in parts:
            query = await self._embeddings.query(scope.store, part, usage)
            found = await self._recall.search(scope, query, max(3, SHOWN_MEMORIES // len(parts)))
            related |= {memory.id: memory for memory in found}
        return list(related.values())

    async def _ask(
        self, scope: Scope, seen: Sequence[Memory], lines: Sequence[Line], usage: Usage
    ) -> list[Candidate | None]:
        definition, kinds = scope.store.definition, scope.store.policy.kinds
        request = prompting.request(definition.chat_model, kinds, definition.options.user_profile_details, seen, lines)
        reply = await self._upstream.ask("chat/completions", request)
        usage.update(prompting.usage(reply))
        return prompting.candidates(reply, seen)


def _steps(lines: Sequence[Line], start: int) -> Iterator[tuple[int, int]]:
    """Stretches that have one source and fit a model's context. There is always at least one."""
    size = 0
    for position in range(start, len(lines)):
        length = len(lines[position].text) if lines[position].role in ("user", "assistant") else 0
        if position > start and (size + length > PIECE or lines[position].source != lines[start].source):
            yield start, position
            start, size = position, 0
        size += length
    yield start, len(lines)


def _quote(spoken: Sequence[str], policy: Policy, testimony: Testimony) -> tuple[list[Candidate], list[str]]:
    admitted, refused = [], []

    def refuses(sentence: str) -> bool:
        reason = "echo" if testimony.is_echo(sentence) else admission.is_denied(policy, sentence) and "denied_pattern"
        refused.extend([reason] if reason else [])
        return bool(reason)

    for message in spoken:
        for statement in verbatim.statements(message, refuses=refuses):
            kinds = verbatim.kinds(statement)
            kind = next((kind for kind in kinds if kind in policy.kinds), kinds[0])
            if reason := admission.objection(policy, kind, statement):
                refused.append(reason)
            else:
                admitted.append(Candidate(kind, statement))
    return admitted, refused


def _vet(
    proposed: Sequence[Candidate | None], policy: Policy, testimony: Testimony
) -> tuple[list[Candidate], list[str]]:
    admitted, refused = [], []
    for candidate in proposed:
        if candidate is None:
            refused.append("malformed")
        elif reason := admission.objection(policy, candidate.kind, candidate.content) or testimony.objection(candidate):
            refused.append(reason)
        elif admission.objection(policy, candidate.kind, candidate.evidence or ""):
            admitted.append(replace(candidate, evidence=None))  # the quotation is stored too, so the same rules bind it
        else:
            admitted.append(candidate)
    return admitted, refused


def _commit(
    db: Connection,
    job: Job,
    end: int,
    plan: Plan,
    vectors: Vectors,
    source: str | None,
    refused: list[str],
    usage: Usage,
) -> None:
    scope = updates.current_scope(db, job)
    operations, no_room = consolidation.apply(db, scope, plan, vectors, job.writer, source)
    refusals.record(db, scope, job.writer, refused + no_room, job.id)
    updates.advance(db, job, end, operations, usage)
