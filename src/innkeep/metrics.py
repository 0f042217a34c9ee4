"""What is counted. A label holds a route's template, an agent's name or a fixed word: nothing of a user's."""

import statistics
import time
from collections import deque
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SAMPLE_SECONDS = 10
SAMPLES_KEPT = 360

registry = CollectorRegistry()
ProcessCollector(registry=registry)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, namespace="innkeep", registry=registry)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(name, meaning, namespace="innkeep", registry=registry)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(name, meaning, labels, namespace="innkeep", registry=registry, buckets=_SECONDS)


requests = _counter("requests", "Requests answered.", "source", "method", "route", "status")
request_seconds = _histogram("request_seconds", "Time to the end of the answer.", "source", "method", "route")
turn_seconds = _histogram("turn_seconds", "Time that turns took, any wait for a sandbox included.", "agent")
broken_turns = _counter("broken_turns", "Turns whose agent died or ran out of time.", "agent", "code")
start_seconds = _histogram("sandbox_start_seconds", "Time from a sandbox's start to its agent being ready.", "agent")
exits = _counter("sandbox_exits", "Sandboxes that were stopped, crashed or never became ready.", "agent", "how")
evictions = _counter("sandbox_evictions", "Idle sandboxes stopped to make room.")
quota_refusals = _counter("quota_refusals", "Requests refused for lack of room.", "limit")
model_requests = _counter("model_requests", "Calls of the upstream model, by its answer's status.", "status")
model_failures = _counter("model_failures", "Calls of the upstream model that broke off or stalled.", "code")
live_sandboxes = _gauge("sandboxes", "Sandboxes that are running.")
most_sandboxes = _gauge("sandboxes_limit", "The most sandboxes that may run.")
waiting_turns = _gauge("waiting_turns", "Turns that are waiting for room.")
free_disk = _gauge("disk_free_bytes", "Free space on the data folder's disk.")


@dataclass(frozen=True)
class Times:
    """In seconds; None if nothing happened."""

    count: int
    median: float | None
    longest: float | None


@dataclass(frozen=True)
class Sample:
    time: int
    live_sessions: int
    starts: Times
    turns: Times


class Series:
    """The last hour, for a console to plot without a metrics server."""

    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=SAMPLES_KEPT)
        self.starts: list[float] = []
        self.turns: list[float] = []

    def so_far(self, live_sessions: int) -> Sample:
        """The sample that is still being gathered."""
        return Sample(int(time.time()), live_sessions, _times(self.starts), _times(self.turns))

    def close_sample(self, live_sessions: int) -> None:
        self.samples.append(self.so_far(live_sessions))
        self.starts, self.turns = [], []


series = Series()


def record_request(source: str, method: str, route: str, status: int, seconds: float) -> None:
    count, times = _of_route(source, method, route, status)
    count.inc()
    times.observe(seconds)


@cache
def _of_route(source: str, method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return requests.labels(source, method, route, status), request_seconds.labels(source, method, route)


def record_start(agent: str, seconds: float) -> None:
    start_seconds.labels(agent).observe(seconds)
    series.starts.append(seconds)


def record_turn(agent: str, seconds: float) -> None:
    turn_seconds.labels(agent).observe(seconds)
    series.turns.append(seconds)


def _times(seconds: list[float]) -> Times:
    return Times(len(seconds), statistics.median(seconds) if seconds else None, max(seconds, default=None))
