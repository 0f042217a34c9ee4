import os
import shutil
import subprocess
import sys
import threading

import pytest

from innkeep.operations.copying import TreeCopy
from tests.operations.turns import WAIT_FOR_GO, download, post, stored, upload, wait_until_begun
from tests.support import SAMPLE_AGENTS, said, status, until


@pytest.fixture(scope="module")
def inn(new_inn):
    with new_inn("--drain-timeout=1", environment={"INNKEEP_DATABASE": ""}) as server:
        server.deploy(SAMPLE_AGENTS / "probe")
        yield server


def innkeep(*arguments):
    return subprocess.run([sys.executable, "-m", "innkeep", *map(str, arguments)], capture_output=True, text=True)


def replace_data(inn, backup):
    inn.stop()
    shutil.rmtree(inn.data)
    restored = innkeep("restore", backup, "--data", inn.data)
    assert restored.returncode == 0, restored.stderr
    inn.start()
    return restored.stderr


def test_a_backup_taken_under_load_restores_everything_to_its_owner(inn, ana, bo, tmp_path, threads):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("not the agent's")
    conversation = ana.openai("probe").conversations.create().id
    plant = f"os.symlink('{outside}', home / 'folder'); os.symlink('{outside}/secret', home / 'file')"
    first = ana.say("probe", f"{plant}; os.mkfifo(home / 'pipe')", conversation=conversation)
    upload(ana, first.agent_session_id, "notes/draft", b"draft")
    running = bo.say("probe", WAIT_FOR_GO, session="busy", background=True)
    wait_until_begun(bo, "busy")
    over, acknowledged = threading.Event(), []

    def keep_talking():
        while len(acknowledged) < 5000 and not over.wait(0.02):
            acknowledged.append(post(bo, "pass", "busy").json()["id"])

    talking = threads.submit(keep_talking)
    before = list(until(lambda: acknowledged))
    done = innkeep("backup", tmp_path / "backup", "--data", inn.data)
    over.set(), talking.result()
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    assert not any("secret" in files for _, _, files in os.walk(tmp_path / "backup/volumes"))

    replace_data(inn, tmp_path / "backup")
    assert {stored(bo, response_id)["status"] for response_id in before} == {"completed"}
    assert stored(bo, running.id)["status"] == "failed"
    assert download(ana, first.agent_session_id, "notes/draft").content == b"draft"
    edit = "(home / 'notes/draft').write_text('edited'); result = os.readlink(home / 'file')"
    again = said(ana.say("probe", edit, conversation=conversation))
    assert (again["result"], again["session"], len(again["history"])) == (
        f"{outside}/secret",
        first.agent_session_id,
        2,
    )
    assert status(lambda: bo.say("probe", "pass", session=first.agent_session_id)) == 403


def test_a_version_whose_python_has_moved_is_built_again(inn, ana, tmp_path):
    assert innkeep("backup", tmp_path, "--data", inn.data).returncode == 0
    [python] = tmp_path.glob("versions/*/program/venv/bin/python")
    python.unlink(), python.symlink_to("/on/another/machine/python")
    assert "probe:1 will be built again" in replace_data(inn, tmp_path)
    until(lambda: inn.admin.project.agents.get_version("probe", "1").status == "active")
    assert ana.say("probe", "pass").status == "completed"


def test_mistakes_are_named_and_overwrite_nothing(inn, tmp_path):
    (tmp_path / "backup.json").touch()
    for arguments, cause in {
        ("backup", tmp_path, "--data", inn.data): "nothing is ever overwritten",
        ("backup", inn.data / "copy", "--data", inn.data): "is inside",
        ("backup", tmp_path / "new", "--data", tmp_path / "typo"): "holds no installation",
        ("restore", tmp_path, "--data", inn.data): "nothing is ever overwritten",
        ("restore", tmp_path / "typo", "--data", tmp_path / "new"): "not a whole backup",
    }.items():
        done = innkeep(*arguments)
        assert done.returncode == 1 and cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["backup.json"]


def test_a_copy_is_no_larger_than_its_source_and_survives_any_depth(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.joinpath(*"d" * 250).mkdir(parents=True)
    with (source / "sparse").open("wb") as file:
        file.seek(1 << 30), file.write(b"middle"), file.truncate(1 << 31)
    (source / "sparse").chmod(0o4755)
    (source / "twin").hardlink_to(source / "sparse")
    (source / os.fsdecode(b"\xff\n")).write_bytes(b"odd name")
    copy = TreeCopy(source, target)
    copy.run()
    copied = (target / "sparse").stat()
    assert (copied.st_size, copied.st_nlink, copied.st_mode & 0o7777) == (1 << 31, 2, 0o755) and copied.st_blocks < 1000
    with (target / "twin").open("rb") as file:
        assert os.pread(file.fileno(), 7, 1 << 30) == b"middle\0"
    assert (target / os.fsdecode(b"\xff\n")).read_bytes() == b"odd name"
    assert len(copy.left_out) == 1
