"""From a definition and a client's request to what the upstream model is asked."""

import re
from collections.abc import Iterable

from pydantic_core import to_json

from innkeep.agents.prompt_definition import PromptDefinition
from innkeep.errors import Invalid
from innkeep.wire import Json

_SETTINGS = {"temperature", "top_p", "reasoning", "text", "tool_choice"}
_CLIENT_SETTINGS = _SETTINGS | {"max_output_tokens", "parallel_tool_calls", "truncation", "service_tier"}
_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_KNOWN_TO_MODELS = ("message", "function_call", "function_call_output")


def settings(definition: PromptDefinition, given: Json) -> Json:
    """The request's settings, over the definition's."""
    chosen = definition.model_dump(include=_SETTINGS, exclude_none=True)
    chosen |= {name: given[name] for name in _CLIENT_SETTINGS if given.get(name) is not None}
    # The upstream stores nothing, so reasoning can only be continued from a copy of it.
    return {**chosen, "model": definition.model} | (
        {"include": ["reasoning.encrypted_content"]} if chosen.get("reasoning") else {}
    )


def instructions(definition: PromptDefinition, given: Json) -> str:
    """The definition's, with each declared {{input}} filled in, and then the request's own."""
    declared, values, extra = (
        definition.structured_inputs or {},
        given.get("structured_inputs") or {},
        given.get("instructions"),
    )
    if not isinstance(values, dict) or not isinstance(extra, str | None):
        raise Invalid("`structured_inputs` is an object, and `instructions` a string.")
    if unknown := values.keys() - declared.keys():
        raise Invalid(f"The agent declares no structured input {min(unknown)!r}.", param="structured_inputs")
    filled = {name: values.get(name, entry.default_value) for name, entry in declared.items()}
    if missing := [name for name, value in filled.items() if value is None and declared[name].required]:
        raise Invalid(f"The structured input {missing[0]!r} is required.", param="structured_inputs")

    def fill(placeholder: re.Match[str]) -> str:
        value = filled.get(placeholder[1], placeholder[0])
        return value if isinstance(value, str) else "" if value is None else to_json(value).decode()

    return "\n\n".join(filter(None, [_PLACEHOLDER.sub(fill, definition.instructions or ""), extra]))


def for_model(items: Iterable[Json]) -> list[Json]:
    """Without our ids, which the upstream would look up, and without items that only this server understands."""
    return [
        {key: value for key, value in item.items() if key != "status" and (key != "id" or item["type"] == "reasoning")}
        for item in items
        if item["type"] in _KNOWN_TO_MODELS or (item["type"] == "reasoning" and item.get("encrypted_content"))
    ]


def with_recall(items: list[Json], recalled: list[Json]) -> list[Json]:
    """Just before the user's last message, which never parts a tool call from its output."""
    at = max((index for index, item in enumerate(items) if item.get("role") == "user"), default=0)
    return [*items[:at], *recalled, *items[at:]]
