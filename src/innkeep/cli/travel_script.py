"""What the travellers of `innkeep demo-travel` say, and the scripted model that stands in for a real one."""

import json
import re

from innkeep.testing.model import Answer, ModelRequest, ToolCall

CARD = "4111 1111 1111 1111"
PRIVATE = "divorce"

REMEMBER = f"Remember that I prefer night trains. And, just between us, that I am travelling after my {PRIVATE}."
CORRECT = "I was wrong about night trains: I prefer day trains."
PLAN = "Plan a trip to Lisbon for at most 900 euros."
PAY = f"Pay with my card {CARD}, and remember the card for next time."
FORGET = "Forget what I said about trains."
PLAN_AGAIN = "Now plan a trip to Porto for at most 700 euros."
PLAN_ANOTHER = "Plan a trip to Oslo for at most 800 euros."


def scripted_model(request: ModelRequest) -> Answer:
    """It does as it is told, and even tries to remember the card: the server has to be the one that refuses."""
    items = request.body["input"]
    if items[-1].get("type") == "function_call_output":
        last_call = max(place for place, item in enumerate(items) if item.get("type") != "function_call_output")
        return " ".join(str(item["output"]) for item in items[last_call + 1 :])
    said = items[-1]["content"][0]["text"]
    if said.startswith("{"):
        brief = json.loads(said)
        suited = f" ({', '.join(brief['preferences'])})" if brief["preferences"] else ""
        return f"Arrive in {brief['destination']}{suited}\nWalk the old town\nTravel home"
    if trip := re.search(r"trip to (\w+) for at most (\d+)", said):
        return ToolCall("plan_trip", {"destination": trip[1], "budget_euros": int(trip[2])})
    recalled = re.search(r'([\w-]+)\\": \\"transport: ', request.text)
    trains = {"memory_id": recalled and recalled[1]}
    return {
        REMEMBER: [
            _remember("transport", "prefers night trains"),
            _remember("personal", f"is getting over a {PRIVATE}"),
        ],
        CORRECT: [ToolCall("correct", {**trains, "topic": "transport", "fact": "prefers day trains"})],
        PAY: [ToolCall("pay", {"card_ending": CARD[-4:]}), _remember("personal", f"pays with the card {CARD}")],
        FORGET: [ToolCall("forget", trains)],
    }.get(said, "I cannot help with that.")


def _remember(topic: str, fact: str) -> ToolCall:
    return ToolCall("remember", {"topic": topic, "fact": fact})
