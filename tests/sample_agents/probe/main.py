"""Runs each turn's input as Python, as an agent with a code tool would for a user who has talked it round.

The reply is JSON: the variable `result`, with the user, the session and the history that the agent was given.
The code may `await`, and has `home`, `os`, `Path`, `asyncio`, `context`, `cancelled`, `call_id` and `platform`.
Code that sets `pieces` to an async generator of text streams that instead.
"""

import ast
import asyncio
import inspect
import json
import os
from pathlib import Path

import aiohttp
from azure.ai.agentserver.core import get_request_context
from azure.ai.agentserver.responses import ResponsesAgentServerHost, TextResponse

app = ResponsesAgentServerHost()


async def platform(method, path, body=None, *, call_id=..., headers=None):
    """Call the project endpoint as this sandbox. Returns the status and the JSON, or the text, of the answer."""
    call_id = get_request_context().call_id if call_id is ... else call_id
    sent = {"authorization": f"Bearer {os.environ['IDENTITY_HEADER']}"}
    sent |= ({"x-agent-foundry-call-id": call_id} if call_id else {}) | (headers or {})
    async with aiohttp.request(
        method, os.environ["FOUNDRY_PROJECT_ENDPOINT"] + path, json=body, headers=sent
    ) as answer:
        return answer.status, await (answer.json() if answer.content_type == "application/json" else answer.text())


@app.response_handler
async def respond(request, context, cancelled):
    caller = get_request_context()
    scope = {"home": Path.home(), "os": os, "Path": Path, "asyncio": asyncio, "platform": platform}
    scope |= {"context": context, "cancelled": cancelled, "call_id": caller.call_id, "result": None}
    try:
        code = compile(await context.get_input_text(), "<turn>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            await eval(code, scope)
        else:
            await asyncio.to_thread(exec, code, scope)
    except Exception as error:
        scope["result"] = f"raised {type(error).__name__}"
        print(repr(error))
    if "pieces" in scope:
        return TextResponse(context, request, text=scope["pieces"])
    seen = {"user": caller.user_id, "session": caller.session_id, "history": list(await context.get_history())}
    return TextResponse(context, request, text=json.dumps({"result": scope["result"], **seen}, default=str))


if __name__ == "__main__":
    app.run()
