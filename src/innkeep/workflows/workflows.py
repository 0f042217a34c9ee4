"""Workflows: one subject's named values, each with a schema, one writer and its readers. This is who reaches one."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from sqlalchemy import ColumnElement, bindparam, func, or_, select

from innkeep.conversations import conversations
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.between import workflow_turns, workflow_values, workflows
from innkeep.errors import Conflict, Invalid, NotFound
from innkeep.identity import Actor, Subject
from innkeep.ids import new_id
from innkeep.sessions.live import CALL_ID_HEADER, Turn
from innkeep.sessions.records import Session
from innkeep.settings import DAY
from innkeep.wire import Id, Json
from innkeep.workflows import schemas

WORKFLOW_HEADER = "x-innkeep-workflow-id"
OWNER = "@owner"
"""As a writer or an author: the subject's own client. No agent can have this name."""
MAX_DECLARATION_BYTES = 256 << 10
MAX_PER_SUBJECT = 10_000

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")]
Member = Annotated[str, StringConstraints(pattern=rf"^({OWNER}|[A-Za-z0-9][A-Za-z0-9-]{{0,62}})$")]

_UNEXPIRED = select(workflows).where(workflows.c.expires_at > bindparam("now", callable_=time.time))
_BY_ID = _UNEXPIRED.where(workflows.c.id == bindparam("id"))
_CARRIED = workflows.c.id.in_(select(workflow_turns.c.workflow_id).filter_by(turn_id=bindparam("turn_id")))
_AT_HOME = or_(
    workflows.c.conversation_id == bindparam("conversation_id"), workflows.c.session_key == bindparam("session_key")
)
_OF_TURN = Statement(
    _UNEXPIRED.where(or_(_CARRIED, _AT_HOME), workflows.c.subject_id == bindparam("subject_id")).order_by(
        _CARRIED.desc(), workflows.c.seq.desc()
    )
)
_CARRY = workflow_turns.insert()


class Declaration(BaseModel):
    model_config = ConfigDict(extra="forbid")

    json_schema: Json = Field(alias="schema")
    writer: Member
    readers: list[Member] = Field([], max_length=64)

    def to_wire(self) -> Json:
        return {"schema": self.json_schema, "writer": self.writer, "readers": sorted(set(self.readers))}


