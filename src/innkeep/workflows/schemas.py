"""JSON Schema for workflow values. A sandbox writes both schema and value, so neither may cost much or reach out."""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import re2  # type: ignore[import-untyped]
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from innkeep.errors import Invalid, TooLarge
from innkeep.wire import Json

DIALECT = "https://json-schema.org/draft/2020-12/schema"
CHECK_SECONDS = 2

_QUIET = re2.Options()
_QUIET.log_errors = False
_NO_FORMATS = FormatChecker(formats=())
_deadline: ContextVar[float] = ContextVar("deadline")


class Breach(Invalid):
    status, code = 422, "schema_violation"


def require_small(document: Any, what: str, limit: int) -> None:
    try:
        size = len(json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode())
    except ValueError:
        raise Invalid(f"{what} holds NaN or an infinity, which JSON does not have. Use null or a string.") from None
    if size > limit:
        raise TooLarge(f"{what} has {size:,} bytes, and the limit is {limit:,}. Keep large things in a file.")


def check_schema(name: str, schema: Json) -> None:
    """Refuse a schema that `check_value` could not apply."""
    try:
        if str(schema.get("$schema", DIALECT)).rstrip("#") != DIALECT:
            raise SchemaError(f"`$schema` must be {DIALECT}, or be left out")
        root = _anonymous(schema)
        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root))
        Draft202012Validator.check_schema(root, format_checker=_NO_FORMATS)
        for reference in set(_references(root)):
            Draft202012Validator.check_schema(resolver.lookup(reference).contents, format_checker=_NO_FORMATS)
    except SchemaError as error:
        problem = error.message[:300]
    except (Unresolvable, ValueError):
        problem = "a `$ref` names nothing. It can only point into the same schema"
    except RecursionError:
        problem = "it is nested too deeply"
    else:
        return
    raise Invalid(f"The schema of {name} cannot be used: {problem}.", code="invalid_schema", param="schema")


def check_value(name: str, schema: Json, value: Any) -> None:
    _deadline.set(time.thread_time() + CHECK_SECONDS)
    try:
        error = next(_Validator(_anonymous(schema), registry=Registry()).iter_errors(value), None)
    except (TimeoutError, RecursionError):
        message = f"The value of {name} is too costly to check. Simplify the value or its schema."
        raise Invalid(message, code="schema_too_costly") from None
    if error:
        message = f"The value breaks the schema of {name} at {error.json_path}: {error.message[-300:]}."
        raise Breach(message, param="value", details={"path": error.json_path, "keyword": error.validator})


def _anonymous(schema: Json) -> Json:
    """Meeting `$schema`, the library would go on with its own validator, which has none of the limits here."""
    return {keyword: given for keyword, given in schema.items() if keyword not in ("$schema", "$id")}


def _references(part: Any) -> Iterator[str]:
    """Looks everywhere, since a reference can make a schema of any part."""
    for keyword, given in part.items() if isinstance(part, dict) else enumerate(part) if isinstance(part, list) else ():
        match keyword, given:
            case "$ref", str():
                yield given
            case ("$schema" | "$id" | "$dynamicRef", str()) | ("patternProperties", dict()):
                raise SchemaError(f"`{keyword}` is not supported there. Write the schema without it")
            case "pattern", str():
                try:
                    re2.compile(given, _QUIET)
                except re2.error:
                    raise SchemaError(f"the pattern {given!r} is not RE2's, which has no look-around") from None
        yield from _references(given)


def _pattern(_: Any, pattern: str, value: Any, __: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not re2.search(pattern, value, _QUIET):
        yield ValidationError(f"it does not match {pattern!r}")


def _unique(_: Any, required: bool, value: Any, __: Json) -> Iterator[ValidationError]:
    """The library's own compares every pair of objects."""
    if required and isinstance(value, list) and len(set(map(_comparable, value))) < len(value):
        yield ValidationError("it holds an item twice")


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _comparable(inner)) for key, inner in value.items())
    return tuple(map(_comparable, value)) if isinstance(value, list) else (isinstance(value, bool), value)


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(*arguments: Any) -> Any:
        if time.thread_time() > _deadline.get():
            raise TimeoutError
        return keyword(*arguments)

    return check


_KEYWORDS = {**Draft202012Validator.VALIDATORS, "pattern": _pattern, "uniqueItems": _unique}
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _timed(keyword) for name, keyword in _KEYWORDS.items()}
)
