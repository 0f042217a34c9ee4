"""Whether one statement is likely to contradict another, judged without a chat model.

The verdict only orders search results. Nothing is hidden or deleted on its strength.
"""

import re
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from innkeep.memory.text import fold

RELATED, ALIKE, SAME_SENTENCE = 0.2, 0.5, 0.6  # cosines

# Things of which a person has one at a time.
_ATTRIBUTES = {
    "home": r"(?:lives?|living|resides?|based|settled) (?:now )?(?:in|at|on|near)|(?:moved|relocated)(?: \w+){0,2} to",
    "work": r"(?:works?|working|employed) (?:now )?(?:at|for|as)|(?:new )?job (?:at|as|with)|joined|retired",
    "age": r"\d+ years old|turned \d+",
    "car": r"drives? an?",
    "diet": r"vegan|vegetarian|pescatarian|eats? meat|eating meat",
    "partner": r"married|divorced|engaged|single|widowed",
}
_BETWEEN = r"(?:(?:am|m|is|s|are|re|has|have|ve|now|just|recently|since|currently|also|finally|got|started|a) ){0,4}"
_STATED = re.compile(
    rf"(?:^|\b(?P<who>\w+) ){_BETWEEN}(?:{'|'.join(f'(?P<{name}>{form})' for name, form in _ATTRIBUTES.items())})\b"
)
_OWNED = re.compile(r"(?:^|\b(?:my|our|user s) )(?:new |current )?(\w+(?: \w+){0,2}?) (?:is|are|has changed)\b")
_ONESELF = {None, "i", "we", "user", "she", "he", "they", "and", "but", "so", "actually", "now", "has", "have", "is"}
_NOT_OWNED = {"it", "that", "this", "there", "what", "user", "she", "he", "they", "we", "you"}
_CHANGE = re.compile(
    r"\b(?:no longer|any ?more|stopped|quit|gave up|switched|changed|moved|instead|now|these days|sold"
    r"|(?:do|does|am|is) not|don t|doesn t|m not)\b"
)
_NOT_A_WORD = re.compile(r"\W+")


class Claim:
    """A statement, read only as far as a comparison needs."""

    def __init__(self, statement: str, terms: NDArray[np.int64]) -> None:
        self._statement, self._terms = statement, terms

    def outdates(self, older: "Claim", likeness: float, fits_query_as_well: bool) -> bool:
        if older._attributes and not older._attributes.isdisjoint(self._attributes):
            return True
        if likeness < ALIKE:
            return False
        mine, theirs = set(self._terms.tolist()), set(older._terms.tolist())
        overlap = len(mine & theirs) / max(len(mine | theirs), 1)
        if overlap >= 0.2 and _CHANGE.search(self._plain()):
            return True
        # The same sentence with another value in it, in any language. Both may be true, so the query gets a say.
        return fits_query_as_well and likeness > SAME_SENTENCE and overlap >= 0.33

    @cached_property
    def _attributes(self) -> frozenset[tuple[str, str | None]]:
        """Whose, and which."""
        text = self._plain()
        stated = {("" if m["who"] in _ONESELF else m["who"], m.lastgroup) for m in _STATED.finditer(text)}
        return frozenset(stated | {("", thing) for thing in _OWNED.findall(text) if thing not in _NOT_OWNED})

    def _plain(self) -> str:
        return _NOT_A_WORD.sub(" ", fold(self._statement)).strip()
