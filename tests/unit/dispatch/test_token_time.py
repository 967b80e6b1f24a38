"""The router's part in the target for the time per output token."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferpool.dispatch import TICK_SECONDS, Dispatcher, LatencyTargets, Limits, Work
from inferpool.dispatch.token_time import PaceEstimate
from inferpool.fleet.readings import EngineReading
from inferpool.fleet.replica import Replica
from inferpool.simulation import workloads
from inferpool.simulation.profiles import PROFILES
from inferpool.simulation.replay import Replay, Setup
from inferpool.simulation.traces import Request

H100 = PROFILES["h100-8b"]
PROMPT = Work(text_bytes=8000, streaming=True)


def with_streams(tokens_by_replica, streams=5):
    """A dispatcher at time 0, whose replicas have streams that began then, and have had this many tokens."""
    dispatcher = Dispatcher(Limits(targets=LatencyTargets(2.0, 0.02)))
    for name, tokens in tokens_by_replica.items():
        dispatcher.add_replica(name, 0)
        for _ in range(streams):
            ticket = dispatcher.submit(Work(text_bytes=8, streaming=True, replica=name), None, 0)
            dispatcher.decide(0)
            dispatcher.first_token(ticket, 0)
            ticket.chunks = tokens
    return dispatcher


def seconds_held(dispatcher, work):
    ticket, now = dispatcher.submit(work, None, 0), 0.0
    while not dispatcher.decide(now) and now < 10:
        now += TICK_SECONDS
    return ticket.sent_at


@pytest.mark.parametrize("ahead", "ab")
def test_a_prefill_goes_where_the_streams_are_ahead_of_the_target(ahead):
    dispatcher = with_streams({name: 100 if name == ahead else 1 for name in "ab"})
    dispatcher.submit(PROMPT, None, 0)
    assert [send.replica for send in dispatcher.decide(0)] == [ahead]


def test_a_prefill_waits_only_for_streams_that_could_not_afford_it():
    assert seconds_held(with_streams({"a": 1}), PROMPT) > 0
    assert seconds_held(with_streams({"a": 100}), PROMPT) == 0


def test_an_adapter_on_a_slow_replica_does_not_make_the_target_give_way_for_the_whole_pool():
    dispatcher = with_streams({"slow": 1, "a": 1, "b": 1})
    dispatcher.declare_adapters(["tuned"], max_loras=1)
    for name, models in {"slow": ("base", "tuned"), "a": ("base",), "b": ("base",)}.items():
        dispatcher.update_replica(name, Replica(name, models=models))
    dispatcher.report("slow", EngineReading(-1, inter_token_seconds=0, inter_token_count=0), -1)
    dispatcher.report("slow", EngineReading(0, inter_token_seconds=5, inter_token_count=200), 0)

    dispatcher.submit(Work(text_bytes=8, streaming=True, model="tuned"), None, 0)
    long_prompt = dispatcher.submit(PROMPT, None, 0)
    assert [send.replica for send in dispatcher.decide(0)] == ["slow"]
    assert long_prompt.replica is None


@given(streams=st.integers(0, 30), tokens=st.integers(0, 200), text_bytes=st.integers(0, 200_000))
def test_no_request_is_held_beyond_half_of_the_first_token_target(streams, tokens, text_bytes):
    held = seconds_held(with_streams({"a": tokens}, streams), Work(text_bytes=text_bytes, streaming=True))
    assert held <= (1 + TICK_SECONDS if streams else 0)


def test_a_pace_follows_the_batch_and_is_forgotten_without_tokens():
    seconds = tokens = 0.0
    pace = PaceEstimate(EngineReading(0, inter_token_seconds=0, inter_token_count=0), 0)
    for now in range(1, 61):
        batch = 20 + 20 * (now % 2)
        seconds, tokens = seconds + batch, tokens + batch / (0.01 + 0.0005 * batch)
        pace.observe(EngineReading(now, inter_token_seconds=seconds, inter_token_count=tokens), now)
    assert pace.seconds_at(60, 60) == pytest.approx(0.04, rel=0.02)
    assert pace.seconds_at(60, 200) is None


def replayed(target_seconds, load, profiles=(H100, H100), count=600):
    """The outcomes without the target and with it."""
    chance = random.Random(0)
    lengths = [Request(0, chance.randint(200, 4000), 2 + round(chance.expovariate(1 / 60))) for _ in range(count)]
    rate = load * sum(workloads.saturated_rate(lengths, profile) for profile in profiles)
    for targets in (None, LatencyTargets(2.0, target_seconds)):
        replay = Replay(Setup(H100, routers=2, limits=Limits(targets=targets)))
        for profile in profiles:
            replay.start(profile)
        yield replay.run(workloads.poisson(lengths, rate, seed=0))


def test_the_router_halves_the_slow_replies_and_makes_no_first_token_late():
    plain, guarded = replayed(0.025, load=0.45)
    assert 1 - guarded.on_token_target(0.025) < (1 - plain.on_token_target(0.025)) / 2
    assert guarded.on_target(2) == 1


def test_a_replica_that_is_too_slow_for_the_target_is_avoided():
    plain, guarded = replayed(0.03, load=0.3, profiles=(H100, H100, H100.faster(0.2)))
    assert 1 - guarded.on_token_target(0.03) < (1 - plain.on_token_target(0.03)) / 2


@pytest.mark.parametrize(("target_seconds", "load"), [(0.025, 1.3), (0.001, 0.7)], ids=["overload", "unreachable"])
def test_a_target_that_cannot_be_met_costs_no_throughput(target_seconds, load):
    plain, guarded = replayed(target_seconds, load)
    assert guarded.output_tokens_per_second > 0.97 * plain.output_tokens_per_second
    assert guarded.ttft_quantile(0.99) < plain.ttft_quantile(0.99) + 1
