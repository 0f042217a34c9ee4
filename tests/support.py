"""What tests of every area share."""

import json
import time
from pathlib import Path

SAMPLE_AGENTS = Path(__file__).parent / "sample_agents"


def said(response):
    """The probe agent's reply: `result`, `user`, `session` and `history`."""
    return json.loads(response.output_text)


def refusal(call):
    """The status and the error with which a stock client's call is refused."""
    try:
        call()
    except Exception as error:
        if getattr(error, "response", None) is None:
            raise
        return error.response.status_code, error.response.json()["error"]
    raise AssertionError("the call was not refused")


def status(call):
    return refusal(call)[0]


def until(condition, seconds=120):
    """The first true value of `condition`. The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(0.05)
    return value


def files_holding(inn, marker):
    """The server's files, its log included, that hold these bytes."""
    stored = (path for path in inn.data.rglob("*") if "venv" not in path.parts)
    return [path for path in (inn.log, *stored) if path.is_file() and not path.is_symlink() and _holds(path, marker)]


def _holds(path, marker):
    try:
        return marker.encode() in path.read_bytes()
    except FileNotFoundError:
        return False
