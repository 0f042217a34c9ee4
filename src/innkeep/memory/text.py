"""Words and sentences, in any script."""

import re
import threading
import unicodedata

import regex
import Stemmer  # type: ignore[import-not-found]

# Scripts written without spaces. Korean has them, but joins particles to its words, which comes to the same.
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Bopomofo}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}"
    r"\p{Javanese}\p{Balinese}\p{Tai_Tham}\p{Tai_Le}\p{New_Tai_Lue}"
)
_RUN = regex.compile(rf"([[{UNSPACED}]&&[\p{{L}}\p{{M}}]]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+)", regex.V1)
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_LETTER = regex.compile(r"\X")
_IDEOGRAPH = regex.compile(r"[\p{Han}\p{Hangul}]")
# Accents and vowel points that people often leave out, and invisible formatting. Other marks spell the word.
_OPTIONAL = regex.compile(r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0655\u0640\p{Cf}]")
_SENTENCE_END = regex.compile(r"(?<=[.!?…؟।۔።])\s+|(?<=[。！？])|\n+")  # noqa: RUF001
_ABBREVIATION = regex.compile(r"\b(?:\p{L}|Mrs?|Ms|Dr|Prof|St|Jr|Sr|No|vs|etc)\.$")
_ARABIC_ARTICLE = regex.compile(r"^[وبكف]?ال(?=..)|^لل(?=..)")

STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can could d did
    didn do does doesn doing don each for from had has have having he her here hers herself him himself his how i if in
    into is isn it its itself just ll m me more most my myself of on or other our ours out re s she should so some such
    t than that the their theirs them then there these they this those to too up us ve very was we were what when where
    which while who whom whose why will with would you your yours yourself""".split()  # noqa: SIM905
)
# Snowball leaves irregular verbs alone, and questions use the plain form of what was told in the past tense.
_IRREGULAR = dict(
    pair.split(":")
    for pair in """ate:eat became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring
    built:build came:come caught:catch children:child chose:choose chosen:choose drank:drink drawn:draw drew:draw
    driven:drive drove:drive eaten:eat fell:fall felt:feel flew:fly flown:fly forgot:forget fought:fight found:find
    gave:give given:give gone:go got:get gotten:get grew:grow grown:grow heard:hear held:hold kept:keep knew:know
    known:know led:lead left:leave lost:lose made:make meant:mean met:meet paid:pay ran:run rode:ride said:say sang:sing
    sat:sit saw:see seen:see sent:send shot:shoot slept:sleep sold:sell spent:spend spoke:speak swam:swim taken:take
    taught:teach thought:think threw:throw told:tell took:take went:go won:win wore:wear written:write
    wrote:write""".split()  # noqa: SIM905
)
_ENGLISH = Stemmer.Stemmer("english", 0)
_STEMMING = threading.Lock()  # a Stemmer keeps its working state inside itself
_PREFIX = 4


def fold(text: str) -> str:
    """The text without differences of case, width and accent."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold()))


def words(text: str) -> list[str]:
    """The folded words in order. In an unspaced script, each letter counts as one."""
    found: list[str] = []
    for unspaced, word in _runs(text):
        found += _LETTER.findall(unspaced) if unspaced else [word]
    return found


def fingerprint(text: str) -> str:
    """Equal for two statements that differ only in case, spacing and closing punctuation."""
    return " ".join(text.casefold().split()).rstrip(".!。 ")


def terms(text: str) -> list[str]:
    """What the text is indexed and searched by: stems, and overlapping pairs of letters where there are no spaces."""
    found: list[str] = []
    for unspaced, word in _runs(text):
        if unspaced:
            letters = _LETTER.findall(unspaced)
            found += map(str.__add__, letters, letters[1:])
            found += _IDEOGRAPH.findall(unspaced) if len(letters) > 1 else letters  # one of these can be a whole word
        elif word not in STOP_WORDS:
            found += _forms(word)
    return found


def _runs(text: str) -> list[tuple[str, str]]:
    """Each run of unspaced letters as (run, ""), and each word as ("", word)."""
    if text.isascii():
        return [("", word) for word in _ASCII_WORD.findall(text.lower())]
    return _RUN.findall(fold(text))


def _forms(word: str) -> tuple[str, str]:
    """The stem, and its start, which joins what the stemmer keeps apart and stands in for it in other languages."""
    if word.isascii():
        with _STEMMING:
            stem = _ENGLISH.stemWord(_IRREGULAR.get(word, word))
    else:
        stem = _ARABIC_ARTICLE.sub("", word)
    return stem, stem[:_PREFIX] + "*"


def sentences(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence."""
    spans, start = [], 0
    for gap in _SENTENCE_END.finditer(text):
        if "\n" in gap[0] or not _ABBREVIATION.search(text, max(start, gap.start() - 6), gap.start()):
            spans.append((start, gap.start()))
            start = gap.end()
    return [(start, end) for start, end in [*spans, (start, len(text))] if text[start:end].strip()]
