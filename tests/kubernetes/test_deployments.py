"""What deploy/ ships, applied as it is. INNKEEP_TEST_IMAGE may name an archive of the Containerfile's image."""

import io
import json
import os
import ssl
import sys
import tarfile
import zipfile
from contextlib import ExitStack
from typing import NamedTuple

import httpx
import pytest
import yaml

from tests.cluster.support import ONLY_SANDBOX, WHICH_SANDBOX
from tests.kubernetes.cluster import ADDRESS, ROOT, host_volume
from tests.kubernetes.support import INVOCATIONS, wait_until_active
from tests.postgres import PostgresServer, fresh_database
from tests.sandbox.harness import AGENT
from tests.support import until

NAMESPACE = "--namespace=innkeep"
HOSTNAME = "innkeep.innkeep.svc"


class Image(NamedTuple):
    name: str
    patches: list


@pytest.fixture(scope="module")
def image(running_cluster):
    """With no built image, the server's packages come from this checkout, on a volume."""
    if archive := os.environ.get("INNKEEP_TEST_IMAGE"):
        running_cluster.ctr("images", "import", archive)
        with tarfile.open(archive) as tar:
            return Image(json.load(tar.extractfile("manifest.json"))[0]["RepoTags"][0], [])
    name, variables = (
        "innkeep.test/server:1",
        [f"PATH={sys.prefix}/bin:/bin", "INNKEEP_DATA=/data/innkeep", "HOME=/data"],
    )
    command = {"Entrypoint": ["innkeep"], "Cmd": ["serve", "--host", "0.0.0.0"]}
    running_cluster.load(name, running_cluster.runtime_files, Env=variables, **command)
    claim = {
        "storageClassName": "checkout",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": 1}},
    }
    metadata = {"name": "checkout", "namespace": "innkeep"}
    with running_cluster.inside():
        running_cluster.create(
            host_volume("checkout", ROOT, storageClassName="checkout"),
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim},
        )
    additions = {
        "containers/0/volumeMounts": {"name": "checkout", "mountPath": str(ROOT), "readOnly": True},
        "volumes": {"name": "checkout", "persistentVolumeClaim": {"claimName": "checkout", "readOnly": True}},
    }
    patch = [
        {"op": "add", "path": f"/spec/template/spec/{path}/-", "value": value} for path, value in additions.items()
    ]
    return Image(name, [{"target": {"kind": "Deployment"}, "patch": json.dumps(patch)}])


@pytest.fixture
def cleanup(cluster):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def install(cluster, image, cleanup, tmp_path):
    """Follows docs/kubernetes.md. Returns the servers' pods, and an admin's client for each."""

    def inside(*command):
        return cluster.kubectl("exec", "deployment/innkeep", NAMESPACE, "--", *command)

    def as_the_service(request):  # There is no cluster DNS.
        request.extensions["sni_hostname"] = request.headers["host"] = HOSTNAME

    def install(folder):
        overlay = {
            "resources": [os.path.relpath(ROOT / "deploy" / folder, tmp_path)],
            "images": [dict(zip(("name", "newName", "newTag"), ["innkeep", *image.name.rsplit(":", 1)], strict=True))],
            "patches": image.patches,
        }
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        cluster.kubectl("apply", "--kustomize", tmp_path)
        cleanup.callback(cluster.kubectl, "delete", "deployment/innkeep", NAMESPACE, "--cascade=foreground")
        cluster.kubectl("rollout", "status", "deployment/innkeep", NAMESPACE, "--timeout=300s")

        findings = {finding["topic"]: finding["level"] for finding in json.loads(inside("innkeep", "doctor", "--json"))}
        assert (findings["sandboxes"], findings["egress"]) == ("ok", "ok")
        key = inside("innkeep", "keys", "create", "me", "--role", "admin").strip()
        options = {
            "verify": ssl.create_default_context(cadata=inside("cat", "/data/innkeep/ca.pem")),
            "headers": {"authorization": f"Bearer {key}"},
            "event_hooks": {"request": [as_the_service]},
            "timeout": 300,
        }
        pods = cluster.get("pods", NAMESPACE)
        endpoints = (f"https://{pod['status']['podIP']}:8443/api/projects/default" for pod in pods)
        admins = [cleanup.enter_context(httpx.Client(base_url=endpoint, **options)) for endpoint in endpoints]
        runtime = inside("python", "-c", "import sys; print(f'python_3_{sys.version_info.minor}')").strip()
        admins[0].post("/agents/plain/versions", files=_agent_with_a_dependency(runtime)).raise_for_status()
        wait_until_active(admins[-1], "plain")
        return pods, admins

    return install


def invoke(admin, code):
    code = f"import pathlib; home = pathlib.Path.home()\n{code}"
    return admin.post("/agents/plain/endpoint/protocols/invocations?agent_session_id=one", content=code)


def test_the_base_builds_and_runs_an_agent(install):
    _, [admin] = install("base")
    assert invoke(admin, "from tiny import result").json() == 42


def test_the_overlay_for_several_servers_outlives_the_server_that_held_a_session(cluster, cleanup, install):
    url = fresh_database(cleanup.enter_context(PostgresServer(host=ADDRESS)).url)
    cluster.kubectl("create", "secret", "generic", "innkeep", NAMESPACE, f"--from-literal=INNKEEP_DATABASE={url}")
    cleanup.callback(cluster.kubectl, "delete", "secret/innkeep", NAMESPACE)
    pods, (holder, other) = install("several-servers")
    which = ONLY_SANDBOX + WHICH_SANDBOX
    old = invoke(holder, which).raise_for_status().json()
    assert invoke(other, f"(home / 'note').write_text('kept'); {WHICH_SANDBOX}").json() == old

    container = pods[0]["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    cluster.ctr("tasks", "kill", "--signal=SIGKILL", container)
    new = until(lambda: _answer(other, which))
    assert new != old and "Error" not in new
    assert invoke(other, "result = (home / 'note').read_text()").json() == "kept"
    assert until(lambda: _answer(holder, which)) == new


def _answer(admin, code):
    """None while its server is down, or says to try again."""
    try:
        answer = invoke(admin, code)
    except httpx.TransportError:
        return None
    return None if answer.status_code == 503 else answer.raise_for_status().json()


def _agent_with_a_dependency(runtime):
    def zipped(files):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return content.getvalue()

    about = {
        "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    wheel = zipped({"tiny.py": "result = 42", **{f"tiny-1.dist-info/{name}": text for name, text in about.items()}})
    name = "tiny-1-py3-none-any.whl"
    definition = {
        "kind": "hosted",
        "protocol_versions": INVOCATIONS,
        "code_configuration": {
            "runtime": runtime,
            "entry_point": ["python", "main.py"],
        },
    }
    code = zipped({"main.py": AGENT, name: wheel, "requirements.txt": f"./{name}"})
    return {"metadata": (None, json.dumps({"definition": definition})), "code": ("code.zip", code)}
