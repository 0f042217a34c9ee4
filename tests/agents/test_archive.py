import os
import stat
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from innkeep.agents import archive
from innkeep.agents.archive import check_archive, unpack
from innkeep.errors import Invalid, Refusal, TooLarge
from tests.agents.zips import make_zip, with_mode

MAIN = ["python", "main.py"]
FLAGS, SIZE = 8, 24  # offsets in an entry of the zip's index


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def patch_index(path, offset, value):
    data = bytearray(path.read_bytes())
    start = data.index(b"PK\x01\x02") + offset
    data[start : start + len(value)] = value
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "a", "lib/é.py": "b"},
        {"./": "", "./main.py": "a", "./lib/é.py": "b"},
        {"agent/": "", "agent/main.py": "a", "agent/lib/é.py": "b"},
        {"agent/agent/main.py": "a", "agent/agent/lib/é.py": "b"},
        {"agent/main.py": "a", "agent/lib/é.py": "b", "__MACOSX/agent/._main.py": "x", ".DS_Store": "x"},
        {"agent\\main.py": "a", "agent\\lib\\": "", "agent\\lib\\é.py": "b"},
    ],
)
def test_zips_as_people_make_them_give_the_same_folder(tmp_path, files):
    path = make_zip(tmp_path / "code.zip", files)
    check_archive(path, MAIN)
    unpack(path, tmp_path / "app")
    assert tree(tmp_path / "app") == {"main.py": "a", "lib/é.py": "b"}


def test_modes_are_world_readable_and_keep_only_the_executable_bit(tmp_path):
    files = {with_mode("bin/tool", 0o104700): "x", with_mode("main.py", 0o100600): "x", "run.sh": "#!/bin/sh"}
    before = os.umask(0o077)
    try:
        unpack(make_zip(tmp_path / "code.zip", files), tmp_path / "app")
    finally:
        os.umask(before)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "app").rglob("*")}
    assert modes == {"bin": 0o755, "tool": 0o755, "main.py": 0o644, "run.sh": 0o755}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no files"),
        ({"main.py": "", "../x": ""}, "leaves"),
        ({"main.py": "", "a\\..\\..\\x": ""}, "leaves"),
        ({"main.py": "", "/x": ""}, "leaves"),
        ({"main.py": "", "C:\\x": ""}, "leaves"),
        ({"main.py": "", with_mode("x", 0o120777): "main.py"}, "link"),
        ([("main.py", ""), ("./main.py", "")], "twice"),
        ({"main.py": "", "main.py/x": ""}, "as a file and as a folder"),
        ({"main.py": "", "x" * 256: ""}, "too long"),
        ({"main.py": "", "a/" * 100 + "x": ""}, "too long"),
    ],
)
def test_a_bad_zip_is_refused_before_anything_is_written(tmp_path, files, cause):
    path = make_zip(tmp_path / "code.zip", files)
    with pytest.raises(Invalid, match=cause):
        check_archive(path, MAIN)
    with pytest.raises(Invalid, match=cause):
        unpack(path, tmp_path / "app")
    assert list(tmp_path.iterdir()) == [path]


def test_other_formats_are_named(tmp_path):
    path = tmp_path / "code.zip"
    path.write_text("print('hello')")
    with pytest.raises(Invalid, match="not a zip"):
        check_archive(path, MAIN)
    with pytest.raises(Invalid, match="without a password"):
        check_archive(patch_index(make_zip(path, {"main.py": ""}), FLAGS, b"\x01"), MAIN)
    with pytest.raises(Invalid, match="Deflate"):
        check_archive(make_zip(path, {"main.py": ""}, zipfile.ZIP_BZIP2), MAIN)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MAX_ZIP_BYTES", "larger than"),
        ("MAX_EXPANDED_BYTES", "expands"),
        ("MAX_ENTRIES", "entries"),
        ("_MAX_INDEX_BYTES", "entries"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, cause):
    path = make_zip(tmp_path / "code.zip", {f"{n}.py": "pass" for n in range(101)})
    monkeypatch.setattr(archive, limit, 100)
    with pytest.raises(TooLarge, match=cause):
        check_archive(path, MAIN)


def test_an_entry_never_expands_beyond_its_stated_size(tmp_path):
    path = patch_index(make_zip(tmp_path / "code.zip", {"main.py": bytes(10**7)}), SIZE, struct.pack("<I", 10))
    with pytest.raises(Invalid, match="damaged"):
        unpack(path, tmp_path / "app")
    assert (tmp_path / "app/main.py").stat().st_size <= 10


@pytest.mark.parametrize(
    "command",
    ["python main.py", "python3 -u ./main.py x.py", "python /app/main.py", "python -m main x.py", "uvicorn main:app"],
)
def test_entry_points_that_can_run_are_accepted(tmp_path, command):
    assert check_archive(make_zip(tmp_path / "code.zip", {"main.py": ""}), command.split()) is None


def test_a_missing_script_is_named_with_its_look_alike(tmp_path):
    path = make_zip(tmp_path / "code.zip", {"src/Main.py": "", "requirements.txt": ""})
    with pytest.raises(Invalid, match=r"'main\.py'.*Did you mean 'src/Main\.py'"):
        check_archive(path, MAIN)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_zip_is_refused_or_stays_in_its_folder(tmp_path_factory, damage):
    folder = tmp_path_factory.mktemp("zip")
    path = make_zip(folder / "code.zip", {zipfile.ZipInfo("main.py"): "pass" * 9, zipfile.ZipInfo("a/b.py"): "b"})
    data = bytearray(path.read_bytes())
    for position, byte in damage:
        data[position % len(data)] = byte
    path.write_bytes(data)
    try:
        unpack(path, folder / "app")
    except Refusal as refusal:
        assert refusal.param == "code"
    assert {entry.name for entry in folder.iterdir()} <= {"code.zip", "app"}
