"""One turn of a prompt agent: recall, ask the model, run memory commands, store, learn."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, starmap

from pydantic_core import to_json

from innkeep.agents.prompt_definition import FORGET, REMEMBER, PromptDefinition
from innkeep.conversations import history, items, responses
from innkeep.conversations.responses import Place, as_error
from innkeep.db import Connection, Database
from innkeep.errors import BadGateway, Busy, Invalid, NotFound, Refusal
from innkeep.identity import Subject
from innkeep.memory.access import Asker
from innkeep.memory.service import Memories
from innkeep.models.proxy import ModelProxy
from innkeep.models.upstream import parse_answer
from innkeep.prompts import memory_tool, request
from innkeep.prompts.draft import Draft
from innkeep.prompts.memory_tool import TurnMemory
from innkeep.wire import EVENT_STREAM, Json, Reply, event_frame, events_in

MAX_MODEL_CALLS = 6
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


@dataclass(frozen=True)
class Prompt:
    """An admitted turn."""

    response_id: str
    place: Place
    definition: PromptDefinition
    given: Json
    """The client's request."""
    asker: Asker
    labels: Json = field(default_factory=dict)
    """Further fields of the response."""


class PromptRunner:
    def __init__(self, database: Database, models: ModelProxy, memories: Memories) -> None:
        self._database, self._models, self._memories = database, models, memories

    @asynccontextmanager
    async def answer(self, prompt: Prompt) -> AsyncIterator[Reply]:
        """A turn is stored when it ends well, so one that fails or is hung up on can simply be sent again."""
        if prompt.given.get("background"):
            raise Invalid("Only a hosted agent runs in the background. Leave `background` out.", param="background")
        draft = Draft(_outline(prompt))
        async with aclosing(self._events(prompt, draft)) as events:
            # What can be refused is refused before the first event, and so with a status of its own.
            first = await anext(events)
            if prompt.given.get("stream"):
                yield Reply(200, {"content-type": EVENT_STREAM}, _stream(first, events, draft))
            else:
                async for event in events:
                    last = event
                yield Reply(200, {"content-type": "application/json"}, to_json(last["response"]))

    async def _events(self, prompt: Prompt, draft: Draft) -> AsyncGenerator[Json, None]:
        definition, rules = prompt.definition, request.instructions(prompt.definition, prompt.given)
        earlier, said = await self._database.read(_context, prompt)
        asker = replace(prompt.asker, source=prompt.asker.source or prompt.place.conversation_id or prompt.response_id)
        context = [{"role": "system", "content": rules}, *request.for_model([*earlier, *said])]
        memory = TurnMemory(self._database, self._memories, asker, definition.memory_tools, context, said)
        searches = await memory.recall()
        ask = request.settings(definition, prompt.given) | {"stream": bool(prompt.given.get("stream")), "store": False}
        tools = definition.functions
        if definition.memory_tools:
            tools, rules = [*tools, *memory_tool.COMMANDS], f"{rules}\n\n{memory_tool.INSTRUCTIONS}".lstrip()
        ask |= {name: value for name, value in (("tools", tools), ("instructions", rules)) if value}

        for kind in ("created", "in_progress"):
            yield draft.event(kind, response=draft.response("in_progress"))
        for search in searches:
            for event in draft.add(search):
                yield event

        talk = context[1:]
        for _ in range(MAX_MODEL_CALLS):
            answer: Json = {}
            ask["input"] = request.with_recall(talk, memory.quoted())
            async with aclosing(self._ask_model(ask, prompt.place.subject, draft, answer)) as events:
                async for event in events:
                    yield event
            talk += request.for_model(answer["output"])
            commands = [item for item in answer["output"] if _is_command(item)]
            for call in commands:
                command, outcome = await memory.obey(call)
                link, told = {"call_id": call.get("call_id")}, to_json(outcome).decode()
                talk.append({"type": "function_call_output", **link, "output": told})
                for item in (
                    {"type": "memory_command_preview_call", **link, "arguments": to_json(command).decode()},
                    {"type": "memory_command_preview_call_output", **link, "output": told},
                ):
                    for event in draft.add(item):
                        yield event
            if not commands or any(item["type"] == "function_call" for item in draft.output):
                break
        else:
            raise BadGateway(
                f"The model gave only memory commands, {MAX_MODEL_CALLS} times over.", code="upstream_error"
            )

        status = "incomplete" if answer.get("status") == "incomplete" else "completed"
        response = draft.response(status, incomplete_details=answer.get("incomplete_details"))
        if prompt.given.get("store") is not False:
            stored = {**response, "output": [memory_tool.without_memories(item) for item in draft.output]}
            await self._database.write(responses.create, prompt.place, stored, said)
        await memory.learn(draft.output)
        yield draft.event(status, response=response)

    async def _ask_model(self, ask: Json, subject: Subject, draft: Draft, answer: Json) -> AsyncGenerator[Json, None]:
        """One call. Its items go into `draft` as they come, and the whole of it into `answer`."""
        seen: set[int] = set()

        def take(index: int, item: Json) -> Iterator[Json]:
            if index not in seen and not _is_command(item):
                seen.add(index)
                yield from draft.add(item, index)

        async with self._models.infer("responses", ask, lambda: subject) as reply:
            try:
                async for upstream in _upstream_events(reply):
                    kind, index = upstream.get("type"), upstream.get("output_index") or 0
                    if kind == "response.output_text.delta":
                        news = draft.write(index, upstream["delta"])
                    elif kind == "response.output_item.done":
                        news = take(index, upstream["item"])
                    elif kind in _ENDINGS and upstream["response"].get("status") != "failed":
                        answer |= {**upstream["response"], "output": upstream["response"].get("output") or []}
                        draft.count(answer.get("usage"))
                        news = chain.from_iterable(starmap(take, enumerate(answer["output"])))
                    elif kind in (*_ENDINGS, "error"):
                        raise BadGateway(_complaint(upstream.get("response") or upstream), code="upstream_error")
                    else:
                        continue
                    for event in news:
                        yield event
            except (KeyError, TypeError, AttributeError):
                raise BadGateway(
                    "The upstream model's answer is not in the Responses format.", code="upstream_error"
                ) from None
        if not answer:
            raise BadGateway("The upstream model ended its stream before its answer.", code="upstream_error")


