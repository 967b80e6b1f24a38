"""What `rollout`, `status` and `doctor` do and say during a canary trial."""

import contextlib
from datetime import UTC, datetime

import pytest
from rich.console import Console, Group
from typer.testing import CliRunner

from harness.documents import document
from inferpool.advice.doctor import Verdict, diagnose, report
from inferpool.advice.live import scope
from inferpool.advice.live.survey import Survey
from inferpool.advice.status import figures
from inferpool.api.pool import InferencePool
from inferpool.api.rollout import ABORT_ANNOTATION, PROMOTE_ANNOTATION
from inferpool.cli.main import app
from inferpool.cli.views.status import view
from inferpool.errors import InputError
from inferpool.kube.errors import ApiError
from tests.unit.advice.test_doctor_availability import IDLE, router

SLOWER = {"measure": "time per token", "unit": "seconds", "canary": 0.061, "baseline": 0.024}
TRIAL = {
    "id": "t1",
    "startTime": "2027-01-04T14:00:00Z",
    "phase": "Running",
    "message": "too few requests",
    "canaryPods": ["chat-canary-a"],
    "baselinePods": ["chat-engine-b"],
    "canaryRequests": 212,
    "baselineRequests": 1,
    "evidence": "packed",
    "figures": [
        SLOWER | {"requests": 212, "verdict": "Unknown"},
        {"measure": "errors", "unit": "share", "canary": 0.05, "requests": 212, "verdict": "Unknown"},
        {"measure": "restarts", "unit": "count", "canary": 0, "baseline": 0, "requests": 212, "verdict": "NoWorse"},
    ],
}


def stored(trial=TRIAL, *, metadata=None, **spec):
    pool = document() | {"status": {"observedGeneration": 1, "canary": trial}}
    pool["metadata"] |= {"name": "chat", "namespace": "team", "generation": 1, **(metadata or {})}
    pool["spec"] |= {"rollout": {"canary": {}}, **spec}
    return pool


class OnePoolApi:
    def __init__(self):
        self.pool, self.refusal, self.patches = stored(), None, []

    async def get(self, kind, namespace, name):
        return self.pool

    async def items(self, kind, namespace, **selectors):
        for pool in filter(None, [self.pool]):
            yield pool

    async def patch(self, kind, namespace, name, changes):
        if self.refusal:
            raise self.refusal
        self.patches.append((namespace, name, changes))
        return self.pool


@pytest.fixture
def api(monkeypatch):
    fake = OnePoolApi()
    monkeypatch.setattr(scope.api, "connect", lambda context: contextlib.nullcontext(fake))
    return fake


def rollout(action):
    return CliRunner().invoke(app, ["rollout", action, "chat", "-n", "team"], catch_exceptions=False)


@pytest.mark.parametrize(("action", "annotation"), [("promote", PROMOTE_ANNOTATION), ("abort", ABORT_ANNOTATION)])
def test_it_writes_only_an_annotation_that_names_the_trial(api, action, annotation):
    assert f"to {action} the canary of chat. So far: too few requests" in rollout(action).stdout
    assert api.patches == [("team", "chat", {"metadata": {"annotations": {annotation: "t1"}}})]


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        (None, "there is no pool chat"),
        (stored(None, rollout={}), "no spec.rollout.canary"),
        (stored(None), "has no canary now"),
        (stored(metadata={"generation": 2}), "not yet seen the last change"),
        (stored(TRIAL | {"phase": "Promoted"}), "already been promoted"),
        (stored(TRIAL | {"phase": "RolledBack"}), "already been rolled back"),
        (stored(suspend=True), "remove spec.suspend"),
        (stored(metadata={"annotations": {ABORT_ANNOTATION: "t1"}}), "already being aborted"),
    ],
)
def test_it_says_why_there_is_nothing_to_promote(api, pool, words):
    api.pool = pool
    with pytest.raises(InputError, match=words):
        rollout("promote")
    assert not api.patches


def test_it_names_the_rights_that_it_needs(api):
    api.refusal = ApiError(403, "forbidden")
    with pytest.raises(InputError, match="`get` and `patch` on `inferencepools` in the namespace team"):
        rollout("abort")


def surveyed(**trial):
    pool = InferencePool.parse(stored(TRIAL | trial), stored=True)
    return pool, Survey(30, [IDLE], [router()], pool, ended_at=datetime(2027, 1, 4, 14, 3, tzinfo=UTC))


def printed(**trial):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(Group(*view(*surveyed(**trial))))
    return [" ".join(line.split()) for line in capture.get().splitlines()]


def test_status_shows_the_two_sides():
    lines = printed()
    assert {
        "Trial Running, begun 3m ago: too few requests",
        "Canary chat-canary-a; 212 requests",
        "Baseline chat-engine-b; 1 request",
        "time per token 61 ms 24 ms 212 Unknown",
        "errors 5% - 212 Unknown",
    } <= set(lines)
    assert not any(line.startswith("restarts") for line in lines)
    as_json = figures(*surveyed())["canary"]
    assert SLOWER.items() <= as_json["figures"][0].items()
    assert "evidence" not in as_json


@pytest.mark.parametrize(("phase", "shown"), [("RolledBack", True), ("Promoted", False)])
def test_status_keeps_the_figures_of_a_change_that_was_taken_back(phase, shown):
    assert any("61 ms" in line for line in printed(phase=phase)) == shown


@pytest.mark.parametrize(
    ("phase", "verdict", "step", "noted"),
    [
        ("Running", Verdict.IDLE, "", True),
        ("Paused", Verdict.CANARY_PAUSED, "inferpool rollout promote chat -n team", True),
        ("RolledBack", Verdict.CANARY_ROLLED_BACK, "Revert the change", False),
        ("Promoted", Verdict.IDLE, "", False),
    ],
)
def test_doctor_tells_of_a_trial_that_needs_a_person(phase, verdict, step, noted):
    _, survey = surveyed(phase=phase)
    found = diagnose(survey)
    assert found.verdict is verdict
    assert step in " ".join(found.steps)
    assert any("on trial on chat-canary-a" in note for note in report.notes(survey, found)) == noted
