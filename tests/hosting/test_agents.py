"""Agents and their versions, through the stock client."""

import hashlib
import io
import json
import sys
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.ai.projects.models import HostedAgentDefinition

from tests.support import files_holding, refusal, status, until

# It has no dependencies, so its builds are quick.
AGENT = """
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["FOUNDRY_AGENT_VERSION"].encode())

    do_POST = do_GET

ThreadingHTTPServer(("0.0.0.0", int(os.environ["PORT"])), Handler).serve_forever()
"""
CODE = {"runtime": f"python_3_{sys.version_info.minor}", "entry_point": ["python", "main.py"]}
DEFINITION = {
    "kind": "hosted",
    "cpu": "0.5",
    "memory": "1Gi",
    "protocol_versions": [{"protocol": "invocations", "version": "2.0.0"}],
    "code_configuration": CODE | {"dependency_resolution": "remote_build"},
}
BUNDLED = {"code_configuration": CODE | {"dependency_resolution": "bundled"}}


def zipped(files=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in ({"main.py": AGENT} | (files or {})).items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


@pytest.fixture
def agents(inn):
    return inn.admin.project.agents


@pytest.fixture
def name():
    return f"agent-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def upload(agents, name):
    def upload(code=None, changes=None, to=name, **options):
        definition = HostedAgentDefinition(DEFINITION | (changes or {}))
        return agents.create_version_from_code(to, definition=definition, code=io.BytesIO(code or zipped()), **options)

    return upload


@pytest.fixture
def deploy(agents, name, upload):
    def deploy(*arguments, **options):
        number = upload(*arguments, **options).version
        until(lambda: agents.get_version(name, number).status != "creating")
        return agents.get_version(name, number)

    return deploy


@pytest.fixture
def invoke(ana, name):
    return lambda **query: ana.http.post(f"/agents/{name}/endpoint/protocols/invocations", params=query)


def select(agents, name, shares):
    rules = [{"type": "FixedRatio", "agent_version": key, "traffic_percentage": n} for key, n in shares.items()]
    return agents.update_details(name, {"agent_endpoint": {"version_selector": {"version_selection_rules": rules}}})


def test_a_version_never_changes_and_the_same_upload_makes_no_new_one(agents, name, deploy, upload):
    first_zip, second_zip = zipped(), zipped({"notes.txt": "two"})
    first = deploy(first_zip, description="first", metadata={"team": "a"})
    assert (first.version, first.status, first.metadata) == ("1", "active", {"team": "a"})
    assert first.definition.code_configuration.content_hash == hashlib.sha256(first_zip).hexdigest()

    assert upload(first_zip, description="first", metadata={"team": "a"}).version == "1"
    assert upload(first_zip, description="first", metadata={"team": "b"}).version == "2"
    assert upload(second_zip).version == agents.get(name).versions.latest.version == "3"
    assert agents.get_version(name, "1") == first
    assert b"".join(agents.download_code(name, agent_version="1")) == first_zip
    assert b"".join(agents.download_code(name)) == second_zip

    agents.delete_version(name, "3")
    assert status(lambda: agents.get_version(name, "3")) == 404
    assert upload(second_zip).version == "4", "a number is never used twice"
    agents.delete(name)


def test_listings_page_in_both_orders_and_racing_uploads_get_numbers_of_their_own(agents, name, upload):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: upload(description=str(number)), range(4)))
    assert [each.version for each in agents.list_versions(name, limit=3)] == ["4", "3", "2", "1"]
    assert [each.version for each in agents.list_versions(name, limit=1, order="asc")] == ["1", "2", "3", "4"]

    upload(to=f"{name}-b")
    listed = [each.name for each in agents.list(limit=1, kind="hosted")]
    assert listed[:2] == [f"{name}-b", name] and len(listed) == len(set(listed))
    assert name not in [each.name for each in agents.list(kind="prompt")]
    for each in listed[:2]:
        assert agents.delete(each).deleted


def test_new_sessions_follow_the_selector_and_old_ones_keep_their_version(agents, name, deploy, invoke):
    deploy()
    old_session = invoke().headers["x-agent-session-id"]
    deploy(description="second")
    assert (invoke().text, invoke(agent_session_id=old_session).text) == ("2", "1")

    select(agents, name, {"1": 100, "2": 0})
    assert invoke().text == "1"
    assert status(lambda: select(agents, name, {"1": 60})) == 400
    assert status(lambda: select(agents, name, {"9": 100})) == 404
    assert "selector" in refusal(lambda: agents.delete_version(name, "1", force=True))[1]["message"]

    select(agents, name, {"1": 50, "2": 50})
    chosen = {agents.create_session(name, {}).version_indicator.agent_version for _ in range(40)}
    assert chosen == {"1", "2"}
    agents.delete(name, force=True)


