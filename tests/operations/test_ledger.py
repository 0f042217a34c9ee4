"""When an owner's bytes are counted."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from innkeep.db import odometer
from innkeep.sessions import ledger
from innkeep.sessions.ledger import SLACK, STRIDE, Ledger, is_due

CAP = 10_000
CHANGES = st.lists(st.tuples(st.integers(0, 3), st.integers(-CAP, CAP) | st.integers(0, CAP // 10)), min_size=30)


@given(st.integers(1, 4), CHANGES)
def test_servers_refuse_only_what_does_not_fit_and_overshoot_by_a_stated_share(servers, changes):
    stored, seen, growth = 0, [0] * servers, [0] * servers
    for server, size in changes:
        server %= servers
        if size < 0:
            stored = max(stored + size, 0)
            continue
        growth[server] += size
        if is_due(seen[server], growth[server], CAP - size, CAP):
            seen[server], growth[server] = stored, size
        if seen[server] <= CAP - size:
            stored += size
        else:
            assert stored + size > CAP
        assert stored <= CAP * (1 + (SLACK if servers == 1 else servers * STRIDE))


class Counter:
    """Stands where the database would, and finishes a count when it is let."""

    def __init__(self, rows):
        self.rows, self.counts, self.may_finish = rows, 0, asyncio.Event()

    async def read(self, _):
        self.counts += 1
        await self.may_finish.wait()
        return 0, self.rows


async def test_far_below_the_cap_an_owner_is_counted_once():
    database, cap = Counter(rows=1000), 20 << 30
    database.may_finish.set()
    accounts = Ledger(database, cap)
    for _ in range(10_000):
        odometer.advance(10_000)
        assert await accounts.held("ana", cap) == 1000
    assert database.counts == 1


async def test_a_slow_count_is_waited_for_only_once_writes_outrun_it(monkeypatch):
    monkeypatch.setattr(ledger, "PATIENCE_SECONDS", 0)
    accounts = Ledger(database := Counter(rows=CAP), CAP)
    assert await accounts.held("ana", CAP) == 0
    odometer.advance(CAP)
    asyncio.get_running_loop().call_soon(database.may_finish.set)
    assert await accounts.held("ana", CAP) == CAP
