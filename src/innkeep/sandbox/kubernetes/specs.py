"""The objects that the server makes. Every pod meets the "restricted" Pod Security Standard."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from innkeep.sandbox.interface import HOME, Limits
from innkeep.sandbox.kubernetes.keeper import PYTHON
from innkeep.settings import MEBIBYTE, Settings
from innkeep.wire import Json

PROGRAMS_CLAIM = "innkeep-programs"
SERVICE_ACCOUNT = "innkeep-session"
ROLE = "app.kubernetes.io/component"
INSTALLATION = "app.kubernetes.io/instance"
# Annotations.
VOLUME_NAME, USED_BYTES, PROGRAM_ID = "innkeep/volume", "innkeep/used-bytes", "innkeep/program"
SERVER, EPOCH, START_BY = "innkeep/server", "innkeep/epoch", "innkeep/start-by"

GROUP = 1000
KEEPER_BYTES = 32 * MEBIBYTE
HELPER_LIMITS = Limits(cpus=1, memory_bytes=256 * MEBIBYTE, processes=0, disk_bytes=0)
_KEEP = "from innkeep.sandbox.kubernetes.keeper.main import main; main()"

Role = Literal["session", "files", "library", "build", "probe"]


@dataclass(frozen=True)
class Mount:
    """A claim, or a folder inside it. With no claim, an empty folder that goes with the pod."""

    claim: str | None = None
    folder: str = ""
    read_only: bool = False


@dataclass(frozen=True)
class Plan:
    name: str
    role: Role
    mounts: Mapping[str, Mount] = field(default_factory=dict)
    limits: Limits = HELPER_LIMITS
    user: int = GROUP
    image: str | None = None
    """In place of the server's own."""
    epoch: int = 0


def digest(*parts: object) -> str:
    """Fit for a name or a label, and says nothing of what it was made from."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def user_of(volume: str) -> int:
    """The kernel keeps its count of processes, and other quotas, by user across a whole node."""
    return 1_000_000 + int(digest(volume), 16) % 1_000_000_000


class Specs:
    def __init__(self, settings: Settings, installation: str, server: str) -> None:
        self._settings, self._server = settings, server
        self._labels = {"app.kubernetes.io/managed-by": "innkeep", INSTALLATION: digest(installation)}
        self.ours = ",".join(f"{name}={value}" for name, value in self._labels.items())

    def claim(self, name: str, volume: str) -> Json:
        return {
            "metadata": {"name": name, "labels": self._labels, "annotations": {VOLUME_NAME: volume}},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self._settings.kubernetes_storage_class,
                "resources": {"requests": {"storage": f"{self._settings.session_disk_mb}Mi"}},
            },
        }

    def record(self, name: str, program_id: str, data: dict[str, str]) -> Json:
        metadata = {"name": name, "labels": self._labels, "annotations": {PROGRAM_ID: program_id}}
        return {"metadata": metadata, "immutable": True, "data": data}

    def pod(self, plan: Plan, variables: Mapping[str, str]) -> Json:
        """It holds nothing of the session's environment or output: those go through the tunnel."""
        volumes, mounts = _storage(plan)
        # What an image sets for its own program must not bend the keeper.
        variables = {**variables, "LD_PRELOAD": "", "OPENSSL_CONF": "/dev/null", "MALLOC_ARENA_MAX": "1"}
        container = {
            "name": plan.role,
            "image": plan.image or self._settings.kubernetes_image,
            "command": [*PYTHON, "-c", _KEEP],
            "workingDir": "/",
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "resources": _resources(plan.limits),
            "volumeMounts": mounts,
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        annotations = {
            SERVER: self._server,
            EPOCH: str(plan.epoch),
            START_BY: str(int(time.time() + self._settings.start_timeout)),
            "innkeep/passwd": f"root:x:0:0::/:/bin/false\nsession:x:{plan.user}:{GROUP}::{HOME}:/bin/sh\n",
        }
        return {
            "metadata": {"name": plan.name, "labels": self._labels | {ROLE: plan.role}, "annotations": annotations},
            "spec": {
                "containers": [container],
                "volumes": volumes,
                "hostname": "sandbox",
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "serviceAccountName": SERVICE_ACCOUNT,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "runtimeClassName": self._settings.kubernetes_runtime_class,
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": plan.user,
                    "runAsGroup": GROUP,
                    "fsGroup": GROUP,
                    "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": {"type": "RuntimeDefault"},
                    "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
                },
            },
        }


def _resources(limits: Limits) -> Json:
    """A session mostly waits, for its user or for a model, so it reserves a part of what it may use."""
    memory = limits.memory_bytes + KEEPER_BYTES
    return {
        "limits": {"cpu": f"{limits.cpus * 1000:.0f}m", "memory": str(memory)},
        "requests": {"cpu": f"{limits.cpus * 25:.0f}m", "memory": str(memory // 4)},
    }


def _storage(plan: Plan) -> tuple[Sequence[Json], Sequence[Json]]:
    in_memory = {"medium": "Memory", "sizeLimit": str(plan.limits.memory_bytes)} if plan.role == "session" else {}
    passwd = {"path": "passwd", "fieldRef": {"fieldPath": "metadata.annotations['innkeep/passwd']"}}
    volumes: dict[str, Json] = {"tmp": {"emptyDir": in_memory}, "passwd": {"downwardAPI": {"items": [passwd]}}}
    mounts: list[Json] = [
        {"name": "tmp", "mountPath": "/tmp"},
        {"name": "passwd", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True},
    ]
    for path, mount in plan.mounts.items():
        name = digest(mount.claim or path)
        claim = {"claimName": mount.claim, "readOnly": mount.read_only}
        volumes[name] = {"persistentVolumeClaim": claim} if mount.claim else {"emptyDir": {}}
        mounts.append({"name": name, "mountPath": path, "subPath": mount.folder, "readOnly": mount.read_only})
    return [{"name": name, **source} for name, source in volumes.items()], mounts
