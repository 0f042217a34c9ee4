"""What the library raises."""

from collections.abc import Mapping
from typing import Any


class InnkeepError(Exception):
    """`code` and `status` are the server's, where it was the server that refused."""

    def __init__(self, message: str, *, code: str = "", status: int = 0, details: Mapping[str, Any] = {}) -> None:
        super().__init__(message)
        self.code, self.status, self.details = code, status, details


class NotFound(InnkeepError):
    """Missing, expired, or someone else's."""


class NotWriter(InnkeepError):
    """Only a value's writer accepts. Propose instead."""


class NotReader(InnkeepError):
    """This agent is not among the value's readers."""


class SchemaViolation(InnkeepError):
    """The value breaks the schema that the workflow's creator fixed."""


class StaleVersion(InnkeepError):
    """Another value was accepted since this one was read."""

    @property
    def version(self) -> int:
        return int(self.details["version"])


class ContractError(InnkeepError):
    """A delegate's input or output is not what was agreed: the wrong shape, too large or too late."""


_BY_CODE = {
    "not_writer": NotWriter,
    "not_reader": NotReader,
    "schema_violation": SchemaViolation,
    "stale_version": StaleVersion,
}


def from_answer(status: int, answer: Any) -> InnkeepError:
    match answer:
        case {"error": {"message": str(message), **error}}:
            code = str(error.get("code") or "")
            kind = _BY_CODE.get(code, NotFound if status == 404 else InnkeepError)
            details: Any = error.get("details") or [{}]
            return kind(message, code=code, status=status, details=details[0])
    return InnkeepError(f"The answer had status {status}: {str(answer)[:500]}", status=status)
