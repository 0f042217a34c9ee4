"""The shapes of azd's azure.yaml and agent.yaml, and how the files and their variables are read."""

import json
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml
from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from innkeep.errors import Invalid

MAX_FILE_BYTES = 2**20
_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{(?P<name>\w+)(?:(?P<operator>:?[-=])(?P<default>[^}]*))?\}")
_PLACEHOLDER = re.compile(r"\$\{\{|^\{\{ *\w+ *\}\}$")


def squeeze(key: object) -> str:
    return re.sub(r"[-_ ]", "", str(key)).lower()


class _Section(BaseModel):
    """azure.yaml spells keys in camelCase and agent.yaml in snake_case, so any spelling is taken."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = {squeeze(name): name for name in cls.model_fields}
        return {fields.get(squeeze(key), key): value for key, value in given.items() if value is not None}


class Protocol(_Section):
    protocol: str
    version: str = "2.0.0"


class Resources(_Section):
    cpu: str | None = None
    memory: str | None = None


class Container(_Section):
    model_config = ConfigDict(extra="ignore")

    resources: Resources | None = None


class CodeConfiguration(_Section):
    runtime: str | None = None
    entry_point: str | list[str] | None = None
    dependency_resolution: str = "remote_build"


class SessionConfiguration(_Section):
    idle_timeout_seconds: int | None = None


class Stack(_Section):
    stack: str
    version: str


class Variable(_Section):
    name: str
    value: str = ""


class AgentEntry(_Section):
    """A service of azure.yaml, its older `config` block, or an agent.yaml."""

    model_config = ConfigDict(extra="allow")

    kind: str = "hosted"
    name: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}
    protocols: list[Protocol] = []
    env: dict[str, str | None] = {}
    environment_variables: list[Variable] = []
    container: Container = Container()
    resources: Resources | None = None
    code_configuration: CodeConfiguration | None = None
    session_configuration: SessionConfiguration = SessionConfiguration()
    runtime: Stack | None = None
    startup_command: str | None = None
    image: str | None = None
    policies: list[Any] = []

    @field_validator("resources", mode="before")
    @classmethod
    def _only_sizes(cls, resources: Any) -> Any:
        """As a list, it names Azure resources to provision."""
        return None if isinstance(resources, list) else resources


class Service(_Section):
    model_config = ConfigDict(extra="allow")

    host: str = ""
    project: str = "."
    config: dict[str, Any] = {}


class Project(_Section):
    model_config = ConfigDict(extra="ignore")

    services: dict[str, Service] = {}


class _TextLoader(yaml.SafeLoader):
    """Scalars stay as typed: YAML would make 3.10 into 3.1, and a variable's `no` into False."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def find_file(folder: Path, *names: str) -> Path | None:
    """The first of `names` in the folder, in any letter case."""
    with suppress(OSError):
        present = sorted(folder.iterdir(), reverse=True)
        return next((path for name in names for path in present if path.name.lower() == name), None)
    return None


def load(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Invalid(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB. Move its data into another file.")
        with path.open("rb") as file:
            content = yaml.load(file, _TextLoader)
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise Invalid(f"{path} is not valid YAML in UTF-8. Correct it: {error}") from None
    if not isinstance(content, dict):
        raise Invalid(f"{path} must hold `key: value` settings. Add them, or delete the file to use the defaults.")
    return content


Section = TypeVar("Section", bound=_Section)


def parse(section: type[Section], content: Mapping[str, Any], where: object) -> Section:
    try:
        return section.model_validate(content)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc']))}: {_explain(each['type'], each['msg'])}" for each in error.errors()
        )
        raise Invalid(f"Correct {where}. {'; '.join(problems)}.") from None


def _explain(kind: str, message: str) -> str:
    return {"extra_forbidden": "there is no such setting", "model_type": "expected `key: value` lines"}.get(
        kind, message
    )


def known_variables(root: Path, source: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The values of ${NAME}: from the shell, else the selected azd environment, else a .env file."""
    files = [root / ".env", source / ".env"]
    if selected := environ.get("AZURE_ENV_NAME") or _default_azd_environment(root):
        files.append(root / ".azure" / selected / ".env")
    values: dict[str, str | None] = {}
    for file in files:
        try:
            values |= dotenv_values(file, encoding="utf-8-sig", interpolate=False)
        except (UnicodeDecodeError, OSError):
            raise Invalid(f"{file} cannot be read as UTF-8 text. Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None} | dict(environ)


def _default_azd_environment(root: Path) -> str | None:
    config = root / ".azure/config.json"
    try:
        return str(json.loads(config.read_bytes()).get("defaultEnvironment", "")) if config.exists() else None
    except (ValueError, AttributeError):
        raise Invalid(f"{config} is damaged. Run `azd env select`, or set AZURE_ENV_NAME.") from None


def substitute(text: str, variables: Mapping[str, str], where: str) -> str:
    """Replace ${NAME} and ${NAME:-default}. $${NAME} stands for the text ${NAME}."""

    def replace(match: re.Match[str]) -> str:
        name, operator = match["name"], match["operator"]
        if name is None:
            return "$"
        value = variables.get(name)
        if operator and (value is None or (not value and operator.startswith(":"))):
            return match["default"]
        if value is None:
            raise Invalid(f"{where} needs ${{{name}}}, which is not set. Export it, or put it in a .env file.")
        return value

    if _PLACEHOLDER.search(text):
        raise Invalid(f"{where} is a {{{{ placeholder }}}} that only Azure fills in. Use ${{NAME}} or the value.")
    return _VARIABLE.sub(replace, text)
