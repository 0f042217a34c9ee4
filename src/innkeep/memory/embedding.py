"""Vectors for a store, from the built-in embedder or the upstream."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from innkeep.errors import BadGateway
from innkeep.memory import secrets
from innkeep.memory.index import Query
from innkeep.memory.policy import BUILTIN
from innkeep.memory.records import Usage
from innkeep.memory.stores import Store
from innkeep.models.embedder import BuiltinEmbedder, Vectors, fluency, unit
from innkeep.models.upstream import Upstream

QUERY_CHARACTERS = 2000
_BATCH = 64
_STORED = np.dtype("<f2")


def pack(vector: Vectors) -> bytes:
    return vector.astype(_STORED).tobytes()


def unpack(packed: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(packed), _STORED).reshape(len(packed), -1).astype(np.float32)


class Embeddings:
    def __init__(self, folder: Path | None, upstream: Upstream) -> None:
        self.builtin, self._upstream = BuiltinEmbedder(folder), upstream

    async def of(self, store: Store, texts: Sequence[str], usage: Usage | None = None) -> Vectors:
        """The texts must have passed admission."""
        usage = Usage() if usage is None else usage
        if not texts:
            return np.empty((0, 0), np.float32)
        if store.definition.embedding_model == BUILTIN:
            embedded = await self.builtin.embed(texts)
            usage["embedding_tokens"] += embedded.tokens
            return embedded.vectors
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return np.concatenate([await self._ask(store, batch, usage) for batch in batches])

    async def query(self, store: Store, text: str, usage: Usage) -> Query:
        if store.definition.embedding_model != BUILTIN:
            scrubbed, _ = await asyncio.to_thread(secrets.scrub, text)
            return Query(text := _ends(scrubbed), (await self._ask(store, [text], usage))[0])
        embedded = await self.builtin.embed_query(text := _ends(text))
        usage["embedding_tokens"] += embedded.tokens
        return Query(text, embedded.vectors[0], fluency(text))

    async def _ask(self, store: Store, texts: Sequence[str], usage: Usage) -> Vectors:
        answer = await self._upstream.ask("embeddings", {"model": store.definition.embedding_model, "input": texts})
        try:
            data = sorted(answer["data"], key=lambda entry: entry.get("index", 0))
            vectors = np.array([entry["embedding"] for entry in data], np.float32)
            usage["embedding_tokens"] += int((answer.get("usage") or {}).get("prompt_tokens", 0))
        except (LookupError, TypeError, ValueError, AttributeError):
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
            raise BadGateway(
                "The upstream did not answer with a vector for each text. Check the store's embedding_model.",
                code="upstream_error",
            )
        store.check_dimensions(vectors.shape[1])
        return unit(vectors)


def _ends(text: str) -> str:
    """In a long message, what is being asked stands at the start or at the end."""
    half = QUERY_CHARACTERS // 2
    return text if len(text) <= QUERY_CHARACTERS else f"{text[:half]}\n{text[-half:]}"
