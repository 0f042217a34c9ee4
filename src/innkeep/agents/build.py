"""Turns a code zip into `app/` and `venv/`. Whatever may run the agent's code, or a dependency's, runs as a Job."""

import hashlib
import importlib.metadata
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from innkeep.agents.archive import unpack
from innkeep.agents.environments import Environments
from innkeep.agents.indexes import Indexes
from innkeep.agents.runtimes import Runtime
from innkeep.agents.trees import in_thread, make_world_readable
from innkeep.errors import Refusal
from innkeep.sandbox.interface import CODE, DEPENDENCIES, Job, JobRunner, Log, SandboxError

STEP_TIMEOUT_SECONDS = 30 * 60
SDK = "azure-ai-agentserver-core"
OLDEST_SDK = Version("2.0.0b7")

_UV = "/build/bin/uv"
_CACHE = "/build/cache"
_SCRATCH = "/build/scratch"
_FROM_AN_INDEX = re.compile(r"[\w.\[\],-]+==\S+|--(extra-)?index-url \S+|--(no|only)-binary \S+|")


class BuildFailed(Exception):
    """The message names the cause and the cure; the details are in the log."""


class Builder:
    def __init__(self, jobs: JobRunner, cache: Path) -> None:
        self._jobs = jobs
        self._downloads = cache / "uv"
        self._environments = Environments(cache / "environments")
        self._indexes = Indexes(os.environ)

    async def build(
        self,
        zip_path: Path,
        folder: Path,
        *,
        runtime: Runtime,
        resolution: Literal["remote_build", "bundled"],
        log: Log,
    ) -> None:
        """Make `folder/app` and `folder/venv`, which must not exist. After a failure the caller removes them."""
        app, venv = folder / "app", folder / "venv"
        self._downloads.mkdir(parents=True, exist_ok=True)
        venv.mkdir(parents=True)
        log("status", "Unpacking the code")
        try:
            await in_thread(lambda: unpack(zip_path, app))
        except Refusal as refusal:
            raise BuildFailed(refusal.message) from None

        with tempfile.TemporaryDirectory(dir=folder, prefix="scratch-") as scratch:
            steps = _Steps(self._jobs, self._indexes, runtime, app, venv, self._downloads, Path(scratch), log)
            await in_thread(steps.prepare)
            if resolution == "bundled":
                await steps.use_bundled_packages()
            elif requirements := _find_requirements(app):
                await self._install(steps, requirements)
            else:
                log("status", "No requirements.txt or pyproject.toml, so nothing to install")
                await steps.make_venv()
            _check_sdk([steps.site_packages, *([app / "packages"] if resolution == "bundled" else [])])
            await steps.compile_app()

    async def _install(self, steps: "_Steps", requirements: str) -> None:
        # Keyed on what the requirements resolve to, so a new release of an unpinned package is not missed.
        wanted = (steps.app / requirements).read_bytes()
        question = _digest(steps.runtime, wanted, self._indexes.state())
        stands_alone = _stands_alone(steps.app, wanted)
        recent = self._environments.recent_pins(question) if stands_alone else None
        pins = recent or await steps.resolve(requirements)
        if not all(self._is_published(pin) for pin in pins):
            await steps.install(requirements)
            return
        key = _digest(steps.runtime, wanted, pins)
        if await self._environments.provide(key, steps.venv, lambda: steps.install(requirements)):
            steps.log("status", f"Reused {sum('==' in pin for pin in pins)} packages from an earlier build")
        if stands_alone and not recent:
            self._environments.remember_pins(question, pins)

    def _is_published(self, pin: str) -> bool:
        """Whether the line means the same files in every build. A path or URL may hold anything."""
        return bool(_FROM_AN_INDEX.fullmatch(pin)) or self._indexes.names(pin.removeprefix("--find-links "))


