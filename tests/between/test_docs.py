import pytest

from innkeep import kit
from tests.docs.pages import ROOT, run_examples


@pytest.mark.parametrize("page", ["between-agents.md", "workflows.md", "kit.md"])
def test_the_examples_work(page, inn, tmp_path):
    printed = run_examples(page, inn, tmp_path, KEY=inn.user("ana", of="docs").key)
    assert bool(printed) == (page != "between-agents.md")


def test_every_public_name_is_documented():
    page = (ROOT / "docs/kit.md").read_text()
    assert not [name for name in kit.__all__ if name not in page]
