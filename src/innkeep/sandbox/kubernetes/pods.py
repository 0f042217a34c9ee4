"""Makes and removes pods. A pod ends by itself when it loses its server, so no server need judge another's."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from innkeep.ids import new_id
from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.kubernetes import specs
from innkeep.sandbox.kubernetes.api import CLAIM, Api
from innkeep.sandbox.kubernetes.keeper.tunnel import Tunnel
from innkeep.sandbox.kubernetes.pod import Pod
from innkeep.sandbox.kubernetes.specs import Plan, Specs
from innkeep.sandbox.kubernetes.switchboard import Switchboard, address_towards
from innkeep.settings import Settings
from innkeep.tasks import Tasks
from innkeep.wire import Json

_LOOK_SECONDS = 1
_LOOKS_BEFORE_REMAKING = 3
_UNBOUND = "unbound immediate PersistentVolumeClaims"
_CLOCK_SKEW_SECONDS = 60
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")


class Pods:
    def __init__(self, settings: Settings, installation: str) -> None:
        self._settings, self._server = settings, new_id("server")
        self.specs = Specs(settings, installation, self._server)
        self._api: Api | None = None
        self._connecting = asyncio.Lock()
        self._wanted: list[str] = []
        self._chores = Tasks()

    async def api(self) -> Api:
        """Connected on first use, so that the rest of the server works while Kubernetes does not."""
        async with self._connecting:
            if self._api is None:
                self._api = await self._connect()
            return self._api

    async def open(self, plan: Plan) -> Pod:
        """Return once its keeper has called. `close` must follow."""
        api = await self.api()
        self._wanted.append(plan.name)
        try:
            with self.switchboard.expect() as (variables, call):
                while True:
                    created = await self._create(api, plan, self.specs.pod(plan, variables))
                    try:
                        if tunnel := await self._until_called(api, plan.name, call):
                            return Pod(created, tunnel)
                    except BaseException:
                        await asyncio.shield(self._chores.spawn(self._discard(created)))
                        raise
        except BaseException:
            self._wanted.remove(plan.name)
            raise

    async def close(self, pod: Pod) -> None:
        async def close() -> None:
            # Only when its command is known to be over may a pod's name be freed without its node's word.
            await self._discard(pod.created, grace_seconds=1 if pod.runs_command else 0)
            self._wanted.remove(pod.name)

        pod.tunnel.close()
        await asyncio.shield(self._chores.spawn(close()))
        await asyncio.wait([pod.tunnel.ended])

    @asynccontextmanager
    async def helper(self, plan: Plan) -> AsyncIterator[Pod]:
        pod = await self.open(plan)
        try:
            yield pod
        except ConnectionError:
            raise SandboxError(f"The pod {pod.name} {await self.fate(pod)}. Try again.") from None
        finally:
            await self.close(pod)

    async def evict(self, name: str, epoch: int | None = None) -> None:
        """Return once no pod has this name, unless it is of this epoch or a later one."""
        api = await self.api()
        if (found := await api.get("pod", name)) and (epoch is None or _epoch(found) < epoch):
            await self._remove(api, found)

    async def fate(self, pod: Pod) -> str:
        """Why its tunnel closed. The node takes a moment to report."""
        api = await self.api()
        with suppress(SandboxError):
            for _ in range(25):
                found = await api.get("pod", pod.name)
                if not found or found["metadata"]["uid"] != pod.created["metadata"]["uid"] or _is_leaving(found):
                    return "was killed: its pod was deleted"
                if _has_ended(found):
                    reason = found["status"].get("reason") or _state(found, "terminated").get("reason")
                    return "was killed for want of memory" if reason == "OOMKilled" else f"was killed ({reason})"
                await asyncio.sleep(0.2)
        return "was lost: its pod stopped answering"

    async def reconcile(self) -> None:
        api = await self.api()
        async for page in api.list("pod", self.specs.ours):
            for found in filter(self._is_orphan, page):
                await api.delete("pod", found)

    async def shut(self) -> None:
        await self._chores.close()
        if self._api:
            self.switchboard.close()
            await self._api.close()
            shutil.rmtree(self.scratch)
            self._api = None

    async def _connect(self) -> Api:
        settings = self._settings
        api = await Api.connect(settings.kubernetes_config, settings.kubernetes_namespace)
        self.scratch = Path(tempfile.mkdtemp(prefix="innkeep-"))
        try:
            host = settings.kubernetes_address or await asyncio.to_thread(address_towards, api.url)
            self.switchboard = Switchboard(host, settings.kubernetes_port, self.scratch)
            await self.switchboard.start()
        except BaseException:
            shutil.rmtree(self.scratch)
            await api.close()
            raise
        return api

    async def _create(self, api: Api, plan: Plan, body: Json) -> Json:
        """Kubernetes lets one pod have a name, and that is why a session never has two."""
        deadline = time.monotonic() + self._settings.start_timeout
        while not (created := await api.create("pod", body)):
            found = await api.get("pod", plan.name)
            if found and self._may_replace(found, plan):
                await self._remove(api, found)
            elif time.monotonic() > deadline or (found and 0 < plan.epoch < _epoch(found)):
                raise SandboxError("Another server is running this session. Try again shortly.")
            elif found:
                await asyncio.sleep(_LOOK_SECONDS)
        return created

    async def _remove(self, api: Api, found: Json) -> None:
        """A node takes seconds to tidy up after a pod. Once it has said that the pod has ended, nobody need wait."""
        await api.remove("pod", found, self._settings.start_timeout, grace_seconds=0 if _has_ended(found) else 1)

    def _may_replace(self, found: Json, plan: Plan) -> bool:
        if _has_ended(found) or _is_leaving(found) or found["metadata"]["annotations"][specs.SERVER] == self._server:
            return True
        if found["metadata"]["labels"][specs.ROLE] != "session":
            return True
        return plan.role == "session" and _epoch(found) <= plan.epoch

    async def _until_called(self, api: Api, name: str, call: asyncio.Future[Tunnel]) -> Tunnel | None:
        """None if the pod should be made again."""
        deadline, overlooked = time.monotonic() + self._settings.start_timeout, 0
        while not (await asyncio.wait([call], timeout=_LOOK_SECONDS))[0]:
            if not (found := await api.get("pod", name)):
                raise SandboxError(f"The pod {name} was deleted while it started. Try again.")
            if _has_ended(found):
                cause = _state(found, "terminated").get("message") or found["status"].get("message")
                raise SandboxError(f"The pod {name} ended at once. {cause or await api.last_words(name)}")
            if not call.done() and (_state(found, "waiting").get("reason") in _HOPELESS or time.monotonic() > deadline):
                raise SandboxError(
                    f"The pod {name} did not start: {_hindrance(found)}. "
                    f"`kubectl events --namespace {api.namespace}` says more."
                )
            overlooked = overlooked + 1 if await _is_overlooked(api, found) else 0
            if overlooked == _LOOKS_BEFORE_REMAKING:
                return None
        return call.result()

    async def _discard(self, created: Json, grace_seconds: int = 1) -> None:
        with suppress(SandboxError):  # `reconcile` tries again.
            await (await self.api()).delete("pod", created, grace_seconds=grace_seconds)

    def _is_orphan(self, found: Json) -> bool:
        notes = found["metadata"].get("annotations", {})
        if notes.get(specs.SERVER) == self._server:
            return found["metadata"]["name"] not in self._wanted
        overdue = time.time() > int(notes.get(specs.START_BY, 0)) + _CLOCK_SKEW_SECONDS
        return _has_ended(found) or (found["status"]["phase"] == "Pending" and overdue)


async def _is_overlooked(api: Api, found: Json) -> bool:
    """A scheduler that misses the binding of a new claim does not look at its pod again for five minutes."""
    if _UNBOUND not in _hindrance(found):
        return False
    wanted = filter(None, (volume.get("persistentVolumeClaim") for volume in found["spec"]["volumes"]))
    claims = [await api.get(CLAIM, each["claimName"]) for each in wanted]
    return all(claim and claim["status"]["phase"] == "Bound" for claim in claims)


def _epoch(found: Json) -> int:
    return int(found["metadata"]["annotations"][specs.EPOCH])


def _has_ended(found: Json) -> bool:
    return found["status"]["phase"] in ("Succeeded", "Failed") or bool(_state(found, "terminated"))


def _is_leaving(found: Json) -> bool:
    return "deletionTimestamp" in found["metadata"]


def _state(found: Json, name: str) -> Json:
    return next((status["state"].get(name, {}) for status in found["status"].get("containerStatuses", [])), {})


def _hindrance(found: Json) -> str:
    unmet = [condition for condition in found["status"].get("conditions", []) if condition["status"] == "False"]
    told = (_state(found, "waiting"), *unmet, {"reason": "its keeper never called"})
    return next(str(words).rstrip(".") for one in told if (words := one.get("message") or one.get("reason")))
