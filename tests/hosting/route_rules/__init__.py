"""Who may use each route. Every module here is one area's, and is found by itself. It has:

- `PUBLIC` and `PLATFORM`: lists of `Rule`, for the callers' application and the sandboxes'. A route may have several.
- `furnish(world)`, optionally: makes the first user's things, with `SECRET` in them, and names them in `world.ids`.
- `observe(world)`, optionally: the first user's state outside the database, which must not change.
- `JOURNALS`, optionally: tables that may gain rows when a request is refused.
"""

import importlib
import pkgutil
from dataclasses import dataclass, field
from typing import Any

SECRET = "quince-4200"

# What a rule's `others` may be, besides the status with which they are refused.
OWN = "own"  # they are served, from their own data
ADMIN = "admin"  # 403 for every caller who is no admin
OPEN = "open"  # it needs no credential, and holds nobody's data


@dataclass(frozen=True)
class Rule:
    route: str
    """Method and path, without the project's prefix. `{openai}` stands for each base of the OpenAI routes."""
    others: int | str | tuple[int, ...]
    """What someone else gets for the request below, which must work for the first user."""
    query: dict[str, str] = field(default_factory=dict)
    json: Any = None
    content: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    """Each `{name}` in the request is filled from here, then from `world.ids`."""
    no_one: int = 401
    destroys: bool = False
    """The first user never sends it, because it would remove what other rules need."""


def areas():
    return [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