async def _upstream_events(reply: Reply) -> AsyncIterator[Json]:
    if not isinstance(reply.body, bytes):
        async for frames in reply.body:
            for event in events_in(frames):
                yield event
    elif reply.status == 200:
        yield {"type": "response.completed", "response": parse_answer(reply.body)}
    elif reply.status == 429:
        raise Busy("The upstream model is limiting the rate of calls. Try again shortly.")
    elif reply.status == 400:
        raise Invalid(_complaint(parse_answer(reply.body)), code="upstream_refused")
    else:
        message = f"The upstream model answered /responses with status {reply.status}. Check `model` and --model-url."
        raise BadGateway(message, code="upstream_error")


async def _stream(first: Json, rest: AsyncIterator[Json], draft: Draft) -> AsyncIterator[bytes]:
    yield event_frame(first["type"], first)
    try:
        async for event in rest:
            yield event_frame(event["type"], event)
    except Refusal as failure:
        failed = draft.response("failed", error=as_error(failure))
        yield event_frame("response.failed", draft.event("failed", response=failed))


def _context(db: Connection, prompt: Prompt) -> tuple[list[Json], list[Json]]:
    """The history, and this turn's input. Only a callee's model call has a session, and reads no further than it."""
    place, given = prompt.place, prompt.given.get("input") or []
    if place.session_key:
        history.confine(db, place.subject, place.session_key, place.previous_id, place.conversation_id)
    said, copies = [], items.Copies()
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        if item.get("type") == "item_reference":
            [item] = history.retrieve(db, place.subject, place.agent_name, [str(item.get("id"))], place.session_key)
            if item is None:
                raise NotFound("An item that the input refers to does not exist for this user.", param="input")
            copies.take(item)
        kept_id = {"id": item["id"]} if item.get("encrypted_content") and "id" in item else {}
        said.append(memory_tool.without_memories(items.normalised(item, prompt.response_id)) | kept_id)
    earlier = history.read(db, place.subject, place.agent_name, place.previous_id, place.conversation_id)
    if not earlier and not said:
        raise Invalid("There is nothing to answer. Send `input`.", param="input")
    return earlier, said


def _outline(prompt: Prompt) -> Json:
    place, given = prompt.place, prompt.given
    return {
        "id": prompt.response_id,
        "object": "response",
        "created_at": int(time.time()),
        "model": prompt.definition.model,
        "background": False,
        "error": None,
        "tools": prompt.definition.model_dump(exclude_none=True)["tools"],
        "tool_choice": given.get("tool_choice") or prompt.definition.tool_choice or "auto",
        "parallel_tool_calls": given.get("parallel_tool_calls") is not False,
        "metadata": given.get("metadata") or {},
        "previous_response_id": place.previous_id,
        "conversation": place.conversation_id and {"id": place.conversation_id},
        **prompt.labels,
    }


def _is_command(item: Json) -> bool:
    return item["type"] == "function_call" and item.get("name") in (REMEMBER, FORGET)


def _complaint(answer: Json) -> str:
    error = answer.get("error") or answer
    return (
        f"The upstream model failed: {error.get('message', 'it gave no reason') if isinstance(error, dict) else error}"
    )
