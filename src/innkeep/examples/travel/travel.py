"""The orchestrator. Its model hears everything; its code decides what each specialist is told, and what is accepted."""

import os
from datetime import timedelta
from typing import Literal

from agent_framework import Agent
from agent_framework.foundry import FoundryChatClient
from agent_framework_foundry_hosting import ResponsesHostServer
from azure.identity import DefaultAzureCredential
from contracts import ITINERARY, PAYMENT, Brief, Proposed, Purchase
from witness import Witness

from innkeep.kit import Delegate, InnkeepError, Memories, Workflow
from innkeep.kit.framework import MemoryProvider

INSTRUCTIONS = """You are a travel agent. Use your tools, and answer in a sentence or two.
Remember what travellers ask you to, and correct or forget it when they say so.
Whatever is not a preference about transport, lodging or food has the topic `personal`."""
Topic = Literal["transport", "lodging", "food", "personal"]
FOR_SPECIALISTS = ("transport:", "lodging:", "food:")

memories = Memories("travel-preferences")
memory = MemoryProvider(memories, approve=lambda remembered: remembered.content.startswith(FOR_SPECIALISTS))
draft_itinerary = Delegate("itinerary", takes=Brief, returns=Proposed)
draft_payment = Delegate("payment", takes=Purchase, returns=Proposed)


async def this_trip() -> Workflow:
    return await Workflow.open("trip", [ITINERARY, PAYMENT], ttl=timedelta(days=7))


async def remember(topic: Topic, fact: str) -> str:
    """Remember one fact about the traveller."""
    try:
        await memories.remember(f"{topic}: {fact}")
    except InnkeepError as refusal:
        return str(refusal)
    return "Remembered."


async def correct(memory_id: str, topic: Topic, fact: str) -> str:
    """Replace a remembered fact."""
    await memories.correct(memory_id, f"{topic}: {fact}")
    return "Corrected."


async def forget(memory_id: str) -> str:
    """Forget a remembered fact."""
    await memories.forget(memory_id)
    return "Forgotten."


async def plan_trip(destination: str, budget_euros: int) -> str:
    """Have a trip planned to a city, given by its name alone."""
    trip = await this_trip()
    before = await trip.get(ITINERARY)
    brief = Brief(destination=destination, preferences=(await memory.approved())[:10])
    proposal = await trip.proposal(ITINERARY, (await draft_itinerary(brief, workflow=trip)).proposal_id)
    euros = proposal.value.total_cents / 100
    if euros > budget_euros:
        return f"The offer of {euros:.0f} euros is over the budget, so I have not accepted it."
    await trip.accept(proposal, if_version=before.version if before else 0)
    return f"{destination} for {euros:.0f} euros: {'; '.join(proposal.value.days)}."


async def pay(card_ending: str) -> str:
    """Pay for the planned trip, given the last four digits of the traveller's card."""
    trip = await this_trip()
    planned, before = await trip.get(ITINERARY), await trip.get(PAYMENT)
    if planned is None:
        return "There is no trip to pay for yet."
    # The price comes from the accepted itinerary, never from the model.
    offer = planned.value
    purchase = Purchase(offer_id=offer.offer_id, total_cents=offer.total_cents, card_ending=card_ending)
    proposal = await trip.proposal(PAYMENT, (await draft_payment(purchase, workflow=trip)).proposal_id)
    if not purchase.model_dump().items() <= proposal.value.model_dump().items():
        return "The payment does not match the purchase, so I have not accepted it."
    paid = await trip.accept(proposal, if_version=before.version if before else 0)
    return f"Paid, with reference {paid.value.reference}."


def main() -> None:
    client = FoundryChatClient(model=os.environ["MODEL"], credential=DefaultAzureCredential())
    tools = [remember, correct, forget, plan_trip, pay]
    app = ResponsesHostServer(Agent(client=client, instructions=INSTRUCTIONS, tools=tools, context_providers=[memory]))
    app.add_middleware(Witness)
    app.run()


if __name__ == "__main__":
    main()
