"""Finds out what a pod can really reach, by letting one call a port that this server opens for the purpose."""

import socket
import uuid

from innkeep.sandbox.interface import Finding, SandboxError
from innkeep.sandbox.kubernetes.keeper import LIBRARY, PYTHON
from innkeep.sandbox.kubernetes.pod import Pod
from innkeep.sandbox.kubernetes.pods import Pods
from innkeep.sandbox.kubernetes.running import Order, Process
from innkeep.sandbox.kubernetes.specs import PROGRAMS_CLAIM, Mount, Plan
from innkeep.sandbox.kubernetes.switchboard import listen

# A fence that also stopped the loopback would pass the other test, and no agent could answer.
_PROBE = """
import socket, sys
with socket.create_server(("", 0)) as own:
    socket.create_connection(("127.0.0.1", own.getsockname()[1]), 5)
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 1.5)
except OSError:
    pass
"""
_FENCES = {"namespace": "a network namespace of their own", "filter": "sockets that are tied to the loopback"}


async def diagnose(pods: Pods, runtime_class: str | None) -> list[Finding]:
    try:
        mounts = {LIBRARY: Mount(PROGRAMS_CLAIM, read_only=True)}
        async with pods.helper(Plan(f"probe-{uuid.uuid4().hex}", "probe", mounts)) as pod:
            pod_gets_out, _ = await _probe(pod, pods.switchboard.host, fenced=False)
            agent_gets_out, fence = await _probe(pod, pods.switchboard.host, fenced=True)
    except SandboxError as error:
        return [Finding("sandboxes", "broken", str(error))]
    runtime = f"the RuntimeClass {runtime_class}" if runtime_class else "their node's kernel"
    return [
        Finding("sandboxes", "ok", f"Pods in the namespace {(await pods.api()).namespace}, on {runtime}."),
        Finding("egress", "broken", "A test agent got past its fence. Use another RuntimeClass, and report this.")
        if agent_gets_out
        else Finding("egress", "ok", f"Fenced: agents have {_FENCES.get(fence)}, and a test agent could not get out."),
        Finding(
            "network policy",
            "degraded",
            "Not enforced: a pod reached a port that the policy closes. Agents stay fenced, but with no second line, "
            "and builds can reach the cluster's network. Use a network plugin that enforces NetworkPolicy.",
        )
        if pod_gets_out
        else Finding("network policy", "ok", "Enforced: a pod could not reach a port that the policy closes."),
    ]


async def _probe(pod: Pod, host: str, *, fenced: bool) -> tuple[bool, str]:
    said: list[str] = []
    with listen(host, 0) as decoy:
        command = [*PYTHON, "-c", _PROBE, host, str(decoy.getsockname()[1])]
        process = await Process.start(pod, Order(command, {}, "/", fenced), lambda _, line: said.append(line))
        if await process.status != 0:
            raise SandboxError(
                f"A test agent could not use its own loopback ({''.join(said[-1:])}). "
                "Use Linux 5.14 or later, or another RuntimeClass."
            )
        return _was_called(decoy), process.fence


def _was_called(decoy: socket.socket) -> bool:
    decoy.setblocking(False)
    try:
        decoy.accept()[0].close()
    except BlockingIOError:
        return False
    return True
