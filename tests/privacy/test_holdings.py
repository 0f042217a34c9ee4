"""The rules cover the schema, and following them never reads other users' rows."""

from pathlib import Path

import pytest
from sqlalchemy import Table, UniqueConstraint

from innkeep.db import Database
from innkeep.db.tables import metadata
from innkeep.privacy.holdings import HOLDINGS, NOT_HOLDINGS, tables_without_a_rule
from innkeep.settings import Settings


def test_every_table_has_a_rule():
    assert not tables_without_a_rule(), "add it to privacy/holdings.py"
    assert NOT_HOLDINGS.keys() <= metadata.tables.keys()


def test_a_new_table_is_noticed():
    table = Table("diaries", metadata)
    try:
        assert tables_without_a_rule() == {"diaries"}
    finally:
        metadata.remove(table)


def test_no_table_that_hangs_from_a_user_is_declared_impersonal():
    personal = {"subjects", *(holding.table.name for holding in HOLDINGS)}
    for name in NOT_HOLDINGS:
        assert not personal & {key.column.table.name for key in metadata.tables[name].foreign_keys}, name


def test_every_holding_goes_with_its_owner():
    links = {holding.kind: next(iter(holding.table.c[holding.via].foreign_keys)) for holding in HOLDINGS}
    # An erasure discards sessions itself, for the sake of their files.
    assert [kind for kind, link in links.items() if link.ondelete != "CASCADE"] == ["sessions"]


@pytest.mark.parametrize("table", metadata.tables.values(), ids=str)
def test_every_foreign_key_leads_an_index(table):
    """Or deleting one parent would read the whole table."""
    unique = [each for each in table.constraints if isinstance(each, UniqueConstraint)]
    leading = {each.columns[0].name for each in (*table.indexes, table.primary_key, *unique) if each.columns}
    assert {key.parent.name for key in table.foreign_keys} <= leading


def test_no_rule_scans_a_table(tmp_path: Path):
    with Database(tmp_path) as database:
        for holding in HOLDINGS:
            query = holding.rows("user_0", Settings()).compile(database.engine, compile_kwargs={"literal_binds": True})
            plan = database.read_now(lambda db: db.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}").all())  # noqa: B023
            assert not [step.detail for step in plan if step.detail.startswith("SCAN")], holding.kind
