"""An Invocations agent that counts its session's calls, and tells what it was sent."""

import asyncio
import os
from pathlib import Path

from azure.ai.agentserver.invocations import InvocationAgentServerHost
from starlette.responses import HTMLResponse, JSONResponse, StreamingResponse

app = InvocationAgentServerHost(openapi_spec={"openapi": "3.1.0", "info": {"title": "counter", "version": "1"}})


async def events(then_die):
    yield "data: one\n\n"
    if then_die:
        await asyncio.sleep(0.2)
        os._exit(1)
    yield "data: two\n\n"


@app.invoke_handler
async def invoke(request):
    with (Path.home() / "calls").open("a") as calls:
        calls.write(".")
        count = calls.tell()
    match request.query_params.get("as"):
        case "events" | "broken-events" as form:
            return StreamingResponse(events(form == "broken-events"), media_type="text/event-stream")
        case "page":
            return HTMLResponse("<script>1</script>", 418, {"set-cookie": "a=b", "x-own": "kept"})
    return JSONResponse({"count": count, "body": (await request.body()).hex(), "headers": dict(request.headers)})


@app.get_invocation_handler
async def status(request):
    return JSONResponse({"id": request.state.invocation_id})


if __name__ == "__main__":
    app.run()
