"""The whole server, with stock clients and the stock SDK, under the service account that deploy/base ships."""

import io
import json
import os
import sys
import uuid
import zipfile
from contextlib import ExitStack
from pathlib import Path

import yaml

from innkeep.testing.guest import Guest
from tests.kubernetes import images
from tests.kubernetes.cluster import ROOT, host_volume
from tests.sandbox.harness import AGENT
from tests.support import SAMPLE_AGENTS, said, until

INVOCATIONS = [{"protocol": "invocations", "version": "2.0.0"}]
ANSWER = rb"""#!/bin/sh
while read -r line && [ ${#line} -gt 1 ]; do :; done
printf 'HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\n%s' "$FOUNDRY_AGENT_NAME"
"""


def test_a_session_from_its_first_turn_to_erasure(sdk_in_the_cache, cluster, start_inn):
    inn = start_inn(*cluster.flags(), environment={"INNKEEP_DATABASE": ""})
    agent, ana = inn.deploy(SAMPLE_AGENTS / "probe"), inn.user("ana")
    first = ana.say(
        agent, "(home / 'note').write_text('kept'); print('in the log'); result = __import__('os').getuid()"
    )
    session, files = said(first)["session"], ana.project.agents
    assert said(ana.say(agent, "pass", session=session, previous_response_id=first.id))["history"]
    until(lambda: "in the log" in inn.session_log(agent, session))
    [pod] = (pod for pod in cluster.get("pods") if pod["spec"]["securityContext"]["runAsUser"] == said(first)["result"])
    name = f"--field-selector=metadata.name={pod['metadata']['name']}"

    inn.make_idle(agent, session)
    assert (len(cluster.get("pods", name)), len(cluster.get("pvc", name))) == (0, 1)
    assert b"".join(files.download_session_file(agent, session, path="note")) == b"kept"
    files.upload_session_file(agent, session, b"while idle", path="more")
    assert said(ana.say(agent, "result = (home / 'more').read_text()", session=session))["result"] == "while idle"

    ana.http.post("/users:erase").raise_for_status()
    assert cluster.get("pods", name) == cluster.get("pvc", name) == []


def test_an_image_version_takes_turns(cluster, start_inn):
    files = images.busybox(cluster.tools) | {"answer": ANSWER}
    image = cluster.push("turns:1", files, Cmd=["nc", "-ll", "-p", "8088", "-e", "/answer"])
    admin = start_inn(*cluster.flags()).admin.http
    definition = {"kind": "hosted", "protocol_versions": INVOCATIONS, "container_configuration": {"image": image}}
    admin.post("/agents/boxed/versions", json={"definition": definition}).raise_for_status()
    _wait_until_active(admin, "boxed")
    assert admin.post("/agents/boxed/endpoint/protocols/invocations").text == "boxed"
    assert admin.post("/agents/boxed/versions", json={"definition": definition}).json()["version"] == "1"
    digest = admin.get("/agents/boxed/versions/1").json()["image_digest"]
    cluster.push("turns:1", files, Cmd=["true"])
    assert admin.post("/agents/boxed/endpoint/protocols/invocations").text == "boxed"
    pods = cluster.get("pods", "--selector=app.kubernetes.io/component=session")
    assert [pod["spec"]["containers"][0]["image"].endswith(f"@{digest}") for pod in pods].count(True) == 2
    assert admin.post("/agents/boxed/versions", json={"definition": definition}).json()["version"] == "2"


def test_the_shipped_deployment_builds_and_runs_an_agent(cluster, tmp_path):
    image = f"innkeep.test/server:{uuid.uuid4().hex[:8]}"
    variables = [f"PATH={sys.prefix}/bin:/bin", "INNKEEP_DATA=/data/innkeep", "HOME=/data"]
    cluster.load(
        image, cluster.runtime_files, Entrypoint=["innkeep"], Cmd=["serve", "--host", "0.0.0.0"], Env=variables
    )
    _write_overlay(tmp_path, image)
    in_its_namespace = "--namespace=innkeep"
    with ExitStack() as cleanup:
        cluster.kubectl("apply", "--kustomize", tmp_path)
        cleanup.callback(cluster.kubectl, "delete", "deployment/innkeep", in_its_namespace)
        cluster.kubectl("rollout", "status", "deployment/innkeep", in_its_namespace, "--timeout=300s")

        def inside(*command):
            return cluster.kubectl("exec", "deployment/innkeep", in_its_namespace, "--", *command)

        findings = {finding["topic"]: finding["level"] for finding in json.loads(inside("innkeep", "doctor", "--json"))}
        assert (findings["sandboxes"], findings["egress"]) == ("ok", "ok")
        (tmp_path / "ca.pem").write_text(inside("cat", "/data/innkeep/ca.pem"))
        key = inside("innkeep", "keys", "create", uuid.uuid4().hex, "--role", "admin").strip()
        address = cluster.get("pods", in_its_namespace)[0]["status"]["podIP"]
        admin = Guest(f"https://{address}:8443/api/projects/default", tmp_path / "ca.pem", key, None, cleanup).http
        admin.post("/agents/plain/versions", files=_agent_with_a_dependency()).raise_for_status()
        _wait_until_active(admin, "plain")
        assert (
            admin.post("/agents/plain/endpoint/protocols/invocations", content="from tiny import result").json() == 42
        )


def test_the_overlay_for_several_servers_is_accepted(cluster):
    applied = cluster.kubectl(
        "apply", "--dry-run=server", "--output=json", "--kustomize", ROOT / "deploy/several-servers"
    )
    [servers] = (one for one in json.loads(applied)["items"] if one["kind"] == "Deployment")
    assert servers["spec"]["replicas"] == 2


def _wait_until_active(admin, agent):
    version = until(
        lambda: (now := admin.get(f"/agents/{agent}/versions/1").json())["status"] != "creating" and now, 400
    )
    assert version["status"] == "active", version


def _write_overlay(folder, image):
    """There is no image builder here, so the server's packages come from this checkout, on a volume."""
    checkout = host_volume("checkout", ROOT, storageClassName="checkout")
    claim = {
        "storageClassName": "checkout",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": 1}},
    }
    metadata = {"name": "checkout", "namespace": "innkeep"}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}
    (folder / "checkout.yaml").write_text(yaml.safe_dump_all([checkout, claim]))
    own_address = {"name": "INNKEEP_HOSTNAME", "value": None, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    mount = {"name": "checkout", "mountPath": str(ROOT), "readOnly": True}
    pod = {
        "containers": [{"name": "server", "env": [own_address], "volumeMounts": [mount]}],
        "volumes": [{"name": "checkout", "persistentVolumeClaim": {"claimName": "checkout", "readOnly": True}}],
    }
    patch = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata | {"name": "innkeep"}}
    overlay = {
        "resources": [os.path.relpath(ROOT / "deploy/base", folder), "checkout.yaml"],
        "images": [dict(zip(("name", "newName", "newTag"), ["innkeep", *image.split(":")], strict=True))],
        "patches": [{"patch": yaml.safe_dump(patch | {"spec": {"template": {"spec": pod}}})}],
    }
    Path(folder, "kustomization.yaml").write_text(yaml.safe_dump(overlay))


def _agent_with_a_dependency():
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
            "runtime": "python_3_{1}".format(*sys.version_info),
            "entry_point": ["python", "main.py"],
        },
    }
    code = zipped({"main.py": AGENT, name: wheel, "requirements.txt": f"./{name}"})
    return {"metadata": (None, json.dumps({"definition": definition})), "code": ("code.zip", code)}
