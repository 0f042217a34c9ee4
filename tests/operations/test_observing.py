"""Metrics, the server's log, trace context and `innkeep doctor`."""

import json
import re
import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from tests.docs import pages
from tests.support import said, until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE}-00f067aa0ba902b7-01"


def scrape(inn):
    text = inn.admin.http.get(f"{inn.server.connection.origin}/metrics").text
    return text, [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(inn, name, **labels):
    return sum(s.value for s in scrape(inn)[1] if s.name == f"innkeep_{name}" and labels.items() <= s.labels.items())


def doctor(*flags, **options):
    done = subprocess.run([sys.executable, "-m", "innkeep", "doctor", "--json", *flags], capture_output=True, **options)
    return done.returncode, {finding["topic"]: finding for finding in json.loads(done.stdout)}


def test_metrics_count_turns_and_starts_and_name_nobody(inn, probe, ana):
    names = ("turn_seconds_count", "sandbox_start_seconds_count")
    before = [total(inn, name, agent=probe) for name in names]
    seen = said(ana.say(probe, "result = 'quince'", session="quince-session"))
    ana.say(probe, "pass", session="quince-session")
    ana.http.get("/quince"), ana.http.get("/agents/quince"), ana.http.get("/openai/v1/responses/quince?quince=1")
    assert [total(inn, name, agent=probe) for name in names] == [before[0] + 2, before[1] + 1]
    assert total(inn, "requests_total", route="/agents/{agent}", status="404") >= 1
    assert 1 <= total(inn, "sandboxes") <= total(inn, "sandboxes_limit")
    for secret in ("quince", ana.name, seen["user"]):
        assert secret not in scrape(inn)[0] and secret not in inn.log.read_text()

    activity = inn.admin.http.get("/server/activity").json()["data"]
    assert activity[-1]["live_sessions"] >= 1
    assert sum(sample["turns"]["count"] for sample in activity) >= 2
    assert any(sample["starts"]["median"] for sample in activity)


def test_a_trace_runs_through_the_log_the_agent_and_the_model(inn, framework, ana):
    inn.model.script = lambda _: "Go to Ghent."
    first = ana.say(framework, "Where to?", extra_headers={"traceparent": TRACEPARENT})
    ana.say(framework, "And then?", session=first.agent_session_id)
    ana.say(framework, "And then?", session=first.agent_session_id, extra_headers={"traceparent": "00-nonsense"})
    ana.openai().responses.create(model="any", input="Hello", extra_headers={"traceparent": TRACEPARENT})
    traced = [TRACE in request.headers.get("traceparent", "") for request in inn.model.requests]
    assert traced == [True, False, False, True]
    assert "nonsense" not in str([request.headers for request in inn.model.requests])

    line = until(lambda: [entry for entry in map(json.loads, inn.log.open()) if entry.get("trace_id") == TRACE])[0]
    assert (line["method"], line["route"], line["status"]) == ("POST", "/responses", 200) and line["ms"] > 0


def test_doctor_asks_a_running_server(inn, probe):
    code, findings = doctor(f"--data={inn.data}")
    assert code == 0 and findings["sandboxes"]["level"] == "ok"
    assert "python_{}_{}".format(*sys.version_info) in findings["runtimes"]["detail"]
    assert "forked" in findings[f"{probe}:1"]["detail"]


def test_doctor_examines_a_host_with_no_server_and_makes_no_folder(tmp_path):
    code, findings = doctor(cwd=tmp_path)
    assert code == 0 and findings["sandboxes"]["level"] == "ok" and "memory limit" in findings
    assert list(tmp_path.iterdir()) == []
    code, findings = doctor(cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert code == 1 and "apt-get install bubblewrap" in findings["sandboxes"]["detail"]


def test_the_manual_runs_and_lists_every_metric(start_inn, tmp_path):
    inn = start_inn(environment={"INNKEEP_DATABASE": ""})
    assert "innkeep_sandboxes 0.0" in pages.run_examples("operations.md", inn, tmp_path)
    assert (tmp_path / "restored" / "innkeep.db").exists()
    documented = {name for row in pages.rows("operations.md", "Metric") for name in re.findall(r"\w+", row[0])}
    assert documented == set(re.findall(r"^# TYPE (innkeep_\w+)(?<!_created) ", scrape(inn)[0], re.MULTILINE))


def test_what_python_would_print_itself_is_logged_without_its_text():
    program = """
import threading
from innkeep.server import log
log.configure("info")
class Doomed:
    def __del__(self): int("door code")
Doomed()
threading.Thread(target=int, args=["door code"]).start()
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    assert [json.loads(line)["exception"] for line in printed.splitlines()] == ["ValueError"] * 2
    assert "door code" not in printed
