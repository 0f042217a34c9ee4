"""Fits the ranking weights of `innkeep.memory.index`, and reports recall with each conversation held out in turn.

python -m benchmarks.memory_weights LOCOMO.json
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.memory_locomo import RESULTS, load, recall
from innkeep.memory import verbatim
from innkeep.memory.index import WEIGHTS, Entry, Query, ScopeIndex
from innkeep.memory.records import Memory
from innkeep.models.embedder import MiniLM

model = MiniLM()


@cache
def vector(text):
    return model.embed([text]).vectors[0]


class Task:
    """One conversation, stored either as standalone facts or as the built-in extractor would."""

    def __init__(self, conversation, extracted):
        texts = conversation.turns
        if extracted:
            texts = list(dict.fromkeys(part for turn in texts for part in verbatim.statements(turn)))
        memories = [
            Memory(1, text, None, None, "", n, None, str(n), "", "chat_summary", extracted, 0)
            for n, text in enumerate(texts)
        ]
        self.index = ScopeIndex([Entry(memory) for memory in memories], np.array([vector(text) for text in texts]))
        self.questions = [(Query(text, vector(text)), evidence) for text, evidence in conversation.questions]
        self.signals = np.array([self.index.signals(query).T for query, _ in self.questions])
        self.wanted = np.array(
            [[recall([text], evidence) for text in texts] for _, evidence in self.questions], np.float32
        )

    def recalls(self, weights):
        self.index._weights = weights
        return [
            recall([memory.content for memory in self.index.search(query, RESULTS)], evidence)
            for query, evidence in self.questions
        ]


def fit(tasks):
    """Newton's method on the softmax likelihood of the evidence, with a little ridge."""
    weights = np.zeros(len(WEIGHTS), np.float32)
    for _ in range(14):
        gradient, hessian = -0.5 * weights, 0.5 * np.eye(len(weights))
        for task in tasks:
            odds = np.exp(task.signals @ weights)
            chance, flat = odds / odds.sum(axis=1, keepdims=True), task.signals.reshape(-1, len(weights))
            mass = task.wanted.sum(axis=1, keepdims=True)
            mean = np.einsum("qn,qnk->qk", chance, task.signals)
            gradient = gradient + (task.wanted - mass * chance).ravel() @ flat
            hessian += (flat * (mass * chance).reshape(-1, 1)).T @ flat - (mass * mean).T @ mean
        step = np.linalg.solve(hessian, gradient)
        weights += step / max(1, np.abs(step).max())
    return weights


def main():
    pairs = [(Task(each, False), Task(each, True)) for each in load(Path(sys.argv[1]))]
    facts, conversations = [], []
    for held_out in pairs:
        weights = fit([task for pair in pairs if pair is not held_out for task in pair])
        facts += held_out[0].recalls(weights)
        conversations += held_out[1].recalls(weights)
    print(f"Held-out recall: standalone facts {np.mean(facts):.3f}, conversations {np.mean(conversations):.3f}")
    for name, weight in zip(WEIGHTS, fit([task for pair in pairs for task in pair]), strict=True):
        print(f"{name:12} {weight:5.2f}")


if __name__ == "__main__":
    main()
