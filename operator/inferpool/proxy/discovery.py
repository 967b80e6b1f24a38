"""Follows Services by their EndpointSlices, with one watch for each namespace, or in DNS while that fails."""

import asyncio
import contextlib
import logging
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from math import inf
from typing import Any

import aiohttp
import msgspec
from kubernetes.aio import client

from inferpool.errors import InputError
from inferpool.kube.configuration import load_configuration
from inferpool.kube.errors import ApiError
from inferpool.proxy.endpoint_slices import Slice
from inferpool.proxy.followers import Follower
from inferpool.routing.interfaces import Clock

log = logging.getLogger(__name__)

# A watch can die without any sign, so each one is short and is followed by a new list. A pool's list is small.
WATCH_SECONDS = 30
# The API server should end a watch on time. If it is this much late, the connection is taken to be dead.
GRACE_SECONDS = 5.0
# A healthy API server lists a few slices in milliseconds, so this allows for one that is overloaded.
LIST_SECONDS = 10.0
# The delay between tries doubles from the first value to the second, which bounds how late a recovery is noticed.
FIRST_RETRY_SECONDS = 0.2
LONGEST_RETRY_SECONDS = 5.0
# A pool's RoleBinding may arrive a moment after the pool. So at first, a 403 is tried again at least this often.
FORBIDDEN_RETRY_SECONDS = 0.5
_RIGHTS_EXPECTED_SECONDS = 30.0
# A new client takes milliseconds, so in an outage the failures of a hundred watches must not make one each.
_SHORTEST_LOGIN_SECONDS = 1.0
# While the API server cannot be used, DNS is asked this often. That is quick next to the start of a replica.
DNS_SECONDS = 2.0
# kubeadm's DNS caches answers for this long. Until it has passed, an answer may be older than the router's own list.
DNS_TTL_SECONDS = 30.0
# This much of an error's body is logged, which is enough for the API server's message.
_ERROR_CHARACTERS = 300
SERVICE_LABEL = "kubernetes.io/service-name"

_ADVICE = {
    401: "Its token is refused. If its ServiceAccount was deleted, the pod must be replaced.",
    403: "Its ServiceAccount needs the right to list and watch EndpointSlices.",
}


class Discovery:
    """Tells followers of their Services' pods. What goes wrong in one namespace does not touch another."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._login = _Login(clock)
        self._watches: dict[str, _NamespaceWatch] = {}
        self._task_of: dict[str, asyncio.Task[None]] = {}
        self._group: asyncio.TaskGroup | None = None

    async def check_credentials(self) -> None:
        try:
            await load_configuration()
        except InputError:
            raise InputError("following a Service needs a pod's service account, or a usable KUBECONFIG") from None

    def start(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        for namespace in self._watches:
            self._restart(namespace)

    async def close(self) -> None:
        """Call this once the group's tasks have been cancelled."""
        self._group = None
        await self._login.close()

    def add(self, follower: Follower) -> None:
        namespace = follower.service.namespace
        if namespace not in self._watches:
            self._watches[namespace] = _NamespaceWatch(namespace, self._login, self._clock)
        self._watches[namespace].followers.append(follower)
        self._restart(namespace)

    def remove(self, follower: Follower) -> None:
        follower.stop()
        namespace = follower.service.namespace
        self._watches[namespace].followers.remove(follower)
        if not self._watches[namespace].followers:
            del self._watches[namespace]
        self._restart(namespace)

    def _restart(self, namespace: str) -> None:
        """A watch names its Services. Many changes in one turn make one list, since only the last task gets to run."""
        if task := self._task_of.pop(namespace, None):
            task.cancel()
        if self._group is not None and namespace in self._watches:
            self._task_of[namespace] = self._group.create_task(self._watches[namespace].run())


