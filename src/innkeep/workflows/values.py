"""A workflow's values: anyone in it proposes, and the one writer accepts with compare-and-set."""

import time
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictInt
from sqlalchemy import ColumnElement, bindparam, func, or_, select

from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row
from innkeep.db.tables.between import proposals, workflow_values
from innkeep.errors import Conflict, Forbidden, Invalid, NotFound
from innkeep.ids import new_id
from innkeep.wire import Id, Json
from innkeep.workflows import schemas, workflows
from innkeep.workflows.workflows import Party, Workflow

MAX_PROPOSAL_BYTES = 256 << 10
MAX_UNACCEPTED = 10_000

_SLOTS = select(workflow_values).filter_by(workflow_id=bindparam("workflow_id")).order_by(workflow_values.c.name)
_SLOT = _SLOTS.filter_by(name=bindparam("name"))
_PROPOSALS = select(proposals).filter_by(workflow_id=bindparam("workflow_id"), name=bindparam("name"))
_BY_ID = _PROPOSALS.filter_by(id=bindparam("id"))
_BY_VERSION = _PROPOSALS.filter_by(version=bindparam("version"))
_UNACCEPTED = select(func.count()).where(
    proposals.c.workflow_id == bindparam("workflow_id"), proposals.c.version.is_(None)
)


class NewProposal(BaseModel):
    # An `author` or a `writer` is refused, so that nobody believes that it counts.
    model_config = ConfigDict(extra="forbid")

    value: Any
    evidence: list[Any] = Field([], max_length=100)

    def check(self, slot: "Slot") -> None:
        """This can take a while, so it belongs on a thread and outside any transaction."""
        schemas.require_small(self.model_dump(), "The proposal", MAX_PROPOSAL_BYTES)
        schemas.check_value(slot.name, slot.declaration["schema"], self.value)


class Acceptance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    proposal_id: Id
    if_version: Annotated[StrictInt, Field(ge=0)]
    """The version that the writer last read. 0 means that there was no value."""


@dataclass(frozen=True)
class Slot:
    """One named value of one workflow."""

    workflow_id: str
    name: str
    declaration: Json
    version: int

    @property
    def key(self) -> dict[str, str]:
        return {"workflow_id": self.workflow_id, "name": self.name}

    def is_written_by(self, party: Party) -> bool:
        return bool(party.name == self.declaration["writer"])

    def is_read_by(self, party: Party) -> bool:
        """The owner reads everything: it is their data."""
        return party.session is None or self.is_written_by(party) or party.name in self.declaration["readers"]


def slot(db: Connection, party: Party, workflow_id: str, name: str, *, to_change: bool = False) -> Slot:
    workflow = workflows.reach(db, party, workflow_id, to_change=to_change)
    row = db.execute(_SLOT, {"workflow_id": workflow.id, "name": name}).first()
    if row is None:
        declared = ", ".join(each.name for each in _slots(db, workflow))
        raise NotFound(f"The workflow has no value {name!r}. It has: {declared}.", code="value_not_declared")
    return Slot(*row)


def describe(db: Connection, party: Party, workflow: Workflow) -> Json:
    """Every declaration, and the accepted values that the party may read."""
    values = {
        each.name: _described(db, each) if each.is_read_by(party) else {"name": each.name, **each.declaration}
        for each in _slots(db, workflow)
    }
    return workflow.to_wire() | {"values": values}


def get(db: Connection, party: Party, workflow_id: str, name: str) -> Json:
    found = slot(db, party, workflow_id, name)
    if not found.is_read_by(party):
        message = f"{party.name} may not read {name}. The workflow's creator has to list it among the `readers`."
        raise Forbidden(message, code="not_reader")
    return _described(db, found)