def test_a_disabled_agent_takes_no_work_and_deleting_one_in_use_needs_force(inn, agents, name, deploy, invoke, ana):
    marker = uuid.uuid4().hex
    deploy(zipped({"marker.txt": marker}))
    session = invoke().headers["x-agent-session-id"]
    ana.project.agents.upload_session_file(name, session, content=marker.encode(), path="kept.txt")

    for _ in range(2):
        agents.disable(name)
    assert invoke(agent_session_id=session).json()["error"]["code"] == "agent_disabled"
    assert status(lambda: ana.project.agents.create_session(name, {})) == 409
    assert b"".join(ana.project.agents.download_session_file(name, session, path="kept.txt")) == marker.encode()
    agents.enable(name)
    assert invoke(agent_session_id=session).text == "1"

    assert status(lambda: agents.delete(name)) == status(lambda: agents.delete_version(name, "1")) == 409
    assert agents.delete(name, force=True).deleted
    assert status(lambda: agents.get(name)) == invoke().status_code == 404
    assert not files_holding(inn, marker)


def test_a_failed_build_shows_its_log_to_admins_and_the_last_good_version_serves(inn, name, deploy, invoke, ana):
    deploy(changes={"environment_variables": {"TOKEN": "hunter2"}})
    failed = deploy(zipped({"requirements.txt": "./no-such-wheel-1.0-py3-none-any.whl"}))
    assert (failed.status, failed["error"]["code"]) == ("failed", "CodeError")
    assert "no-such-wheel" in failed["error"]["message"]
    assert "no-such-wheel" in inn.admin.http.get(f"/agents/{name}/versions/2/build_log").text
    assert invoke().text == "1"

    shown_to_users = ana.http.get(f"/agents/{name}/versions").text
    assert "hunter2" not in shown_to_users and "no-such-wheel" not in shown_to_users
    pinned = {"version_indicator": {"type": "version_ref", "agent_version": "2"}}
    assert "failed to build" in refusal(lambda: ana.project.agents.create_session(name, pinned))[1]["message"]


def test_an_sdk_too_old_for_the_protocol_fails_with_the_upgrade_step(deploy):
    about = "Metadata-Version: 2.1\nName: azure-ai-agentserver-core\nVersion: 2.0.0b3\n"
    failed = deploy(zipped({"packages/azure_ai_agentserver_core-2.0.0b3.dist-info/METADATA": about}), BUNDLED)
    assert failed.status == "failed"
    assert "2.0.0b7" in failed["error"]["message"]


@pytest.mark.parametrize(
    ("upload_options", "cause"),
    [
        ({"changes": {"protocol_versions": [{"protocol": "responses", "version": "1.0.0"}]}}, "2.0.0b7"),
        ({"changes": {"protocol_versions": [{"protocol": "a2a", "version": "2.0.0"}]}}, "a2a"),
        ({"changes": {"code_configuration": CODE | {"runtime": "python_3_99"}}}, "python_3_99"),
        ({"changes": {"code_configuration": CODE | {"entry_point": ["python", "app.py"]}}}, "app.py"),
        ({"changes": {"egress_policy": {"rules": []}}}, "egress_hosts"),
        ({"changes": {"environment_variables": {"FOUNDRY_AGENT_NAME": "x"}}}, "reserved"),
        ({"changes": {"memory": "lots"}}, "512Mi"),
        ({"changes": {"memory": "9" * 400 + "Gi"}}, "2Gi"),
        ({"changes": {"session_configuration": {"idle_timeout_seconds": 0}}}, "idle_timeout_seconds"),
        ({"metadata": {"session_sharing": "yes"}}, "session_sharing"),
        ({"code": b"not a zip"}, "not a zip"),
        ({"code": zipped({"../outside.py": ""})}, "leaves the agent's folder"),
        ({"code_zip_sha256": "0" * 64}, "SHA-256"),
        ({"to": "under_score"}, "hyphens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_upload_that_cannot_work_is_refused_at_once_and_leaves_nothing(
    inn, agents, name, upload, upload_options, cause
):
    before = set((inn.data / "versions").iterdir())
    code, error = refusal(lambda: upload(**upload_options))
    assert code == 400 and cause in error["message"]
    assert status(lambda: agents.get(name)) == 404
    assert set((inn.data / "versions").iterdir()) <= before


def test_curl_style_uploads_create_and_update_an_agent(inn, name):
    def post(path, **envelope):
        metadata = json.dumps({"definition": DEFINITION, **envelope}).encode("utf-8-sig")  # as PowerShell saves it
        parts = {"metadata": ("metadata.json", metadata), "code": ("code.zip", zipped())}
        return inn.admin.http.post(path, files=parts, headers={"x-ms-agent-name": name})

    assert post(f"/agents/{name}").status_code == 404
    assert post("/agents").json()["versions"]["latest"]["version"] == "1"
    assert post("/agents").status_code == 409
    assert post(f"/agents/{name}", draft=True).json()["versions"]["latest"]["version"] == "2"
    versions = inn.admin.project.agents.list_versions
    assert [len(list(versions(name, include_drafts=drafts))) for drafts in (False, True)] == [1, 2]
    inn.admin.project.agents.delete(name)