@dataclass(frozen=True)
class _Steps:
    """The commands of one build."""

    jobs: JobRunner
    indexes: Indexes
    runtime: Runtime
    app: Path
    venv: Path
    downloads: Path
    scratch: Path
    log: Log

    @property
    def site_packages(self) -> Path:
        major, minor, _ = self.runtime.version
        return self.venv / f"lib/python{major}.{minor}/site-packages"

    def prepare(self) -> None:
        authorities = self.scratch / "ca.pem"
        authorities.write_bytes(self.indexes.certificates())
        authorities.chmod(0o644)

    async def make_venv(self) -> None:
        command = [_UV, "venv", "--quiet", "--no-project", "--allow-existing", "--python", str(self.runtime.executable)]
        if await self._run([*command, DEPENDENCIES]):
            raise BuildFailed(f"No environment could be made from {self.runtime.name}. The build log has the cause.")
        await in_thread(lambda: make_world_readable(self.venv))

    async def use_bundled_packages(self) -> None:
        if not (self.app / "packages").is_dir() and _find_requirements(self.app):
            raise BuildFailed(
                "dependency_resolution is 'bundled', but the zip has no packages/ folder. "
                "Use 'remote_build', or run `pip install -r requirements.txt --target packages` before zipping."
            )
        await self.make_venv()
        path_file = self.site_packages / "bundled.pth"
        path_file.write_text(f"import site; site.addsitedir('{CODE}/packages')\n")
        path_file.chmod(0o644)

    async def resolve(self, requirements: str) -> list[str]:
        self.log("status", f"Resolving {requirements} for {self.runtime.name}")
        command = [_UV, "pip", "compile", requirements, "--quiet", "--python", str(self.runtime.executable)]
        command += ["--no-header", "--no-annotate", "--emit-index-url", "--emit-find-links", "--emit-build-options"]
        if await self._run([*command, "--output-file", f"{_SCRATCH}/pins.txt"]):
            raise BuildFailed(f"{requirements} could not be resolved. Correct what the build log names.")
        return (self.scratch / "pins.txt").read_text().splitlines()

    async def install(self, requirements: str) -> None:
        self.log("status", f"Installing {requirements}")
        await self.make_venv()
        command = [_UV, "pip", "install", "--python", DEPENDENCIES, "--compile-bytecode", "--link-mode", "copy"]
        if await self._run([*command, "--requirements", requirements]):
            raise BuildFailed(f"{requirements} could not be installed. Correct what the build log names.")
        await in_thread(lambda: make_world_readable(self.venv))

    async def compile_app(self) -> None:
        self.log("status", "Compiling the code")
        # A file that does not compile is logged, and is no failure: it may be a template that nothing imports.
        await self._run([str(self.runtime.executable), "-I", "-S", "-m", "compileall", "-q", "-f", CODE], install=False)
        await in_thread(lambda: make_world_readable(self.app))

    async def _run(self, command: Sequence[str], *, install: bool = True) -> int:
        environment = {
            "PATH": f"{self.runtime.executable.parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": _SCRATCH,
            "TMPDIR": _SCRATCH,
            "LANG": "C.UTF-8",
            "NO_COLOR": "1",
            "SSL_CERT_FILE": f"{_SCRATCH}/ca.pem",
            "GIT_SSL_CAINFO": f"{_SCRATCH}/ca.pem",
            "UV_CACHE_DIR": _CACHE,
            "UV_NO_PROGRESS": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            **self.indexes.environment,
        }
        job = Job(
            command=command,
            environment=environment,
            read_only={_UV: Path(find_uv_bin()), str(self.runtime.prefix): self.runtime.prefix}
            | self.indexes.folders(),
            # By now the venv may share its files with other versions.
            writable={CODE: self.app, _SCRATCH: self.scratch}
            | ({DEPENDENCIES: self.venv, _CACHE: self.downloads} if install else {}),
            caches=[_CACHE],
            workdir=CODE,
            timeout_seconds=STEP_TIMEOUT_SECONDS,
            log=lambda stream, line: self.log(stream, self.indexes.redact(line)),
        )
        try:
            return await self.jobs.run(job)
        except TimeoutError:
            raise BuildFailed(
                f"A build step took more than {STEP_TIMEOUT_SECONDS // 60} minutes. "
                "Prefer packages that have wheels, or bundle them in packages/."
            ) from None
        except SandboxError as error:
            raise BuildFailed(str(error)) from error


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _stands_alone(app: Path, requirements: bytes) -> bool:
    """Whether no other file has a say: there is no option such as -r, and no configuration."""
    configured = any(path.suffix.lower() == ".toml" for path in app.iterdir())
    return not configured and not re.search(rb"(?m)^[^\w\n#]*-", requirements)


def _find_requirements(app: Path) -> str | None:
    for wanted in ("requirements.txt", "pyproject.toml"):
        found = sorted(path.name for path in app.iterdir() if path.name.lower() == wanted and path.is_file())
        if len(found) > 1:
            raise BuildFailed(f"The zip has both {found[0]} and {found[1]}. Keep one of them.")
        if found:
            return found[0]
    return None


def _check_sdk(folders: Sequence[Path]) -> None:
    for installed in importlib.metadata.distributions(name=SDK, path=[str(folder) for folder in folders]):
        try:
            too_old = Version(installed.version) < OLDEST_SDK
        except (InvalidVersion, TypeError):
            continue
        if too_old:
            raise BuildFailed(
                f"{SDK} {installed.version} speaks only container protocol 1.0.0, which cannot keep users apart. "
                f"Require {SDK}>={OLDEST_SDK}, upgrade the other azure-ai-agentserver and agent-framework packages "
                "with it, and deploy again."
            )
