from innkeep.audit import Kind
from innkeep.privacy.erasure import NOT_ERASED
from tests.docs.pages import rows, run_examples


def test_the_examples_run(start_inn, tmp_path):
    inn = start_inn()
    for page in ("privacy.md", "verify.md"):
        (tmp_path / page).mkdir()
        run_examples(page, inn, tmp_path / page)
    assert (tmp_path / "privacy.md" / "ana.zip").exists()


def test_every_kind_is_documented():
    assert {row[0].strip("`") for row in rows("privacy.md", "Kind")} == {*Kind, *NOT_ERASED}
