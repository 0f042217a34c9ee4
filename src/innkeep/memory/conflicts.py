"""Whether one statement is likely to contradict another, judged without a chat model.

The verdict only orders search results. Nothing is hidden or deleted on its strength.
"""

import re
import string
from collections.abc import Iterable, Iterator

from innkeep.memory.text import fold, words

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
_STATED = re.compile(rf" (?:{'|'.join(_ATTRIBUTES.values())})\b")  # one pass, since most statements have none
_OWNED = re.compile(r" (?:my|our|user s) (?:new |current )?(\w+(?: \w+){0,2}?) (?:is|are|has changed)\b")
_AUXILIARY = frozenset(words("am m is s are re has have ve now just recently since currently also got started a"))
_ONESELF = frozenset({"i", "we", "user", "she", "he", "they", "and", "but", "so", "actually"})
_CHANGE = re.compile(
    r" (?:no longer|any ?more|stopped|quit|gave up|switched|changed|moved|instead|now|these days|sold"
    r"|(?:do|does|am|is) not|don t|doesn t|m not)\b"
)
_NONE: frozenset[tuple[str, str]] = frozenset()
_ONLY_WORDS = str.maketrans(string.punctuation + "\n\N{RIGHT SINGLE QUOTATION MARK}", " " * 34)


class Claim:
    """What a comparison needs to know of a statement."""

    __slots__ = ("_announces_change", "_sketch", "attributes")

    def __init__(self, statement: str, terms: Iterable[int]) -> None:
        self._sketch = sum({1 << (term & 2047) for term in terms})  # a bit for each term
        text = " " + " ".join(fold(statement).translate(_ONLY_WORDS).split())
        self._announces_change = bool(_CHANGE.search(text))
        self.attributes = frozenset(_attributes(text)) or _NONE
        """Whose, and which."""

    def outdates(self, older: "Claim", likeness: float, fits_query_as_well: bool) -> bool:
        if older.attributes and not older.attributes.isdisjoint(self.attributes):
            return True
        overlap = (self._sketch & older._sketch).bit_count() / ((self._sketch | older._sketch).bit_count() or 1)
        if likeness < ALIKE or overlap < 0.2:
            return False
        # The same sentence with another value in it, in any language. Both may be true, so the query gets a say.
        same_sentence = likeness > SAME_SENTENCE and overlap >= 0.33 and fits_query_as_well
        return same_sentence or self._announces_change


def _attributes(text: str) -> Iterator[tuple[str, str]]:
    for stated in _STATED.finditer(text):
        before = reversed(text[max(stated.start() - 80, 0) : stated.start()].split())
        who = next((word for word in before if word not in _AUXILIARY), "i")
        which = next(name for name, form in _ATTRIBUTES.items() if re.fullmatch(form, stated[0][1:]))
        yield "" if who in _ONESELF else who, which
    for thing in _OWNED.findall(text):
        yield "", thing
