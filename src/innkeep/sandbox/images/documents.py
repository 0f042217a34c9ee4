"""The parts of an image's manifest and configuration that Innkeep reads. Docker's and OCI's agree on them."""

import platform
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic.alias_generators import to_pascal

from innkeep.sandbox.interface import SandboxError

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
HOST_PLATFORM = f"linux/{_ARCHITECTURES.get(platform.machine(), platform.machine())}"

Document = TypeVar("Document", bound=BaseModel)


class Platform(BaseModel):
    os: str = "unknown"
    architecture: str = "unknown"
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class Descriptor(BaseModel):
    digest: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
    size: int
    platform: Platform = Platform()


class Manifest(BaseModel):
    """One image's `layers`, or an index with `manifests` for several platforms."""

    layers: list[Descriptor] = []
    manifests: list[Descriptor] = []

    def for_this_host(self) -> Descriptor:
        if not (usable := [entry for entry in self.manifests if str(entry.platform) == HOST_PLATFORM]):
            raise wrong_platform(*(entry.platform for entry in self.manifests))
        return min(usable, key=lambda entry: entry.platform.variant)  # A later variant needs a newer processor.


class Process(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)

    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    env: list[str] | None = None
    working_dir: str | None = None


class Configuration(Platform):
    config: Process | None = None


def parse(kind: type[Document], content: bytes) -> Document:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise SandboxError(
            f"The image's {kind.__name__.lower()} is malformed ({'.'.join(map(str, fault['loc']))}: {fault['msg']}). "
            "Build and push it again."
        ) from None


def wrong_platform(*offered: Platform) -> SandboxError:
    names = ", ".join(sorted({str(each) for each in offered} - {str(Platform())})) or "no platform"
    return SandboxError(
        f"The image is for {names}, and this host's architecture is {HOST_PLATFORM}. "
        f"Build it with --platform {HOST_PLATFORM}."
    )
