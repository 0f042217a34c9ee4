"""Marks each attempt at a background turn in its home, then waits there for a file named `go`."""

import asyncio
import os
from pathlib import Path

from azure.ai.agentserver.responses import ResponsesAgentServerHost, ResponsesServerOptions, TextResponse

app = ResponsesAgentServerHost(options=ResponsesServerOptions(resilient_background=True))


@app.response_handler
async def respond(request, context, cancelled):
    async def work():
        home = Path.home()
        (home / f"attempt-{len(list(home.glob('attempt-*'))) + 1}").touch()
        while not (home / "go").exists():
            if (home / "crash").exists():
                (home / "crash").unlink()
                os._exit(9)
            if context.shutdown.is_set():
                await asyncio.sleep(2)  # the SDK tells its handlers before its tasks, and fails one that exits between
                await context.exit_for_recovery()
            await asyncio.sleep(0.05)
        yield f"done, recovered: {context.is_recovery}"

    return TextResponse(context, request, text=work())


if __name__ == "__main__":
    app.run()
