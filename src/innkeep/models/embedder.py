"""The built-in embedder: all-MiniLM-L6-v2, quantised to 8 bits, on ONNX Runtime."""

import asyncio
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from innkeep.errors import Unavailable

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # stored vectors are comparable only while the weights stay put
TOKENIZER, WEIGHTS = "tokenizer.json", "onnx/model_quantized.onnx"
DIMENSIONS = 384
WINDOW = 254  # the model was trained on 256 tokens, two of them markers

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Embedded:
    vectors: Vectors
    """A row of unit length for each text."""
    tokens: int


def unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-9))
    return scaled


def fluency(text: str) -> float:
    """How much the model's vector for this text is worth. It learned English, and barely reads other scripts."""
    if text.isascii():
        return 1.0
    letters = [letter for letter in text if letter.isalpha()]
    return max(0.2, sum(letter <= "\u024f" for letter in letters) / max(len(letters), 1))


class MiniLM:
    """The model itself. Calls block, use one core, and may come from several threads."""

    def __init__(self, folder: Path | None = None) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # by default it reports to Microsoft, from its import on
        import onnxruntime  # type: ignore[import-untyped]
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER if folder else _from_hub(TOKENIZER)))
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        weights = folder / WEIGHTS if folder else _from_hub(WEIGHTS)
        self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])

    def embed(self, texts: Sequence[str]) -> Embedded:
        # Never batched: the quantisation scale is set per batch, so a text's vector would depend on its companions.
        vectors, tokens = np.zeros((len(texts), DIMENSIONS), np.float32), 0
        for vector, text in zip(vectors, texts, strict=True):
            opening, *words, closing = self._tokenizer.encode(text).ids
            tokens += len(words)
            for start in range(0, len(words), WINDOW):
                ids = np.array([[opening, *words[start : start + WINDOW], closing]], np.int64)
                feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
                vector += self._session.run(None, feed)[0][0].sum(axis=0)
        return Embedded(unit(vectors), tokens)


def _from_hub(name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    # With a commit as the revision, a cached file is used without asking the hub. A download shows a progress bar.
    return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))


class BuiltinEmbedder:
    """Loads the model on first use and runs it off the event loop.

    Queries have a thread to themselves, so a search never waits behind somebody's import.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._model: MiniLM | None = None
        self._loading = threading.Lock()
        self._queries = ThreadPoolExecutor(1, "embed-queries")
        self._documents = ThreadPoolExecutor(1, "embed-documents")

    async def embed_query(self, text: str) -> Embedded:
        return await asyncio.wrap_future(self._queries.submit(self._embed, [text]))

    async def embed(self, texts: Sequence[str]) -> Embedded:
        # A few at a time, so that one user's long update takes turns with the writes of others.
        batches = [texts[start : start + 8] for start in range(0, len(texts), 8)] or [[]]
        parts = [await asyncio.wrap_future(self._documents.submit(self._embed, batch)) for batch in batches]
        return Embedded(np.concatenate([part.vectors for part in parts]), sum(part.tokens for part in parts))

    def close(self) -> None:
        for lane in (self._queries, self._documents):
            lane.shutdown(wait=False, cancel_futures=True)

    def _embed(self, texts: Sequence[str]) -> Embedded:
        with self._loading:
            self._model = self._model or self._load()
        return self._model.embed(texts)

    def _load(self) -> MiniLM:
        try:
            return MiniLM(self._folder)
        except Exception as error:  # the hub client, the tokenizer and ONNX Runtime share no narrower base
            origin = f"the folder {self._folder}" if self._folder else f"the model hub ({REPOSITORY})"
            raise Unavailable(
                f"The built-in embedder could not be loaded from {origin}: {type(error).__name__}. Let the server "
                f"reach the hub once, or give --embedder a folder holding that model's {TOKENIZER} and {WEIGHTS}.",
                code="embedder_unavailable",
                retry_after=5,
            ) from error
