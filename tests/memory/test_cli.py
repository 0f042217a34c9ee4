import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from innkeep.cli import app
from innkeep.memory.admission import REASONS
from tests.docs.pages import ROOT, blocks
from tests.memory.support import Mind, marker


@pytest.fixture
def memory(inn):
    def memory(*arguments, succeeds=True):
        command = [Path(sys.executable).with_name("innkeep"), "memory", *arguments, "--data", inn.data]
        ran = subprocess.run(command, capture_output=True, text=True)
        assert (ran.returncode == 0) == succeeds, ran.stderr
        return ran.stdout + ran.stderr

    return memory


def test_an_operator_sees_undoes_and_forgets(memory, ana, mind):
    whose = (mind.store, "--caller", "app", "--user", ana.name)
    item = mind.remember("Lives in Porto")
    mind.api.update_memory(mind.store, item.memory_id, content="Lives in \x1b[31mGhent")
    mind.tell("I love jazz.", conversation="chat").result()
    assert r"Lives in \x1b[31mGhent" in memory("list", *whose)
    assert json.loads(memory("search", whose[0], "music", *whose[1:], "--json"))[0]["content"] == "I love jazz."
    assert "Porto" in memory("history", mind.store, item.memory_id)
    assert memory("undo", mind.store, item.memory_id) == "Lives in Porto\n"
    assert "one of" in memory("forget", *whose, succeeds=False)
    assert "1 with no source" in memory("forget", *whose, "--conversation", "chat")
    memory("forget", *whose, "--all")
    assert mind.contents() == []


def test_an_export_imports_into_another_store(memory, ana, mind, tmp_path):
    whose, copy, file = ("--caller", "app", "--user", ana.name), Mind(ana, marker()), tmp_path / "ana.jsonl"
    item = mind.remember("Lives in Porto", headers={"x-innkeep-conversation-id": "chat"})
    mind.api.update_memory(mind.store, item.memory_id, content="住在根特")
    lines = memory("export", mind.store, *whose) + '\n{"content": "My password is hunter2"}\n{"content": "Rows"}'
    memory("create", copy.store)

    file.write_text(lines + "\nnot json")
    assert "Line 5" in memory("import", copy.store, file, *whose, succeeds=False)
    assert copy.contents() == []
    file.write_text(lines, encoding="utf-8-sig", newline="\r\n")
    assert "Line 3 was refused: credential" in memory("import", copy.store, file, *whose, succeeds=False)
    assert "2 duplicate" in memory("import", copy.store, file, *whose, succeeds=False)
    assert copy.contents() == ["住在根特", "Rows"]
    assert copy.history(copy.items()[0]) == ["Lives in Porto", "住在根特"]


def test_the_manuals_example_runs_and_every_reason_is_explained(inn, capsys):
    manual = (ROOT / "docs" / "memory.md").read_text()
    for line in "".join(blocks("memory.md", "sh parse")).splitlines():
        app.parse_args(shlex.split(line.partition(">")[0])[1:], exit_on_error=False)
    for example in blocks("memory.md", "python"):
        exec(example, {"admin": inn.admin.project, "app": inn.app.project})
    assert capsys.readouterr().out == "I am allergic to peanuts.\n"
    assert [reason for reason in REASONS if f"`{reason}`" not in manual] == []
