import pytest
from hypothesis import given
from hypothesis import strategies as st

from innkeep.memory.verbatim import kinds, statements


@pytest.mark.parametrize(
    "message",
    [
        "Thanks!",
        "ok cool, thank you so much 🙏",
        "Hi there, how are you doing today?",
        "I'm fine, thanks. Nice weather today.",
        "Haha, that's great. See you tomorrow!",
        "Heyyy, sounds like a plan, hahaha",
        "What is my favourite colour?",
        "Here is my API key: [removed]",
        "¡Hola! Muchas gracias.",
        "你好！谢谢。",  # noqa: RUF001
        "ありがとうございます",
        "👍",
    ],
)
def test_talk_that_states_nothing_is_dropped(message):
    assert list(statements(message)) == []


@pytest.mark.parametrize(
    ("message", "kept", "kind"),
    [
        ("Hello! I am allergic to peanuts. Thanks!", "I am allergic to peanuts.", "user_profile"),
        ("I\u2019m a nurse. It is hard work.", "I\u2019m a nurse. It is hard work.", "user_profile"),
        ("I cycle to work", "I cycle to work", "user_profile"),
        ("I'm vegan, what should I cook?", "I'm vegan, what should I cook?", "user_profile"),
        ("你好！我住在北京。", "我住在北京。", "user_profile"),  # noqa: RUF001
        ("Deploys are on Tuesdays. My token is [removed].", "Deploys are on Tuesdays.", "chat_summary"),
        ("Dr. Okafor moved the scan. Bye.", "Dr. Okafor moved the scan.", "chat_summary"),
        ("My meeting is tomorrow.", "My meeting is tomorrow.", "chat_summary"),
        ("I am in the US.", "I am in the US.", "chat_summary"),
        ("From now on answer in Dutch.", "From now on answer in Dutch.", "procedural"),
    ],
)
def test_a_statement_is_kept_word_for_word(message, kept, kind):
    assert list(statements(message)) == [kept]
    assert kinds(kept)[0] == kind


def test_a_long_message_is_split_and_loses_nothing():
    message = " ".join(f"Crate {number} holds lemons." for number in range(200))
    assert " ".join(statements(message)) == message
    assert "".join(statements("柠" * 2000)) == "柠" * 2000


@given(st.text(st.sampled_from("xyz 。.!?\n柠") | st.characters(codec="utf-8")), st.integers(1, 40))
def test_every_statement_is_a_quotation_within_the_limit(message, longest):
    for statement in statements(message, longest):
        assert statement and statement in message and len(statement) <= longest
