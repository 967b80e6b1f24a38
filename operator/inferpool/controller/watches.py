"""Keeps the cache of Kubernetes objects current, with kopf's watches and with periodic lists.

Only `kopf.on.event` is used, since every other kind of handler writes annotations or finalizers to the user's object.
There are three things that kopf cannot do, which this module does itself:

- It does not report when its initial list is complete, which objects were deleted while a watch was disconnected, or
  that a watch has stopped delivering. So this module lists each kind at the start, after a reconnect, and periodically.
- It finds newly installed kinds only by watching CRDs, which needs cluster-wide rights. So optional kinds are polled.
- It renews a token only after a 401, and then closes its session while other requests still use it. So it is given a
  session that adds the current token to each request.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import kopf

from inferpool.controller import child_kinds
from inferpool.controller.cache import ObjectCache, ObjectKey, version_of
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.kube.kinds import ResourceKind
from inferpool.manifests import names

log = logging.getLogger(__name__)

_REQUIRED = (kinds.POOL, kinds.POD, *child_kinds.watched())
# Pools must go on working where only their own CRD is installed. These are watched if they exist at the start.
_OPTIONAL_RESOURCES = tuple(kind for kind in kinds.RESOURCES.values() if kind not in _REQUIRED)

# How often the optional kinds are listed. It is also the time between retries while the API server is down.
POLL_SECONDS = 15
# How often every watched kind is listed again, to find missed deletions and dead watches.
RELIST_SECONDS = 120


def _selectors(kind: ResourceKind) -> list[str]:
    """The label selectors that together find our objects of a kind. A watched kind has exactly one."""
    if kind.name in kinds.RESOURCES:
        return [""]
    if kind in kinds.OPTIONAL_CHILDREN:  # The administrator's labels for PodMonitors may replace MANAGED_BY.
        return list(names.OWNER_LABELS.values())
    return [names.COMPONENT] if kind == kinds.POD else [f"{label}={value}" for label, value in names.MANAGED_BY.items()]


class Watches:
    def __init__(self, api: Api, cache: ObjectCache, namespaces: Sequence[str]) -> None:
        self._api, self._cache, self._namespaces = api, cache, namespaces
        self.served: set[ResourceKind] = set()  # the optional kinds that the API server currently serves
        self.dead = False  # whether a watch has stopped delivering events, which fails the liveness probe
        self._watched = _REQUIRED
        # Budgets are cluster-scoped, and an operator that is limited to namespaces could not see all their pools.
        self._optional = tuple(kind for kind in _OPTIONAL_RESOURCES if not (namespaces and kind == kinds.BUDGET))
        # The newest resourceVersion that each watch has delivered.
        self._delivered = defaultdict[ResourceKind, int](int)
        self._listed: dict[ResourceKind, dict[ObjectKey, int]] = {}
        self._reconnected: set[ResourceKind] = set()

    async def sync(self) -> None:
        """Fill the cache. No pool may be reconciled before this returns."""
        while True:
            try:
                await self._poll_optional()
                for kind in _REQUIRED:
                    await self._list(kind)
            except ApiError as error:
                log.warning("Cannot list yet (are the CRD and the operator's roles installed?): %s", error)
                await asyncio.sleep(2)
            else:
                self._watched = (*_REQUIRED, *(kind for kind in self._optional if kind in self.served))
                return

    async def keep_listing(self) -> None:
        """Poll the optional kinds, and list the watched kinds again when that is due. Runs until cancelled."""
        listed_at = time.monotonic()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with contextlib.suppress(ApiError):  # The reconcile workers report outages, and the next round retries.
                await self._poll_optional()
                if time.monotonic() - listed_at >= RELIST_SECONDS:
                    await self._relist()
                    listed_at = time.monotonic()
                for kind in list(self._reconnected):
                    await self._list(kind)
                    self._reconnected.discard(kind)

    async def watch(self, started: asyncio.Event, stop: asyncio.Event) -> None:
        """Run kopf until `stop` is set."""
        registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
        settings.scanning.disabled = True  # Scanning would need the right to watch CRDs and namespaces.
        settings.posting.enabled = False
        settings.watching.chunk_size = 250
        kopf.on.login(registry=registry)(self._login)
        for kind in self._watched:
            group, _, version = kind.api_version.rpartition("/")
            kopf.on.event(group, version, kind.plural, id=kind.plural, param=kind, registry=registry)(self._on_event)
            if selector := _selectors(kind)[0]:
                settings.watching.label_selectors[group, version, kind.plural] = selector
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            # By default kopf looks up the user's name, which fails under a random user id, as on OpenShift.
            # The argument is a string, but kopf does not export the type that it is annotated with.
            identity=cast(Any, "inferpool"),
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
            ready_flag=started,
            stop_flag=stop,
        )

    async def _on_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        body = dict(event["object"])
        self._delivered[param] = max(self._delivered[param], version_of(body))
        if event["type"] == "DELETED":
            self._cache.drop(ObjectKey.of(param, body), version_of(body))
        else:
            self._cache.put(param, body)
        if event["type"] is None:  # The object comes from the list that kopf makes each time a watch connects.
            self._reconnected.add(param)

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=self._api.server, aiohttp_session=self._api.open_session())

    async def _relist(self) -> None:
        """List every watched kind. A watch is dead if it has still not delivered a change that the last relist saw."""
        before, delivered = self._listed, self._delivered.copy()
        listed = {kind: await self._list(kind) for kind in self._watched}
        dead_watches = [
            kind.plural
            for kind, versions in before.items()
            if any(version > delivered[kind] and key in listed[kind] for key, version in versions.items())
        ]
        if dead_watches:
            log.error("The watches of %s are dead", ", ".join(dead_watches))
        self._listed, self.dead = listed, bool(dead_watches)
        self._cache.forget_deletions(max((v for versions in before.values() for v in versions.values()), default=0))

    async def _poll_optional(self) -> None:
        for kind in (*kinds.OPTIONAL_CHILDREN, *self._optional):
            if kind in self._watched and await self._api.serves(kind):
                continue
            if await self._list_if_served(kind):
                self.served.add(kind)
            else:
                self._watched = tuple(other for other in self._watched if other != kind)
                self._listed.pop(kind, None)
                self._reconnected.discard(kind)
                self.served.discard(kind)
                for key, version in self._cache.versions(kind).items():
                    self._cache.drop(key, version)

    async def _list_if_served(self, kind: ResourceKind) -> bool:
        if not await self._api.serves(kind):
            return False
        try:
            await self._list(kind)
        except ApiError as error:
            # Hand-written roles may be older than the kind. That must not stop the pools either.
            if error.status != 403 or kind not in _OPTIONAL_RESOURCES:
                raise
            log.warning("%s are ignored: %s", kind.plural, error)
            return False
        return True

    async def _list(self, kind: ResourceKind) -> dict[ObjectKey, int]:
        """Make the cache match a fresh list of this kind, and return each listed object's resourceVersion."""
        known, listed = self._cache.versions(kind), {}
        for namespace, selector in itertools.product(self._namespaces or [""], _selectors(kind)):
            async for body in self._api.items(kind, namespace, labelSelector=selector):
                self._cache.put(kind, body)
                listed[ObjectKey.of(kind, body)] = version_of(body)
        for key in known.keys() - listed.keys():
            self._cache.drop(key, known[key])
        return listed
