"""A specialist. It is told a destination and some preferences, and proposes an itinerary."""

import os
from asyncio import Event
from typing import Any

from agent_framework import Agent
from agent_framework.foundry import FoundryChatClient
from azure.ai.agentserver.responses import ResponseContext, ResponsesAgentServerHost, TextResponse
from azure.identity import DefaultAzureCredential
from contracts import ITINERARY, Brief, Itinerary, Proposed
from witness import Witness, note

from innkeep.kit import NotWriter, Workflow

INSTRUCTIONS = "Plan three days at the destination, to suit the preferences. Write one short line a day, and no more."
CENTS_A_DAY = 21_000

app = ResponsesAgentServerHost()
app.add_middleware(Witness)


@app.response_handler
async def plan(request: Any, context: ResponseContext, cancelled: Event) -> TextResponse:
    note(history=list(await context.get_history()))
    brief = Brief.model_validate_json(await context.get_input_text())
    client = FoundryChatClient(model=os.environ["MODEL"], credential=DefaultAzureCredential())
    answer = await Agent(client=client, instructions=INSTRUCTIONS).run(brief.model_dump_json())
    days = [line.strip()[:200] for line in answer.text.splitlines() if line.strip()][:3]
    offer_id = f"{brief.destination.lower()}-{len(days)}-days"
    draft = Itinerary(destination=brief.destination, days=days, offer_id=offer_id, total_cents=CENTS_A_DAY * len(days))

    trip = await Workflow.current()
    proposal = await trip.propose(ITINERARY, draft, evidence=[{"source": "price list", "cents_a_day": CENTS_A_DAY}])
    try:
        await trip.accept(proposal, if_version=0)  # only to show that the server does not let it
    except NotWriter as refusal:
        note(refused=str(refusal))
    return TextResponse(context, request, text=Proposed(proposal_id=proposal.id).model_dump_json())


if __name__ == "__main__":
    app.run()
