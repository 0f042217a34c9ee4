"""Recognises talk that tells nothing about anyone: a sentence made only of these words."""

import regex

from innkeep.memory.secrets import REMOVED
from innkeep.memory.text import STOP_WORDS, fold, words

_ENGLISH = """
    hi hello hey hiya heya howdy yo greetings welcome bye goodbye farewell cya ttyl brb later soon morning afternoon
    evening night goodnight day today tonight tomorrow weekend thanks thank thx ty cheers appreciate appreciated
    please pls sorry pardon excuse apologies congrats congratulations luck ok okay k kk alright right sure yes yeah
    yea yep yup no nope nah not maybe perhaps indeed exactly absolutely definitely totally certainly course agreed
    agree true fair enough oh ah aw aww hm hmm uh um huh wow whoa woah oops yay lol lmao omg ha haha hahaha hehe
    gotcha got get noted understood understand see know think guess mean sounds sound makes sense seems looks good
    great nice cool fine awesome amazing wonderful fantastic excellent perfect brilliant lovely neat sweet super
    interesting funny fun helpful useful glad happy pleasure bad well really pretty quite much lot lots bit very
    anyway anyways anything something nothing everything things thing else new going go goes gotta talk talking chat
    chatting speak catch meet meeting hear take care help helping worries worry problem never mind one moment second
    sec minute wait hold back now still hope let continue ahead done time long weather works thats whats hows im u
    ya checking saying say test testing ready friend buddy mate everyone same usual far bunch million kind beautiful
    isnt
    asking letting helps helped hilarious ton tons wondering anytime likewise dunno whatever honestly actually
"""
_ELSEWHERE = """
    hola gracias muchas adiós buenos buenas días tardes noches vale sí bien muy hasta luego qué tal cómo estás favor por
    bonjour bonsoir salut merci beaucoup revoir au oui non accord ça va bientôt hallo danke schön vielen dank bitte
    tschüss guten morgen tag abend ja nein gut wie geht dir ciao grazie mille buongiorno prego olá oi obrigado obrigada
    tchau bom dia tudo bem sim hoi bedankt doei привет здравствуйте спасибо большое пока да нет хорошо как дела
    مرحبا شكرا نعم لا שלום תודה नमस्ते धन्यवाद merhaba teşekkürler
"""
_UNSPACED = """
    你好 您好 谢谢 謝謝 再见 再見 好的 是的 早上好 晚安 没问题 哈 嗯 吗 你 啊 こんにちは こんばんは
    おはよう ありがとう ございます ございました さようなら はい いいえ どうも 了解 です 안녕하세요 안녕
    감사합니다 고마워 네 สวัสดี ขอบคุณ ครับ ค่ะ
"""
# What is left of "here is my API key: ..." once the key has gone.
_AROUND_SECRETS = "removed password token key api access secret credit card number pin here use github"

_FILLER = STOP_WORDS | set(words(_ENGLISH + _ELSEWHERE)) | {"here"}
_FILLER_BY_A_SECRET = _FILLER | set(_AROUND_SECRETS.split())
_PHRASES = regex.compile(r"\L<phrases>", phrases=fold(_UNSPACED).split())
_IDIOMS = regex.compile(
    r"\b(?:like a plan|take it easy|(?:love|like) (?:it|that|this)|tell me (?:more|a joke)|can.t complain|keep it up"
    r"|(?:raining|rainy|sunny|cloudy|cold|hot|warm)(?= today| outside| out\b)|(?:ha|he|lo|ja){2,9}[hl]?)\b"
)
_DRAWN_OUT = regex.compile(r"([a-z])\1{2,}")
# "My meeting is tomorrow" is made of the same words as "see you tomorrow", and says something.
_SUBSTANCE = regex.compile(
    r"\b(?:my|our|the) (?:meeting|test|talk|friend|mate)\b|\bi (?:have|am having) an? |\bnot well\b"
    r"|(?-i:\b(?:US|IT|WHO|Will|Hope)\b(?<=[a-z] \w+))",
    regex.IGNORECASE,
)


def is_small_talk(sentence: str) -> bool:
    text = _DRAWN_OUT.sub(r"\1", _IDIOMS.sub(" ", _PHRASES.sub(" ", fold(sentence))))
    filler = _FILLER_BY_A_SECRET if REMOVED in text else _FILLER
    return filler.issuperset(words(text)) and not _SUBSTANCE.search(sentence)
