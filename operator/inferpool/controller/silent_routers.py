"""Takes a router whose node has died out of its Service, long before Kubernetes would.

Kubernetes needs 40 to 50 s, and each connection that the Service sends there meanwhile is lost. Deleting the pod ends
that at once. If the router is alive after all, it drains and is replaced, which costs no request.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator

from inferpool.controller.cache import ObjectCache
from inferpool.controller.report import Reporter
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.objects import OwnedObjects
from inferpool.lifecycle.pods import Pod
from inferpool.lifecycle.status.events import Event
from inferpool.manifests.router import RouterOwner, component_of

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1.0
# This outlasts one retransmission of a SYN. A node counts as dead after two such timeouts in a row.
CONNECT_SECONDS = 2.5
_LISTING_SECONDS = 10.0  # Listing the routers of hundreds of pools costs more than probing their nodes.


async def host_answers(pod: Pod) -> bool:
    """A live kernel accepts or refuses a connection, however busy the router is."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(pod.ip, pod.metrics_port)
    except OSError as error:
        return isinstance(error, ConnectionError)
    writer.close()
    return True


class SilentRouters:
    def __init__(self, api: Api, cache: ObjectCache, probe: Callable[[Pod], Awaitable[bool]] = host_answers) -> None:
        self._api, self._cache, self._probe = api, cache, probe
        self._reporter = Reporter(api, cache)
        # A node that has never answered may be behind a network policy, and its routers would be replaced for ever.
        self._answered: set[str | None] = set()

    async def keep_probing(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            samples, listed_at, are_current = self.samples(), clock(), True
            while are_current and clock() - listed_at < _LISTING_SECONDS:
                await asyncio.sleep(PAUSE_SECONDS)
                try:
                    are_current = await self.probe(samples)
                except ApiError as error:
                    log.warning("A router on a silent node cannot be deleted: %s", error)

    def samples(self) -> list[Pod]:
        """One router on each node that is to be watched. Probing it tells whether the node is alive."""
        by_node = {router.node: router for _, routers in self._owners_on_several_nodes() for router in routers}
        self._answered &= by_node.keys()
        return list(by_node.values())

    async def probe(self, samples: list[Pod]) -> bool:
        """Probe the samples, and delete the routers of each node that used to answer and no longer does.

        Return False if a sample has fallen silent, and so should be replaced.
        """
        answering = await self._answering_nodes(samples)
        self._answered |= answering
        if not (suspects := self._answered - answering):
            return True
        # A sample may simply have been deleted, so all the routers of the owners on that node are probed.
        owners = [
            (owner, routers)
            for owner, routers in self._owners_on_several_nodes()
            if any(r.node in suspects for r in routers)
        ]
        answering = await self._answering_nodes([router for _, routers in owners for router in routers])
        silent = suspects - answering
        for owner, routers in owners:
            # If none of the owner's routers answers, the fault is more likely the operator's own network.
            if any(router.node in answering for router in routers):
                for router in routers:
                    if router.node in silent:
                        await self._replace(owner, router)
        self._answered -= silent
        return False

    def _owners_on_several_nodes(self) -> Iterator[tuple[RouterOwner, list[Pod]]]:
        """The pools and gateways that would keep a router if one node died, with their ready routers."""
        pools = (it for key in self._cache.pools() if (it := self._cache.objects(key)) and not it.pool.spec.suspend)
        owners: list[OwnedObjects[RouterOwner]] = [*pools, *self._cache.gateways()]
        for objects in owners:
            pods = objects.pods_of(component_of(objects.owner))
            routers = [pod for pod in pods if pod.ready and pod.ip and pod.metrics_port]
            if len({router.node for router in routers}) > 1:
                yield objects.owner, routers

    async def _answering_nodes(self, routers: list[Pod]) -> set[str | None]:
        answers = await asyncio.gather(*map(self._probe, routers))
        return {router.node for router, answer in zip(routers, answers, strict=True) if answer}

    async def _replace(self, owner: RouterOwner, router: Pod) -> None:
        await self._api.delete(kinds.POD, owner.namespace, router.name)
        message = f"{router.node} has stopped answering, so {router.name} is replaced"
        await self._reporter.event(owner, Event("RouterUnreachable", message, warning=True))
