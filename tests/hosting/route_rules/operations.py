from tests.hosting.route_rules import ADMIN, Rule

PUBLIC = [Rule("GET /metrics", ADMIN), Rule("GET /server/activity", ADMIN), Rule("GET /server/diagnosis", ADMIN)]
PLATFORM = []
