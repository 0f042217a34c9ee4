"""An image as an agent's version, on a real server."""

import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

from innkeep.client import Client, ClientError
from innkeep.db.tables.agents import versions
from tests.docs.pages import blocks
from tests.images.registry import PASSWORD, File, Link, layer, login

PROCESS = {
    "Entrypoint": ["agent", "--first"],
    "Cmd": ["two words"],
    "Env": ["PATH=/opt/bin", "OWN=image", "BOTH=image", "HOME=/root", "PORT=80"],
    "WorkingDir": "/srv/work",
}
AZURE_YAML = """
services:
  helper:
    host: azure.ai.agent
    image: {image}
    protocols: [{{protocol: invocations, version: 2.0.0}}]
    env: {{BOTH: version}}
"""


class Session:
    def __init__(self, user, agent):
        self.user, self.agent, self.id = user, agent, None

    def send(self, order):
        named = {"agent_session_id": self.id} if self.id else {}
        route = f"/agents/{self.agent}/endpoint/protocols/invocations"
        return self.user.http.post(route, params=named, content=order)

    def __call__(self, order):
        answer = self.send(order)
        assert answer.status_code == 200, answer.text
        self.id = answer.headers["x-agent-session-id"]
        return answer.text

    def environment(self):
        return dict(line.split("=", 1) for line in self("environment").splitlines())


@pytest.fixture(scope="module")
def inn(new_inn, registry):
    flags = f"--registry-auth-file={registry.auth_file}", "--egress-private-hosts=127.0.0.1"
    with new_inn(*flags, environment={"INNKEEP_DATABASE": ""}) as inn:
        yield inn


@pytest.fixture(scope="module")
def project(registry, tmp_path_factory):
    def project(name):
        folder = tmp_path_factory.mktemp("project")
        (folder / "azure.yaml").write_text(AZURE_YAML.format(image=f"{registry.host}/{name}"))
        return folder

    return project


@pytest.fixture(scope="module")
def site():
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(418)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def helper(inn, registry, agent, project, site):
    registry.push("helper:1", [agent, layer({"srv/work/note": "from the image"})], **PROCESS)
    return inn.deploy(project("helper:1"), memory="128Mi", metadata={"egress_hosts": f"127.0.0.1:{site}"})


@pytest.fixture
def session(ana, helper):
    return Session(ana, helper)


def version_of(inn, name, number):
    return inn.admin.project.agents.get_version(name, number)


def innkeep(inn, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("INNKEEP_")}
    command = [sys.executable, "-m", "innkeep", *map(str, arguments)]
    return subprocess.run(command, env=environment | {"INNKEEP_DATA": str(inn.data)}, capture_output=True, text=True)


def test_the_images_command_environment_and_folder_are_honoured(inn, session):
    assert session("arguments").splitlines() == ["agent", "--first", "two words"]
    assert (session("folder"), session("read note")) == ("/srv/work", "from the image")
    expected = {"PATH": "/opt/bin", "OWN": "image", "BOTH": "version", "HOME": "/home/session", "PORT": "8088"}
    assert session.environment().items() >= expected.items()
    assert "listening, in C" in inn.session_log(session.agent, session.id)


def test_it_sees_the_image_and_nothing_of_the_host(session):
    assert set(session("list /").split()) == {"opt", "srv", "dev", "etc", "files", "home", "proc", "tmp", "var"}
    assert [name for name in session("list /proc").split() if name.isdigit()] == ["1", "2"]
    assert " /usr" not in session("read /proc/self/mountinfo")
    assert session("list /proc/1/root") == session("read /proc/1/exe") == "failed: Permission denied"
    assert session("write note changed") == session("write /dev/new x") == "failed: Read-only file system"
    assert session("write /tmp/scratch x") == session("write /dev/shm/scratch x") == session("write /dev/null x") == ""


def test_it_is_confined_as_code_is(session):
    status = dict(line.split(":\t", 1) for line in session("read /proc/self/status").splitlines())
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"], status["Uid"].split()[0]) == ("1", "2", "1000")


def test_home_lasts_and_is_private(inn, session, bo):
    assert session("write /home/session/diary mine") == ""
    inn.make_idle(session.agent, session.id)
    assert session("read /files/diary") == "mine"
    download = session.user.project.agents.download_session_file(session.agent, session.id, path="diary")
    assert b"".join(download) == b"mine"
    assert Session(bo, session.agent)("list /home/session") == ""


def test_it_reaches_the_platform_and_only_listed_hosts(session, site, registry):
    environment = session.environment()
    asking = f"GET /token?resource=https://ai.azure.com HTTP/1.0\r\nX-IDENTITY-HEADER: {environment['IDENTITY_HEADER']}"
    assert "access_token" in session(f"send 8444 {asking}\r\n\r\n")
    assert "BEGIN CERTIFICATE" in session(f"read {environment['SSL_CERT_FILE']}")
    assert " 418 " in session(f"send 3128 GET http://127.0.0.1:{site}/ HTTP/1.1\r\n\r\n")
    assert " 403 " in session(f"send 3128 GET http://{registry.host}/ HTTP/1.1\r\n\r\n")
    assert session(f"send {site} GET / HTTP/1.0\r\n\r\n") == "failed: Connection refused"


def test_the_memory_limit_holds(inn, session):
    session("folder")
    assert session.send("allocate 200").status_code >= 400
    assert "memory limit of 128 MiB" in inn.session_log(session.agent, session.id)


