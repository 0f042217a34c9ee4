import json
import re
import shlex
import subprocess
import sys

import pytest

from innkeep.cli.demo import EXAMPLE
from innkeep.client import Client, ClientError, LocalServer
from innkeep.testing.model import ToolCall
from tests.agents.zips import write
from tests.cli.conftest import INNKEEP, ROOT

HOSTILE = "[bold]x[/] \x1b[2J\x1b]0;title\x07 \u202e"
SHOWN = r"[bold]x[/] \x1b[2J\x1b]0;title\x07 \u202e"


@pytest.fixture(scope="module")
def notebook(innkeep):
    return innkeep("deploy", EXAMPLE, "--name", "notes", "--json")


def test_deploy_streams_the_build_log_and_applies_azure_yaml(innkeep, notebook):
    [version] = json.loads(notebook.stdout)
    assert version["status"] == "active"
    assert version["definition"]["session_configuration"] == {"idle_timeout_seconds": 300}
    assert notebook.stderr.count("Compiling the code") == 1
    assert "Compiling the code" in innkeep("agents", "build-log", "notes").stdout


def test_deploying_the_same_files_makes_no_version(innkeep, notebook):
    assert "Nothing has changed" in innkeep("deploy", EXAMPLE, "--name", "notes").stderr
    assert [version["version"] for version in json.loads(innkeep("agents", "versions", "notes", "--json").stdout)] == [
        "1"
    ]


def test_a_failed_build_shows_its_cause_once_and_fails_the_command(innkeep, tmp_path):
    folder = write(tmp_path / "unbuildable", {"main.py": "", "requirements.txt": "--no-such-option"})
    stderr = innkeep("deploy", folder, status=1).stderr
    assert "Version 1 of unbuildable failed. requirements.txt could not be resolved" in stderr
    assert stderr.count("Resolving requirements.txt") == 1
    assert "python_3_99" in innkeep("deploy", folder, "--runtime", "python_3_99", status=1).stderr
    innkeep("agents", "disable", "unbuildable")
    assert re.search(r"unbuildable +disabled +1 +failed", innkeep("agents").stdout)
    innkeep("agents", "enable", "unbuildable")
    innkeep("agents", "delete", "unbuildable")
    assert "unbuildable" not in innkeep("agents").stdout


def test_a_conversation_continues_for_its_user_only(innkeep, notebook):
    first = innkeep("invoke", "notes", "one", "--user", "alice")
    assert first.stdout == "Notes: one. Earlier messages: 0.\n"
    again = ["invoke", "notes", "-", "--conversation", first.stderr.split()[-1]]
    assert innkeep(*again, "--user", "bob", stdin="two", status=1).stdout == ""
    second = innkeep(*again, "--user", "alice", "--no-stream", stdin="two")
    assert second.stdout == "Notes: one; two. Earlier messages: 2.\n"


def test_users_text_cannot_drive_the_terminal(innkeep, notebook, tmp_path):
    where = ["notes", "hostile", "--user", "carol"]
    assert SHOWN in innkeep("invoke", "notes", HOSTILE, "--user", "carol", "--session", "hostile").stdout
    assert innkeep("files", "get", *where, "notes.txt").stdout == HOSTILE + "\n"
    name = HOSTILE.replace("/", "")
    innkeep("files", "put", *where, write(tmp_path, {name: "abc"}) / name, "in/")
    assert SHOWN.replace("/", "") in innkeep("files", *where, "in").stdout
    listed = innkeep("files", "list", *where, "in", "--json").stdout
    assert listed.isascii()
    assert [(entry["name"], entry["size"]) for entry in json.loads(listed)] == [(name, 3)]
    innkeep("files", "delete", *where, "in", "--recursive")
    assert "\x1b" not in innkeep("files", "get", *where, f"in/{name}", status=1).stderr


def test_invocations(innkeep):
    innkeep("deploy", "examples/counter", "--name=words")
    call = ["invoke", "words", '{"message": "one two"}', "--user", "alice"]
    session = innkeep(*call).stderr.split()[-1]
    innkeep("sessions", "stop", "words", session)
    assert re.search(rf"{session} +idle", innkeep("sessions", "words").stdout)
    assert json.loads(innkeep(*call, "--session", session).stdout) == {"words": 2, "in_session": 4}
    lines = [json.loads(line) for line in innkeep("logs", "words", session, "--json").stdout.splitlines()]
    assert "status" in {line["stream"] for line in lines}
    assert "belongs to someone else" in innkeep("logs", "words", session, "--user", "bob", status=1).stderr


