import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from innkeep.sandbox.images import Image
from innkeep.sandbox.images.registries import Reference

NAMES = st.sampled_from("abc")
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
TARGETS = st.lists(NAMES | st.sampled_from(["..", "", "{outside}"]), min_size=1, max_size=4).map("/".join)
DIGEST = "sha256:" + "0" * 64


@given(st.dictionaries(PATHS, TARGETS, max_size=6), PATHS, PATHS)
def test_no_link_leads_a_mount_point_out_of_the_image(links, folder, file):
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        (root := top / "root").mkdir()
        (outside := top / "outside").mkdir()
        image = Image(root, [], {}, "/")
        for path, target in links.items():
            if parent := image.locate(str(Path(path).parent)):
                with suppress(FileExistsError):
                    parent.mkdir(parents=True, exist_ok=True)
                    (parent / Path(path).name).symlink_to(target.format(outside=outside) or "/")

        image.make_way(folders=[f"/{folder}"], files=[f"/{file}/file"])

        assert (root / folder).resolve(strict=True) == root / folder
        assert (root / file / "file").resolve(strict=True) == root / file / "file"
        assert set(top.iterdir()) == {root, outside}
        assert not any(outside.iterdir())


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("agent", "docker.io/agent:latest"),
        ("team/agent:1.2", "docker.io/team/agent:1.2"),
        ("localhost/agent", "localhost/agent:latest"),
        ("Registry.Example:5000/a/b:V1", "registry.example:5000/a/b:V1"),
        (f"localhost:1/agent:1@{DIGEST}", f"localhost:1/agent@{DIGEST}"),
    ],
)
def test_names_are_read_as_docker_reads_them(name, whole):
    assert str(Reference.parse(name)) == whole


@pytest.mark.parametrize(
    ("host", "plain"),
    [
        *[(host, True) for host in ("localhost:5000", "127.0.0.1:5000", "listed.example:5000")],
        *[(host, False) for host in ("listed.example", "127.0.0.1.example", "localhost.example", "192.0.2.1")],
    ],
)
def test_tls_is_required_except_on_loopback_or_where_listed(host, plain):
    assert Reference.parse(f"{host}/agent").may_be_plain(["Listed.example:5000"]) == plain
