"""Real builds, in real sandboxes. Packages come from a folder of wheels that each test fills."""

import asyncio
import os
import stat
import sys
from pathlib import Path

import pytest

from innkeep.agents import environments
from innkeep.agents.build import Builder, BuildFailed
from innkeep.agents.indexes import Indexes
from innkeep.agents.runtimes import find_runtime
from innkeep.sandbox.interface import Job
from innkeep.sandbox.namespaces import NamespaceJobs
from tests.agents.zips import make_zip

RUNTIME = find_runtime(f"python_3_{sys.version_info.minor}")
SHOW_VERSION = "import greeting; print(greeting.VERSION)"


class Workshop:
    def __init__(self, folder):
        self.folder, self.wheels, self.log, self.count = folder, folder / "wheels", [], 0
        self.wheels.mkdir()

    def publish(self, name, version, requires=None):
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = {
            f"{name}.py": f"VERSION = {version!r}",
            f"{info}/METADATA": metadata + (f"Requires-Dist: {requires}\n" if requires else ""),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        return make_zip(self.wheels / f"{name}-{version}-py3-none-any.whl", files)

    async def build(self, files, resolution="remote_build"):
        self.count += 1
        built = self.folder / f"version-{self.count}"
        code = make_zip(built.with_suffix(".zip"), {"main.py": SHOW_VERSION, **files})
        builder = Builder(NamespaceJobs(), self.folder / "cache")
        await builder.build(code, built, runtime=RUNTIME, resolution=resolution, log=self.record)
        return built

    def record(self, stream, line):
        self.log.append(line)

    async def run(self, built):
        lines = []
        mounts = {"/app": built / "app", "/venv": built / "venv", str(RUNTIME.prefix): RUNTIME.prefix}
        job = Job(["/venv/bin/python", "main.py"], {}, mounts, {}, "/app", 120, lambda _, line: lines.append(line))
        assert await NamespaceJobs().run(job) == 0, lines
        return "\n".join(lines)

    @property
    def reuses(self):
        return sum(line.startswith("Reused") for line in self.log)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    workshop = Workshop(tmp_path)
    workshop.publish("greeting", "1.0")
    monkeypatch.setenv("UV_FIND_LINKS", str(workshop.wheels))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return workshop


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "# a note\r\nGreeting==1.0\r\n".encode("utf-8-sig")},
        {"Requirements.TXT": "greeting\r\n".encode("utf-16")},
        {"requirements.txt": "-r more/base.txt", "more/base.txt": "greeting"},
        {"pyproject.toml": '[project]\nname = "agent"\nversion = "1"\ndependencies = ["greeting"]'},
    ],
)
async def test_requirements_as_people_save_them_are_installed(shop, files):
    assert await shop.run(await shop.build(files)) == "1.0"


@pytest.mark.parametrize("files", [{}, {"requirements.txt": ""}])
async def test_an_agent_needs_no_requirements(shop, files):
    assert await shop.run(await shop.build({"main.py": "import sys; print(sys.prefix)", **files})) == "/venv"


async def test_everything_is_compiled_and_world_readable(shop):
    before = os.umask(0o077)
    try:
        built = await shop.build({"requirements.txt": "greeting", "lib/tool.py": "", "template.py": "{% if %}"})
    finally:
        os.umask(before)
    paths = [path for path in built.rglob("*") if not path.is_symlink()]
    assert {path.name.split(".")[0] for path in paths if path.suffix == ".pyc"} >= {"main", "tool", "greeting"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o644, 0o755}
    assert {path.name for path in built.iterdir()} == {"app", "venv"}


async def test_a_pre_release_is_taken_only_when_something_needs_it(shop):
    shop.publish("greeting", "2.0b1")
    shop.publish("framework", "1.0", requires="greeting>=2.0b1")
    assert await shop.run(await shop.build({"requirements.txt": "greeting"})) == "1.0"
    assert await shop.run(await shop.build({"requirements.txt": "framework"})) == "2.0b1"


async def test_the_same_packages_are_installed_once_even_by_builds_that_overlap(shop):
    builds = await asyncio.gather(*(shop.build({"requirements.txt": "greeting", "n": str(n)}) for n in range(3)))
    assert [await shop.run(built) for built in builds] == ["1.0"] * 3
    assert shop.reuses == 2


async def test_a_rebuild_asks_the_index_again_only_after_a_while_or_if_other_files_have_a_say(shop, monkeypatch):
    def resolutions():
        return sum(line.startswith("Resolving") for line in shop.log)

    shop.publish("greeting", "1.1")
    for _ in range(2):
        await shop.build({"requirements.txt": "greeting"})
    assert resolutions() == 1
    for version in ("1.0", "1.1"):
        built = await shop.build({"requirements.txt": "-r base.txt", "base.txt": f"greeting=={version}"})
        assert await shop.run(built) == version
    monkeypatch.setattr(environments, "TRUST_PINS_SECONDS", 0)
    await shop.build({"requirements.txt": "greeting"})
    assert resolutions() == 4


