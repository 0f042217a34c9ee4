"""Stock clients that always act as one caller, and for one of its users if there is one."""

import ssl
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
from azure.ai.projects import AIProjectClient
from azure.core.credentials import AccessToken
from openai import DefaultHttpxClient, OpenAI
from openai.types.responses import Response

from innkeep.identity.subjects import USER_HEADER


class KeyCredential:
    """An API key in the shape of an Azure credential."""

    def __init__(self, key: str) -> None:
        self.key = key

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return AccessToken(self.key, int(time.time()) + 3600)


class AsyncKeyCredential:
    """The same, for async clients such as Agent Framework's."""

    def __init__(self, key: str) -> None:
        self.key = key

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return KeyCredential(self.key).get_token()


class Guest:
    """No client here repeats a request, so a test sees each answer as it came."""

    def __init__(self, endpoint: str, ca: Path, key: str, user: str | None, cleanup: ExitStack) -> None:
        self.key, self.name = key, user
        self.headers = {USER_HEADER: user} if user is not None else {}
        self._endpoint, self._ca, self._cleanup = endpoint, ca, cleanup

    @cached_property
    def project(self) -> AIProjectClient:
        options: dict[str, Any] = {"headers": dict(self.headers), "connection_verify": str(self._ca), "retry_total": 0}
        return self._cleanup.enter_context(AIProjectClient(self._endpoint, KeyCredential(self.key), **options))

    @cached_property
    def http(self) -> httpx.Client:
        """For what no stock client covers. Paths are relative to the project endpoint."""
        headers = {"authorization": f"Bearer {self.key}", **self.headers}
        client = httpx.Client(base_url=self._endpoint, headers=headers, verify=self._tls, timeout=300, trust_env=False)
        return self._cleanup.enter_context(client)

    def openai(self, agent: str | None = None) -> OpenAI:
        """Bound to `agent`, or to the project's /openai/v1."""
        return self.project.get_openai_client(
            agent_name=agent, http_client=self._transport, default_headers=self.headers, max_retries=0
        )

    def say(self, agent: str, text: str, *, session: str | None = None, **options: Any) -> Response:
        """One turn. `options` are those of `responses.create`."""
        body = {**options.pop("extra_body", {}), **({"agent_session_id": session} if session else {})}
        response: Response = self.openai(agent).responses.create(input=text, extra_body=body, **options)
        return response

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._ca)

    @cached_property
    def _transport(self) -> DefaultHttpxClient:
        return self._cleanup.enter_context(DefaultHttpxClient(verify=self._tls, trust_env=False))
