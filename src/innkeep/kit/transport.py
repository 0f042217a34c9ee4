"""Requests to the project endpoint: as the sandbox, or as one end user."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote

from .errors import InnkeepError, from_answer

if TYPE_CHECKING:
    import aiohttp

Json = dict[str, Any]
WORKFLOW_HEADER = "x-innkeep-workflow-id"


class Transport(Protocol):
    async def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}) -> Any:
        """The answer's JSON. `path` is relative to the project endpoint, and a refusal is an InnkeepError."""


class Sandbox:
    """Acts for the user of the running turn, so one instance may serve every turn of a shared session."""

    async def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}) -> Any:
        if os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT") != "innkeep":
            raise InnkeepError("This works only in an Innkeep sandbox. An application starts from `App.user(...)`.")
        sent = {**headers, "authorization": f"Bearer {os.environ['IDENTITY_HEADER']}"}
        # Without the SDK there is no call id, which a private session does not need.
        sent |= context.platform_headers() if (context := request_context()) else {}
        async with new_client() as client:
            return await exchange(client, method, os.environ["FOUNDRY_PROJECT_ENDPOINT"] + path, body, sent)


SANDBOX = Sandbox()


def request_context() -> Any:
    """The AgentServer SDK's account of the running turn, or None in an agent that does not use the SDK."""
    try:
        from azure.ai.agentserver.core import get_request_context
    except ModuleNotFoundError:
        return None
    return get_request_context()


def new_client(**connector: Any) -> "aiohttp.ClientSession":
    import aiohttp

    # The server limits how long a turn takes. A cookie would pass from one user's request to the next's.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **connector),
        timeout=aiohttp.ClientTimeout(connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def exchange(
    client: "aiohttp.ClientSession", method: str, url: str, body: Any, headers: Mapping[str, str]
) -> Any:
    async with client.request(method, url, json=body, headers=headers, allow_redirects=False) as answer:
        content = await (answer.json() if answer.content_type == "application/json" else answer.text())
    if answer.status >= 300:
        raise from_answer(answer.status, content)
    return content


def route(template: str, *names: str) -> str:
    """Fill the template's `{}` so that no name can change which route it is."""
    if any(name in ("", ".", "..") for name in names):
        raise InnkeepError(f"A name or id in {template} is empty, or only dots.")
    return template.format(*(quote(name, safe="") for name in names))
