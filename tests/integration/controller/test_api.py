"""What the operator assumes of the Kubernetes API, held against a real API server."""

import asyncio
import contextlib

import pytest

from harness.documents import document, merged
from inferpool.api.status import PoolStatus, Signals
from inferpool.controller.cache import ObjectCache
from inferpool.controller.report import Reporter
from inferpool.fleet.replica import PoolKey
from inferpool.kube import api as api_module
from inferpool.kube import kinds
from inferpool.kube.errors import ApiError

ACCOUNT = kinds.SERVICE_ACCOUNT
FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


def account(name, **metadata):
    return {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"namespace": "default", "name": name, **metadata},
    }


async def test_a_list_is_followed_through_its_pages(api, monkeypatch):
    monkeypatch.setattr(api_module, "_PAGE_ITEMS", 2)
    for index in range(9):
        await api.create(ACCOUNT, account(f"paged-{index}", labels={"odd": str(index % 2)}))
    listed = [item["metadata"]["name"] async for item in api.items(ACCOUNT, labelSelector="odd=0")]
    assert listed == [f"paged-{index}" for index in (0, 2, 4, 6, 8)]


async def test_preconditions_keep_a_write_off_an_object_that_is_not_the_one_it_was_meant_for(api):
    first = await api.apply(ACCOUNT, account("taken", resourceVersion="1"))
    with pytest.raises(ApiError) as refusal:
        await api.apply(ACCOUNT, account("taken", resourceVersion="1", labels={"a": "b"}))
    assert refusal.value.status == 409

    uid = first["metadata"]["uid"]
    await api.delete(ACCOUNT, "default", "taken", preconditions={"uid": uid})
    with pytest.raises(ApiError):  # a late update does not bring it back
        await api.apply(ACCOUNT, account("taken", uid=uid))
    namesake = await api.create(ACCOUNT, account("taken"))
    with pytest.raises(ApiError) as refusal:
        await api.delete(ACCOUNT, "default", "taken", preconditions={"uid": uid})
    assert refusal.value.status == 409
    assert await api.get(ACCOUNT, "default", "taken") == namesake


@contextlib.contextmanager
def throttled(plane):
    """The API server answers the operator's calls on Deployments with 429."""
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    level = {"metadata": {"name": "none"}, "spec": {"type": "Limited", "limited": limited}}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": "operator"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["apps"], "resources": ["*"], "namespaces": ["*"]}],
    }
    spec = {"priorityLevelConfiguration": {"name": "none"}, "matchingPrecedence": 2, "rules": [rule]}
    plane.rest.call("POST", f"{FLOW_CONTROL}/prioritylevelconfigurations", level)
    plane.rest.call("POST", f"{FLOW_CONTROL}/flowschemas", {"metadata": {"name": "none"}, "spec": spec})
    yield
    plane.rest.call("DELETE", f"{FLOW_CONTROL}/flowschemas/none")


async def test_a_throttled_operator_is_told_how_long_to_wait(plane, api):
    async def refusal():
        while True:
            try:
                await asyncio.gather(*(api.get(kinds.DEPLOYMENT, "default", "any") for _ in range(8)))
            except ApiError as error:
                return error

    with throttled(plane):
        async with asyncio.timeout(60):
            error = await refusal()
        assert error.status == 429
        assert error.retry_after_seconds >= 1


async def test_a_status_is_still_written_when_its_signals_have_gone(api):
    cache, key = ObjectCache(lambda _: None), PoolKey("default", "chat")
    cache.put(kinds.POOL, await api.create(kinds.POOL, merged(document(), {"metadata": {"namespace": "default"}})))
    report = Reporter(api, cache)
    await report.status(cache.pool(key).pool, PoolStatus(replicas=1, signals=Signals(pending_requests=3)))
    assert cache.pool(key).pool.status.signals.pending_requests == 3
    await report.status(cache.pool(key).pool, PoolStatus(replicas=0, signals=Signals()))
    assert (await api.get(kinds.POOL, *key))["status"] == {"observedGeneration": -1, "replicas": 0}
