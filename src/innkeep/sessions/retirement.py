"""Deleting an agent or a version, together with the sessions that depend on it."""

from innkeep.agents import registry, versions
from innkeep.agents.deployer import Deployer
from innkeep.db import Connection, Database
from innkeep.errors import Conflict
from innkeep.sessions import records
from innkeep.sessions.service import Sessions


class Retirement:
    def __init__(self, database: Database, sessions: Sessions, deployer: Deployer) -> None:
        self._database, self._sessions, self._deployer = database, sessions, deployer

    async def delete(self, agent_name: str, number: str | None, *, force: bool) -> None:
        """Delete one version, or with no `number` the whole agent. An agent goes with its last version."""
        version_ids, session_keys = await self._database.write(_delete, agent_name, number, force)
        await self._sessions.remove(session_keys)
        for version_id in version_ids:
            await self._deployer.forget(version_id)


def _delete(db: Connection, agent_name: str, number: str | None, force: bool) -> tuple[list[str], list[str]]:
    agent = registry.get(db, agent_name)
    every_version = versions.ids(db, agent.id)
    doomed = every_version if number is None else [versions.get(db, agent_name, number).id]
    if not force and records.any_active(db, doomed):
        raise Conflict(f"{agent_name} has active sessions there. Stop them first, or delete with force=true.")
    if doomed != every_version and any(rule.agent_version == number for rule in agent.rules):
        raise Conflict(f"The version selector of {agent_name} names version {number}. Change the selector first.")
    session_keys = records.discard_of_versions(db, doomed)
    if doomed == every_version:
        registry.delete(db, agent.id)
    else:
        versions.delete(db, doomed[0])
    return doomed, session_keys
