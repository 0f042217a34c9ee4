import io
import os
import zipfile

import pytest

from innkeep.agents.manifest import read_manifests
from innkeep.client import packing
from innkeep.errors import Invalid, TooLarge
from tests.agents.zips import write


def packed(folder, note=lambda _: None):
    [manifest] = read_manifests(folder, {})
    packing.pack(manifest, code := io.BytesIO(), note)
    return code


def names(folder, note=lambda _: None):
    return set(zipfile.ZipFile(packed(folder, note)).namelist())


def test_secrets_and_local_state_are_never_uploaded(tmp_path):
    private = [".env", "sub/.env.local", ".azure/dev/.env", ".git/config", ".venv/x", "__pycache__/main.pyc"]
    private += ["my-env/pyvenv.cfg", "my-env/lib/x.py", "state/innkeep.db", "state/server.json", ".innkeep/x"]
    write(tmp_path, dict.fromkeys(["main.py", *private], "") | {".agentignore": "!.env\n!state/"})
    notes = []
    assert names(tmp_path, notes.append) == {"main.py"}
    assert notes == [".env is not uploaded. Pass its values through `env` in azure.yaml."]


def test_gitignore_files_apply_as_in_git(tmp_path):
    files = dict.fromkeys(["main.py", "a.log", "keep.log", "out/x", "lib/local.py", "local.py"], "")
    agent = write(
        tmp_path / "agent", files | {".gitignore": "\ufeffout/\r\n!keep.log\r\n", "lib/.gitignore": "local.py"}
    )
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.log"})
    assert names(agent) == {"main.py", "keep.log", "local.py", "lib/.gitignore"}


def test_a_folder_that_its_repository_ignores_is_still_packed(tmp_path):
    write(tmp_path, {".git/HEAD": "", "scratch/.gitignore": "*", "scratch/agent/main.py": ""})
    assert names(tmp_path / "scratch/agent") == {"main.py"}


def test_agentignore_replaces_gitignore(tmp_path):
    write(tmp_path, {"main.py": "", "model.bin": "", "tests/a.py": "", ".gitignore": "*.bin", ".agentignore": "tests/"})
    assert names(tmp_path) == {"main.py", "model.bin"}
    write(tmp_path, {".agentignore": "tests/".encode("utf-16")})
    with pytest.raises(Invalid, match="must be UTF-8"):
        names(tmp_path)


def test_bundled_packages_are_kept_whatever_git_ignores(tmp_path):
    manifest = "code_configuration: {dependency_resolution: bundled}"
    write(tmp_path, {"main.py": "", "packages/lib/a.so": "", ".gitignore": "packages/\n*.so", "agent.yaml": manifest})
    assert names(tmp_path) == {"main.py", "agent.yaml", "packages/lib/a.so"}


def test_only_links_to_the_agents_own_code_are_followed(tmp_path):
    agent = write(tmp_path, {"outside": "", "agent/main.py": "", "agent/.git/config": ""}) / "agent"
    for name, target in {"same.py": "main.py", "out": "../outside", "git": ".git/config", "loop": "."}.items():
        (agent / name).symlink_to(target)
    notes = []
    assert names(agent, notes.append) == {"main.py", "same.py"}
    assert [note.split()[0] for note in notes] == ["git", "loop", "out"]


def test_the_same_files_give_the_same_bytes(tmp_path):
    first = write(tmp_path / "first", {"main.py": "a", "lib/b.py": "b"})
    second = write(tmp_path / "second", {"lib/b.py": "b", "main.py": "a"})
    os.utime(second / "main.py", (0, 0))
    (second / "main.py").chmod(0o600)
    assert packed(first).getvalue() == packed(second).getvalue()
    (second / "main.py").chmod(0o700)
    assert zipfile.ZipFile(packed(second)).getinfo("main.py").external_attr >> 16 == 0o100755


def test_too_much_is_refused_with_the_cure(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_ZIP_BYTES", 1000)
    with pytest.raises(TooLarge, match=r"at data\.bin.*\.agentignore"):
        packed(write(tmp_path, {"main.py": "", "data.bin": os.urandom(2000)}))
