from tests.hosting.route_rules import OWN, SECRET, Rule

UPSTREAM = {"response_id": "{upstream_id}"}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
FOLLOW_UP = {"model": "m", "input": "and then?", "previous_response_id": "{upstream_id}"}

PUBLIC = PLATFORM = [
    Rule("POST /openai/v1/chat/completions", OWN, json=CHAT),
    Rule("POST /openai/v1/embeddings", OWN, json={"model": "m", "input": "hello"}),
    Rule("POST /openai/v1/responses", 404, json=FOLLOW_UP),
    Rule("GET /openai/v1/responses/{response_id}", 404, ids=UPSTREAM),
]
PLATFORM = [*PLATFORM, Rule("DELETE /openai/v1/responses/{response_id}", 404, ids=UPSTREAM)]


def furnish(world):
    world.inn.model.script = lambda request: SECRET if request.method == "GET" else "Hello."
    world.ids["upstream_id"] = world.first.openai().responses.create(model="m", input=SECRET, store=True).id