class _Login:
    """The client that all watches share. It is made anew now and then, which picks up rotated credentials."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = asyncio.Lock()
        self._current: client.ApiClient | None = None
        self._made_at = self._renew_at = -inf
        self._users = Counter[client.ApiClient]()

    def expire(self) -> None:
        self._renew_at = min(self._renew_at, self._made_at + _SHORTEST_LOGIN_SECONDS)

    @contextlib.asynccontextmanager
    async def api(self) -> AsyncIterator[client.DiscoveryV1Api]:
        async with self._lock:
            if self._current is None or self._clock() >= self._renew_at:
                configuration = await load_configuration()
                configuration.connection_pool_maxsize = 0  # Each watch holds a connection, so there is no limit.
                self._current, self._made_at = client.ApiClient(configuration), self._clock()
                self._renew_at = self._made_at + WATCH_SECONDS
            connection = self._current
            self._users[connection] += 1
        try:
            yield client.DiscoveryV1Api(connection)
        finally:
            self._users[connection] -= 1
            await self._close_unused()

    async def close(self) -> None:
        self._current = None
        await self._close_unused()

    async def _close_unused(self) -> None:
        unused = [each for each, users in self._users.items() if not users and each is not self._current]
        for connection in unused:
            del self._users[connection]
        for connection in unused:
            await connection.close()


class _NamespaceWatch:
    def __init__(self, namespace: str, login: _Login, clock: Clock) -> None:
        self.followers: list[Follower] = []
        self._namespace = namespace
        self._login = login
        self._clock = clock
        self._current_at = clock()  # When the slices were last known to be current.
        self._logged_causes: set[object] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_api_server())
            tasks.create_task(self._follow_dns_while_stale())

    async def _follow_api_server(self) -> None:
        delay, started_at = FIRST_RETRY_SECONDS, self._clock()
        while True:
            try:
                async with self._login.api() as api:
                    await self._list_and_watch(api)
            except Exception as failure:
                cause = failure.status if isinstance(failure, ApiError) else type(failure)
                self._note_failure(cause, failure)
                awaits_rights = cause == 403 and self._clock() - started_at < _RIGHTS_EXPECTED_SECONDS
                delay = min(2 * delay, FORBIDDEN_RETRY_SECONDS if awaits_rights else LONGEST_RETRY_SECONDS)
            else:
                if self._logged_causes:
                    self._logged_causes.clear()
                    log.info("The router follows the endpoints in %s again", self._namespace)
                delay = FIRST_RETRY_SECONDS
            await asyncio.sleep(delay * random.uniform(0.5, 1))

    def _note_failure(self, cause: object, failure: Exception) -> None:
        for follower in self.followers:
            follower.lose_touch(self._current_at)
        if cause != 403:  # That one shows that the login itself is good.
            self._login.expire()
        if cause not in self._logged_causes:
            self._logged_causes.add(cause)
            log.warning("The router cannot follow the endpoints in %s: %s", self._namespace, _explain(failure))

    async def _follow_dns_while_stale(self) -> None:
        while True:
            await asyncio.sleep(DNS_SECONDS)
            for follower in list(self.followers):  # One at a time, since each lookup takes a thread.
                await follower.ask_dns_if_stale(DNS_TTL_SECONDS)

    async def _list_and_watch(self, api: client.DiscoveryV1Api) -> None:
        names = ",".join(dict.fromkeys(follower.service.name for follower in self.followers))

        async def ask(**options: Any) -> aiohttp.ClientResponse:
            response: aiohttp.ClientResponse = await api.list_namespaced_endpoint_slice_without_preload_content(
                self._namespace, label_selector=f"{SERVICE_LABEL} in ({names})", **options
            )
            if response.status != 200:
                text = (await response.text())[:_ERROR_CHARACTERS]
                raise ApiError(response.status, f"the API server answered {response.status}: {text!r}")
            return response

        async with asyncio.timeout(LIST_SECONDS), await ask() as response:
            listing = msgspec.json.decode(await response.read())
        slices = defaultdict[str, dict[str, Slice]](dict)  # By the Service's name, and then by their own.
        for piece in listing["items"] or ():
            slices[_service_of(piece)][piece["metadata"]["name"]] = piece
        for follower in self.followers:
            follower.use_slices(slices[follower.service.name].values())
        self._current_at = self._clock()

        version = listing["metadata"]["resourceVersion"]
        seconds = WATCH_SECONDS - random.randint(0, WATCH_SECONDS // 3)  # This keeps the namespaces' lists apart.
        async with (
            asyncio.timeout(seconds + GRACE_SECONDS),
            await ask(watch=True, resource_version=version, timeout_seconds=seconds) as response,
        ):
            async for line in response.content:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":  # This is usually 410: the version is too old to watch from.
                    return
                if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
                    self._use_event(event["object"], slices, deleted=event["type"] == "DELETED")
        self._current_at = self._clock()

    def _use_event(self, piece: Slice, slices: dict[str, dict[str, Slice]], *, deleted: bool) -> None:
        service, name = _service_of(piece), piece["metadata"]["name"]
        if deleted:
            slices[service].pop(name, None)
        else:
            slices[service][name] = piece
        for follower in self.followers:
            if follower.service.name == service:
                follower.use_slices(slices[service].values())
        self._current_at = self._clock()


def _service_of(piece: Slice) -> str:
    return str(piece["metadata"]["labels"][SERVICE_LABEL])


def _explain(failure: Exception) -> str:
    cause = "the API server is silent" if isinstance(failure, TimeoutError) else str(failure) or type(failure).__name__
    advice = _ADVICE.get(failure.status, "") if isinstance(failure, ApiError) else ""
    return f"{cause}. It goes on with its last list and with DNS, and keeps trying. {advice}".rstrip()
