"""An Invocations agent that counts the words it has been sent in this session."""

from pathlib import Path

from azure.ai.agentserver.invocations import InvocationAgentServerHost
from starlette.responses import JSONResponse

app = InvocationAgentServerHost()


@app.invoke_handler
async def count_words(request):
    words = (await request.json())["message"].split()
    log = Path.home() / "words.txt"
    with log.open("a", encoding="utf-8") as file:
        file.writelines(f"{word}\n" for word in words)
    return JSONResponse({"words": len(words), "in_session": len(log.read_text(encoding="utf-8").split())})


if __name__ == "__main__":
    app.run()
