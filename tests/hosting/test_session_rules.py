"""The ownership rule for sessions, as a pure function, over every kind of actor and session."""

from hypothesis import given
from hypothesis import strategies as st

from innkeep.identity import Actor, Caller, Role, Subject
from innkeep.sessions.access import Use, why_refused
from innkeep.sessions.records import Access, Session

CALLERS, USERS = st.sampled_from(["app", "other"]), st.sampled_from([None, "ana", "bo"])


@st.composite
def actors(draw):
    caller, user = draw(CALLERS), draw(USERS)
    roles = draw(st.frozensets(st.sampled_from(Role), min_size=1)) | ({Role.DELEGATE} if user else set())
    return Actor(Caller(caller, caller, roles), Subject(f"{caller}/{user}", caller, user))


@st.composite
def sessions(draw):
    caller, access = draw(CALLERS), draw(st.sampled_from(Access))
    owner = draw(USERS) if access is Access.PRIVATE else None
    return Session("key", "id", "agent", "version", "1", caller, f"{caller}/{owner}", access, 0, 0)


@given(actors(), sessions())
def test_only_its_owner_takes_a_turn_in_a_private_session(actor, session):
    if session.access is Access.PRIVATE:
        assert (why_refused(actor, session, Use.TURN) is None) == (actor.subject.id == session.owner_id)


@given(actors(), sessions(), st.sampled_from(Use))
def test_an_end_user_gains_nothing_from_the_callers_other_roles(actor, session, use):
    if actor.subject.user:
        plain = Actor(Caller(actor.caller.id, actor.caller.name, frozenset([Role.DELEGATE])), actor.subject)
        assert why_refused(actor, session, use) == why_refused(plain, session, use)


@given(actors(), sessions(), st.sampled_from(Use))
def test_only_an_admin_crosses_to_another_caller_and_never_for_a_turn(actor, session, use):
    if actor.caller.id != session.caller_id:
        assert (why_refused(actor, session, use) is None) == (actor.oversees and use is not Use.TURN)
