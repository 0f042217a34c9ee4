"""Makes `innkeep.kit` importable in a sandbox, and nothing else of the server's."""

from collections.abc import Mapping
from pathlib import Path

from innkeep import kit
from innkeep.sandbox.interface import EXTRAS

# `innkeep` has no __init__.py there, which makes it a namespace package. Python prefers a regular package wherever
# that stands on the path, so an agent that installs Innkeep itself gets its own copy, whole.
MOUNTS = {f"{EXTRAS}/innkeep/kit/{module.name}": module for module in sorted(Path(kit.__file__).parent.glob("*.py"))}


def with_kit(environment: Mapping[str, str]) -> dict[str, str]:
    return {**environment, "PYTHONPATH": ":".join(filter(None, [environment.get("PYTHONPATH"), EXTRAS]))}
