"""What the server asks of Kubernetes, in one namespace. deploy/base/rbac.yaml allows these and no more."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal

import aiohttp
from kubernetes_asyncio import client, config

from innkeep.sandbox.interface import SandboxError
from innkeep.wire import Json

Kind = Literal["pod", "persistent_volume_claim", "config_map"]
CLAIM: Kind = "persistent_volume_claim"
_REQUEST_SECONDS = 30
_PAGE_ITEMS = 500


class Api:
    def __init__(self, connection: client.ApiClient, namespace: str) -> None:
        self._connection, self._core, self.namespace = connection, client.CoreV1Api(connection), namespace

    @classmethod
    async def connect(cls, kubeconfig: Path | None, namespace: str) -> "Api":
        configuration = client.Configuration()
        try:
            if kubeconfig:
                await config.load_kube_config(str(kubeconfig), client_configuration=configuration, persist_config=False)
            else:
                config.load_incluster_config(configuration)
        except (config.ConfigException, OSError) as error:
            raise SandboxError(
                f"No credentials for Kubernetes ({error}). Run the server in a pod, or set --kubernetes-config."
            ) from None
        return cls(client.ApiClient(configuration), namespace)

    @property
    def url(self) -> str:
        return str(self._connection.configuration.host)

    async def close(self) -> None:
        await self._connection.close()

    async def create(self, kind: Kind, body: Json) -> Json | None:
        """None if the name is taken."""
        return await self._json(f"create_namespaced_{kind}", (409,), body=body)

    async def get(self, kind: Kind, name: str) -> Json | None:
        return await self._json(f"read_namespaced_{kind}", (404,), name=name)

    async def list(self, kind: Kind, selector: str) -> AsyncIterator[list[Json]]:
        """A page at a time."""
        options: Json = {"label_selector": selector, "limit": _PAGE_ITEMS}
        while page := await self._json(f"list_namespaced_{kind}", (), **options):
            yield page["items"]
            if not (more := page["metadata"].get("continue")):
                return
            options["_continue"] = more

    async def annotate(self, kind: Kind, name: str, annotations: dict[str, str]) -> None:
        await self._call(f"patch_namespaced_{kind}", (404,), name=name, body={"metadata": {"annotations": annotations}})

    async def delete(self, kind: Kind, found: Json, *, grace_seconds: int = 1) -> None:
        """Delete this very object, and never a successor of the same name."""
        options = {"preconditions": {"uid": found["metadata"]["uid"]}, "gracePeriodSeconds": grace_seconds}
        await self._call(f"delete_namespaced_{kind}", (404, 409), name=found["metadata"]["name"], body=options)

    async def remove(self, kind: Kind, found: Json, seconds: float, *, grace_seconds: int = 1) -> None:
        """Delete, and return once the object has gone."""
        await self.delete(kind, found, grace_seconds=grace_seconds)
        name, loop = found["metadata"]["name"], asyncio.get_running_loop()
        began = loop.time()
        while (now := await self.get(kind, name)) and now["metadata"]["uid"] == found["metadata"]["uid"]:
            if (waited := loop.time() - began) > seconds:
                raise SandboxError(
                    f"Kubernetes has not finished deleting {name} in {seconds:g} seconds. Check that its node is up."
                )
            await asyncio.sleep(0.05 + waited / 20)

    async def last_words(self, pod: str) -> str:
        text = await self._call("read_namespaced_pod_log", (400, 404, 500), name=pod, tail_lines=3, limit_bytes=2000)
        return " ".join((text or b"").decode(errors="replace").split())

    async def _json(self, method: str, expected: tuple[int, ...], **arguments: Any) -> Json | None:
        body = await self._call(method, expected, **arguments)
        return json.loads(body) if body else None

    async def _call(self, method: str, expected: tuple[int, ...], **arguments: Any) -> bytes | None:
        # The client's own models cost milliseconds of CPU for each pod, so answers stay JSON.
        options = {"namespace": self.namespace, "_preload_content": False, "_request_timeout": _REQUEST_SECONDS}
        try:
            async with await getattr(self._core, method)(**options, **arguments) as answer:
                body: bytes = await answer.read()
        except (aiohttp.ClientError, OSError) as error:
            raise SandboxError(f"Kubernetes did not answer ({type(error).__name__}). Try again shortly.") from None
        if answer.ok:
            return body
        if answer.status in expected:
            return None
        cause = json.loads(body).get("message") if answer.content_type == "application/json" else answer.reason
        raise SandboxError(f"Kubernetes refused: {cause}. Compare the namespace {self.namespace} with deploy/base.")
