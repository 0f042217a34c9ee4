"""From a name in a real registry to a folder, and every way in which that fails."""

import json
import os
import random
import shutil
import stat
import subprocess
from dataclasses import replace

import pytest

from innkeep.sandbox.images import Image, Puller
from innkeep.sandbox.images.puller import diagnose
from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.namespaces import NamespaceJobs, enter_namespaces
from innkeep.settings import MEBIBYTE, Settings
from tests.images.registry import PASSWORD, File, Folder, Link, endless_layer, layer, login

enter_namespaces()

NOTE = layer({"note": "hello"})


class RecordedJobs(NamespaceJobs):
    def __init__(self):
        super().__init__()
        self.seen, self.finished = [], []

    async def run(self, job):
        self.seen.append(job)
        status = await super().run(job)
        self.finished.append(job)
        return status


@pytest.fixture
def jobs():
    return RecordedJobs()


@pytest.fixture
def log():
    return []


@pytest.fixture
def pull(registry, jobs, log, tmp_path):
    async def pull(name, host=registry.host, **settings):
        puller = Puller(jobs, replace(Settings(registry_auth_file=registry.auth_file), **settings))
        name, folder = f"{host}/{name}", tmp_path / "program"
        try:
            digest = await puller.resolve(name, lambda _, line: log.append(line))
            return await puller.pull(name, digest, folder, lambda _, line: log.append(line))
        except SandboxError:
            assert not folder.exists()
            raise

    return pull


@pytest.mark.parametrize("form", ["oci", "docker"])
async def test_layers_are_laid_over_each_other(registry, pull, form):
    lower = layer({"a/kept": "1", "a/changed": "1", "a/deleted": "1", "b/hidden": "1"})
    upper = layer({"a/changed": "2", "a/.wh.deleted": "", "b/.wh..wh..opq": "", "b/new": "2"})
    registry.push(f"layered:{form}", [lower, upper], form=form, Cmd=["-v"], Env=["A=b=c"], WorkingDir="/work")
    image = await pull(f"layered:{form}")
    files = {str(path.relative_to(image.root)): path.read_text() for path in image.root.glob("*/*")}
    assert files == {"a/kept": "1", "a/changed": "2", "b/new": "2"}
    assert (image.command, image.environment["A"], image.workdir) == (["/opt/bin/agent", "-v"], "b=c", "/work")
    assert image == Image.load(image.root.parent)
    assert sorted(path.name for path in image.root.parent.iterdir()) == ["image.json", "rootfs"]


async def test_layers_may_be_compressed_with_zstd(registry, pull):
    registry.push("plain:1", [NOTE])
    options = ["--src-tls-verify=false", "--dest-tls-verify=false", "--dest-compress-format=zstd"]
    command = ["skopeo", "--insecure-policy", "copy", f"--authfile={registry.auth_file}", *options]
    # By way of a folder, or the registry's copy of the layer would be used as it is.
    layout = f"oci:{registry.auth_file.parent}/zstd:1"
    subprocess.run([*command, f"docker://{registry.host}/plain:1", layout], check=True)
    assert b"tar+zstd" in subprocess.check_output(["skopeo", "inspect", "--raw", layout])
    subprocess.run([*command, "--preserve-digests", layout, f"docker://{registry.host}/zstd:1"], check=True)
    assert ((await pull("zstd:1")).root / "note").read_text() == "hello"


async def test_an_index_gives_this_hosts_image(registry, pull):
    other = registry.push("several:other", [layer({"note": "other"})], architecture="mips64le")
    registry.push_index("several:1", [other, registry.push("several:ours", [NOTE])])
    assert ((await pull("several:1")).root / "note").read_text() == "hello"


@pytest.mark.parametrize("tag", ["alone", "index"])
async def test_another_architecture_is_refused_before_any_download(registry, pull, log, tag):
    registry.push_index("foreign:index", [registry.push("foreign:alone", [NOTE], architecture="mips64le")])
    with pytest.raises(SandboxError, match=r"is for linux/mips64le, .* --platform linux/"):
        await pull(f"foreign:{tag}")
    assert not any("Downloading" in line for line in log)


@pytest.mark.parametrize("name", ["never-pushed:1", "never-pushed@sha256:" + "0" * 64])
async def test_a_missing_image(pull, name):
    with pytest.raises(SandboxError, match=r"never-pushed\S+ does not exist"):
        await pull(name)


