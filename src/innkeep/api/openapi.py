"""Tells the OpenAPI document what FastAPI cannot see in the handlers."""

import re
from functools import cache
from typing import Any

from fastapi import FastAPI

from innkeep.identity.subjects import USER_HEADER
from innkeep.settings import PROJECT_PATH

_TEXT = {"type": "string"}
_USER = {"name": USER_HEADER, "in": "header", "schema": _TEXT, "description": "The end user. Needs the delegate role."}
_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "object", "properties": {"code": _TEXT, "message": _TEXT}}},
}
_REFUSAL = {"description": "A refusal", "content": {"application/json": {"schema": _ERROR}}}


def complete(app: FastAPI) -> None:
    describe = app.openapi

    @cache
    def described() -> dict[str, Any]:
        document = describe()
        for path, operations in document["paths"].items():
            for operation in operations.values() if path.startswith(PROJECT_PATH) else ():
                _complete_operation(path, operation)
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}]}

    app.openapi = described  # type: ignore[method-assign]


def _complete_operation(path: str, operation: dict[str, Any]) -> None:
    parameters = operation.get("parameters", [])
    declared = {parameter["name"] for parameter in parameters}
    from_prefix = [name for name in re.findall(r"\{(\w+)\}", path) if name not in declared]
    operation["parameters"] = [
        *({"name": name, "in": "path", "required": True, "schema": _TEXT} for name in from_prefix),
        *parameters,
        _USER,
    ]
    operation["responses"].pop("422", None)
    operation["responses"]["default"] = _REFUSAL
