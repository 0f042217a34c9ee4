from tests.hosting.route_rules import ADMIN, Rule

FIRST_USER = {"id": "{subject_id}"}

PUBLIC = [
    Rule("POST /users:erase", ADMIN, json=FIRST_USER, destroys=True),
    Rule("POST /users:export", ADMIN, json=FIRST_USER),
    Rule("GET /users", ADMIN),
    Rule("GET /users/{user_id}", ADMIN, ids={"user_id": "{subject_id}"}),
    Rule("GET /users/{user_id}/{kind}", ADMIN, ids={"user_id": "{subject_id}", "kind": "items"}),
    Rule("GET /erasures/{erasure_id}", ADMIN, ids={"erasure_id": "erasure_0"}),
    Rule("GET /audit", ADMIN),
]
PLATFORM = []
JOURNALS = ["audit_events"]
