import re
from dataclasses import fields

import pytest

from innkeep.agents import archive, versions
from innkeep.api.public.conversations import MAX_ITEMS_AT_ONCE
from innkeep.identity.tokens import MAX_TOKEN_LENGTH
from innkeep.models.proxy import MAX_REFERENCES
from innkeep.sessions.live import CALL_ID_GRACE_SECONDS
from innkeep.settings import Settings
from innkeep.state.items import MAX_VALUE_BYTES
from innkeep.wire import MAX_BODY_BYTES
from tests.docs.pages import ROOT, nodes, rows, run_examples

LIMITS = {
    "Request body": f"{MAX_BODY_BYTES >> 20} MiB",
    "Bearer token": f"{MAX_TOKEN_LENGTH >> 10} KiB",
    "Code zip": f"{archive.MAX_ZIP_BYTES >> 20} MiB",
    "Versions of an agent": f"{versions.MAX_VERSIONS:,}",
    "Items added to a conversation at once": f"{MAX_ITEMS_AT_ONCE:,}",
    "State item's value": f"{MAX_VALUE_BYTES >> 20} MiB",
    "Upstream ids in one model call": f"{MAX_REFERENCES:,}",
    "Life of a call id after its turn": f"{CALL_ID_GRACE_SECONDS} s",
}


@pytest.mark.parametrize("page", ["concepts.md", "identity.md", "configuration.md"])
def test_the_examples_work(page, inn, tmp_path):
    assert run_examples(page, inn, tmp_path, KEY=inn.user("ana", of="docs").key)


def test_every_setting_is_documented_with_its_default():
    def shown(default):
        return "" if default in (None, ()) else f"`{default:g}`" if type(default) is float else f"`{default}`"

    declared = {f"`--{field.name.replace('_', '-')}`": shown(field.default) for field in fields(Settings)}
    assert {flag: default for flag, default, _ in rows("configuration.md", "Flag")} == declared


def test_the_stated_limits_are_the_codes():
    stated = dict(rows("configuration.md", "Limit"))
    assert {name: stated[name][: len(value)] for name, value in LIMITS.items()} == LIMITS


def test_each_promise_names_tests_that_exist():
    promises = rows("threat-model.md", "Promise")
    assert promises
    for promise, proof in promises:
        named = re.findall(r"`([\w/]+\.py)::(\w+)`", proof)
        assert named, promise
        for file, test in named:
            assert f"def {test}(" in (ROOT / "tests" / file).read_text(), f"{file}::{test}"


@pytest.mark.parametrize("page", sorted(path.name for path in (ROOT / "docs").glob("*.md")))
def test_links_lead_somewhere(page):
    targets = [link.attrs["href"].partition("#")[0] for link in nodes(page, "link")]
    assert not [target for target in targets if ":" not in target and not (ROOT / "docs" / target).exists()]
