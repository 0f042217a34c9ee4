from tests.hosting.route_rules import OWN, SECRET, Rule

SESSIONS = "/agents/{agent}/endpoint/sessions"
SESSION = SESSIONS + "/{session_id}"
FILE = {"path": "diary.txt"}

PUBLIC = [
    Rule(f"POST {SESSIONS}", OWN, json={"version_indicator": {"type": "version_ref", "agent_version": "{version}"}}),
    Rule(f"GET {SESSIONS}", OWN),
    Rule(f"GET {SESSION}", 403),
    Rule(f"POST {SESSION}:stop", 403),
    Rule(f"DELETE {SESSION}", 403),
    Rule(f"GET {SESSION}:logstream", 403, query={"follow": "false"}),
    Rule("GET /agents/{agent}/sessions/{session_id}:logstream", 403, query={"follow": "false"}),
    Rule("GET /agents/{agent}/versions/{version}/sessions/{session_id}:logstream", 403, query={"follow": "false"}),
    Rule(f"GET {SESSION}/files", 403),
    Rule(f"GET {SESSION}/files/content", 403, query=FILE),
    Rule(f"PUT {SESSION}/files/content", 403, query=FILE, content=b"overwritten"),
    Rule(f"DELETE {SESSION}/files", 403, query=FILE),
]


def furnish(world):
    world.run(world.first, f"print({SECRET!r}); (home / 'diary.txt').write_text({SECRET!r})")


def observe(world):
    files = world.fill(SESSION) + "/files"
    return world.first.http.get(files).json(), world.first.http.get(f"{files}/content", params=FILE).text
