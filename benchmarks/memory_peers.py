"""mem0 in hybrid mode and LangGraph's SQLite store, loaded in bulk and given Innkeep's embedder.

They need the `memory-peers` dependency group, spaCy's en_core_web_sm, and a Python whose SQLite can load extensions.
"""

import os
import sqlite3
import uuid
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

from benchmarks.memory_locomo import RESULTS
from innkeep.models.embedder import MiniLM

Embed = Callable[[str], list[float]]
Scoped = Iterable[tuple[str, str]]
"""Pairs of a scope and a text."""

os.environ.update(MEM0_TELEMETRY="False", LANGSMITH_TRACING="false", ORT_DISABLE_TELEMETRY="1")
warnings.filterwarnings("ignore", "Payload indexes have no effect|Local mode is not recommended")
_model = cache(MiniLM)


def embed(text: str) -> list[float]:
    return _model().embed([text]).vectors[0].tolist()


embedded = cache(embed)


class Mem0:
    """With its embedded Qdrant held in memory, which loads faster and searches as it does from a folder."""

    def __init__(self, folder: Path, memories: Scoped, embed_query: Embed = embedded) -> None:
        if not find_spec("en_core_web_sm"):
            raise SystemExit("mem0's hybrid search needs a spaCy model: python -m spacy download en_core_web_sm")
        os.environ["MEM0_DIR"] = str(folder)
        from fastembed import SparseTextEmbedding
        from mem0 import Memory
        from mem0.utils.lemmatization import lemmatize_for_bm25
        from qdrant_client import QdrantClient
        from spacy.lang.en import STOP_WORDS

        unused = {"provider": "openai", "config": {"api_key": "unused"}}
        qdrant = {"client": QdrantClient(":memory:"), "embedding_model_dims": 384, "path": str(folder / "qdrant")}
        self._memory = Memory.from_config(
            {"vector_store": {"provider": "qdrant", "config": qdrant}, "llm": unused, "embedder": unused}
        )
        self._memory.embedding_model = SimpleNamespace(
            embed=lambda text, _=None: embed_query(text),
            embed_batch=lambda texts, _=None: list(map(embed_query, texts)),
        )
        # Its BM25 "model" is only a list of stop words.
        bm25 = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(folder), stopwords=STOP_WORDS)
        self._memory.vector_store._bm25_encoder = bm25
        self._load(list(memories), cache(lemmatize_for_bm25), cache(lambda text: next(iter(bm25.embed([text])))))

    def _load(self, memories, lemmas, sparse) -> None:
        """The points that `add(infer=False)` writes."""
        from qdrant_client.models import PointStruct, SparseVector

        @cache
        def vectors(text):
            terms = sparse(lemmas(text))
            return {
                "": embedded(text),
                "bm25": SparseVector(indices=terms.indices.tolist(), values=terms.values.tolist()),
            }

        store = self._memory.vector_store
        points = [
            PointStruct.model_construct(
                id=str(uuid.uuid4()),
                vector=vectors(text),
                payload={"data": text, "user_id": scope, "text_lemmatized": lemmas(text)},
            )
            for scope, text in memories
        ]
        store.client._client.upsert(store.collection_name, points)

    def search(self, scope: str, query: str) -> list[str]:
        return [
            hit["memory"] for hit in self._memory.search(query, filters={"user_id": scope}, top_k=RESULTS)["results"]
        ]


class LangGraph:
    """With its default of embedding the whole JSON value, which recalls more than embedding the text alone."""

    def __init__(self, folder: Path, memories: Scoped) -> None:
        from langgraph.store.base import PutOp
        from langgraph.store.sqlite import SqliteStore

        connection = sqlite3.connect(folder / "langgraph.db", isolation_level=None)
        self._store = SqliteStore(connection, index={"dims": 384, "embed": lambda texts: list(map(embedded, texts))})
        self._store.setup()
        puts = [PutOp((scope,), str(key), {"text": text}) for key, (scope, text) in enumerate(memories)]
        for start in range(0, len(puts), 2000):
            self._store.batch(puts[start : start + 2000])

    def search(self, scope: str, query: str) -> list[str]:
        return [hit.value["text"] for hit in self._store.search((scope,), query=query, limit=RESULTS)]
