"""`innkeep memory`."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from innkeep.cli import output
from innkeep.cli.options import AsJson
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client import Client, ClientError
from innkeep.client.api import Json, route
from innkeep.errors import Invalid

app = App(name="memory", help="See, correct, forget and move long-term memories.")

_BATCH = 100
_WORDING: output.Columns = {
    "Updated": lambda item: output.local_time(item["updated_at"]),
    "Expires": lambda item: output.local_time(item["expires_at"]),
    "Source": lambda item: item["source"],
    "Writer": lambda item: item["writer"],
    "Content": lambda item: item["content"],
}
_MEMORY: output.Columns = {"Memory": lambda item: item["memory_id"], "Kind": lambda item: item["kind"], **_WORDING}


@Parameter(name="*", group="Whose memories")
@dataclass(frozen=True, kw_only=True)
class Whose:
    user: str | None = None
    """An end user."""
    caller: str | None = None
    """The caller that the user belongs to, if it is not you. For admins."""
    scope: str | None = None
    """A scope, as the API takes it. Default: the user's own."""

    @property
    def body(self) -> Json:
        named = {} if self.caller is None else {"caller": self.caller, "user": self.user}
        return {"scope": "{{$userId}}" if self.scope is None else self.scope, **named}

    @contextmanager
    def client(self, target: Target) -> Iterator[Client]:
        if self.user == "":
            raise ClientError("--user is empty. Give a user's id, or leave it out.")
        with target.client(self.user if self.caller is None else None) as client:
            yield client

    def listing(self, target: Target, store: str, path: str, **params: Any) -> Iterator[Json]:
        with self.client(target) as client:
            params |= {"limit": _BATCH, "order": "asc"}
            while (page := client.call("POST", _store(store) + path, params=params, json=self.body))["data"]:
                yield from page["data"]
                params["after"] = page["last_id"]


OWN = Whose()


def _store(name: str) -> str:
    return route("/memory_stores/{}", name)


def _item(store: str, memory: str) -> str:
    return route("/memory_stores/{}/items/{}", store, memory)


@app.command
def stores(*, as_json: AsJson = False, target: Target = DEFAULT_TARGET) -> None:
    """List the memory stores."""
    columns: output.Columns = {
        "Store": lambda store: store["name"],
        "Chat model": lambda store: store["definition"]["chat_model"],
        "Embedding model": lambda store: store["definition"]["embedding_model"],
        "Owner": lambda store: store["metadata"].get("owner", ""),
    }
    with target.client() as client:
        output.write_listing(client.items("/memory_stores"), columns, as_json=as_json, empty="No memory stores.")


@app.command
def create(
    store: str, /, *, chat_model: str = "builtin", embedding_model: str = "builtin", target: Target = DEFAULT_TARGET
) -> None:
    """Create a memory store."""
    definition = {"kind": "default", "chat_model": chat_model, "embedding_model": embedding_model}
    with target.client() as client:
        client.call("POST", "/memory_stores", json={"name": store, "definition": definition})