class NewWorkflow(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name = "workflow"
    values: dict[Name, Declaration] = Field(min_length=1, max_length=64)
    ttl_seconds: float = Field(7 * DAY, gt=0, le=366 * DAY)
    conversation: Id | None = None

    @property
    def declarations(self) -> dict[str, Json]:
        return {name: declaration.to_wire() for name, declaration in self.values.items()}

    def check(self) -> None:
        """This can take a while, so it belongs on a thread and outside any transaction."""
        schemas.require_small(self.declarations, "The declaration of the values", MAX_DECLARATION_BYTES)
        for name, declaration in self.values.items():
            schemas.check_schema(name, declaration.json_schema)


@dataclass(frozen=True)
class Party:
    """Who is asking. It is made from the credential alone."""

    subject: Subject
    session: Session | None = None
    turns: Sequence[Turn] = ()
    """The sandbox's running turns that the request may be part of."""
    actor: Actor | None = None
    """Set for a caller."""

    @classmethod
    def of(cls, actor: Actor) -> "Party":
        return cls(actor.subject, actor=actor)

    @property
    def occasions(self) -> Sequence[Turn | None]:
        """Between turns, a sandbox still has its session's own workflows."""
        return [*self.turns] if self.turns else [None]

    @property
    def name(self) -> str:
        return self.session.agent_name if self.session else OWNER


@dataclass(frozen=True)
class Workflow:
    id: str
    subject_id: str
    name: str
    creator: str
    conversation_id: str | None
    created_at: float
    expires_at: float

    def to_wire(self) -> Json:
        return {"object": "workflow", **vars(self)}


def create(db: Connection, party: Party, new: NewWorkflow) -> Workflow:
    """An agent that asks again for a name that its turn already has gets that workflow, so every turn may ask."""
    conversation_id = new.conversation
    if party.session:
        conversation_id = _conversation_of(party, new.conversation)
        if existing := next((found for found in _within_reach(db, party) if found.name == new.name), None):
            return _unchanged(db, existing, new)
    elif conversation_id:
        conversations.owned(db, party.subject, conversation_id)
    if (db.scalar(select(func.count()).where(workflows.c.subject_id == party.subject.id)) or 0) >= MAX_PER_SUBJECT:
        raise Invalid(f"This user has {MAX_PER_SUBJECT:,} workflows, the limit. Delete some, or shorten their TTL.")
    now = time.time()
    workflow = Workflow(
        new_id("wf"), party.subject.id, new.name, party.name, conversation_id, now, now + new.ttl_seconds
    )
    session_key = party.session.key if party.session and not conversation_id else None
    db.execute(workflows.insert(), {**vars(workflow), "session_key": session_key})
    values = [{"name": name, "declaration": declaration} for name, declaration in new.declarations.items()]
    db.execute(workflow_values.insert().values(workflow_id=workflow.id, version=0), values)
    return workflow


def reach(db: Connection, party: Party, workflow_id: str, *, to_change: bool = False) -> Workflow:
    """For a sandbox, `current` is also an id. An admin sees anyone's workflow, and changes no value in it."""
    if party.session and workflow_id == "current":
        if found := current(db, party):
            return found
        raise NotFound(f"This turn has no workflow. Create one, or have the client send {WORKFLOW_HEADER}.")
    if party.session:
        found = next((workflow for workflow in _within_reach(db, party) if workflow.id == workflow_id), None)
    elif row := db.execute(_BY_ID, {"id": workflow_id}).first():
        oversees = party.actor and party.actor.oversees and not to_change
        found = _from_row(row) if row.subject_id == party.subject.id or oversees else None
    else:
        found = None
    if found is None:
        whom = "this turn" if party.session else "this user"
        raise NotFound(f"The workflow {workflow_id} does not exist for {whom}; it may have expired.")
    if party.actor:
        party.actor.reached(found.subject_id, found.id)
    return found


def current(db: Connection, party: Party) -> Workflow | None:
    """The one that the turn was given, else the newest of its conversation or, outside one, of its session."""
    candidates = {next(iter(_of_turn(db, party, turn)), None) for turn in party.occasions}
    if len(candidates) > 1:
        raise _ambiguous()
    return candidates.pop()


def carry(db: Connection, turn: Turn, workflow: Workflow) -> None:
    db.execute(_CARRY, {"turn_id": turn.id, "workflow_id": workflow.id})


def carry_for_client(db: Connection, turn: Turn, headers: Mapping[str, str]) -> None:
    if workflow_id := headers.get(WORKFLOW_HEADER):
        carry(db, turn, reach(db, Party(turn.subject), workflow_id))


def page(db: Connection, actor: Actor, paging: Paging, /, **filters: str | None) -> Page[Workflow]:
    given = {column: value for column, value in filters.items() if value is not None}
    own: list[ColumnElement[bool]] = [] if actor.oversees else [workflows.c.subject_id == actor.subject.id]
    listing = (actor.oversees or actor.subject.id, *given.items())
    query = _UNEXPIRED.filter_by(**given).where(*own)
    return read_page(db, query, paging, cursor=workflows.c.id, listing=listing, build=_from_row)


def delete(db: Connection, party: Party, workflow_id: str) -> None:
    db.execute(workflows.delete().where(workflows.c.id == reach(db, party, workflow_id).id))


def delete_expired(db: Connection) -> None:
    db.execute(workflows.delete().where(workflows.c.expires_at <= time.time()))


def _within_reach(db: Connection, party: Party) -> list[Workflow]:
    return [workflow for turn in party.occasions for workflow in _of_turn(db, party, turn)]


def _of_turn(db: Connection, party: Party, turn: Turn | None) -> list[Workflow]:
    assert party.session
    conversation_id = turn.conversation_id if turn else None
    place = {"conversation_id": conversation_id, "session_key": None if conversation_id else party.session.key}
    found = _OF_TURN.all(db, subject_id=party.subject.id, turn_id=turn and turn.id, **place)
    return [_from_row(row) for row in found]


def _conversation_of(party: Party, named: str | None) -> str | None:
    conversation_ids = {turn.conversation_id for turn in party.turns} or {None}
    if len(conversation_ids) > 1:
        raise _ambiguous()
    if named and named not in conversation_ids:
        raise Invalid("An agent's workflow is part of its turn's conversation. Leave out `conversation`.")
    return conversation_ids.pop()


def _unchanged(db: Connection, existing: Workflow, new: NewWorkflow) -> Workflow:
    stored = select(workflow_values.c.name, workflow_values.c.declaration).filter_by(workflow_id=existing.id)
    if {row.name: row.declaration for row in db.execute(stored)} != new.declarations:
        raise Conflict(
            f"This turn already has a workflow {new.name}, for which {existing.creator} declared other values. "
            "Declarations are fixed, so choose another name.",
            code="workflow_differs",
        )
    return existing


def _ambiguous() -> Invalid:
    return Invalid(
        f"Several turns are running in this session, and their workflows may differ. Send the turn's {CALL_ID_HEADER} "
        "header: `get_request_context().platform_headers()` returns it.",
        code="call_id_required",
    )


def _from_row(row: Row) -> Workflow:
    return as_record(Workflow, row)
