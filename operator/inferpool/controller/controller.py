"""Puts the operator together. Watches and new metrics queue objects of our kinds, and workers reconcile them."""

import asyncio
import time
from collections.abc import Awaitable, Iterator, Sequence

from inferpool.controller.adapter_polling import AdapterPoller
from inferpool.controller.budgets import BudgetKeeper
from inferpool.controller.cache import ObjectCache, ObjectKey
from inferpool.controller.cluster import Cluster
from inferpool.controller.config_reports import ConfigReports
from inferpool.controller.lookups import Lookups
from inferpool.controller.memberships import Memberships
from inferpool.controller.metrics import OperatorMetrics, PoolGauges
from inferpool.controller.pins import PinRegistry
from inferpool.controller.polling import SignalPoller
from inferpool.controller.queue import WorkQueue
from inferpool.controller.reconcile import Reconciler
from inferpool.controller.reconcile_gateway import GatewayReconciler
from inferpool.controller.silent_routers import SilentRouters
from inferpool.controller.trial_polling import TrialPoller
from inferpool.controller.watches import Watches
from inferpool.fleet.replica import PoolKey
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.turns import Turns
from inferpool.manifests.installation import Installation
from inferpool.signals.collector import Collector

# A reconcile mostly waits for the API server, and one pool's slow admission webhook must not hold up the others.
WORKERS = 16


class Controller:
    def __init__(
        self,
        api: Api,
        collector: Collector,
        metrics: OperatorMetrics,
        installation: Installation,
        namespaces: Sequence[str],
        lease: str | None,
    ) -> None:
        self.queue: WorkQueue[ObjectKey] = WorkQueue()
        self.cache = ObjectCache(self._on_change)
        self._memberships = Memberships(self.cache, installation, self.queue.add)
        self._config_reports = ConfigReports(self.cache, self.queue.add)
        self._budgets = BudgetKeeper(api, self.cache, installation.product_label, self.queue.add, metrics.moves)
        self.watches = Watches(api, self.cache, namespaces)
        self._poller = SignalPoller(collector, self.cache, self._enqueue_pool)
        self._adapters = AdapterPoller(self.cache, self._enqueue_pool)
        self._trials = TrialPoller(self.cache, self._poller, self._enqueue_pool)
        self._silent_routers = SilentRouters(api, self.cache)
        lookups = Lookups(api, cluster_wide=not namespaces)
        pins = PinRegistry(lookups, self.cache, self.watches)
        self._cluster = Cluster(
            api,
            self.cache,
            self.watches,
            lookups,
            pins,
            self._poller,
            self._adapters,
            self._trials,
            self._memberships,
            self._config_reports,
            self._budgets,
            Turns(self._enqueue_pool),
            installation,
            lease,
        )
        self._reconcilers: dict[PoolKey, Reconciler] = {}
        self._gateway_reconcilers: dict[ObjectKey, GatewayReconciler] = {}
        self._reconcile_seconds = metrics.reconcile_seconds
        metrics.queue_depth.set_function(lambda: len(self.queue))
        metrics.pools = self._gauges
        metrics.budgets = lambda: (it.resource for it in self.cache.budgets())
        metrics.gateways = lambda: (it.owner for it in self.cache.gateways())

    async def work(self, signal_interval_seconds: float) -> None:
        """Run for ever. The cache must have been filled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watches.keep_listing())
            tasks.create_task(self._poller.keep_collecting(signal_interval_seconds))
            tasks.create_task(self._poller.keep_waking())
            tasks.create_task(self._adapters.keep_polling())
            tasks.create_task(self._trials.keep_polling())
            tasks.create_task(self._silent_routers.keep_probing())
            tasks.create_task(self._config_reports.keep_asking())
            tasks.create_task(self._budgets.keep_deciding())
            for _ in range(WORKERS):
                tasks.create_task(self.queue.work(self._reconcile))

    def _enqueue_pool(self, key: PoolKey) -> None:
        self.queue.add(ObjectKey(kinds.POOL, *key))

    def _on_change(self, key: ObjectKey) -> None:
        self._memberships.follow(key)
        self._budgets.follow(key)
        self.queue.add(key)

    async def _reconcile(self, key: ObjectKey) -> None:
        if key.kind == kinds.POOL:
            await self._reconcile_pool(PoolKey(key.namespace, key.name))
        elif key.kind == kinds.BUDGET:
            await self._timed(self._budgets.report(key.name, time.time()))
        else:
            await self._reconcile_gateway(key)

    async def _reconcile_gateway(self, key: ObjectKey) -> None:
        objects = self.cache.gateway_objects(key.namespace, key.name)
        if objects is None or objects.owner.metadata.deletion_timestamp:
            self._gateway_reconcilers.pop(key, None)
            return
        uid, reconcilers = objects.owner.metadata.uid, self._gateway_reconcilers
        if key not in reconcilers or reconcilers[key].uid != uid:
            reconcilers[key] = GatewayReconciler(uid, self._cluster)
        await self._timed(reconcilers[key].reconcile(objects, time.time()))

    async def _reconcile_pool(self, key: PoolKey) -> None:
        objects = self.cache.objects(key)
        if objects is None or objects.pool.metadata.deletion_timestamp:
            self._forget(key)  # Kubernetes' garbage collector deletes its children.
            return
        reconciler = self._reconciler(key, objects.pool.metadata.uid)
        await self._timed(reconciler.reconcile(objects, time.time()))

    async def _timed(self, reconcile: Awaitable[None]) -> None:
        began, result = time.monotonic(), "error"
        try:
            await reconcile
            result = "ok"
        except ApiError as error:
            if not error.namespace_is_terminating:  # If it is, the object is about to be deleted too.
                raise
            result = "ok"
        finally:
            self._reconcile_seconds.labels(result).observe(time.monotonic() - began)

    def _reconciler(self, key: PoolKey, uid: str | None) -> Reconciler:
        """A pool that was deleted and created again under the same name gets a new reconciler."""
        if key not in self._reconcilers or self._reconcilers[key].uid != uid:
            self._forget(key)
            self._reconcilers[key] = Reconciler(uid, self._cluster)
        return self._reconcilers[key]

    def _forget(self, key: PoolKey) -> None:
        self._budgets.leave(key)
        self._cluster.turns.forget(key)
        if reconciler := self._reconcilers.pop(key, None):
            self._cluster.pins.release(reconciler.uid)

    def _gauges(self) -> Iterator[PoolGauges]:
        for key, reconciler in self._reconcilers.items():
            if reconciler.decision and (stored := self.cache.pool(key)):
                yield PoolGauges(stored.pool, reconciler.decision, reconciler.gpus_held, reconciler.grant)
