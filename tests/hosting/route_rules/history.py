from tests.hosting.route_rules import OWN, SECRET, Rule
from tests.support import until

RESPONSE = "{openai}/responses/{response_id}"
CONVERSATION = "{openai}/conversations/{conversation_id}"
TURN = {"input": "pass", "agent_reference": {"type": "agent_reference", "name": "{agent}"}}
ITEMS = {"items": [{"role": "user", "content": "hello"}]}
STORED = {"id": "caresp_planted", "status": "completed", "output": []}

PUBLIC = [
    Rule("POST {openai}/responses", 403, json=TURN | {"agent_session_id": "{session_id}"}),
    Rule("POST {openai}/responses", 404, json=TURN | {"conversation": "{conversation_id}"}),
    Rule("POST {openai}/responses", 404, json=TURN | {"previous_response_id": "{response_id}"}),
    Rule(f"GET {RESPONSE}", 404),
    Rule(f"GET {RESPONSE}", 404, query={"stream": "true"}, ids={"response_id": "{background_id}"}),
    Rule(f"GET {RESPONSE}/input_items", 404),
    Rule(f"POST {RESPONSE}/cancel", 404, ids={"response_id": "{background_id}"}),
    Rule(f"DELETE {RESPONSE}", 404),
    Rule("POST {openai}/conversations", OWN, json=ITEMS),
    Rule("POST {openai}/conversations", 404, json={"items": [{"type": "item_reference", "id": "{item_id}"}]}),
    Rule(f"GET {CONVERSATION}", 404),
    Rule(f"POST {CONVERSATION}", 404, json={"metadata": {"topic": "changed"}}),
    Rule(f"DELETE {CONVERSATION}", 404),
    Rule(f"GET {CONVERSATION}/items", 404),
    Rule(f"POST {CONVERSATION}/items", 404, json=ITEMS),
    Rule(f"GET {CONVERSATION}/items/{{item_id}}", 404),
    Rule(f"DELETE {CONVERSATION}/items/{{item_id}}", 404),
]

PLATFORM = [
    Rule("POST /storage/responses", 404, json={"response": STORED | {"id": "{response_id}"}}),
    Rule("POST /storage/responses", 404, json={"response": STORED | {"previous_response_id": "{response_id}"}}),
    Rule("POST /storage/responses", 404, json={"response": STORED | {"conversation": {"id": "{conversation_id}"}}}),
    Rule("POST /storage/responses", 404, json={"response": STORED, "history_item_ids": ["{item_id}"]}),
    Rule("POST /storage/responses/{response_id}", 404, json=STORED | {"id": "{response_id}"}),
    Rule("GET /storage/responses/{response_id}", 404),
    Rule("GET /storage/responses/{response_id}/input_items", 404),
    Rule("DELETE /storage/responses/{response_id}", 404, ids={"response_id": "{background_id}"}),
    Rule("GET /storage/history/item_ids", 404, query={"previous_response_id": "{response_id}"}),
    Rule("GET /storage/history/item_ids", 404, query={"conversation_id": "{conversation_id}"}),
    Rule("POST /storage/items/batch/retrieve", OWN, json={"item_ids": ["{item_id}"]}),
]


def furnish(world):
    first, ids, code = world.first, world.ids, f"result = {SECRET!r}"
    client = first.openai(ids["agent"])
    ids["response_id"] = first.say(ids["agent"], code, session=ids["session_id"]).id
    ids["background_id"] = first.say(ids["agent"], code, session=ids["session_id"], background=True, stream=False).id
    until(lambda: client.responses.retrieve(ids["background_id"]).status == "completed")
    ids["conversation_id"] = client.conversations.create(metadata={"topic": SECRET}).id
    first.say(ids["agent"], code, session=ids["session_id"], conversation=ids["conversation_id"])
    ids["item_id"] = client.conversations.items.list(ids["conversation_id"]).data[0].id
