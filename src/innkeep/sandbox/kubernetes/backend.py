"""The back end: a session is a claim and, while it is awake, a pod."""

import asyncio
import time
import uuid
from collections.abc import Sequence

from innkeep.sandbox import egress
from innkeep.sandbox.interface import (
    CODE,
    FILES,
    HOME,
    IN_PODS,
    STATE,
    Finding,
    Launch,
    Program,
    Sandbox,
    SandboxError,
    StartMode,
    Unknown,
)
from innkeep.sandbox.kubernetes.diagnosis import diagnose
from innkeep.sandbox.kubernetes.images import PinnedImage
from innkeep.sandbox.kubernetes.library import Library, program_of
from innkeep.sandbox.kubernetes.pods import Pods
from innkeep.sandbox.kubernetes.running import Order, PodSandbox
from innkeep.sandbox.kubernetes.specs import Mount, Plan
from innkeep.sandbox.kubernetes.volumes import PodVolume, PodVolumes
from innkeep.settings import Settings

_DIAGNOSIS_SECONDS = 300


class KubernetesBackend:
    session_folder = None

    def __init__(self, settings: Settings, installation: str) -> None:
        """It never lists, and so never reconciles, what has another `installation`."""
        self._settings = settings
        self.pods = Pods(settings, installation)
        self._volumes = PodVolumes(self.pods)
        self._library = Library(self.pods, settings)
        self._running: set[PodSandbox] = set()
        self._diagnosing = asyncio.Lock()
        self._findings: Sequence[Finding] = ()
        self._findings_expire = 0.0

    def volume(self, name: str) -> PodVolume:
        return self._volumes[name]

    async def volumes(self) -> Sequence[str]:
        return sorted([name async for page in self._volumes.names() for name in page])

    async def prepare(self, trial: Launch) -> StartMode:
        shelved = await self._library.provide(trial.program)
        if image := shelved.image:
            trial.log("status", f"Pulling {image.name}")
            async with self.pods.helper(Plan(f"probe-{uuid.uuid4().hex}", "probe", shelved.mounts, image=image.name)):
                trial.log("status", f"Sessions will run {image.command[0]} in {image.workdir}")
        return IN_PODS

    async def start(self, launch: Launch) -> Sandbox:
        program, volume = launch.program, self.volume(launch.volume)
        shelved = await self._library.provide(program)
        image = shelved.image or PinnedImage("", list(program.command), {}, CODE)
        own = {path: Mount(volume.claim, name) for path, name in {HOME: "home", FILES: "home", STATE: "state"}.items()}
        plan = volume.plan(
            "session", own | shelved.mounts, limits=program.limits, image=image.name, epoch=launch.epoch or 0
        )
        proxy = egress.EgressProxy(program.egress_hosts, self._settings.egress_private_hosts, launch.log)
        endpoints = [*launch.endpoints, proxy.endpoint]
        order = Order(
            image.command,
            {**image.environment, **egress.ENVIRONMENT, **program.environment, **launch.environment},
            image.workdir,
            ports=[endpoint.port for endpoint in endpoints],
            processes=program.limits.processes,
        )
        try:
            async with volume.occupy(plan) as pod:
                sandbox = PodSandbox(self.pods, volume, pod, endpoints)
                await sandbox.begin(order, launch.log)
        except ConnectionError:
            raise SandboxError("Its pod went away as it started. Try again.") from None
        self._running.add(sandbox)
        sandbox.ended.add_done_callback(lambda _: self._running.discard(sandbox))
        sandbox.ended.add_done_callback(lambda _: proxy.close())
        return sandbox

    async def has_program(self, program: Program) -> bool:
        return await self._library.has(program)

    async def evict(self, volume: str, epoch: int) -> None:
        await self.pods.evict(self.volume(volume).claim, epoch)

    async def release(self, program_id: str) -> None:
        """Other servers may be running it, so its files stay until `reconcile` finds the version gone."""
        self._library.forget(program_id)

    async def reconcile(self, unknown: Unknown) -> None:
        """Objects are listed before the database is asked, and rows are made before objects, so none is too new."""
        await self.pods.reconcile()
        async for names in self._volumes.names():
            for name in await unknown(names):
                await self.volume(name).destroy()
        async for records in self._library.records():
            if gone := await unknown([program_of(record) for record in records]):
                await self._library.remove([record for record in records if program_of(record) in gone])

    async def diagnose(self) -> Sequence[Finding]:
        async with self._diagnosing:
            if time.monotonic() > self._findings_expire:
                self._findings = await diagnose(self.pods, self._settings.kubernetes_runtime_class)
                if all(finding.level != "broken" for finding in self._findings):
                    self._findings_expire = time.monotonic() + _DIAGNOSIS_SECONDS
            return self._findings

    async def close(self) -> None:
        await asyncio.gather(*(sandbox.stop(0) for sandbox in self._running))
        await self._volumes.close()
        await self.pods.shut()
