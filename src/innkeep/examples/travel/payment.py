"""A specialist with no model. It is told a purchase, and proposes a payment. It charges nothing."""

import secrets
from asyncio import Event
from typing import Any

from azure.ai.agentserver.responses import ResponseContext, ResponsesAgentServerHost, TextResponse
from contracts import PAYMENT, Payment, Proposed, Purchase
from witness import Witness, note

from innkeep.kit import Workflow

app = ResponsesAgentServerHost()
app.add_middleware(Witness)


@app.response_handler
async def pay(request: Any, context: ResponseContext, cancelled: Event) -> TextResponse:
    note(history=list(await context.get_history()))
    purchase = Purchase.model_validate_json(await context.get_input_text())
    payment = Payment(**purchase.model_dump(), reference=f"PAY-{secrets.token_hex(3).upper()}")
    trip = await Workflow.current()
    proposal = await trip.propose(PAYMENT, payment, evidence=[{"source": "pretend bank", "authorised": True}])
    return TextResponse(context, request, text=Proposed(proposal_id=proposal.id).model_dump_json())


if __name__ == "__main__":
    app.run()
