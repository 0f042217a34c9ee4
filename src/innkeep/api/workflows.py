"""Workflow state. Callers and sandboxes use the same routes; the credential says who is asking."""

import asyncio
from typing import Annotated

from fastapi import Query, Response

from innkeep.api.routing import STORES_NOTHING, Call, JsonResponse, Router
from innkeep.db.paging import Paging
from innkeep.sessions.live import CALL_ID_HEADER
from innkeep.wire import Id
from innkeep.workflows import values, workflows
from innkeep.workflows.values import Acceptance, NewProposal
from innkeep.workflows.workflows import NewWorkflow, Party, Workflow

router = Router("Workflows", "/workflows")
callers_router = Router("Workflows", "/workflows")


class WorkflowListing(Paging):
    conversation_id: Id | None = None
    subject_id: Id | None = None


class ProposalListing(Paging):
    name: Id | None = None


def _party(call: Call) -> Party:
    if live := call.sandbox:
        return Party(call.subject, live.session, live.running_turns(call.headers.get(CALL_ID_HEADER)))
    return Party.of(call.actor)


@router.post("")
async def create_workflow(call: Call, new: NewWorkflow) -> Response:
    """The values' schemas, writers and readers are fixed from here on."""
    if call.sandbox is None:
        call.actor.require_user()
    party = _party(call)
    await asyncio.to_thread(new.check)
    return JsonResponse(
        await call.database.write(lambda db: values.describe(db, party, workflows.create(db, party, new)))
    )


@callers_router.get("")
async def list_workflows(call: Call, listing: Annotated[WorkflowListing, Query()]) -> Response:
    filters = listing.model_dump(exclude=set(Paging.model_fields))
    page = await call.database.read(workflows.page, call.actor, listing, **filters)
    return JsonResponse(page.to_wire(Workflow.to_wire))


@router.get("/{workflow_id}")
async def get_workflow(call: Call, workflow_id: str) -> Response:
    party = _party(call)
    return JsonResponse(
        await call.database.read(lambda db: values.describe(db, party, workflows.reach(db, party, workflow_id)))
    )


@callers_router.delete("/{workflow_id}")
async def delete_workflow(call: Call, workflow_id: str) -> Response:
    await call.database.write(workflows.delete, _party(call), workflow_id)
    return JsonResponse({"id": workflow_id, "object": "workflow.deleted", "deleted": True})


@router.get("/{workflow_id}/values/{name}")
async def get_value(call: Call, workflow_id: str, name: str) -> Response:
    return JsonResponse(await call.database.read(values.get, _party(call), workflow_id, name))


@router.post("/{workflow_id}/values/{name}:propose")
async def propose_value(call: Call, workflow_id: str, name: str, new: NewProposal) -> Response:
    party = _party(call)
    slot = await call.database.read(values.slot, party, workflow_id, name, to_change=True)
    await asyncio.to_thread(new.check, slot)
    return JsonResponse(await call.database.write(values.propose, party, slot, new))


@router.post("/{workflow_id}/values/{name}:accept", dependencies=STORES_NOTHING)
async def accept_proposal(call: Call, workflow_id: str, name: str, acceptance: Acceptance) -> Response:
    """For the value's writer. Repeating an accept that succeeded changes nothing."""
    return JsonResponse(await call.database.write(values.accept, _party(call), workflow_id, name, acceptance))


@router.get("/{workflow_id}/proposals")
async def list_proposals(call: Call, workflow_id: str, listing: Annotated[ProposalListing, Query()]) -> Response:
    page = await call.database.read(values.page_of_proposals, _party(call), workflow_id, listing.name, listing)
    return JsonResponse(page.to_wire(dict))


@router.get("/{workflow_id}/proposals/{proposal_id}")
async def get_proposal(call: Call, workflow_id: str, proposal_id: str) -> Response:
    return JsonResponse(await call.database.read(values.get_proposal, _party(call), workflow_id, proposal_id))
