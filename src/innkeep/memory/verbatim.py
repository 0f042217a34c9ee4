"""The built-in extractor. It keeps what the user stated, word for word, and needs no model."""

import re
from collections.abc import Callable, Iterator

from innkeep.memory.records import Kind
from innkeep.memory.smalltalk import is_small_talk
from innkeep.memory.text import fold, sentences

PASSAGE = 600  # characters; a vector of more than this says little about any one part

_I = r"\b(?:i|we)(?: (?:really|also|still|now|just|usually|always|never|only|recently|do not|don't|no longer))*"
_LASTING = re.compile(
    rf"{_I} (?:live|work|study|teach|speak|own|keep|drive|ride|cycle|commute|play|eat|drink|use|prefer|like|love|enjoy"
    r"|hate|dislike|avoid|moved|relocated|grew up|was born|can't (?:eat|stand)|cannot (?:eat|stand))\b"
    r"(?! (?:it|that|this|your?|how|the way)\b)"
    rf"|{_I}(?:'m| am|'re| are)(?: (?:now|also|not|very|severely))* (?:an? |from |based |living |allergic|vegan"
    r"|vegetarian|married|single|divorced|retired|pregnant|diabetic|\w+[ -]intolerant|\w+-handed|\d+\b|called )"
    rf"|{_I}(?:'ve| have)(?: got)? (?:an?|one|two|three|four|five|\d+|moved|asthma|diabetes)\b(?! question)"
    r"|\bi (?:always|never|usually)\b|\bcall me\b"
    r"|\b(?:my|our) (?:name|birthday|favou?rite|job|address|home|e-?mail|phone|time ?zone|pronouns|allerg\w+|hobb\w+)\b"
    r"|\bmy (?:wife|husband|partner|son|daughter|mother|father|mum|mom|dad|sister|brother|dog|cat)(?:'s name)? is\b"
    r"|\b(?:me llamo|vivo en|soy|je m'appelle|j'habite|je suis|ich (?:heisse|wohne|bin)|mi chiamo|abito|moro em)\b"
    r"|меня зовут|я живу|аллерги|我叫|我住在|我喜欢|我是|过敏|住んで|アレルギー|が好き|알레르기"
)
_STANDING_ORDER = re.compile(r"(?:^|[.!,] )(?:please )?(?:always|never(?! mind)|from now on|whenever|every time) \w")
_QUESTION_MARK = ("?", "？", "؟")  # noqa: RUF001
_DISCLOSURE = re.compile(r"\b(?:since|because|as|that|given) (?:i|my|we)\b|(?:^|, )(?:i|my|we)\b")


def statements(
    message: str, longest: int = PASSAGE, refuses: Callable[[str], bool] = lambda sentence: False
) -> Iterator[str]:
    """The informative stretches of one message. Sentences stay together, since later ones lean on earlier ones.

    A refused sentence is left out and costs its neighbours nothing.
    """
    for passage in _passages(message, min(longest, PASSAGE), refuses):
        telling = [(start, end) for start, end in passage if not is_small_talk(message[start:end])]
        if any(_is_statement(message[start:end]) for start, end in telling):
            yield message[telling[0][0] : telling[-1][1]].strip()


def kinds(statement: str) -> list[Kind]:
    """The kinds that the statement could be kept as, best first."""
    text = _plain(statement)
    if _LASTING.search(text):
        return ["user_profile", "chat_summary"]
    return ["procedural", "chat_summary"] if _STANDING_ORDER.search(text) else ["chat_summary"]


def _plain(text: str) -> str:
    return fold(text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _is_statement(sentence: str) -> bool:
    return not sentence.rstrip().endswith(_QUESTION_MARK) or bool(_DISCLOSURE.search(_plain(sentence)))


def _passages(message: str, longest: int, refuses: Callable[[str], bool]) -> Iterator[list[tuple[int, int]]]:
    passage: list[tuple[int, int]] = []
    for start, end in sentences(message):
        refused = refuses(message[start:end])
        if refused or (passage and end - passage[0][0] > longest):
            yield passage
            passage = []
        if refused:
            continue
        while end - start > longest:
            cut = max(message.rfind(" ", start + longest // 2, start + longest), 0) or start + longest
            yield [(start, cut)]
            start = max(cut, start + 1)
        passage.append((start, end))
    yield passage