@app.command(name="list")
def list_memories(
    store: str,
    /,
    *,
    kind: str | None = None,
    whose: Whose = OWN,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List one user's memories, oldest first."""
    found = whose.listing(target, store, "/items:list", kind=kind)
    output.write_listing(found, _MEMORY, as_json=as_json, empty="No memories.")


@app.command
def search(
    store: str,
    query: str,
    /,
    *,
    limit: int = 10,
    whose: Whose = OWN,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Search one user's memories, best first."""
    body = whose.body | {"items": query, "options": {"max_memories": limit}}
    with whose.client(target) as client:
        hits = client.call("POST", f"{_store(store)}:search_memories", json=body)["memories"]
    output.write_listing((hit["memory_item"] for hit in hits), _MEMORY, as_json=as_json, empty="No memories.")


@app.command
def history(
    store: str, memory: str, /, *, whose: Whose = OWN, as_json: AsJson = False, target: Target = DEFAULT_TARGET
) -> None:
    """List a memory's versions. The last is the current one."""
    with whose.client(target) as client:
        versions = client.call("GET", f"{_item(store, memory)}/history")["data"]
    output.write_listing(versions, {"Version": lambda item: item["version"], **_WORDING}, as_json=as_json, empty="")


@app.command
def undo(
    store: str, memory: str, /, *, to: int | None = None, whose: Whose = OWN, target: Target = DEFAULT_TARGET
) -> None:
    """Bring back the version before this one, or the version numbered by --to."""
    with whose.client(target) as client:
        output.write(client.call("POST", f"{_item(store, memory)}:undo", json={"version": to})["content"] + "\n")


@app.command
def refusals(store: str, /, *, whose: Whose = OWN, as_json: AsJson = False, target: Target = DEFAULT_TARGET) -> None:
    """List why things were not remembered."""
    columns: output.Columns = {
        "When": lambda refusal: output.local_time(refusal["created_at"]),
        "Reason": lambda refusal: refusal["reason"],
        "Writer": lambda refusal: refusal["writer"],
    }
    found = whose.listing(target, store, "/refusals:list")
    output.write_listing(found, columns, as_json=as_json, empty="No refusals.")


@app.command
def forget(
    store: str,
    memory: str | None = None,
    /,
    *,
    conversation: str | None = None,
    everything: Annotated[bool, Parameter(name="--all", negative=())] = False,
    whose: Whose = OWN,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Forget one memory, what one --conversation taught, or --all of a user's memories."""
    if (memory is not None) + (conversation is not None) + everything != 1:
        raise ClientError("Say what to forget with one of: a memory's id, --conversation, --all.")
    with whose.client(target) as client:
        if memory is not None:
            client.call("DELETE", _item(store, memory))
        elif everything:
            client.call("POST", f"{_store(store)}:delete_scope", json=whose.body)
        else:
            body = whose.body | {"conversation": conversation}
            done = client.call("POST", f"{_store(store)}:forget_conversation", json=body)
            output.say(f"Deleted {done['deleted']}, reverted {done['reverted']}.")
            if done["unknown_source"]:
                output.warn(f"{done['unknown_source']} with no source on record were kept. Check them with `list`.")


@app.command
def export(store: str, /, *, whose: Whose = OWN, target: Target = DEFAULT_TARGET) -> None:
    """Print one user's memories with their history, as JSON Lines."""
    for memory in whose.listing(target, store, "/items:export"):
        output.write_json(memory, indent=None)


@app.command(name="import")
def import_memories(
    store: str,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    whose: Whose = OWN,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Add the memories in a JSON Lines file, or in `-` for standard input. Only `content` is required."""
    records = _records(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    numbers, outcomes = list(records), Counter[str]()
    with whose.client(target) as client:
        for batch in (numbers[start : start + _BATCH] for start in range(0, len(numbers), _BATCH)):
            body = whose.body | {"memories": [records[number] for number in batch]}
            answer = client.call("POST", f"{_store(store)}/items:import", json=body)
            for number, outcome in zip(batch, answer["outcomes"], strict=True):
                if outcome not in ("imported", "duplicate", "expired"):
                    output.complain(f"Line {number} was refused: {outcome}.")
                    outcome = "refused"
                outcomes[outcome] += 1
    output.say(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "The file is empty.")
    if outcomes["refused"]:
        sys.exit(1)


def _records(data: bytes) -> dict[int, Json]:
    """By line number. The whole file is checked before any of it is sent."""
    from innkeep.memory.transfer import Imported
    from innkeep.wire import validated

    try:
        lines = data.decode("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ClientError("The file is not UTF-8. Save it with that encoding.") from None
    records = {}
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                records[number] = validated(Imported, json.loads(line)).model_dump()
            except (ValueError, RecursionError, Invalid) as error:
                raise ClientError(
                    f"Line {number} is not a memory as one JSON object, so nothing was imported. {error}"
                ) from None
    return records
