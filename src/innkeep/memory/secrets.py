"""Finds credentials and payment card numbers in prose.

The patterns run on RE2, so time is linear in the text whatever it holds.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

import re2  # type: ignore[import-untyped]

REMOVED = "[removed]"

_ISSUED = "|".join(
    [
        r"gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{20,}|gl(?:pat|dt|rt|ptt)-[\w-]{16,}",  # GitHub, GitLab
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",  # AWS
        r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
        r"xox[a-z]-[\w-]{10,}|xapp-[\w-]{10,}|hooks\.slack\.com/\S{20,}|discord(?:app)?\.com/api/webhooks/\S{20,}",
        r"sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}|whsec_\w{16,}",  # OpenAI, Anthropic, Stripe
        r"(?:hf|npm|gsk|ink|dop_v1|shpat|shpss|lin_api)_[A-Za-z0-9]{24,}[\w-]*|pypi-[\w-]{40,}|dapi[0-9a-f]{32}",
        r"SG\.[\w-]{16,}\.[\w-]{16,}|hv[sb]\.[\w-]{24,}|\d{8,10}:AA[\w-]{30,}|AGE-SECRET-KEY-1\w{50,}",
        r"eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*",  # JSON Web Tokens
    ]
)
_PASSWORD = (
    r"pass(?:word|wd|phrase|code|wort)|\bpwd|\bpw\b|kennwort|wachtwoord|mot de passe|contraseña|senha|пароль"
    r"|密码|密碼|パスワード|暗証番号|비밀번호|كلمة المرور|पासवर्ड"
)
_KEY = r"token|secret|credentials?|(?:api|access|account|secret|private|license|ssh|auth)[ _-]?key|[_-]key|密钥"
_OF_WHAT = r"(?: (?:for|to|of|on|at|ist?|de|für)(?: [^\s:=,;]+){1,4}?)?"
_IS = r"""["']?(?:\s{0,3}(?:[:=：]|是|为|は|는)|\s(?:is|was|ist|est|es|é|to|now)\b(?: now)?:?|'s\s|\s-\s)\s{0,3}"""  # noqa: RUF001
_VALUE = r"""("[^"\n]+"|'[^'\n]+'|[^\s，。]+)"""  # noqa: RUF001
# What follows "my password is" in a sentence that gives no password away.
_DESCRIPTIONS = frozenset(
    """a about also always an at bad being blank broken changed correct different easy empty expired expiring for
    forgotten going hard her his in incorrect invalid it kept locked long lost missing my needed never no not now often
    old on only our pretty protected quite really required reset rotated safe saved secret secure set short so still
    stored strong that the their this too usually valid very weak what working written wrong your""".split()  # noqa: SIM905
)
_PUNCTUATION = ".,;:)]}"
_CARD = re.compile(r"4\d{12}|3[04-9]\d{12,13}|(?:2[2-7]|3[0589]|[456]\d)\d{14,17}")  # the issuers' prefixes and lengths
_DIGITS = re.compile(r"\d+")

Span = tuple[int, int]


def _whole(value: str) -> Iterator[Span]:
    yield 0, len(value)


def _password(value: str) -> Iterator[Span]:
    value = value if value.startswith(REMOVED) else value.rstrip(_PUNCTUATION)
    if value and not value.startswith(REMOVED) and value.lower() not in _DESCRIPTIONS:
        yield 0, len(value)


def _unlike_a_word(value: str) -> Iterator[Span]:
    core = value.strip(_PUNCTUATION + "\"'")
    mixed = re.search(r"\d", core) and re.search(r"[A-Za-z]", core)
    if len(core) >= 6 and core.isascii() and (mixed or (len(core) >= 16 and " " not in core)):
        yield from _password(value)


def _random(value: str) -> Iterator[Span]:
    """Generated keys hop between capitals, small letters and digits far more often than names and paths do."""
    classes = [0 if letter.isdigit() else 1 + letter.isupper() for letter in value if letter.isalnum()]
    if len(set(classes)) == 3 and sum(a != b for a, b in pairwise(classes)) > 0.45 * len(classes):
        yield 0, len(value)


def _cards(value: str) -> Iterator[Span]:
    """Card numbers within a run of digit groups, which may go on to an expiry date or another card."""
    groups = list(_DIGITS.finditer(value))
    for first, opening in enumerate(groups):
        if len(opening[0]) < 4:
            continue
        digits = ""
        for group in groups[first : first + 5]:
            digits += group[0]
            if 13 <= len(digits) <= 19 and _is_card(digits):
                yield opening.start(), group.end()


def _is_card(written: str) -> bool:
    digits = [unicodedata.digit(digit) for digit in written]
    luhn = sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    return luhn % 10 == 0 and bool(_CARD.fullmatch("".join(map(str, digits))))


# The first group of each pattern is a suspect, and the function says which parts of it are secret.
_RULES: list[tuple[str, str, Callable[[str], Iterator[Span]]]] = [
    ("credential", r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|$))", _whole),
    ("credential", rf"(?:^|[^A-Za-z0-9])({_ISSUED})", _whole),
    ("credential", r"://[^\s:/@]*:([^\s/]+)@", _password),
    ("credential", r"(?i)[?&](?:sig|signature|key|code|x-amz-signature)=([^\s&]{16,})", _whole),
    ("credential", rf"(?i)(?:{_PASSWORD}){_OF_WHAT}{_IS}{_VALUE}", _password),
    ("credential", rf"(?i)(?:{_KEY}){_OF_WHAT}{_IS}{_VALUE}", _unlike_a_word),
    ("credential", rf"(?i)(?:{_PASSWORD}|{_KEY}|\bbearer|authorization: basic) {_VALUE}", _unlike_a_word),
    ("credential", rf"(?i)\b(?:pin|cvv|cvc|otp)(?: code| number)?{_OF_WHAT}(?:{_IS}| )(\d{{3,8}})\b", _whole),
    # Not after a slash or a dot: shared documents have addresses that look just as random.
    ("credential", r"""(?:^|[^\w/.=+?&-])([\w+][\w+/~-]{31,}={0,2})""", _random),
    ("payment_card", r"(\p{Nd}(?:[\p{Zs}\p{Pd}.]{0,3}\p{Nd}){12,})", _cards),
]


@cache
def _compiled(pattern: str) -> "re2._Regexp":
    """On first use, which keeps it out of the server's start."""
    options = re2.Options()
    options.log_errors, options.max_mem = False, 32 << 20  # it would write to stderr when it takes its slower path
    return re2.compile(pattern, options)


def scrub(text: str) -> tuple[str, set[str]]:
    """The text with each secret replaced by a marker, and the kinds of secret that were found."""
    found = sorted(
        (match.start(1) + start, match.start(1) + end, reason)
        for reason, pattern, judge in _RULES
        for match in _compiled(pattern).finditer(text)
        for start, end in judge(match.group(1))
    )
    pieces, position = [], 0
    for start, end, _ in found:
        if start >= position:
            pieces += [text[position:start], REMOVED]
        position = max(position, end)
    return "".join([*pieces, text[position:]]), {reason for _, _, reason in found}
