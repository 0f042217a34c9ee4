"""Agents: a name, a switch, and the rule that picks a version for each new session."""

import random
import time
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import bindparam, select

from innkeep.agents import versions
from innkeep.agents.versions import Version
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.agents import agents
from innkeep.errors import Conflict, Invalid, NotFound
from innkeep.ids import new_id
from innkeep.wire import Id, Json, validated

LATEST = "@latest"
_BY_NAME = Statement(select(agents).where(agents.c.name == bindparam("name")))


class SelectionRule(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["FixedRatio"] = "FixedRatio"
    agent_version: Id
    traffic_percentage: int = Field(ge=0, le=100)


class VersionSelector(BaseModel):
    version_selection_rules: list[SelectionRule] = [SelectionRule(agent_version=LATEST, traffic_percentage=100)]

    @model_validator(mode="after")
    def _covers_all_traffic(self) -> Self:
        if sum(rule.traffic_percentage for rule in self.version_selection_rules) != 100:
            raise ValueError("the rules' traffic_percentage values must add up to 100")
        return self


class AgentEndpoint(BaseModel):
    model_config = ConfigDict(extra="allow")

    version_selector: VersionSelector = VersionSelector()


class AgentSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent_endpoint: AgentEndpoint = AgentEndpoint()
    agent_card: Json | None = None


@dataclass(frozen=True)
class Agent:
    id: str
    name: str
    kind: str
    enabled: bool
    settings: Json

    @property
    def rules(self) -> list[SelectionRule]:
        return AgentSettings.model_validate(self.settings).agent_endpoint.version_selector.version_selection_rules

    def require_enabled(self) -> None:
        if not self.enabled:
            raise Conflict(f"The agent {self.name} is disabled. An admin can enable it.", code="agent_disabled")


def _from_row(row: Row) -> Agent:
    return as_record(Agent, row)


def find(db: Connection, name: str) -> Agent | None:
    row = _BY_NAME.first(db, name=name)
    return _from_row(row) if row else None


def get(db: Connection, name: str) -> Agent:
    if agent := find(db, name):
        return agent
    raise NotFound(f"There is no agent {name!r}. `innkeep deploy` makes one.", code="agent_not_found")


def create(db: Connection, name: str, kind: str) -> Agent:
    if find(db, name):
        raise Conflict(f"The agent {name} exists. Add a version to it instead.")
    values = {"id": new_id("agent"), "name": name, "enabled": True, "versions_issued": 0, "created_at": time.time()}
    insert = agents.insert().values(kind=kind, settings=AgentSettings().model_dump(exclude_none=True), **values)
    return _from_row(db.execute(insert.returning(agents)).one())


def describe(db: Connection, agent: Agent, *, with_secrets: bool) -> Json:
    latest = versions.latest(db, agent.id)
    state = "enabled" if agent.enabled else "disabled"
    return {
        "object": "agent",
        "id": agent.name,
        "name": agent.name,
        "state": state,
        "configuration_state": state,
        "versions": {"latest": latest and latest.to_wire(with_secrets=with_secrets)},
        **agent.settings,
    }


def page(db: Connection, paging: Paging, kind: str | None) -> Page[Agent]:
    query = select(agents)
    if kind:
        query = query.where(agents.c.kind == kind)
    return read_page(db, query, paging, cursor=agents.c.name, listing=None, build=_from_row)


def set_enabled(db: Connection, name: str, enabled: bool) -> None:
    db.execute(agents.update().where(agents.c.id == get(db, name).id).values(enabled=enabled))


def patch(db: Connection, name: str, changes: Json) -> Agent:
    agent = get(db, name)
    settings = validated(AgentSettings, _merge_patch(agent.settings, changes))
    for rule in settings.agent_endpoint.version_selector.version_selection_rules:
        if rule.agent_version != LATEST and versions.get(db, name, rule.agent_version).status == "failed":
            raise Invalid(f"Version {rule.agent_version} failed to build, so it cannot take traffic.")
    db.execute(agents.update().where(agents.c.id == agent.id).values(settings=settings.model_dump(exclude_none=True)))
    return get(db, name)


def delete(db: Connection, agent_id: str) -> None:
    db.execute(agents.delete().where(agents.c.id == agent_id))


def choose_version(db: Connection, agent: Agent, pinned: str | None) -> Version:
    """The version for a new session. While a new version builds or after it fails, the last good one serves."""
    rules = agent.rules
    number = pinned or random.choices(rules, [rule.traffic_percentage for rule in rules])[0].agent_version
    if number != LATEST:
        version: Version | None = versions.get(db, agent.name, number)
    else:
        version = versions.latest(db, agent.id, serving=True) or versions.latest(db, agent.id)
    if version is None or (version.draft and number == LATEST):
        raise Invalid(f"{agent.name} has no version that takes traffic. Deploy one that is not a draft.")
    version.require_active()
    return version


def _merge_patch(target: Any, changes: Any) -> Any:
    """RFC 7386."""
    if not isinstance(changes, dict):
        return changes
    kept = target if isinstance(target, dict) else {}
    merged = kept | {key: _merge_patch(kept.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}
