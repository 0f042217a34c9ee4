"""Calls `echo` as often as its input says, with the same lean client as the harness, and answers with the times."""

import asyncio
import http.client
import json
import os
import time
from contextlib import closing
from urllib.parse import urlsplit

from azure.ai.agentserver.responses import ResponsesAgentServerHost, TextResponse

app = ResponsesAgentServerHost()


def time_calls(count):
    endpoint = urlsplit(os.environ["FOUNDRY_PROJECT_ENDPOINT"])
    path = f"{endpoint.path}/agents/echo/endpoint/protocols/openai/responses"
    headers = {"authorization": f"Bearer {os.environ['IDENTITY_HEADER']}", "content-type": "application/json"}
    times = []
    with closing(http.client.HTTPSConnection(endpoint.netloc)) as connection:
        connection.connect()
        for _ in range(count):
            began = time.perf_counter()
            connection.request("POST", path, json.dumps({"input": "Again"}).encode(), headers)
            response = json.loads(connection.getresponse().read())
            times.append(time.perf_counter() - began)
            if response.get("status") != "completed":
                raise RuntimeError(response)
    return times


@app.response_handler
async def answer(request, context, cancelled):
    times = await asyncio.to_thread(time_calls, int(await context.get_input_text()))
    return TextResponse(context, request, text=json.dumps(times))


if __name__ == "__main__":
    app.run(host="127.0.0.1")
