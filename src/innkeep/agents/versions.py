"""Versions: immutable once made, apart from the outcome of their build and how their sessions start."""

import time
from dataclasses import asdict, dataclass
from functools import cached_property
from threading import Lock
from typing import Literal

from cachetools import LRUCache, cached
from sqlalchemy import bindparam, select

from innkeep.agents.definition import HostedDefinition, VersionRequest
from innkeep.agents.prompt_definition import PromptDefinition
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.agents import agents, versions
from innkeep.errors import Invalid, NotFound
from innkeep.ids import new_id
from innkeep.sandbox.interface import UNTRIED, StartMode
from innkeep.wire import Json

MAX_VERSIONS = 1000
_BY_ID = Statement(select(versions).where(versions.c.id == bindparam("id")))


@dataclass(frozen=True)
class Version:
    id: str
    agent_id: str
    agent_name: str
    number: str
    status: Literal["creating", "active", "failed"]
    draft: bool
    definition: Json
    metadata: dict[str, str]
    description: str | None
    created_at: float
    error: Json | None = None
    start_mode: Json | None = None
    image_digest: str | None = None

    @cached_property
    def hosted(self) -> HostedDefinition:
        return HostedDefinition.model_validate(self.definition)

    @cached_property
    def prompt(self) -> PromptDefinition:
        return PromptDefinition.model_validate(self.definition)

    @property
    def image(self) -> str | None:
        """The image's name, with its digest once that is pinned."""
        if not (container := self.hosted.container_configuration):
            return None
        return f"{container.image.partition('@')[0]}@{self.image_digest}" if self.image_digest else container.image

    @property
    def starts(self) -> StartMode:
        """It changes, so `of_session` may have an old one."""
        return StartMode(**self.start_mode) if self.start_mode else UNTRIED

    @property
    def reference(self) -> Json:
        return {"type": "agent_reference", "name": self.agent_name, "version": self.number}

    @property
    def shares_sessions(self) -> bool:
        return self.metadata.get("session_sharing") == "shared"

    @property
    def needs_vm(self) -> bool:
        return self.metadata.get("isolation") == "vm"

    def listed(self, key: str) -> list[str]:
        """A comma-separated list in the metadata."""
        return [entry.strip() for entry in self.metadata.get(key, "").split(",") if entry.strip()]

    def require_active(self) -> None:
        name = f"Version {self.number} of {self.agent_name}"
        if self.status == "creating":
            raise Invalid(f"{name} is still being built. Wait until its status is active.", code="bad_request")
        if self.status == "failed":
            raise Invalid(f"{name} failed to build. Read its `error`, and deploy a fix.", code="bad_request")

    def to_wire(self, *, with_secrets: bool) -> Json:
        """Variables often hold secrets, and a build log may repeat them."""
        hidden = () if with_secrets else ("environment_variables",)
        error = self.error and (self.error if with_secrets else {**self.error, "message": "The build failed."})
        return {
            "object": "agent.version",
            "id": f"{self.agent_name}:{self.number}",
            "name": self.agent_name,
            "version": self.number,
            "status": self.status,
            "draft": self.draft,
            "definition": {key: value for key, value in self.definition.items() if key not in hidden},
            "metadata": self.metadata,
            "description": self.description,
            "created_at": int(self.created_at),
            **({"error": error} if error else {}),
            **({"session_start": self.start_mode} if self.start_mode else {}),
            **({"image_digest": self.image_digest} if self.image_digest else {}),
        }


def from_row(row: Row) -> Version:
    return as_record(Version, row)


def by_id(db: Connection, version_id: str) -> Version | None:
    row = _BY_ID.first(db, id=version_id)
    return from_row(row) if row else None


@cached(LRUCache(128), key=lambda _, version_id: version_id, lock=Lock())
def of_session(db: Connection, version_id: str) -> Version:
    """What a session runs. All that it takes from its version was fixed before it was made, so that is read once."""
    version = by_id(db, version_id)
    assert version, "a version cannot be deleted before its sessions"
    return version


def get(db: Connection, agent_name: str, number: str) -> Version:
    this_agent = select(agents.c.id).where(agents.c.name == agent_name).scalar_subquery()
    row = db.execute(select(versions).where(versions.c.agent_id == this_agent, versions.c.number == number)).first()
    if row is None:
        raise NotFound(f"There is no version {number!r} of an agent {agent_name!r}. List the versions to find one.")
    return from_row(row)


