"""What a deployer declares about a version, and the checks on it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

from innkeep.agents.prompt_definition import PromptDefinition
from innkeep.errors import Invalid
from innkeep.wire import Metadata, Text

CONTAINER_PROTOCOL = "2.0.0"
SERVED_PROTOCOLS = ("responses", "invocations")
DEFAULT_IDLE_SECONDS = 900

_AGENT_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?")
_MEMORY = re.compile(r"(\d{1,20}(?:\.\d+)?) ?([MG])(i?)B?", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_IMAGE = re.compile(
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", re.ASCII
)
_RESERVED_PREFIXES = ("FOUNDRY_", "AGENT_", "IDENTITY_")
_RESERVED_VARIABLES = ("HOME", "PORT", "AGENTSERVER_STATE_ROOT", "AGENTSERVER_TASKS_BACKEND")
# Agent Framework's own switches only happen to start with a reserved prefix.
_FRAMEWORK_PREFIX = "AGENT_FRAMEWORK_"


def check_agent_name(name: str) -> None:
    if not _AGENT_NAME.fullmatch(name):
        raise Invalid("An agent's name has 1 to 63 letters and digits, with hyphens only inside.", param="agent_name")


class _Declared(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)


class ProtocolVersion(_Declared):
    protocol: str
    version: str

    @model_validator(mode="after")
    def _is_served(self) -> Self:
        if self.protocol not in SERVED_PROTOCOLS:
            raise Invalid(f"The protocol {self.protocol!r} is not served. Use responses or invocations.")
        if self.version != CONTAINER_PROTOCOL:
            raise Invalid(
                f"Container protocol {self.version} is not served: only {CONTAINER_PROTOCOL} tells an agent who its "
                f"user is. Upgrade azure-ai-agentserver-core to 2.0.0b7 or later, and declare {CONTAINER_PROTOCOL}.",
                code="unsupported_protocol_version",
            )
        return self


class CodeConfiguration(_Declared):
    runtime: str
    entry_point: list[Text] = Field(min_length=1, max_length=64)
    dependency_resolution: Literal["remote_build", "bundled"] = "remote_build"
    content_hash: str | None = None


class ContainerConfiguration(_Declared):
    image: str = Field(max_length=512)
    registry_connection_id: str | None = None

    @field_validator("image")
    @classmethod
    def _check_image(cls, image: str) -> str:
        if not _IMAGE.fullmatch(image := image.strip()):
            raise ValueError('give a name such as "registry.example.com/team/agent:1.2", in lower case, with no scheme')
        return image

    @field_validator("registry_connection_id")
    @classmethod
    def _refuse_connection(cls, connection: str | None) -> None:
        if connection:
            raise ValueError("project connections are not served: leave it out, and give the server the credentials")


class SessionConfiguration(_Declared):
    idle_timeout_seconds: int = Field(default=DEFAULT_IDLE_SECONDS, ge=1, le=14_400)


class HostedDefinition(_Declared):
    kind: Literal["hosted"]
    cpu: str = "1"
    memory: str = "2Gi"
    environment_variables: dict[str, Annotated[Text, StringConstraints(max_length=32_768)]] = Field({}, max_length=256)
    protocol_versions: list[ProtocolVersion] = Field(
        [ProtocolVersion(protocol="responses", version=CONTAINER_PROTOCOL)], min_length=1
    )
    code_configuration: CodeConfiguration | None = None
    container_configuration: ContainerConfiguration | None = None
    session_configuration: SessionConfiguration = SessionConfiguration()

    @property
    def memory_bytes(self) -> int:
        return _memory_bytes(self.memory)

    def speaks(self, protocol: str) -> bool:
        return any(declared.protocol == protocol for declared in self.protocol_versions)

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_not_served(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("egress_policy"):
            raise Invalid("`egress_policy` is not served. List hosts in the version metadata `egress_hosts`.")
        if given.get("container_protocol_versions"):
            raise Invalid(f"Rename `container_protocol_versions` to `protocol_versions`, with {CONTAINER_PROTOCOL}.")
        if given.get("rai_config"):
            raise Invalid("`rai_config` is not served: there is no content filter. Leave it out.")
        return {name: value for name, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _has_code_or_image(self) -> Self:
        if (self.code_configuration is None) == (self.container_configuration is None):
            raise Invalid("Give exactly one of `code_configuration`, for a zip, and `container_configuration`.")
        return self

    @field_validator("cpu")
    @classmethod
    def _check_cpu(cls, cpu: str) -> str:
        if not re.fullmatch(r"\d+(\.\d+)?", cpu) or not 0.1 <= float(cpu) <= 256:
            raise ValueError('give a number of cores from 0.1 to 256, such as "0.5"')
        return cpu

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, memory: str) -> str:
        if not 64 << 20 <= _memory_bytes(memory) <= 1 << 40:
            raise ValueError("give a size from 64Mi to 1024Gi")
        return memory

    @field_validator("environment_variables")
    @classmethod
    def _check_variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name in variables:
            if not _VARIABLE.fullmatch(name):
                raise ValueError(f"{name!r} is not a variable's name: use letters, digits and _")
            if is_reserved_variable(name):
                raise ValueError(f"{name} is reserved for the platform: remove or rename it")
        return variables


def is_reserved_variable(name: str) -> bool:
    return name in _RESERVED_VARIABLES or (
        name.startswith(_RESERVED_PREFIXES) and not name.startswith(_FRAMEWORK_PREFIX)
    )


def _memory_bytes(memory: str) -> int:
    match = _MEMORY.fullmatch(memory)
    if not match:
        raise ValueError('give a size such as "512Mi" or "2Gi"')
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (2 if match[2].upper() == "M" else 3))


class VersionRequest(BaseModel):
    definition: Annotated[HostedDefinition | PromptDefinition, Field(discriminator="kind")]
    metadata: Metadata | None = None
    description: Annotated[Text, StringConstraints(max_length=512)] | None = None
    draft: bool | None = None

    @field_validator("metadata")
    @classmethod
    def _check_choices(cls, metadata: dict[str, str] | None) -> dict[str, str] | None:
        if (metadata or {}).get("session_sharing", "private") not in ("private", "shared"):
            raise ValueError('session_sharing is "private" or "shared"')
        for key, value in (metadata or {}).items():
            if key.strip().lower() == "isolation" and (key, value) != ("isolation", "vm"):
                raise ValueError('isolation is "vm", in lower case; leave it out for the server\'s own sandbox')
        return metadata
