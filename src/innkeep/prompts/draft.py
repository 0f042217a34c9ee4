"""A response in the making, and the events that tell a client how it grows.

Upstreams differ in which events they send and may repeat ids, so the client's events and ids are all made here.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from innkeep.ids import new_wire_id
from innkeep.wire import Json

_ID_PREFIXES = {"message": "msg", "function_call": "fc", "memory_search_call": "mem"}


class Draft:
    def __init__(self, outline: Json) -> None:
        self.id: str = outline["id"]
        self.output: list[Json] = []
        self._outline = outline
        self._numbers = itertools.count()
        self._tokens: Counter[str] = Counter()
        self._unfinished: dict[int, int] = {}
        """Where in `output` each message that the upstream is still writing is, by its index there."""

    def response(self, status: str, **fields: object) -> Json:
        tokens = self._tokens
        usage = {
            "input_tokens": tokens["input_tokens"],
            "output_tokens": tokens["output_tokens"],
            "total_tokens": tokens["input_tokens"] + tokens["output_tokens"],
            "input_tokens_details": {"cached_tokens": tokens["cached_tokens"]},
            "output_tokens_details": {"reasoning_tokens": tokens["reasoning_tokens"]},
        }
        return {**self._outline, "status": status, "output": list(self.output), "usage": usage, **fields}

    def count(self, usage: Json | None) -> None:
        """Add what one call of the model used."""
        usage = usage or {}
        flat = {**usage, **(usage.get("input_tokens_details") or {}), **(usage.get("output_tokens_details") or {})}
        self._tokens.update({name: number for name, number in flat.items() if isinstance(number, int)})

    def event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def write(self, upstream_index: int, text: str) -> Iterator[Json]:
        if upstream_index not in self._unfinished:
            self._unfinished[upstream_index] = len(self.output)
            yield self._open({"type": "message", "role": "assistant", "content": []})
            empty = {"type": "output_text", "text": "", "annotations": []}
            yield self.event("content_part.added", **self._place(len(self.output) - 1), content_index=0, part=empty)
        place = self._place(self._unfinished[upstream_index])
        yield self.event("output_text.delta", **place, content_index=0, delta=text, logprobs=[])

    def add(self, item: Json, upstream_index: int = -1) -> Iterator[Json]:
        """A whole item. If it is a message whose text was not written piece by piece, it is written now."""
        parts = item.get("content") or [] if item.get("type") == "message" else []
        texts = [part for part in parts if part.get("type") == "output_text"]
        if texts and upstream_index not in self._unfinished:
            yield from self.write(upstream_index, "".join(part["text"] for part in texts))
        if upstream_index in self._unfinished:
            index = self._unfinished.pop(upstream_index)
            part = {"annotations": [], **(texts[0] if len(texts) == 1 else {})}
            part |= {"type": "output_text", "text": "".join(each["text"] for each in texts)}
            item = {**item, "content": [part, *(other for other in parts if other not in texts)]}
            yield self.event("output_text.done", **self._place(index), content_index=0, text=part["text"], logprobs=[])
            yield self.event("content_part.done", **self._place(index), content_index=0, part=part)
        elif item.get("type") == "function_call":
            index, arguments = len(self.output), item.get("arguments", "")
            yield self._open({**item, "arguments": ""})
            yield self.event("function_call_arguments.delta", **self._place(index), delta=arguments)
            yield self.event(
                "function_call_arguments.done", **self._place(index), name=item.get("name"), arguments=arguments
            )
        else:
            index = len(self.output)
            yield self._open(item)
        self.output[index] = {"status": "completed", **item, "id": self.output[index]["id"]}
        yield self.event("output_item.done", output_index=index, item=self.output[index])

    def _open(self, item: Json) -> Json:
        # An upstream decrypts reasoning only under the id that it gave it.
        kept_id = item.get("id") if item.get("encrypted_content") else None
        item_id = kept_id or new_wire_id(_ID_PREFIXES.get(item.get("type", ""), "item"), self.id)
        self.output.append({**item, "id": item_id, "status": "in_progress"})
        return self.event("output_item.added", output_index=len(self.output) - 1, item=self.output[-1])

    def _place(self, index: int) -> Json:
        return {"output_index": index, "item_id": self.output[index]["id"]}
