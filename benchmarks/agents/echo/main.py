"""A model-free agent: it reads its history, and says how long that is."""

from azure.ai.agentserver.responses import ResponsesAgentServerHost, TextResponse

app = ResponsesAgentServerHost()


@app.response_handler
async def answer(request, context, cancelled):
    history = await context.get_history()
    return TextResponse(context, request, text=f"{len(history)}: {await context.get_input_text()}")


if __name__ == "__main__":
    app.run(host="127.0.0.1")
