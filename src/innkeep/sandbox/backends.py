"""The one place that turns `--sandbox` into a back end."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from innkeep.errors import Invalid
from innkeep.sandbox.images import Puller
from innkeep.sandbox.interface import IN_PODS, Backend, JobRunner, Log, Program, StartMode, Unknown
from innkeep.settings import Settings


class Images(Protocol):
    async def resolve(self, name: str, log: Log) -> str:
        """The digest that `name` stands for now."""

    async def pull(self, name: str, digest: str, folder: Path, log: Log) -> object:
        """Make a program's `folder`, with what the back end needs there to run the image."""


@dataclass(frozen=True)
class Sandboxing:
    backend: Backend
    jobs: JobRunner
    images: Images
    foresee: Callable[[Program, StartMode], StartMode]
    """How a program's sessions start on this server, given how they last did."""
    reconcile: Callable[[Unknown], Awaitable[None]] | None = None
    """Removes what crashes have left outside the data folder."""
    has_program: Callable[[Program], Awaitable[bool]] | None = None
    """Whether a program can start without its folder, because another server has given it to the back end."""


def choose(settings: Settings, installation: str) -> Sandboxing:
    """Each back end is imported only when chosen, since it may need an optional package."""
    match settings.sandbox:
        case "kubernetes":
            if not find_spec("kubernetes_asyncio"):
                raise Invalid("--sandbox kubernetes needs its client library: pip install 'innkeep[kubernetes]'.")
            from innkeep.sandbox.kubernetes.backend import KubernetesBackend
            from innkeep.sandbox.kubernetes.images import NodeImages
            from innkeep.sandbox.kubernetes.jobs import KubernetesJobs

            cluster = KubernetesBackend(settings, installation)
            return Sandboxing(
                cluster,
                KubernetesJobs(cluster.pods),
                images=NodeImages(settings),
                foresee=lambda *_: IN_PODS,
                reconcile=cluster.reconcile,
                has_program=cluster.has_program,
            )
        case "namespaces" | "vm":
            from innkeep.sandbox.namespaces import NamespaceJobs
            from innkeep.sandbox.vm.backend import VmBackend

            backend = VmBackend(
                settings.data,
                every_session=settings.sandbox == "vm",
                fork=settings.session_start == "fork",
                egress_private_hosts=settings.egress_private_hosts,
            )
            jobs = NamespaceJobs(settings.data)
            return Sandboxing(backend, jobs, Puller(jobs, settings), backend.foresee)
