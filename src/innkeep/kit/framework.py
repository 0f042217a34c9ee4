"""For Microsoft Agent Framework: memory that is recalled afresh, and the allow-list for handoffs in one process."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    Content,
    ContextProvider,
    Message,
    SessionContext,
)

from .allow_list import across_handoff
from .memory import Memories, Memory

# The framework's contents as the Responses parts that they are sent as: the part's type and field, and the attribute.
_AS_PARTS = {
    "text": ("text", "text", "text"),
    "data": ("input_file", "file_data", "uri"),
    "uri": ("input_file", "file_url", "uri"),
    "hosted_file": ("input_file", "file_id", "file_id"),
}
_OWN_CALLS = "innkeep_own_calls"


class MemoryProvider(ContextProvider):
    """Recalls before every run, and keeps no copy in the session. A failure fails the run instead of hiding."""

    def __init__(
        self,
        memories: Memories,
        *,
        approve: Callable[[Memory], bool] | None = None,
        learn: bool = False,
        limit: int = 20,
        source_id: str = "innkeep_memory",
    ) -> None:
        """`approve` picks what specialists may see; without it, nothing. `learn` submits what the user says."""
        super().__init__(source_id)
        self.memories, self._approve, self._learn, self._limit = memories, approve, learn, limit

    async def approved(self, about: str = "") -> list[str]:
        """What a specialist may be told, as it stands now."""
        recalled = await self.memories.recall(about, limit=self._limit)
        return [memory.content for memory in recalled if self._approve and self._approve(memory)]

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        if recalled := await self.memories.recall(_said(context), limit=self._limit):
            # A user wrote these, so they are quoted, and never given the authority of instructions.
            listed = json.dumps({memory.id: memory.content for memory in recalled}, ensure_ascii=False)
            context.extend_messages(self, [Message("user", [f"Remembered about me, by id: {listed}"])])

    async def after_run(self, *, context: SessionContext, **_: Any) -> None:
        if self._learn and (said := _said(context)):
            await self.memories.learn_from(said)


class HandoffFilter(AgentMiddleware):
    """Give it to each participant of a HandoffBuilder, which broadcasts the opening input and users' replies whole."""

    async def process(self, context: AgentContext, call_next: Callable[[], Awaitable[None]]) -> None:
        state = context.session.state if context.session else {}
        own_calls = set(state.get(_OWN_CALLS, ()))

        def note_calls(response: AgentResponse[Any]) -> None:
            made = {_call_id(content) for message in response.messages for content in message.contents}
            state[_OWN_CALLS] = sorted(own_calls | set(filter(None, made)))

        crossing = (
            message if _is_own(message, context.agent.name, own_calls) else message_across_handoff(message)
            for message in context.messages
        )
        context.messages[:] = [message for message in crossing if message]
        context.stream_result_hooks.append(note_calls)
        await call_next()
        if isinstance(context.result, AgentResponse):
            note_calls(context.result)


def message_across_handoff(message: Message) -> Message | None:
    """`across_handoff` for one of the framework's messages."""
    contents = [_bare(content) for content in message.contents if _crosses(message.role, content)]
    if not contents:
        return None
    return Message(message.role, contents, author_name=message.author_name, message_id=message.message_id)


def _crosses(role: str, content: Content) -> bool:
    if content.type not in _AS_PARTS:
        return False
    kind, field, attribute = _AS_PARTS[content.type]
    return across_handoff({"role": role, "content": [{"type": kind, field: getattr(content, attribute)}]}) is not None


def _bare(content: Content) -> Content:
    attribute = _AS_PARTS[content.type][2]
    return Content(content.type, media_type=content.media_type, **{attribute: getattr(content, attribute)})


def _is_own(message: Message, agent: str | None, own_calls: set[str]) -> bool:
    """The agent wrote it, or it answers nothing but calls that the agent made."""
    return bool(agent and message.author_name == agent) or (
        bool(message.contents) and all(_call_id(content) in own_calls for content in message.contents)
    )


def _call_id(content: Content) -> str | None:
    return (content.function_call or content).call_id


def _said(context: SessionContext) -> str:
    """The newest user message only: a host may pass the whole history as input."""
    return next((message.text for message in reversed(context.input_messages) if message.role == "user"), "")
