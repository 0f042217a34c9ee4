"""The one place that turns `--sandbox` into a back end."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.util import find_spec

from innkeep.errors import Invalid
from innkeep.sandbox.images import Puller
from innkeep.sandbox.interface import Backend, JobRunner, Unknown
from innkeep.settings import Settings


@dataclass(frozen=True)
class Sandboxing:
    backend: Backend
    jobs: JobRunner
    images: Puller | None
    """None if the back end fetches images itself."""
    reconcile: Callable[[Unknown], Awaitable[None]] | None = None
    """Removes what crashes have left outside the data folder."""


def choose(settings: Settings, installation: str) -> Sandboxing:
    """Each back end is imported only when chosen, since it may need an optional package."""
    match settings.sandbox:
        case "kubernetes":
            if not find_spec("kubernetes_asyncio"):
                raise Invalid("--sandbox kubernetes needs its client library: pip install 'innkeep[kubernetes]'.")
            from innkeep.sandbox.kubernetes.backend import KubernetesBackend
            from innkeep.sandbox.kubernetes.jobs import KubernetesJobs

            cluster = KubernetesBackend(settings, installation)
            return Sandboxing(cluster, KubernetesJobs(cluster.pods), images=None, reconcile=cluster.reconcile)
        case "namespaces":
            from innkeep.sandbox.namespaces import NamespaceBackend, NamespaceJobs

            backend = NamespaceBackend(
                settings.data, fork=settings.session_start == "fork", egress_private_hosts=settings.egress_private_hosts
            )
            jobs = NamespaceJobs(settings.data)
            return Sandboxing(backend, jobs, Puller(jobs, settings))
