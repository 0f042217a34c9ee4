"""The one place that turns `--sandbox` into a back end."""

from dataclasses import dataclass

from innkeep.sandbox.interface import Backend, JobRunner
from innkeep.settings import Settings


@dataclass(frozen=True)
class Sandboxing:
    backend: Backend
    jobs: JobRunner
    runs_images: bool


def choose(settings: Settings) -> Sandboxing:
    """Each back end is imported only when chosen, since it may need an optional package."""
    match settings.sandbox:
        case "namespaces":
            from innkeep.sandbox.namespaces import NamespaceBackend, NamespaceJobs

            backend = NamespaceBackend(
                settings.data, fork=settings.session_start == "fork", egress_private_hosts=settings.egress_private_hosts
            )
            return Sandboxing(backend, NamespaceJobs(settings.data), runs_images=False)