async def test_a_new_release_is_not_hidden_by_the_cache_and_old_entries_go(shop):
    first = await shop.build({"requirements.txt": "greeting"})
    [old_entry] = (path for path in (shop.folder / "cache/environments").iterdir() if path.is_dir())
    os.utime(old_entry, (0, old_entry.stat().st_mtime - environments.KEEP_UNUSED_SECONDS - 1))
    shop.publish("greeting", "1.1")
    assert await shop.run(await shop.build({"requirements.txt": "greeting"})) == "1.1"
    assert not old_entry.exists()
    assert await shop.run(first) == "1.0"


@pytest.mark.parametrize("requirements", ["./wheels/own-1.0-py3-none-any.whl", "--find-links wheels\nown"])
async def test_an_agents_own_wheels_are_never_reused_for_another(shop, requirements):
    wheel = shop.publish("own", "1.0")
    files = {"requirements.txt": requirements, f"wheels/{wheel.name}": wheel.read_bytes()}
    wheel.unlink()
    await shop.build(files)
    assert await shop.run(await shop.build({**files, "main.py": "import own; print(own.VERSION)"})) == "1.0"
    assert shop.reuses == 0


async def test_bundled_packages_are_importable(shop):
    files = {"packages/greeting.py": "VERSION = 'bundled'", "requirements.txt": "not-installed"}
    assert await shop.run(await shop.build(files, "bundled")) == "bundled"
    with pytest.raises(BuildFailed, match="no packages/ folder"):
        await shop.build({"requirements.txt": "greeting"}, "bundled")


async def test_an_sdk_too_old_for_the_protocol_fails_with_the_upgrade_step(shop):
    wheel = shop.publish("azure_ai_agentserver_core", "2.0.0b6")
    with pytest.raises(BuildFailed, match=r"2\.0\.0b6 .* Require azure-ai-agentserver-core>=2\.0\.0b7"):
        await shop.build({"requirements.txt": "azure-ai-agentserver-core==2.0.0b6"})
    metadata = {"packages/azure_ai_agentserver_core-1.0.0b9.dist-info/METADATA": "Name: x\nVersion: 1.0.0b9\n"}
    with pytest.raises(BuildFailed, match=r"1\.0\.0b9"):
        await shop.build(metadata, "bundled")
    wheel.unlink()
    shop.publish("azure_ai_agentserver_core", "2.0.0b7")
    assert (await shop.build({"requirements.txt": "azure-ai-agentserver-core"}) / "venv").is_dir()


async def test_a_package_that_does_not_exist_is_named_in_the_log(shop):
    with pytest.raises(BuildFailed, match=r"requirements\.txt could not be resolved"):
        await shop.build({"requirements.txt": "greeting==7"})
    assert "greeting==7" in " ".join(shop.log)


async def test_build_hooks_see_neither_the_servers_environment_nor_its_data(shop, monkeypatch):
    data = shop.folder / "data"
    data.mkdir()
    (data / "ca.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(data / "ca.pem"))
    monkeypatch.setenv("INNKEEP_MODEL_KEY", "model-secret")
    monkeypatch.setenv("UV_INDEX_PRIVATE_PASSWORD", "index-secret")
    files = {
        "requirements.txt": "./tool",
        "tool/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "hook"\nbackend-path = ["."]',
        "tool/hook.py": f"import os; print(dict(os.environ), 'sees data:', os.path.exists('{data}')); exit(1)",
    }
    with pytest.raises(BuildFailed):
        await shop.build(files)
    log = " ".join(" ".join(shop.log).split())
    assert "sees data: False" in log
    assert "'UV_INDEX_PRIVATE_PASSWORD': '****'" in log
    assert "secret" not in log


def test_pips_settings_are_translated_and_their_credentials_hidden():
    url = "https://me:p%40ss@index.example/simple"
    indexes = Indexes({"PIP_INDEX_URL": url, "https_proxy": "you:hunter2@proxy.example", "UV_PUBLISH_TOKEN": "x"})
    assert indexes.environment == {"UV_INDEX_URL": url, "https_proxy": "you:hunter2@proxy.example"}
    assert indexes.redact(f"{url} p@ss hunter2") == "https://****@index.example/simple **** ****"


def test_only_certificates_are_copied_from_the_operators_bundle(tmp_path):
    ours = b"-----BEGIN CERTIFICATE-----\nours\n-----END CERTIFICATE-----"
    Path(tmp_path, "ca.pem").write_bytes(ours + b"\n-----BEGIN PRIVATE KEY-----\nkey\n-----END PRIVATE KEY-----")
    bundle = Indexes({"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "PIP_CERT": str(tmp_path / "gone")}).certificates()
    assert bundle.startswith(ours)
    assert bundle.count(b"BEGIN CERTIFICATE") > 100
    assert b"PRIVATE" not in bundle