def latest(db: Connection, agent_id: str, *, serving: bool = False) -> Version | None:
    """The newest version, or the newest that is `serving`: built, and no draft."""
    query = select(versions).where(versions.c.agent_id == agent_id).order_by(versions.c.seq.desc()).limit(1)
    if serving:
        query = query.where(versions.c.status == "active", ~versions.c.draft)
    row = db.execute(query).first()
    return from_row(row) if row else None


def page(db: Connection, agent_id: str, paging: Paging, *, include_drafts: bool) -> Page[Version]:
    query = select(versions).where(versions.c.agent_id == agent_id)
    if not include_drafts:
        query = query.where(~versions.c.draft)
    # A cursor may be a version's number or its id, NAME:NUMBER.
    numbers = {side: getattr(paging, side).rpartition(":")[2] for side in ("after", "before") if getattr(paging, side)}
    paging = paging.model_copy(update=numbers)
    return read_page(db, query, paging, cursor=versions.c.number, listing=agent_id, build=from_row)


def ids(db: Connection, agent_id: str | None = None) -> list[str]:
    query = select(versions.c.id)
    return list(db.scalars(query.where(versions.c.agent_id == agent_id) if agent_id else query))


def unbuilt(db: Connection) -> list[Version]:
    return [from_row(row) for row in db.execute(select(versions).where(versions.c.status == "creating"))]


def active(db: Connection) -> list[Version]:
    """The hosted ones, newest first."""
    query = select(versions).where(versions.c.status == "active", versions.c.start_mode.is_not(None))
    return [from_row(row) for row in db.execute(query.order_by(versions.c.seq.desc()))]


def add(
    db: Connection,
    agent_id: str,
    agent_name: str,
    request: VersionRequest,
    version_id: str | None,
    outdated: str | None = None,
) -> Version:
    """Make the next version, unless the latest already is what `request` asks for, and is not the one `outdated`."""
    content = {
        "definition": request.definition.model_dump(mode="json", exclude_none=True),
        "metadata": request.metadata or {},
        "description": request.description,
        "draft": bool(request.draft),
    }
    newest = latest(db, agent_id)
    is_same = newest and all(getattr(newest, key) == content[key] for key in content)
    if newest and is_same and newest.status != "failed" and newest.id != outdated:
        return newest
    if len(ids(db, agent_id)) >= MAX_VERSIONS:
        raise Invalid(f"{agent_name} has {MAX_VERSIONS} versions, the limit. Delete some.", code="UserError")
    issue = agents.update().where(agents.c.id == agent_id).values(versions_issued=agents.c.versions_issued + 1)
    number = str(db.scalar(issue.returning(agents.c.versions_issued)))
    names = {"id": version_id or new_id("version"), "agent_id": agent_id, "agent_name": agent_name, "number": number}
    status = "creating" if request.definition.kind == "hosted" else "active"
    insert = versions.insert().values(status=status, created_at=time.time(), **names, **content)
    return from_row(db.execute(insert.returning(versions)).one())


def pin_digest(db: Connection, version_id: str, digest: str) -> str:
    """The first digest stands for the version's life."""
    digest = db.scalar(select(versions.c.image_digest).filter_by(id=version_id)) or digest
    db.execute(versions.update().filter_by(id=version_id).values(image_digest=digest))
    return digest


def activate(db: Connection, version_id: str, start_mode: StartMode) -> None:
    db.execute(
        versions.update().where(versions.c.id == version_id).values(status="active", start_mode=asdict(start_mode))
    )


def start_differs(db: Connection, version_id: str, start_mode: StartMode) -> bool:
    version = by_id(db, version_id)
    return version is not None and version.starts != start_mode


def set_start_mode(db: Connection, version_id: str, start_mode: StartMode) -> None:
    db.execute(versions.update().filter_by(id=version_id).values(start_mode=asdict(start_mode)))


def fail(db: Connection, version_id: str, code: str, message: str) -> None:
    error = {"code": code, "message": message}
    db.execute(versions.update().where(versions.c.id == version_id).values(status="failed", error=error))


def delete(db: Connection, version_id: str) -> None:
    db.execute(versions.delete().where(versions.c.id == version_id))
