"""No stream is dropped when pods go. One that errors, hangs, ends short or has the wrong text fails the test."""

import pytest

from harness import kube
from harness.disruptions import kill, stopped
from harness.documents import sim
from harness.pool import names, running_requests
from harness.processes import HarnessError
from harness.rest import CORE

# About 8 s: longer than the drain's first wait, so that only a real drain saves them.
LONG = {"streams": 48, "output_tokens": 1000}
# Long enough that a stream which has just begun is still running when a fault lands.
MIDWAY = {"streams": 16, "output_tokens": 2000}


def test_scaling_from_four_replicas_to_one_drops_no_stream(tenant):
    pool = tenant.pool(replicas=4).ready(4)
    before = pool.serving()
    with pool.streaming(**LONG):
        pool.change(replicas=1)
        pool.wait(lambda: len(pool.pods()) == 1, "three pods to go")
    assert pool.serving() < before


def test_an_eviction_and_a_deletion_drop_no_stream_on_a_vllm_without_a_shutdown_flag(tenant):
    pool = tenant.pool(replicas=2, engine={"env": sim(version="0.8.5", startup="8s")}).ready(2)
    first, second = sorted(pool.serving())
    with pool.streaming(**LONG):
        pool.wait(lambda: pool.evict(first), "the eviction to be allowed")
        with pytest.raises(HarnessError, match="disruption budget"):
            pool.evict(second)
        pool.ready(2)
        tenant.kubectl("delete", "pod", second)
        pool.wait(lambda: not {first, second} & names(pool.pods()), "both pods to go")


def test_a_router_rollout_drops_no_stream(tenant):
    pool = tenant.pool(router={"replicas": 2}).ready()
    routers, engines = names(pool.pods("router")), pool.serving()
    with pool.streaming(**LONG):
        pool.change(router={"podTemplate": {"metadata": {"annotations": {"rolled": "once"}}}})
        pool.wait(lambda: not routers & names(pool.pods("router")), "the old routers to go")
    assert pool.ready().serving() == engines


def test_a_scale_down_takes_the_least_loaded_replica_which_goes_within_seconds(tenant):
    pool = tenant.pool(replicas=1, engine={"env": sim(kv_tokens=9000), "args": ["--max-model-len", 4096]}).ready(1)
    pool.change(replicas=2)
    # Left to itself, Kubernetes takes the newer pod. So the newer one gets the load.
    older, newer = sorted(pool.ready(2).pods(), key=lambda pod: pod["metadata"]["creationTimestamp"])
    with pool.streaming(at_least=1, url=f"http://{newer['status']['podIP']}:8000", streams=8, output_tokens=400):
        pool.wait(lambda: pool.status.get("signals", {}).get("kvCacheUsage"), "the operator to see the load")
        pool.change(replicas=1)
        # It must go long before the drainTimeout of five minutes.
        pool.wait(lambda: older["metadata"]["name"] not in names(pool.pods()), "the idle pod to go", timeout=45)
    assert pool.serving() == {newer["metadata"]["name"]}


@pytest.mark.parametrize("victim", ["the process", "the engine core"])
def test_the_streams_of_an_engine_that_is_killed_go_on_from_the_other(tenant, victim):
    pool = tenant.pool(replicas=2).ready(2)
    with pool.streaming(at_least=1, **MIDWAY):
        pod = busy_pod(pool)
        if victim == "the process":
            kill(pod)
        else:
            signal_engine(tenant, pod["metadata"]["name"], "SIGUSR1")
        pool.wait(pool.resumed_streams, "a stream to be resumed")


def test_the_streams_of_an_engine_whose_drain_runs_out_go_on_from_the_other(tenant):
    pool = tenant.pool(replicas=2, engine={"drainTimeout": "0s"}).ready(2)
    with pool.streaming(at_least=1, **MIDWAY):
        tenant.call("DELETE", tenant.path(CORE, "pods", busy_pod(pool)["metadata"]["name"]), gracePeriodSeconds=0)
        pool.wait(pool.resumed_streams, "a stream to be resumed")


def test_with_resuming_off_killing_an_engine_fails_only_its_begun_streams_each_with_an_error_event(tenant):
    pool = tenant.pool(replicas=2, router={"resume": False}).ready(2)
    with pool.streaming(failures_allowed=True, at_least=1, streams=16, output_tokens=1000) as load:
        kill(busy_pod(pool))
        pool.wait(lambda: load.failures, "a stream to fail")
    failed = [reply for reply in load.replies if reply.error]
    assert 0 < len(failed) < 16
    assert all(reply.tokens and reply.error.startswith("error event") for reply in failed), failed


def test_a_hung_engine_is_replaced_and_its_streams_go_on_from_the_other(tenant):
    pool = tenant.pool(replicas=2, engine={"hangTimeout": "10s"}).ready(2)
    first = pool.serving()
    with pool.streaming(at_least=1, streams=8, output_tokens=1000):
        hung = busy_pod(pool)["metadata"]["name"]
        signal_engine(tenant, hung, "SIGUSR2")
        pool.wait(lambda: pool.serving() - first, "a new replica")
    assert pool.resumed_streams()
    assert hung in pool.events("EngineHung")[0]
    assert pool.chat().ok


@pytest.mark.usefixtures("whole_cluster")
def test_a_scale_down_with_the_operator_stopped_drops_no_stream(tenant):
    pool = tenant.pool(replicas=4).ready(4)
    with stopped(kube.OPERATOR_NAMESPACE, kube.RELEASE), pool.streaming(**LONG):
        tenant.kubectl("scale", "deployment", "chat-engine", "--replicas=1")
        pool.wait(lambda: len(pool.pods()) == 1, "three pods to go")
    pool.ready(4)


def busy_pod(pool):
    """Return an engine that has a stream running, once the other engine has one too."""
    pods = pool.pods()
    pool.wait(lambda: all(map(running_requests, pods)), "streams on both engines")
    return pods[0]


def signal_engine(tenant, pod, name):
    tenant.kubectl("exec", pod, "--", "python3", "-c", f"import os, signal; os.kill(1, signal.{name})")
