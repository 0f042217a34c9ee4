"""A Foundry hosted agent that keeps notes. It needs no model, and knows nothing of users: the server does that."""

from asyncio import Event
from pathlib import Path
from typing import Any

from azure.ai.agentserver.responses import ResponseContext, ResponsesAgentServerHost, TextResponse

app = ResponsesAgentServerHost()


@app.response_handler
async def take_note(request: Any, context: ResponseContext, cancelled: Event) -> TextResponse:
    notes = Path.home() / "notes.txt"
    message = await context.get_input_text()
    with notes.open("a", encoding="utf-8") as file:
        print(message, file=file)

    saved = notes.read_text(encoding="utf-8").splitlines()
    history = await context.get_history()
    return TextResponse(context, request, text=f"Notes: {'; '.join(saved)}. Earlier messages: {len(history)}.")


if __name__ == "__main__":
    app.run()
