from collections.abc import Callable
from typing import Any


def take_notes() -> Callable[[], Any]:
    return dict


def warm(notes: Any) -> None:
    pass
