import numpy as np
import pytest

from innkeep.errors import Unavailable
from innkeep.memory.index import Entry, Query, ScopeIndex
from innkeep.memory.records import Memory
from innkeep.models import embedder

BACKGROUND = ["I play the cello.", "My sister lives in Rome.", "The invoice was paid late.", "Prefers dark mode"]


@pytest.fixture(scope="module")
def model():
    return embedder.MiniLM()


@pytest.fixture
def ranked(model):
    def ranked(texts, query, extracted=False):
        memories = [
            Memory(1, t, None, None, "", n, None, str(n), "", "user_profile", extracted, 0) for n, t in enumerate(texts)
        ]
        index = ScopeIndex([Entry(memory) for memory in memories], model.embed(texts).vectors)
        found = index.search(Query(query, model.embed([query]).vectors[0], embedder.fluency(query)), 10)
        return [memory.content for memory in found]

    return ranked


@pytest.mark.parametrize(
    ("wanted", "query"),
    [
        ("I am allergic to peanuts.", "Which foods must be avoided?"),
        ("Ticket ZX-4471 is about the boiler", "zx-4471"),
        ("Trabaja en un café de Málaga", "malaga"),
        ("Sie wohnt in der Hauptstraße", "HAUPTSTRASSE"),
    ],
)
def test_memories_are_found_by_meaning_and_by_wording(ranked, wanted, query):
    assert ranked([wanted, *BACKGROUND, "I must call the bank."], query)[0] == wanted


@pytest.mark.parametrize(
    "questions",
    [
        {
            "我对花生过敏": "我能吃花生吗",
            "我住在北京朝阳区": "北京的天气",
            "我养了一只猫": "猫",
            "我喜欢爵士乐": "推荐爵士专辑",
        },
        {"私は東京に住んでいます": "東京の家", "コーヒーが好きです": "ｺｰﾋｰ", "犬を飼っています": "犬の名前は"},
        {"ฉันแพ้ถั่วลิสง": "ถั่วลิสง", "ฉันอยู่ที่เชียงใหม่": "อากาศเชียงใหม่", "ฉันเลี้ยงแมวสองตัว": "แมว"},
        {"저는 서울에 살아요": "서울 날씨", "땅콩을 못 먹어요": "땅콩", "고양이를 키워요": "고양이 사료"},
        {"Я живу в Москве": "Москва", "У меня две собаки": "собака", "Люблю джаз": "ДЖАЗ"},  # noqa: RUF001
        {"أسكن في القاهرة": "قاهرة", "أحب القَهْوَة": "قهوة", "عندي قطة صغيرة": "القطة"},
        {"मैं दिल्ली में रहता हूँ": "दिल्ली का मौसम", "मुझे चाय पसंद है": "चाय", "मेरे पास कुत्ता है": "कुत्ता"},
    ],
)
def test_search_works_in_any_script(ranked, questions):
    assert [ranked([*questions, *BACKGROUND], query)[0] for query in questions.values()] == list(questions)


@pytest.mark.parametrize("extracted", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("I live in Porto and keep bees.", "I have moved to Ghent.", "Where does the user live?"),
        ("I live in Porto.", "I moved to Ghent last month.", "Where do I live?"),
        ("I live in Porto.", "Actually, I now live in Ghent.", "Which city is home?"),
        ("Lives in Porto", "Has moved to Ghent", "Where does she live?"),
        ("B lives in Porto", "B has moved to Ghent", "Where does B live?"),
        ("I work at Acme.", "I just started a new job at Initech.", "Where do I work?"),
        ("My favourite colour is blue.", "My favourite colour is now orange.", "favourite colour"),
        ("I prefer aisle seats.", "I prefer window seats.", "Which seat should be booked?"),
        ("I drink coffee every morning.", "I stopped drinking coffee.", "What do I drink in the morning?"),
        ("Deploys are on Tuesdays.", "Deploys are on Fridays.", "When are deploys?"),
        ("我住在北京", "我住在上海", "我住在哪里"),
    ],
)
def test_the_newer_of_two_conflicting_facts_ranks_first(ranked, old, new, query, extracted):
    found = ranked([old, *BACKGROUND, new], query, extracted)
    assert found.index(new) < found.index(old)


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("I live in Porto and keep bees.", "I have moved to Ghent.", "bees"),
        ("I live in Porto.", "My brother moved to Ghent.", "Do I live in Porto?"),
        ("I like green tea.", "I like green apples.", "tea"),
    ],
)
def test_being_newer_is_not_enough(ranked, old, new, query):
    assert ranked([old, *BACKGROUND, new], query)[0] == old


def test_in_a_long_history_an_answer_is_found_by_what_came_before_it(ranked):
    filler = [f"Pallet {number} left the warehouse." for number in range(100)]
    talk = [*filler, "We adopted a puppy on Sunday.", "We went with Biscuit in the end.", *filler]
    assert "We went with Biscuit in the end." in ranked(talk, "What is the puppy called?", extracted=True)[:2]


def test_a_vector_depends_on_the_whole_text_and_on_nothing_else(model):
    padding = "The committee met again. " * 60
    ending, alone = model.embed([padding + "Volcanoes erupt lava. " * 20, padding]).vectors
    query = model.embed(["volcano"]).vectors[0]
    assert ending @ query > alone @ query + 0.05
    assert np.array_equal(model.embed(["a neighbour", "volcano"]).vectors[1], query)


async def test_a_missing_model_is_reported_and_a_folder_can_supply_it(tmp_path):
    builtin = embedder.BuiltinEmbedder(tmp_path)
    with pytest.raises(Unavailable, match=f"{tmp_path}.*--embedder"):
        await builtin.embed(["bees"])
    (tmp_path / "onnx").mkdir()
    for name in (embedder.TOKENIZER, embedder.WEIGHTS):
        (tmp_path / name).symlink_to(embedder._from_hub(name))
    assert (await builtin.embed(["bees"] * 9)).vectors.shape == (9, embedder.DIMENSIONS)
    builtin.close()
