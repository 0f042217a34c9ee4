"""What a folder says about its agents: from azure.yaml, agent.yaml, or the files alone."""

import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from innkeep.agents.manifest_files import (
    AgentEntry,
    CodeConfiguration,
    Project,
    Protocol,
    Resources,
    Service,
    find_file,
    known_variables,
    load,
    parse,
    squeeze,
    substitute,
)
from innkeep.errors import Invalid

AGENT_HOST = "azure.ai.agent"
DEFAULT_SCRIPTS = ("main.py", "app.py", "agent.py", "server.py")

_AZURE_YAML = ("azure.yaml", "azure.yml")
_AGENT_YAML = ("agent.yaml", "agent.yml")
_SUPPLIED_BY_THE_SERVER = "FOUNDRY_PROJECT_ENDPOINT"
# These tell azd how to provision and package, and change nothing about a running agent.
_ONLY_FOR_AZD = {"language", "uses", "docker", "dockerfilepath", "deployments", "displayname", "$schema"}


@dataclass(frozen=True)
class Manifest:
    name: str
    source: Path
    """The folder to zip."""
    request: dict[str, Any]
    """The `metadata` part of a request that creates a version."""
    notes: Sequence[str]
    """What the files ask for and will not get."""

    @property
    def image(self) -> str | None:
        """The container image that runs in place of the folder's code."""
        image: str | None = self.request["definition"].get("container_configuration", {}).get("image")
        return image

    @property
    def bundled(self) -> bool:
        return bool(self.request["definition"].get("code_configuration", {}).get("dependency_resolution") == "bundled")


def read_manifests(
    folder: Path, environ: Mapping[str, str], *, name: str | None = None, runtime: str | None = None
) -> list[Manifest]:
    """The folder's hosted agents. `name` picks one of several, or renames the only one; `runtime` overrides theirs."""
    if not folder.is_dir():
        raise Invalid(f"{folder} is not a folder. Give the folder that has azure.yaml or the agent's code.")
    folder = folder.resolve()
    found = list(_declarations(folder))
    agents = [agent for agent in found if agent.entry.kind.lower() == "hosted"]
    if not agents:
        raise Invalid(f"{folder} declares no hosted agent. One needs `host: {AGENT_HOST}` and `kind: hosted`.")
    if name and len(agents) > 1:
        names = ", ".join(agent.name for agent in agents)
        if not (agents := [agent for agent in agents if name in (agent.name, agent.service)]):
            raise Invalid(f"{folder} has no agent {name!r}. Choose from {names}.")
        return [agent.manifest(environ, agent.name, runtime) for agent in agents]
    return [agent.manifest(environ, name or agent.name, runtime) for agent in agents]


