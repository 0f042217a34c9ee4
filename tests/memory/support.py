import json
import uuid

from azure.ai.projects import models

from innkeep.testing.model import RawReply

OWN = "{{$userId}}"


def new_store(inn, name=None, *, chat_model="builtin", embedding_model="builtin", metadata=None, **options):
    definition = {"kind": "default", "chat_model": chat_model, "embedding_model": embedding_model, "options": options}
    body = {"name": name or f"store-{uuid.uuid4().hex[:8]}", "definition": definition, "metadata": metadata}
    return inn.admin.project.beta.memory_stores.create(body).name


def marker():
    """A word that only this test knows."""
    return "zq" + uuid.uuid4().hex[:10]


def message(text, role="user"):
    return {"type": "message", "role": role, "content": text}


def proposing(*memories):
    """What a chat model answers. Each memory is (content, evidence), then the numbers that it replaces."""
    proposals = [{"kind": "user_profile", "content": c, "evidence": e, "replaces": r} for c, e, *r in memories]
    return json.dumps({"memories": proposals})


def embedding(*vectors):
    return RawReply(200, {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]})


class Mind:
    """One scope of one store, through the stock client where that has a method."""

    def __init__(self, guest, store, scope=OWN):
        self.guest, self.store, self.scope = guest, store, scope
        self.api = guest.project.beta.memory_stores

    def remember(self, content, kind="user_profile", **options):
        return self.api.create_memory(self.store, scope=self.scope, content=content, kind=kind, **options)

    def tell(self, said, *, delay=0, conversation=None, **options):
        headers = {"x-innkeep-conversation-id": conversation} if conversation else {}
        return self.api.begin_update_memories(
            self.store, scope=self.scope, items=said, update_delay=delay, headers=headers, **options
        )

    def queue(self, said, delay, **options):
        """Like `tell`, but leaves no thread polling."""
        items = [message(said)] if isinstance(said, str) else said
        return self.post(":update_memories", items=items, update_delay=delay, **options)["update_id"]

    def update(self, update_id):
        return self.guest.http.get(f"/memory_stores/{self.store}/updates/{update_id}").json()

    def recall(self, query=None, limit=None, **options):
        limits = models.MemorySearchOptions(max_memories=limit)
        found = self.api.search_memories(self.store, scope=self.scope, items=query, options=limits, **options)
        return [hit.memory_item.content for hit in found.memories]

    def items(self, **options):
        return list(self.api.list_memories(self.store, scope=self.scope, order="asc", **options))

    def contents(self, **options):
        return [item.content for item in self.items(**options)]

    def history(self, item):
        answer = self.guest.http.get(f"/memory_stores/{self.store}/items/{item.memory_id}/history")
        return [version["content"] for version in answer.json()["data"]]

    def reasons(self):
        return sorted(refusal["reason"] for refusal in self.post("/refusals:list")["data"])

    def post(self, path, headers=None, **body):
        url, body = f"/memory_stores/{self.store}{path}", {"scope": self.scope, **body}
        return self.guest.http.post(url, json=body, headers=headers).raise_for_status().json()
