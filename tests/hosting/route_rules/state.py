from tests.hosting.route_rules import OWN, SECRET, Rule

STORES = "/storage/state_stores"
NAMES = {"name": "bm90ZXM", "key": "YnVkZ2V0"}  # "notes" and "budget"

PLATFORM = [
    Rule(f"POST {STORES}", OWN, json={"name": "drafts", "item_ttl_seconds": 3600, "tags": {"kind": "draft"}}),
    Rule(f"GET {STORES}/{{name}}", 404, ids=NAMES),
    Rule(f"PATCH {STORES}/{{name}}", 404, json={"description": "changed"}, ids=NAMES),
    Rule(f"DELETE {STORES}/{{name}}", OWN, ids=NAMES),
    Rule(f"POST {STORES}/{{name}}/items", 404, json={"key": "other", "value": {}}, ids=NAMES),
    Rule(f"GET {STORES}/{{name}}/items:keys", 404, query={"tags.kind": "money"}, ids=NAMES),
    Rule(f"PUT {STORES}/{{name}}/items/{{key}}", 404, json={"value": {"amount": 0}}, ids=NAMES),
    Rule(f"GET {STORES}/{{name}}/items/{{key}}", 404, ids=NAMES),
    Rule(f"DELETE {STORES}/{{name}}/items/{{key}}", 404, ids=NAMES),
]


def furnish(world):
    item = {"key": "budget", "value": {"amount": SECRET}, "tags": {"kind": "money"}}
    for path, body in ((STORES, {"name": "notes", "description": SECRET}), (f"{STORES}/{NAMES['name']}/items", item)):
        assert world.run(world.first, f"result, _ = await platform('POST', {path!r}, {body!r})") == 200