def test_the_registrys_password_is_nowhere(inn, session):
    seen = [session("environment").encode(), inn.log.read_bytes()]
    seen += [path.read_bytes() for path in inn.data.rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for secret in (PASSWORD, login()) for content in seen)


def test_links_do_not_lead_mounts_astray(inn, registry, agent, project, ana, tmp_path):
    (secret := tmp_path / "secret").write_text("the host's")
    links = {"home": str(tmp_path), "files": "/proc/1", "tmp": "../../..", "proc": "proc", "var": "opt", "etc": "/conf"}
    links |= {"conf/hosts": str(secret), "conf/innkeep": str(tmp_path), "dev": "/opt/bin/agent", "leak": str(secret)}
    registry.push("linked:1", [agent, layer({"conf/own": "kept", **{name: Link(to) for name, to in links.items()}})])
    session = Session(ana, inn.deploy(project("linked:1"), "linked"))
    assert session("write /home/session/a one") == session("write /var/lib/agentserver/b two") == ""
    assert (session("read /files/a"), session("read /etc/own"), session("list /var/bin")) == ("one", "kept", "agent\n")
    assert "localhost" in session("read /etc/hosts")
    assert session("read /leak") == "failed: No such file or directory"
    assert (list(tmp_path.iterdir()), secret.read_text()) == ([secret], "the host's")


def test_a_version_keeps_its_bytes_when_the_tag_moves(inn, registry, agent, project, ana):
    first = registry.push("moving:latest", [agent, layer({"edition": "first"})])["digest"]
    inn.deploy(folder := project("moving"), "moving")
    inn.deploy(folder, "moving")
    assert [version["image_digest"] for version in inn.admin.project.agents.list_versions("moving")] == [first]

    second = registry.push("moving:latest", [agent, layer({"edition": "second"})])["digest"]
    inn.stop()
    with inn.database() as database:  # As a server that has the database and none of the version's files.
        again = versions.update().filter_by(agent_name="moving").values(status="creating").returning(versions.c.id)
        shutil.rmtree(inn.data / "versions" / database.write_now(lambda db: db.scalar(again)))
    inn.start()
    while version_of(inn, "moving", "1").status == "creating":
        time.sleep(0.1)
    assert (old := Session(ana, "moving"))("read /edition") == "first"

    inn.deploy(folder, "moving")
    assert [version_of(inn, "moving", number)["image_digest"] for number in "12"] == [first, second]
    assert (old("read /edition"), Session(ana, "moving")("read /edition")) == ("first", "second")


@pytest.mark.parametrize(
    ("name", "process", "cause"),
    [
        ("no-shell", {"Entrypoint": ["/bin/sh", "-c", "agent"]}, "'/bin/sh', is not an executable file"),
        ("hidden", {"WorkingDir": "/tmp/app"}, "WORKDIR is under /tmp"),
    ],
)
def test_an_image_that_cannot_start_fails_its_version(inn, registry, agent, project, name, process, cause):
    registry.push(f"{name}:1", [agent], **process)
    with pytest.raises(ClientError, match=cause):
        inn.deploy(project(f"{name}:1"), name)
    assert version_of(inn, name, "1")["error"]["code"] == "ImageError"


def test_an_image_may_bring_its_own_shell_and_libraries(inn, registry, agent, project, ana):
    needed = ["/bin/sh", *re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))]
    system = layer({path[1:]: File(Path(path).read_bytes(), 0o755) for path in needed})
    script = layer({"start": File(b'#!/bin/sh\nexec /opt/bin/agent "$PORT"\n', 0o755)})
    registry.push("scripted:1", [agent, system, script], Entrypoint=None, Cmd=["./start"])
    assert Session(ana, inn.deploy(project("scripted:1"), "scripted"))("arguments") == "/opt/bin/agent\n8088\n"


def test_a_restored_server_runs_it_with_no_registry_login(inn, session, new_inn, tmp_path):
    session("write /files/diary before")
    restored = new_inn(environment={"INNKEEP_DATABASE": ""})
    for command in (["backup", tmp_path / "copy"], ["restore", tmp_path / "copy", "--data", restored.data]):
        assert (done := innkeep(inn, *command)).returncode == 0, done.stderr
    with restored:
        session.user = restored.bearer(session.user.key, session.user.headers["x-ms-user-identity"])
        assert (session("read note"), session("read /files/diary")) == ("from the image", "before")


def test_deleting_the_agent_removes_its_image(inn, helper, project):
    before = set((inn.data / "versions").iterdir())
    name = inn.deploy(project("helper:1"), f"brief-{uuid.uuid4().hex[:8]}")
    assert set((inn.data / "versions").iterdir()) > before
    inn.admin.project.agents.delete(name)
    assert set((inn.data / "versions").iterdir()) == before


def test_the_manuals_example_deploys_and_doctor_reports(inn, registry, helper, tmp_path):
    [example] = blocks("images.md", "yaml")
    (tmp_path / "azure.yaml").write_text(re.sub(r"image: \S+", f"image: {registry.host}/helper:1", example))
    deployed = innkeep(inn, "deploy", tmp_path, "--name", "by-hand", "--json")
    assert deployed.returncode == 0, deployed.stderr
    [version] = json.loads(deployed.stdout)
    with Client(inn.server.connection) as client:
        findings = {finding["topic"]: finding for finding in client.call("GET", "/server/diagnosis")["data"]}
    assert findings["images"]["level"] == findings["by-hand:1"]["level"] == "ok"
    assert registry.host in findings["images"]["detail"]
    assert version["image_digest"] in findings["by-hand:1"]["detail"]
