from tests.hosting.route_rules import ADMIN, OWN, SECRET, Rule
from tests.support import until

JOURNALS = ["memory_refusals"]
STORE = "/memory_stores/{name}"
ITEM = STORE + "/items/{memory_id}"
NAME = {"name": "facts"}
FACT = {"content": "I keep bees in Porto", "kind": "user_profile"}
DEFINITION = {"kind": "default", "chat_model": "builtin", "embedding_model": "builtin"}
SCOPED = {
    ":search_memories": {"items": "What is my locker called?"},
    ":update_memories": {"items": [{"role": "user", "content": "I cycle to work"}], "update_delay": 3600},
    ":delete_scope": {},
    ":forget_conversation": {"conversation": "{conversation_id}"},
    "/items": FACT,
    "/items:list": {},
    "/items:export": {},
    "/items:import": {"memories": [{"content": "I grow tomatoes"}]},
    "/refusals:list": {},
}


def _of_both(doomed):
    own, anas = {"scope": "{{$userId}}"}, {"scope": "ana", "caller": "app", "user": "ana"}
    return [
        *(
            Rule(f"POST {STORE}{action}", OWN, json=own | body, ids=NAME, destroys=action == ":delete_scope")
            for action, body in SCOPED.items()
        ),
        *(Rule(f"POST {STORE}{action}", ADMIN, json=anas | body, ids=NAME) for action, body in SCOPED.items()),
        Rule(f"GET {STORE}", OWN, ids=NAME),
        Rule(f"GET {STORE}/updates/{{update_id}}", 404, ids=NAME),
        Rule(f"GET {ITEM}", 404, ids=NAME),
        Rule(f"GET {ITEM}/history", 404, ids=NAME),
        Rule(f"POST {ITEM}", 404, json={"content": "My locker is blue"}, ids=NAME),
        Rule(f"POST {ITEM}:undo", 404, json={"version": 1}, ids=NAME),
        Rule(f"DELETE {ITEM}", 404, ids=NAME | {"memory_id": doomed}),
    ]


PLATFORM = _of_both("{second_memory_id}")
PUBLIC = [
    *_of_both("{memory_id}"),
    Rule("GET /memory_stores", OWN),
    Rule("POST /memory_stores", ADMIN, json={"name": "another", "definition": DEFINITION}),
    Rule(f"POST {STORE}", ADMIN, json={"description": "changed"}, ids=NAME),
    Rule(f"DELETE {STORE}", ADMIN, ids=NAME),
]


def furnish(world):
    store, http = STORE.format(**NAME), world.first.http
    new = NAME | {"definition": DEFINITION, "metadata": {"owner": world.ids["agent"]}}
    world.inn.admin.http.post("/memory_stores", json=new).raise_for_status()

    def post(action, **body):
        return http.post(store + action, json={"scope": "{{$userId}}", **body}).raise_for_status().json()

    for name, content in (("memory_id", f"My locker is called {SECRET}"), ("second_memory_id", "I play the oboe")):
        world.ids[name] = post("/items", content=content, kind="user_profile")["memory_id"]
    said = [{"role": "user", "content": f"My boat is named {SECRET}"}]
    update_id = world.ids["update_id"] = post(":update_memories", items=said, update_delay=0)["update_id"]
    until(lambda: http.get(f"{store}/updates/{update_id}").json()["status"] == "completed")