def propose(db: Connection, party: Party, target: Slot, new: NewProposal) -> Json:
    """`new` has been checked against `target`, whose schema never changes."""
    if (db.scalar(_UNACCEPTED, {"workflow_id": target.workflow_id}) or 0) >= MAX_UNACCEPTED:
        raise Invalid(f"The workflow has {MAX_UNACCEPTED:,} unaccepted proposals, the limit. Start a new one.")
    turn_id = party.turns[0].id if len(party.turns) == 1 else None
    proposal = {"id": new_id("proposal"), "content": new.model_dump(), "author": party.name, "turn_id": turn_id}
    insert = proposals.insert().returning(proposals)
    return _to_wire(db.execute(insert, {**target.key, **proposal, "created_at": time.time()}).one())


def accept(db: Connection, party: Party, workflow_id: str, name: str, asked: Acceptance) -> Json:
    """A proposal is accepted once. Asking again changes nothing and gives the same answer, whatever came since."""
    target = slot(db, party, workflow_id, name, to_change=True)
    if not target.is_written_by(party):
        writer = target.declaration["writer"]
        raise Forbidden(f"Only {writer} writes {name}. {party.name} can propose a value to it.", code="not_writer")
    proposal = db.execute(_BY_ID, {**target.key, "id": asked.proposal_id}).first()
    if proposal is None:
        raise _missing(asked.proposal_id)
    if proposal.version is not None:
        return _to_wire(proposal)
    if asked.if_version != target.version:
        raise Conflict(
            f"{name} is at version {target.version}, not {asked.if_version}. Read it, and decide again.",
            code="stale_version",
            param="if_version",
            details={"version": target.version},
        )
    version = target.version + 1
    db.execute(workflow_values.update().filter_by(**target.key).values(version=version))
    accepting = proposals.update().filter_by(seq=proposal.seq).values(version=version, accepted_at=time.time())
    return _to_wire(db.execute(accepting.returning(proposals)).one())


def get_proposal(db: Connection, party: Party, workflow_id: str, proposal_id: str) -> Json:
    visible = _visible(db, party, workflows.reach(db, party, workflow_id))
    row = db.execute(select(proposals).where(proposals.c.id == proposal_id, visible)).first()
    if row is None:
        raise _missing(proposal_id)
    return _to_wire(row)


def page_of_proposals(db: Connection, party: Party, workflow_id: str, name: str | None, paging: Paging) -> Page[Json]:
    workflow = workflows.reach(db, party, workflow_id)
    query = select(proposals).where(_visible(db, party, workflow))
    if name is not None:
        query = query.filter_by(name=slot(db, party, workflow.id, name).name)
    return read_page(db, query, paging, cursor=proposals.c.id, listing=(workflow.id, party.name, name), build=_to_wire)


def _visible(db: Connection, party: Party, workflow: Workflow) -> ColumnElement[bool]:
    """An agent sees the proposals that it made, and those that are for it to judge."""
    in_workflow = proposals.c.workflow_id == workflow.id
    if party.session is None:
        return in_workflow
    written = [each.name for each in _slots(db, workflow) if each.is_written_by(party)]
    return in_workflow & or_(proposals.c.author == party.name, proposals.c.name.in_(written))


def _slots(db: Connection, workflow: Workflow) -> list[Slot]:
    return [Slot(*row) for row in db.execute(_SLOTS, {"workflow_id": workflow.id})]


def _described(db: Connection, described: Slot) -> Json:
    row = db.execute(_BY_VERSION, {**described.key, "version": described.version}).first()
    accepted = _to_wire(row) if row else None
    return {"name": described.name, **described.declaration, "version": described.version, "accepted": accepted}


def _to_wire(row: Row) -> Json:
    columns = ("id", "workflow_id", "name", "author", "turn_id", "created_at", "version", "accepted_at")
    return {"object": "workflow.proposal", **{name: row._mapping[name] for name in columns}, **row.content}


def _missing(proposal_id: str) -> NotFound:
    return NotFound(f"The proposal {proposal_id} does not exist here.", code="proposal_not_found")
