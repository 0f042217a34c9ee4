"""Reads LoCoMo conversations and scores recall on them.

LoCoMo (Maharana et al., 2024; snap-research/LoCoMo) is licensed CC BY-NC 4.0, so it is not part of this project.
"""

import json
from dataclasses import dataclass
from pathlib import Path

RESULTS, CHARACTERS = 10, 2000


@dataclass
class Conversation:
    scope: str
    chats: list[list[str]]
    questions: list[tuple[str, list[str]]]
    """Each question, and the turns that are its evidence."""

    @property
    def turns(self) -> list[str]:
        return [turn for chat in self.chats for turn in chat]


def load(path: Path) -> list[Conversation]:
    """Reads LoCoMo's own file, or one reduced as `_reduced` would."""
    conversations = []
    for entry in json.loads(path.read_bytes()):
        entry = _reduced(entry) if "qa" in entry else entry
        text = {turn["id"]: turn["text"] for chat in entry["chats"] for turn in chat["turns"]}
        chats = [[turn["text"] for turn in chat["turns"]] for chat in entry["chats"]]
        questions = [(asked["question"], [text[turn] for turn in asked["evidence"]]) for asked in entry["questions"]]
        conversations.append(Conversation(entry["scope"], chats, questions))
    return conversations


def _reduced(sample: dict) -> dict:
    """Turns as `Speaker: text`, and the questions of categories 1 to 4 whose evidence names turns."""

    def text(turn: dict) -> str:
        caption = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
        return f"{turn['speaker']}: {turn['text']}{caption}"

    sessions = [turns for turns in sample["conversation"].values() if isinstance(turns, list)]
    known = {turn["dia_id"] for turns in sessions for turn in turns}
    questions = [
        {"question": asked["question"], "evidence": evidence}
        for asked in sample["qa"]
        if asked["category"] <= 4 and (evidence := [turn for turn in asked["evidence"] if turn in known])
    ]
    chats = [{"turns": [{"id": turn["dia_id"], "text": text(turn)} for turn in turns]} for turns in sessions]
    return {"scope": sample["sample_id"], "chats": chats, "questions": questions}


def recall(results: list[str], evidence: list[str]) -> float:
    """The share of the evidence turns that the results hold whole, or quote at least half of."""
    shown, room = [], CHARACTERS
    for result in results[:RESULTS]:
        room -= len(result)
        if room >= 0:
            shown.append(result)
    found = [
        any(turn.strip() in result for result in shown)
        or 2 * sum(len(result) for result in shown if result in turn) >= len(turn)
        for turn in evidence
    ]
    return sum(found) / len(found)
