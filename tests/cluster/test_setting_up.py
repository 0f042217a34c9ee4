"""Moving to PostgreSQL, and set-ups that cannot be right."""

import shlex
import shutil
import subprocess
import sys

import pytest
from sqlalchemy import select

from innkeep.cli import app
from innkeep.client import ClientError
from innkeep.db import Database
from innkeep.db.tables import metadata
from tests.cluster.support import run
from tests.docs.pages import blocks
from tests.memory.support import Mind, new_store
from tests.postgres import PASSWORD, fresh_database
from tests.support import SAMPLE_AGENTS, said, until


def innkeep(*arguments):
    done = subprocess.run([sys.executable, "-m", "innkeep", *map(str, arguments)], capture_output=True, text=True)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def every_row(data):
    def read(db):
        return {table.name: sorted(map(repr, db.execute(select(table)))) for table in metadata.sorted_tables}

    with Database(data) as database:
        return database.read_now(read)


def test_one_command_moves_a_whole_installation(start_inn, start_server, url):
    old = start_inn(environment={"INNKEEP_DATABASE": ""})
    old.deploy(SAMPLE_AGENTS / "probe")
    store, ana = new_store(old), old.user("ana")
    Mind(ana, store).remember("Keeps bees")
    conversation = ana.openai().conversations.create().id
    ana.say("probe", "(home / 'note').write_text('kept')", metadata={"odd": "\0é"}, conversation=conversation)
    move = ("database", "move", "--data", old.data, "--database", url)
    assert "Another server is using" in innkeep(*move)[1]
    old.stop()
    assert "innkeep database move" in innkeep("serve", "--data", old.data, "--database", url)[1]

    before = every_row(old.data)
    assert innkeep(*move)[0] == 0
    after = every_row(old.data)
    assert set(before.pop("installation")) < set(after["installation"])
    assert before.pop("version_files") == [] != after["version_files"]
    assert before == {name: after[name] for name in before}
    assert "already" in innkeep(*move)[1]

    new = start_server(url, beside=old)
    reply = said(new.user("ana").say("probe", "result = (home / 'note').read_text()", conversation=conversation))
    assert (reply["result"], len(reply["history"])) == ("kept", 2)
    assert Mind(new.user("ana"), store).recall("bees") == ["Keeps bees"]
    assert new.admin.http.get("/agents", headers={"authorization": f"Bearer {old.app.key}"}).status_code == 200
    other = start_server(url, sessions_of=new)
    assert run(other.user("bo"), "fresh", "result = 1") == 1


def test_the_commands_in_the_docs_are_understood():
    lines = "".join(blocks("scaling.md", "sh parse")).replace("\\\n", "").splitlines()
    assert [app.parse_args(shlex.split(line)[1:], exit_on_error=False) for line in lines]


def test_a_move_never_mixes_two_installations(tmp_path, url):
    assert innkeep("keys", "create", "x", "--role=admin", "--data", tmp_path / "first", "--database", url)[0] == 0
    Database(tmp_path / "second").close()
    assert "already holds" in innkeep("database", "move", "--data", tmp_path / "second", "--database", url)[1]
    assert (tmp_path / "second" / "innkeep.db").exists()


def test_a_folder_is_never_served_with_another_database(tmp_path, postgres, url):
    Database(tmp_path, url).close()
    code, output = innkeep("serve", "--data", tmp_path, "--database", fresh_database(postgres.url))
    assert code == 1 and "another installation" in output and PASSWORD not in output


@pytest.mark.parametrize(
    "wrong",
    [
        "postgresql://innkeep:SECRET@127.0.0.1:{port}/postgres",
        "postgresql://innkeep:SECRET%zz@127.0.0.1:{port}/postgres",
        "postgresql://innkeep:a@SECRET@127.0.0.1:{port}/postgres",
        "postgresql://innkeep:SECRET/a@127.0.0.1:{port}/postgres",
        "mysql://innkeep:SECRET@127.0.0.1:{port}/postgres",
    ],
)
def test_a_wrong_url_gets_one_line_without_its_password(tmp_path, postgres, wrong):
    code, output = innkeep("keys", "list", "--data", tmp_path, "--database", wrong.format(port=postgres.port))
    assert code == 1 and "--database" in output and "SECRET" not in output and "Traceback" not in output


def test_a_server_with_session_files_of_its_own_is_refused(new_server, url):
    with new_server(url) as first:
        copy = new_server(url)
        shutil.copytree(first.data / "volumes", copy.data / "volumes")
        with pytest.raises(ClientError, match=r"does not share[\s\S]*same --data"), copy:
            pass
        assert first.admin.http.get("/agents").status_code == 200
    with pytest.raises(ClientError, match=r"another folder[\s\S]*same --data"), new_server(url):
        pass


def test_expiry_on_one_server_spares_a_session_that_the_other_runs(start_server, url):
    a = start_server(url)
    a.deploy(SAMPLE_AGENTS / "probe")
    ana = a.user("ana")
    for session in ("running", "idle"):
        run(ana, session, "")
    a.make_idle("probe", "idle")
    start_server(url, "--sweep-interval=0.1", "--session-retention-days=0.000001", beside=a)
    until(lambda: [session.agent_session_id for session in ana.project.agents.list_sessions("probe")] == ["running"])
