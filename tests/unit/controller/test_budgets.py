"""The decision's loop, between the cache and an API server that has one node with two GPUs."""

import asyncio
import itertools
from dataclasses import replace

import pytest

from harness.documents import budget_document, document
from inferpool.controller.budgets import BudgetKeeper
from inferpool.controller.cache import ObjectCache, ObjectKey
from inferpool.controller.metrics import OperatorMetrics
from inferpool.fleet.replica import PoolKey
from inferpool.kube import kinds
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.allowance import Allowance
from inferpool.lifecycle.scaling_decision import decide_scaling
from inferpool.lifecycle.snapshot import Measurements, PoolSnapshot
from inferpool.manifests.blueprint import blueprint
from inferpool.manifests.installation import DEFAULT_PRODUCT_LABEL, Installation
from tests.support.scripted_engine import until

ALLOCATABLE = {"nvidia.com/gpu": "2"}
NODE = {"metadata": {"name": "n", "uid": "n"}, "spec": {}, "status": {"allocatable": ALLOCATABLE}}


class OneNodeApi:
    def __init__(self):
        self.listed, self.watching, self.pod_events = [], set(), asyncio.Queue()

    async def pages(self, kind, **_):
        self.listed.append(kind)
        if kind == kinds.RESOURCE_SLICE:
            raise ApiError(404, "not found")
        yield {"metadata": {"resourceVersion": "1"}, "items": [NODE] if kind == kinds.NODE else []}

    async def changes(self, kind, _version, **_):
        self.watching.add(kind)
        try:
            yield await (self.pod_events if kind == kinds.POD else asyncio.Queue()).get()
        finally:
            self.watching.discard(kind)


class KeeperRig:
    def __init__(self):
        self.api, self.woken, self._versions = OneNodeApi(), [], itertools.count(1)
        self.cache = ObjectCache(lambda key: self.keeper.follow(key))
        self.keeper = BudgetKeeper(
            self.api, self.cache, DEFAULT_PRODUCT_LABEL, self.woken.append, OperatorMetrics().moves
        )

    def put(self, kind, body, **metadata):
        stored = body["metadata"] | {"uid": "u", "resourceVersion": str(next(self._versions))} | metadata
        self.cache.put(kind, body | {"metadata": stored})

    def add_pool(self, name, replicas):
        self.put(kinds.POOL, document(name, replicas=replicas), namespace="team")

    async def ask(self, name, source="Pods"):
        objects = self.cache.objects(PoolKey("team", name))
        snapshot = PoolSnapshot(objects, 0, blueprint=blueprint(objects.pool, Installation(), {}))
        snapshot = replace(snapshot, measurements=Measurements(source=source))
        return await self.keeper.allowance(snapshot, decide_scaling(snapshot, None))

    async def nodes_are_watched(self):
        await until(lambda: self.api.watching == {kinds.NODE, kinds.POD})


@pytest.fixture
async def rig():
    rig = KeeperRig()
    deciding = asyncio.create_task(rig.keeper.keep_deciding())
    yield rig
    deciding.cancel()
    await asyncio.wait([deciding])


async def test_nodes_and_other_pods_are_read_only_while_there_is_a_budget(rig):
    rig.add_pool("a", 3)
    await asyncio.sleep(0)
    assert (await rig.ask("a"), rig.api.listed) == (Allowance(), [])

    rig.put(kinds.BUDGET, budget_document())
    await rig.nodes_are_watched()
    rig.woken.clear()
    rig.cache.deleted(ObjectKey(kinds.BUDGET, "", "gpus"))
    await until(lambda: not rig.api.watching)
    assert (await rig.ask("a"), rig.woken) == (Allowance(), [ObjectKey(kinds.POOL, "team", "a")])


async def test_no_pool_grows_until_every_pool_has_been_seen_with_its_metrics(rig):
    rig.add_pool("a", 2), rig.add_pool("b", 2)
    rig.put(kinds.BUDGET, budget_document())
    await rig.nodes_are_watched()
    for name, source in [("a", "Pods"), ("b", None), ("a", "Pods")]:
        allowance = await rig.ask(name, source)
        assert (allowance.undecided, allowance.grant.replicas) == (True, 0)
        await asyncio.sleep(0.02)
    assert rig.keeper.allocation is None

    await rig.ask("b")
    await until(lambda: rig.keeper.allocation)
    assert [(await rig.ask(name)).grant.replicas for name in "ab"] == [1, 1]


async def test_another_pods_gpu_shrinks_the_budget_and_a_new_pool_gets_only_what_is_left(rig):
    rig.put(kinds.BUDGET, budget_document())
    await until(lambda: rig.keeper.allocation)
    spec = {"nodeName": "n", "containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
    pod = {"metadata": {"uid": "training", "resourceVersion": "2"}, "spec": spec}
    rig.api.pod_events.put_nowait({"type": "ADDED", "object": pod})
    await until(lambda: rig.keeper.allocation.budgets["gpus"].gpus == 1)

    rig.add_pool("a", 2)
    allowance = await rig.ask("a")
    assert (allowance.undecided, allowance.grant.replicas, allowance.shortfall.replicas) == (False, 1, 1)
