from typing import Annotated

from fastapi import Query, Response

from innkeep.agents import registry
from innkeep.api.public.versions import deploy
from innkeep.api.routing import ADMIN_ONLY, Call, JsonResponse, Router, no_content
from innkeep.db import Connection
from innkeep.db.paging import Paging
from innkeep.wire import Json

router = Router("Agents", "/agents")


class AgentListing(Paging):
    kind: str | None = None


@router.get("")
async def list_agents(call: Call, listing: Annotated[AgentListing, Query()]) -> Response:
    def read(db: Connection) -> Json:
        page = registry.page(db, listing, listing.kind)
        return page.to_wire(lambda agent: registry.describe(db, agent, with_secrets=call.actor.oversees))

    return JsonResponse(await call.database.read(read))


@router.post("", dependencies=ADMIN_ONLY)
async def create_agent(call: Call) -> Response:
    """As for a version, with the name in the header `x-ms-agent-name` or as `name` beside the definition."""
    version = await deploy(call, call.headers.get("x-ms-agent-name"), must_be_new=True)
    return await get_agent(call, version.agent_name)


@router.post("/{agent}:enable", dependencies=ADMIN_ONLY, status_code=204)
async def enable_agent(call: Call, agent: str) -> Response:
    await call.database.write(registry.set_enabled, agent, True)
    return no_content()


@router.post("/{agent}:disable", dependencies=ADMIN_ONLY, status_code=204)
async def disable_agent(call: Call, agent: str) -> Response:
    """Running turns finish; new turns and sessions are refused."""
    await call.database.write(registry.set_enabled, agent, False)
    return no_content()


@router.get("/{agent}")
async def get_agent(call: Call, agent: str) -> Response:
    def read(db: Connection) -> Json:
        return registry.describe(db, registry.get(db, agent), with_secrets=call.actor.oversees)

    return JsonResponse(await call.database.read(read))


@router.post("/{agent}", dependencies=ADMIN_ONLY)
async def update_agent(call: Call, agent: str) -> Response:
    """Add a version, and answer with the agent."""
    await call.database.read(registry.get, agent)
    await deploy(call, agent)
    return await get_agent(call, agent)


@router.patch("/{agent}", dependencies=ADMIN_ONLY)
async def patch_agent(call: Call, agent: str, changes: Json) -> Response:
    """A merge patch of `agent_endpoint`, which holds the version selector, and of `agent_card`."""
    await call.database.write(registry.patch, agent, changes)
    return await get_agent(call, agent)


@router.delete("/{agent}", dependencies=ADMIN_ONLY)
async def delete_agent(call: Call, agent: str, force: bool = False) -> Response:
    """Its sessions, their files and its state stores go too. Users keep their conversations."""
    await call.services.retirement.delete(agent, None, force=force)
    return JsonResponse({"object": "agent.deleted", "name": agent, "deleted": True})
