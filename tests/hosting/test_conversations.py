from tests.support import said, status


def message(text, role="user"):
    return {"type": "message", "role": role, "content": text}


def texts(items):
    return [item["content"][0]["text"] for item in items]


def test_items_that_a_client_adds_and_deletes_shape_the_history(probe, ana):
    conversations = ana.openai().conversations
    conversation = conversations.create(items=[message("Be brief.", "developer")], metadata={"topic": "tea"}).id
    [doomed, _] = conversations.items.create(conversation, items=[message("oops"), message("hi", "assistant")]).data
    assert conversations.items.retrieve(doomed.id, conversation_id=conversation).content[0].text == "oops"
    conversations.items.delete(doomed.id, conversation_id=conversation)

    first = ana.say(probe, "# one", conversation=conversation)
    assert texts(said(first)["history"]) == ["Be brief.", "hi"]
    listed = [item.to_dict() for item in conversations.items.list(conversation, limit=3, order="asc")]
    assert texts(listed) == ["Be brief.", "hi", "# one", first.output_text]
    assert conversations.update(conversation, metadata={"topic": "coffee"}).metadata == {"topic": "coffee"}


def test_a_chain_from_inside_a_conversation_sees_it_as_it_was(probe, ana):
    conversation = ana.openai(probe).conversations.create(items=[message("opening")]).id
    first = ana.say(probe, "# one", conversation=conversation)
    ana.say(probe, "# two", conversation={"id": conversation})
    branch = ana.say(probe, "pass", session=first.agent_session_id, previous_response_id=first.id)
    assert texts(said(branch)["history"]) == ["opening", "# one", first.output_text]


def test_the_first_user_claims_a_conversation_with_what_was_prepared(inn, probe, ana, bo):
    as_service = inn.app.openai().conversations
    conversation = as_service.create(items=[message("prepared")]).id
    assert status(lambda: inn.user(ana.name, of="other-app").say(probe, "pass", conversation=conversation)) == 404
    first = ana.say(probe, "pass", conversation=conversation)
    assert texts(said(first)["history"]) == ["prepared"]

    assert status(lambda: bo.say(probe, "pass", conversation=conversation)) == 404
    assert status(lambda: as_service.items.list(conversation)) == 404
    assert status(lambda: as_service.items.create(conversation, items=[message("more")])) == 404
    assert as_service.delete(conversation).deleted
    assert status(lambda: ana.openai().responses.retrieve(first.id)) == 404


def test_a_conversation_stays_private_in_a_shared_session(pool, ana, bo):
    anas, bos = (user.openai(pool).conversations.create().id for user in (ana, bo))
    ana.say(pool, "# secret", session="lobby", conversation=anas)
    assert said(bo.say(pool, "pass", session="lobby", conversation=bos))["history"] == []
    followed = said(ana.say(pool, "pass", conversation=anas))
    assert (followed["session"], len(followed["history"])) == ("lobby", 2)
    assert status(lambda: bo.say(pool, "pass", session="lobby", conversation=anas)) == 404


def test_a_malformed_item_is_refused_and_nothing_is_added(ana):
    conversations = ana.openai().conversations
    conversation = conversations.create().id
    assert status(lambda: conversations.items.create(conversation, items=[message("fine"), {"content": "x"}])) == 400
    assert list(conversations.items.list(conversation)) == []
