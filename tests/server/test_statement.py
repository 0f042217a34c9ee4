"""A Statement must give what SQLAlchemy's own execution gives, on either engine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import Boolean, MetaData, Table, bindparam, exc, select

from innkeep.db import Database
from innkeep.db.statement import Statement, among
from innkeep.db.tables.columns import Document, Time, optional, required, seq
from tests.postgres import database_under_test

things = Table(
    "things",
    MetaData(),
    seq(),
    required("name", unique=True),
    optional("body", Document),
    required("flag", Boolean),
    optional("at", Time),
)
INSERT = Statement(things.insert().inline())
NAMED = Statement(select(things).where(among(things.c.name, "names"), things.c.name != "100%").order_by(things.c.seq))
CHANGE = Statement(things.update().where(things.c.name == bindparam("this")).returning(things))

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8) | st.sampled_from(["100%", "1", '"'])
SCALARS = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | TEXT
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3))
BODY = st.none() | st.dictionaries(TEXT, JSON, max_size=3)
THING = st.fixed_dictionaries({"name": TEXT, "body": BODY, "flag": st.booleans(), "at": st.none() | st.floats(0, 1e10)})


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("data"), database_under_test()) as database:
        database.write_now(things.create)
        yield database


def typed(rows):
    return [{name: (type(value), value) for name, value in row._mapping.items()} for row in rows]


@given(st.lists(THING, min_size=1, max_size=4, unique_by=lambda thing: thing["name"]), st.lists(TEXT), BODY)
def test_rows_are_written_and_read_as_sqlalchemy_would(database, new, other_names, body):
    names = [thing["name"] for thing in new[1:]] + other_names

    def check(db):
        db.execute(things.delete())
        assert INSERT.run(db, *new) == len(new)
        everything = db.execute(select(things).order_by(things.c.seq)).all()
        assert [{name: row._mapping[name] for name in new[0]} for row in everything] == new
        assert typed(NAMED.all(db, names=names)) == typed(
            row for row in everything if row.name in set(names) - {"100%"}
        )
        changed = CHANGE.first(db, this=new[0]["name"], body=body)
        assert (changed.body, changed.flag) == (body, new[0]["flag"])
        assert changed == db.execute(select(things).filter_by(name=new[0]["name"])).one()

    database.write_now(check)


def test_a_failure_is_sqlalchemys_and_shows_no_value(database):
    twice = [{"name": "twice", "body": {"text": "quince"}, "flag": True}] * 2
    with pytest.raises(exc.IntegrityError) as raised:
        database.write_now(INSERT.run, *twice)
    assert "quince" not in str(raised.value)
    assert database.read_now(NAMED.all, names=["twice"]) == []