@dataclass(frozen=True)
class _Declaration:
    service: str
    root: Path
    source: Path
    entry: AgentEntry

    @property
    def name(self) -> str:
        return self.entry.name or self.service

    def manifest(self, environ: Mapping[str, str], name: str, runtime: str | None) -> Manifest:
        entry = self.entry
        self._refuse_what_cannot_run()
        variables = known_variables(self.root, self.source, environ)

        def filled(text: str, setting: str) -> str:
            return substitute(text, variables, f"{setting} of {self.service}")

        if entry.image and not entry.code_configuration:
            if runtime:
                raise Invalid(f"{self.service} is a container image, which brings its own runtime. Omit --runtime.")
            runs = {"container_configuration": {"image": filled(entry.image, "image")}}
        else:
            runs = {"code_configuration": self._code(runtime)}
        resources = entry.container.resources or entry.resources or Resources()
        definition = {
            "kind": "hosted",
            "cpu": filled(resources.cpu or "1", "cpu"),
            "memory": filled(resources.memory or "2Gi", "memory"),
            "protocol_versions": [
                {"protocol": declared.protocol.lower(), "version": declared.version}
                for declared in entry.protocols or self._guess_protocols()
            ],
            "environment_variables": self._environment(filled),
            **runs,
        }
        request: dict[str, Any] = {"definition": definition}
        if entry.session_configuration.idle_timeout_seconds is not None:
            request["definition"]["session_configuration"] = entry.session_configuration.model_dump()
        if entry.description:
            request["description"] = entry.description.strip()
        request["metadata"] = {key: filled(_as_text(key, value), key) for key, value in entry.metadata.items()}
        unused = [key for key in entry.model_extra or {} if squeeze(key) not in _ONLY_FOR_AZD]
        notes = [f"Innkeep does not use the setting `{key}` of {self.service}." for key in unused]
        return Manifest(filled(name, "name"), self.source, request, notes)

    def _refuse_what_cannot_run(self) -> None:
        if not self.source.is_dir():
            raise Invalid(f"The `project` of {self.service} is {self.source}, which is not a folder. Correct it.")
        if self.entry.policies:
            raise Invalid(f"{self.service} has `policies`, and Innkeep has no content filter. Remove them to deploy.")

    def _code(self, runtime: str | None) -> dict[str, Any]:
        code = self.entry.code_configuration or CodeConfiguration()
        return {
            "runtime": (runtime or code.runtime or self._default_runtime()).lower(),
            "entry_point": self._command(code),
            "dependency_resolution": code.dependency_resolution.lower(),
        }

    def _environment(self, filled: Callable[[str, str], str]) -> dict[str, str]:
        given = {variable.name: variable.value for variable in self.entry.environment_variables} | self.entry.env
        return {name: filled(value or "", name) for name, value in given.items() if name != _SUPPLIED_BY_THE_SERVER}

    def _default_runtime(self) -> str:
        if stack := self.entry.runtime:
            return "_".join([stack.stack, *stack.version.split(".")[:2]])
        return f"python_3_{sys.version_info.minor}"

    def _command(self, code: CodeConfiguration) -> list[str]:
        given = code.entry_point or self.entry.startup_command
        if not given:
            if script := find_file(self.source, *DEFAULT_SCRIPTS):
                return ["python", script.name]
            raise Invalid(
                f"{self.source} has no {DEFAULT_SCRIPTS[0]}. Add one, or name the script as"
                " codeConfiguration.entryPoint in azure.yaml."
            )
        try:
            words = given if isinstance(given, list) else shlex.split(re.sub(r"(?<=[\w.])\\(?=\w)", "/", given))
        except ValueError as error:
            raise Invalid(f"The command of {self.service}, {given!r}, has a stray quote ({error}).") from None
        if words[:2] == ["uv", "run"]:  # the build has made the environment already
            words = [word for word in words[2:] if word not in ("--no-sync", "--frozen", "--locked")]
        # azd's entryPoint is what follows the interpreter.
        return ["python", *words] if words and (words[0].endswith(".py") or words[0].startswith("-")) else words

    def _guess_protocols(self) -> list[Protocol]:
        """From the host classes that the top-level code names."""
        code = b"".join(path.read_bytes() for path in self.source.glob("*.py") if path.is_file())
        hosts = {"responses": rb"Responses\w*Host", "invocations": rb"Invocations?\w*Host"}
        spoken = [protocol for protocol, host in hosts.items() if re.search(host, code)]
        return [Protocol(protocol=protocol) for protocol in spoken or ["responses"]]


def _declarations(folder: Path) -> Iterator[_Declaration]:
    """As with azd, azure.yaml may be in a folder above the agent's."""
    for root in (folder, *folder.parents):
        if not (azure_yaml := find_file(root, *_AZURE_YAML)):
            continue
        services = {
            name: service
            for name, service in parse(Project, load(azure_yaml), azure_yaml).services.items()
            if service.host.lower() == AGENT_HOST and folder in (root, _source(root, service))
        }
        if services or root == folder:
            yield from (_from_service(name, service, azure_yaml) for name, service in services.items())
            return
        break
    name = re.sub(r"[^A-Za-z0-9]+", "-", folder.name)[:63].strip("-") or "agent"
    yield _Declaration(name, folder, folder, _merged(_agent_yaml(folder)))


def _source(root: Path, service: Service) -> Path:
    return (root / service.project.replace("\\", "/")).resolve()


def _from_service(name: str, service: Service, azure_yaml: Path) -> _Declaration:
    root, where = azure_yaml.parent, f"the service {name} in {azure_yaml}"
    source, inline = _source(root, service), dict(service.model_extra or {})
    layers = _agent_yaml(source)
    if reference := inline.pop("$ref", None):
        layers.append(parse(AgentEntry, load(root / str(reference)), root / str(reference)))
    layers += [parse(AgentEntry, service.config, where), parse(AgentEntry, inline, where)]
    return _Declaration(name, root, source, _merged(layers))


def _agent_yaml(folder: Path) -> list[AgentEntry]:
    if not (path := find_file(folder, *_AGENT_YAML)):
        return []
    content = load(path)
    if isinstance(template := content.get("template"), dict):  # the manifest form, which samples publish
        outer = {key: content.get(key) for key in ("name", "description", "metadata")}
        return [parse(AgentEntry, outer, path), parse(AgentEntry, template, path)]
    return [parse(AgentEntry, content, path)]


def _merged(layers: Sequence[AgentEntry]) -> AgentEntry:
    """A later layer's setting replaces an earlier one's. Metadata adds up, so that none of it is dropped unseen."""
    settings = {key: value for layer in layers for key, value in layer if key in layer.model_fields_set}
    metadata = {key: value for layer in layers for key, value in layer.metadata.items()}
    return AgentEntry.model_validate(settings | {"metadata": metadata})


def _as_text(key: str, value: Any) -> str:
    parts = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(part, str) for part in parts):
        raise Invalid(f"The metadata `{key}` is nested. Give it a text or a list of texts.")
    return ",".join(parts)
