"""Sessions as pods: a first answer beside a bare pod's, and a server's death.

Run it as:  .ci/kubernetes python -m benchmarks kubernetes
The bare pod has the same agent and packages in its image, the same limits and a new claim, and no platform.
"""

import http.client
import json
import shutil
import ssl
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from statistics import median

from benchmarks.cluster import failover, new_key
from benchmarks.harness import AGENTS, BUILD_CACHE, Caller, Row, Server, ms, seconds, serving
from innkeep.quiet import QUIET
from tests.kubernetes.cluster import ADDRESS, Cluster
from tests.postgres import PostgresServer, fresh_database

ROUNDS = 15
BARE_IMAGE = "innkeep.test/bare:1"
POLL_SECONDS = 0.03
# For the last pod's node to finish with it, so that the next is timed alone.
SETTLE_SECONDS = 2.5


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        agent = Path(shutil.copytree(AGENTS / "echo", Path(scratch, "echo")))
        (agent / "main.py").write_text((agent / "main.py").read_text().replace('host="127.0.0.1"', ""))
        with serving("--session-start=cold") as outside:  # The cluster reaches no package index.
            outside.deploy(agent)
        for pins in BUILD_CACHE.glob("environments/*.pins"):
            pins.touch()
        with Cluster() as cluster, cluster.inside():
            yield _first_answer(cluster, agent)
            yield _failover(cluster, agent)


def _first_answer(cluster: Cluster, agent: Path) -> Row:
    with serving(*cluster.flags()) as server:
        name = server.deploy(agent)
        [program] = server.data.glob("versions/*/program")
        cluster.load(BARE_IMAGE, cluster.runtime_files | {"app": program / "app", "venv": program / "venv"})
        times = [(_session(server, name), _bare_pod(cluster)) for _ in range(1 + ROUNDS)]
    ours, bare = (median(column) for column in zip(*times[1:], strict=True))
    return Row("First answer on Kubernetes", ms(ours), f"a bare pod: {ms(bare)}", f"{ours / bare:.2f}x", "at most 1.2x")


def _failover(cluster: Cluster, agent: Path) -> Row:
    with PostgresServer(durable=True) as postgres:
        flags = (*cluster.flags(), f"--database={fresh_database(postgres.url)}")
        with serving(*flags) as victim, serving(*flags) as survivor:
            victim.deploy(agent)
            return failover(victim, survivor, new_key(survivor), "a server on Kubernetes")


def _session(server: Server, agent: str) -> float:
    user, session = uuid.uuid4().hex, uuid.uuid4().hex
    with closing(server.chat(agent, user)) as chat, closing(server.caller(user)) as caller:
        taken = seconds(lambda: chat.respond({"input": "hello", "agent_session_id": session}))
        caller.send("DELETE", f"/agents/{agent}/endpoint/sessions/{session}")
    time.sleep(SETTLE_SECONDS)
    return taken


def _bare_pod(cluster: Cluster) -> float:
    tls = ssl.create_default_context(cafile=cluster.folder / "certificate.pem")
    tls.load_cert_chain(cluster.folder / "certificate.pem", cluster.folder / "key.pem")
    api = Caller(http.client.HTTPSConnection(ADDRESS, context=tls), "/api/v1/namespaces/default")
    name = f"bare-{uuid.uuid4().hex}"
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    container = {
        "name": "agent",
        "image": BARE_IMAGE,
        "command": ["/venv/bin/python", "/app/main.py"],
        "env": [{"name": key, "value": value} for key, value in {**QUIET, "HOME": "/files"}.items()],
        "resources": {"limits": {"cpu": "1", "memory": "2Gi"}, "requests": {"cpu": "25m", "memory": "512Mi"}},
        "volumeMounts": [{"name": "home", "mountPath": "/files"}],
    }
    volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": name}}]
    pod = {"containers": [container], "volumes": volumes, "automountServiceAccountToken": False}

    def first_answer() -> None:
        api.send("POST", "/persistentvolumeclaims", {"metadata": {"name": name}, "spec": claim})
        api.send("POST", "/pods", {"metadata": {"name": name}, "spec": pod})
        while not (address := json.loads(api.send("GET", f"/pods/{name}"))["status"].get("podIP")):
            time.sleep(POLL_SECONDS)
        while True:
            with suppress(ConnectionRefusedError), closing(Caller(http.client.HTTPConnection(address, 8088))) as agent:
                agent.respond({"input": "hello"})
                return
            time.sleep(POLL_SECONDS)

    with closing(api):
        taken = seconds(first_answer)
    cluster.kubectl("delete", "pod,pvc", name, "--namespace=default", "--grace-period=1")
    time.sleep(SETTLE_SECONDS)
    return taken