@pytest.mark.parametrize(("password", "cause"), [("wrong", "refused the credentials"), (None, "wants credentials")])
async def test_refused_credentials(registry, pull, tmp_path, password, cause):
    registry.push("private:1", [NOTE])
    logins = {registry.host: {"auth": login(password)}} if password else {}
    (file := tmp_path / "auth.json").write_text(json.dumps({"auths": logins}))
    with pytest.raises(SandboxError, match=cause):
        await pull("private:1", registry_auth_file=file)


async def test_only_skopeo_gets_a_login_and_only_that_registrys(registry, pull, jobs, log, tmp_path):
    registry.push("private:1", [NOTE])
    logins = {f"http://{registry.host}/v2/": {"username": "deployer", "password": PASSWORD}}
    (file := tmp_path / "auth.json").write_text(json.dumps({"auths": logins | {"localhost:1": {"auth": "another"}}}))
    await pull("private:1", registry_auth_file=file)
    *downloads, unpacking = jobs.seen
    assert all(login() in str(job.environment) and "another" not in str(job.environment) for job in downloads)
    public = str([unpacking, [job.command for job in downloads], log])
    assert login() not in public
    assert PASSWORD not in public


async def test_a_broken_auth_file_is_named_and_not_quoted(pull, tmp_path):
    (file := tmp_path / "auth.json").write_text(f"deployer:{PASSWORD}")
    with pytest.raises(SandboxError, match="is not JSON with `auths`") as failure:
        await pull("private:1", registry_auth_file=file)
    assert PASSWORD not in str(failure.value)
    assert diagnose(Settings(registry_auth_file=file)).detail == str(failure.value)


async def test_an_oversized_layer_is_not_downloaded(registry, pull, log):
    registry.push("oversized:1", [layer({"noise": File(random.Random(0).randbytes(2 * MEBIBYTE))})])
    with pytest.raises(SandboxError, match=r"layers hold more than 1 MiB.*--image-mb"):
        await pull("oversized:1", image_mb=1)
    assert not any("Downloading" in line for line in log)


async def test_a_layer_that_expands_without_end_is_stopped(registry, pull, jobs):
    registry.push("endless:1", [endless_layer()])
    with pytest.raises(SandboxError, match="expand to more than 8 MiB"):
        await pull("endless:1", image_mb=8)
    assert [job.command[0] for job in jobs.seen if job not in jobs.finished] == ["/build/bin/umoci"]


async def test_empty_files_count_towards_the_limit(registry, pull):
    registry.push("crowded:1", [layer(dict.fromkeys(map(str, range(1500)), ""))])
    with pytest.raises(SandboxError, match="expand to more than 1 MiB"):
        await pull("crowded:1", image_mb=1)


async def test_a_layer_that_is_no_archive(registry, pull):
    registry.push("garbled:1", [b"no archive" * 100])
    with pytest.raises(SandboxError, match="could not be unpacked"):
        await pull("garbled:1")


async def test_an_image_with_nothing_to_run(registry, pull):
    registry.push("idle:1", [NOTE], Entrypoint=None)
    with pytest.raises(SandboxError, match="no ENTRYPOINT and no CMD"):
        await pull("idle:1")


async def test_missing_tools(pull, monkeypatch, tmp_path):
    (tmp_path / "skopeo").symlink_to(shutil.which("skopeo"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"apt-get install umoci\.") as failure:
        await pull("any:1")
    assert (diagnose(Settings()).level, diagnose(Settings()).detail) == ("degraded", str(failure.value))


async def test_links_and_modes_stay_inside_the_image(registry, pull, tmp_path):
    (outside := tmp_path / "outside").mkdir(0o500)
    first = layer({"way": Link(str(outside)), "closed": Folder(0o500), "closed/tool": File(b"", 0o4111)})
    registry.push("astray:1", [first, layer({"way/planted": "x"})], WorkingDir="/way/work")
    image = await pull("astray:1")
    assert (os.listdir(outside), stat.S_IMODE(outside.stat().st_mode)) == ([], 0o500)  # noqa: PTH208
    assert image.locate("/way/planted").read_text() == "x"
    assert [stat.S_IMODE(image.locate(path).stat().st_mode) for path in ("/closed", "/closed/tool")] == [0o700, 0o511]
