"""Recall@10 on LoCoMo through the HTTP API, beside mem0 and LangGraph. Nobody gets dates or a chat model.

python -m benchmarks.memory_recall LOCOMO.json
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks.harness import Caller, Row, print_table, serving
from benchmarks.memory_locomo import RESULTS, load, recall
from benchmarks.memory_peers import LangGraph, Mem0

DEFINITION = {"chat_model": "builtin", "embedding_model": "builtin"}


def search(caller: Caller, store: str, scope: str, query: str) -> list[str]:
    body = {"scope": scope, "items": query, "options": {"max_memories": RESULTS}}
    found = json.loads(caller.send("POST", f"/memory_stores/{store}:search_memories", body))
    return [hit["memory_item"]["content"] for hit in found["memories"]]


def _tell(caller: Caller, scope: str, chat: list[str]) -> None:
    body = {"scope": scope, "items": [{"role": "user", "content": turn} for turn in chat], "update_delay": 0}
    update = json.loads(caller.send("POST", "/memory_stores/talk:update_memories", body))
    while update["status"] != "completed":
        if update["status"] == "failed":
            raise RuntimeError(update["error"])
        time.sleep(0.02)
        update = json.loads(caller.send("GET", f"/memory_stores/talk/updates/{update['update_id']}"))


def measure(path: Path) -> Iterator[Row]:
    conversations = load(path)
    turns = [(each.scope, turn) for each in conversations for turn in each.turns]

    def score(find: Callable[[str, str], list[str]]) -> float:
        return mean(
            recall(find(each.scope, question), evidence)
            for each in conversations
            for question, evidence in each.questions
        )

    with serving() as server:
        caller = server.caller(None)
        for store in ("facts", "talk"):
            caller.send("POST", "/memory_stores", {"name": store, "definition": DEFINITION})
        for scope, turn in turns:
            caller.send("POST", "/memory_stores/facts/items", {"scope": scope, "content": turn, "kind": "chat_summary"})
        for each in conversations:
            for chat in each.chats:
                _tell(caller, each.scope, chat)
        facts, talk = (score(partial(search, caller, store)) for store in ("facts", "talk"))
    with TemporaryDirectory() as folder:
        langgraph = score(LangGraph(Path(folder), turns).search)
        # A store for each conversation suits mem0: it recalls more that way, and searches much faster.
        alone = {each.scope: Mem0(Path(folder), [(each.scope, t) for t in each.turns]) for each in conversations}
        mem0 = score(lambda scope, query: alone[scope].search(scope, query))
    beside = f"mem0 {mem0:.3f}, LangGraph {langgraph:.3f}"
    for name, ours, target in (("standalone facts", facts, 0.68), ("conversations", talk, 0.78)):
        misses = f"{(1 - ours) / (1 - mem0):.2f}x mem0's misses"
        yield Row(f"Recall@10, {name}", f"{ours:.3f}", beside, misses, f"at least {target}")


if __name__ == "__main__":
    print_table(measure(Path(sys.argv[1])))