def test_the_agent_framework_example(innkeep, inn):
    assert "needs ${MODEL}" in innkeep("deploy", "examples/assistant", status=1).stderr
    innkeep("deploy", "examples/assistant", "--name=file-helper", MODEL="small")
    inn.model.say(ToolCall("list_files"), "You have none.")
    assert innkeep("invoke", "file-helper", "Which files do I have?", "--user", "alice").stdout == "You have none.\n"
    assert [request.body["model"] for request in inn.model.requests] == ["small"] * 2


def test_keys(innkeep):
    key = innkeep("keys", "create", "listed", "--role", "invoke", "--role", "delegate").stdout.strip()
    table = innkeep("keys", "list").stdout
    assert re.search(r"listed +delegate,invoke", table)
    assert key not in table
    innkeep("keys", "revoke", key)
    [record] = (each for each in json.loads(innkeep("keys", "list", "--json").stdout) if each["caller"] == "listed")
    assert record["revoked_at"]


def test_a_bad_setting_or_a_taken_port_gets_one_line(innkeep, local, shell, tmp_path):
    assert innkeep("serve", INNKEEP_PORT="70000", status=1).stderr.startswith("Error: --port must be from 0 to 65535")
    taken = int(local.connection.origin.rpartition(":")[2])
    with pytest.raises(ClientError, match=r"status 1:\nError: Cannot listen on .*--port\.$"):
        LocalServer(tmp_path, port=taken, environment=shell).start()


def test_listings_cross_pages(local, notebook):
    with Client(local.connection) as client:
        dave, sessions = client.as_user("dave"), "/agents/notes/endpoint/sessions"
        dave.call("POST", sessions, json={"agent_session_id": "many"})
        for name in "abcde":
            dave.call("PUT", f"{sessions}/many/files/content", params={"path": name}, content=b"")
        assert sorted(entry["name"] for entry in dave.items(f"{sessions}/many/files", limit=2)) == list("abcde")


def test_a_remote_connection(innkeep, local, notebook):
    origin, ca = local.connection.origin, str(local.connection.ca)
    key = innkeep("keys", "create", "remote", "--role", "admin").stdout
    variables = {"INNKEEP_ENDPOINT": origin, "INNKEEP_KEY": key, "INNKEEP_CA": ca, "INNKEEP_DATA": "nowhere"}
    assert "notes" in innkeep("agents", **variables).stdout
    assert "notes" in innkeep("agents", "--data", local.data, INNKEEP_ENDPOINT="ignored", INNKEEP_KEY="ignored").stdout
    assert "ca.pem as --ca" in innkeep("agents", "--endpoint", origin, "--key", key, status=1).stderr
    assert "needs a key" in innkeep("agents", "--endpoint", origin, status=1).stderr
    assert (
        "not an https"
        in innkeep("agents", "--endpoint", origin.replace("https", "http"), "--key", key, status=1).stderr
    )
    assert "No server is running on nowhere" in innkeep("agents", "--data", "nowhere", status=1).stderr


@pytest.mark.parametrize("session", ["..", "a/../../../..", "a?force=true", "", "mistyped"])
def test_a_name_cannot_change_the_route(innkeep, notebook, session):
    innkeep("sessions", "delete", "notes", session, status=1)
    assert "notes" in innkeep("agents").stdout


def test_a_server_that_cannot_start_says_why(local, shell):
    with pytest.raises(ClientError, match="Another server is using"):
        LocalServer(local.data, environment=shell).start()


def test_help_imports_no_command():
    traced = subprocess.run([INNKEEP[0], "-Ximporttime", *INNKEEP[1:], "--help"], capture_output=True, text=True)
    assert "deploy" in traced.stdout
    assert not re.findall(r"\| +(httpx|sqlalchemy|fastapi|pydantic)$", traced.stderr, re.MULTILINE)


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_tour_in_the_docs(innkeep):
    printed = [innkeep(*shlex.split(line)[1:]).stdout for line in example("cli.md", "sh").splitlines()]
    assert "Buy oat milk\n" in printed


def test_the_python_in_the_docs(shell, tmp_path):
    (tmp_path / "src").symlink_to(ROOT / "src")
    printed = subprocess.check_output([sys.executable, "-c", example("cli.md", "python")], cwd=tmp_path, env=shell)
    assert printed == b"Notes: Buy oat milk. Earlier messages: 0.\n"
