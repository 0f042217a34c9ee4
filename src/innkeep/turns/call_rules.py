"""What a call from one agent to another may be. Each refusal comes before the callee is woken."""

from collections.abc import Sequence
from dataclasses import dataclass

from innkeep.conversations import calls
from innkeep.db import Connection
from innkeep.errors import Busy, Conflict, Forbidden, Invalid
from innkeep.identity import Actor, Caller, Role, Subject
from innkeep.sessions.live import LiveSession, Turn
from innkeep.settings import Settings
from innkeep.turns.requests import ResponseRequest


@dataclass(frozen=True)
class Calling:
    """A sandbox at work for one subject."""

    live: LiveSession
    subject: Subject
    turns: Sequence[Turn]
    """The running turns that the call may be part of. A stock client does not say which, so there can be several."""
    workflow_id: str | None = None

    @property
    def actor(self) -> Actor:
        """The subject's own rights, without any that its caller's key had."""
        return Actor(Caller(self.subject.caller_id, "", frozenset({Role.INVOKE})), self.subject)


def require_listed(calling: Calling, callee: str) -> None:
    version = calling.live.version
    if callee not in version.listed("calls"):
        raise Forbidden(
            f"Version {version.number} of {version.agent_name} may not call or hand off to {callee}. "
            "Deploy it with that name in the version metadata `calls`.",
            code="call_not_allowed",
        )
    if not calling.turns:
        raise Conflict(
            "An agent calls or hands off as part of a turn, and this one has none running. Do it before answering.",
            code="no_running_turn",
        )


def require_bounded(settings: Settings, calling: Calling, callee: str) -> None:
    """A callee's session serves one calling session, so it knows the whole way that led to it."""
    session = calling.live.session
    path = [*session.callers, session.agent_name]
    chain = " -> ".join([*path, callee])
    if callee in path:
        message = f"The call would go round in a circle: {chain}. Answer the agent that called, or use a handoff."
        raise Conflict(message, code="call_cycle")
    if len(path) > settings.call_depth:
        message = f"Calls may go {settings.call_depth} deep, and this is deeper: {chain}. --call-depth sets the limit."
        raise Conflict(message, code="call_too_deep")
    running = {call for turn in calling.turns for call in calling.live.on_settling.get(turn.call_id, ())}
    if len(running) >= settings.call_fan_out * len(calling.turns):
        raise Busy(
            f"A turn may have {settings.call_fan_out} calls running at once. Wait for one, or raise --call-fan-out.",
            code="too_many_calls",
        )


def require_budget(db: Connection, settings: Settings, calling: Calling, root_turn_ids: set[str]) -> None:
    made = calls.count_under(db, root_turn_ids)
    if len(root_turn_ids) > 1:
        since = min(turn.started_at for turn in calling.turns)
        made += calls.count_rootless(db, calling.subject, since)
    if made >= settings.calls_per_turn * len(root_turn_ids):
        raise Conflict(
            f"One turn of a client may lead to {settings.calls_per_turn} calls. --calls-per-turn sets the limit.",
            code="call_budget_spent",
        )


def as_input_only(calling: Calling, request: ResponseRequest) -> ResponseRequest:
    """The request, if it brings the callee nothing but its input and the caller's own earlier calls."""
    if request.conversation:
        raise Forbidden(
            "An agent that is called sees only its input. Leave out `conversation`: go on from an earlier call with "
            "`previous_response_id`, or share the conversation by a handoff.",
            param="conversation",
        )
    given = request.input if isinstance(request.input, list) else []
    if any(item.get("type") == "item_reference" or not (item.get("type") or item.get("role")) for item in given):
        raise Forbidden("A call cannot refer to stored items. Put the content itself in `input`.", param="input")
    if request.background:
        raise Invalid("A call ends with its caller's turn, so leave out `background`.", param="background")
    if request.agent_reference and request.pinned_version == calling.live.version.number:
        # FoundryAgent fills its version in from FOUNDRY_AGENT_VERSION, which in a sandbox is the caller's own.
        calling.live.advise(
            f"A call asked for version {request.pinned_version}, which is this agent's own number and so "
            "FoundryAgent's default. The callee's version selector chose instead."
        )
        unpinned = request.agent_reference.model_copy(update={"version": None})
        return request.model_copy(update={"agent_reference": unpinned})
    return request
