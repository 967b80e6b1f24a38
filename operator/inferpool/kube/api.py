"""A thin layer over the kubernetes client. It handles any kind as plain JSON, pages lists, and times out every call."""

import asyncio
import contextlib
import math
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import aiohttp
import msgspec
from kubernetes.aio.client.api_client import ApiClient

from inferpool import __version__
from inferpool.api.fields import Json
from inferpool.kube.configuration import has_proxy_variables, load_configuration, unusable_kubeconfig
from inferpool.kube.errors import ApiError
from inferpool.kube.kinds import ResourceKind

FIELD_MANAGER = "inferpool"
TIMEOUT_SECONDS = 30.0
_PAGE_ITEMS = 250
_WATCH_SECONDS = 120  # A watch that has silently died is noticed soon after this.


@contextlib.asynccontextmanager
async def connect(context: str | None = None) -> AsyncIterator["Api"]:
    try:
        client = ApiClient(await load_configuration(context))
    except ssl.SSLError as error:
        raise unusable_kubeconfig(f"a certificate or a key cannot be read: {error}") from None
    async with client:
        client.user_agent = f"inferpool/{__version__}"
        yield Api(client)


@dataclass(frozen=True)
class Api:
    client: ApiClient
    seconds_to_write: Callable[[], float] = lambda: math.inf
    """Returns how much longer the caller may write. For the leader, that is the time left on its Lease."""

    def fenced(self, seconds_to_write: Callable[[], float]) -> Self:
        """A copy of this API that refuses to write once `seconds_to_write` has run out."""
        return replace(self, seconds_to_write=seconds_to_write)

    @property
    def server(self) -> str:
        return str(self.client.configuration.host)

    def open_session(self) -> aiohttp.ClientSession:
        """An aiohttp session for another library, such as kopf. It adds the client's current token to each request."""
        configuration = self.client.configuration

        async def add_token(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            if token := await configuration.get_api_key_with_prefix("BearerToken"):
                request.headers["Authorization"] = token
            request.server_hostname = configuration.tls_server_name
            return await send(request)

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self.client.rest_client.ssl_context),
            headers={"User-Agent": self.client.user_agent},
            middlewares=[add_token],
            proxy=configuration.proxy,
            trust_env=has_proxy_variables(),
        )

    async def get(self, kind: ResourceKind, namespace: str | None, name: str) -> Json | None:
        return await _unless_missing(self._json("GET", kind.path(namespace, name)))

    async def items(self, kind: ResourceKind, namespace: str | None = None, **selectors: str) -> AsyncIterator[Json]:
        async for page in self.pages(kind, namespace, **selectors):
            for item in page.get("items") or ():
                yield item

    async def pages(self, kind: ResourceKind, namespace: str | None = None, **selectors: str) -> AsyncIterator[Json]:
        query = {"limit": str(_PAGE_ITEMS), **selectors}
        while True:
            yield (page := await self._json("GET", kind.path(namespace), query))
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def changes(self, kind: ResourceKind, version: str, **selectors: str) -> AsyncIterator[Json]:
        """The events of one watch in all namespaces, from `version` on. It ends after a few minutes."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, **selectors}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + TIMEOUT_SECONDS, connect=TIMEOUT_SECONDS)
        try:
            async with (
                self.open_session() as session,
                session.get(self.server + kind.path(), params=query, timeout=timeout) as response,
            ):
                if response.status >= 400:
                    raise _api_error(response.status, await response.read(), "")
                partial = b""
                async for chunk in response.content.iter_any():  # A line can be longer than aiohttp's limit.
                    *lines, partial = (partial + chunk).split(b"\n")
                    for event in (msgspec.json.decode(line, type=Json) for line in lines):
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                        yield event
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise ApiError(0, f"the watch of {kind.plural} broke ({str(error) or 'timed out'})") from None

    async def serves(self, kind: ResourceKind) -> bool:
        group = await _unless_missing(self._json("GET", kind.root))
        return group is not None and any(resource["name"] == kind.plural for resource in group["resources"])

    async def apply(self, kind: ResourceKind, body: Json, subresource: str | None = None) -> Json:
        path = kind.path(body["metadata"].get("namespace"), body["metadata"]["name"], subresource)
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return await self._json("PATCH", path, query, body, "application/apply-patch+yaml")

    async def create(self, kind: ResourceKind, body: Json) -> Json:
        return await self._json("POST", kind.path(body["metadata"]["namespace"]), body=body)

    async def replace(self, kind: ResourceKind, body: Json) -> Json:
        """Fails with 409 unless the object still has the body's resourceVersion."""
        return await self._json("PUT", kind.path(body["metadata"]["namespace"], body["metadata"]["name"]), body=body)

    async def patch(self, kind: ResourceKind, namespace: str, name: str, changes: Json) -> Json | None:
        """Apply a JSON merge patch. Return None if the object does not exist."""
        path = kind.path(namespace, name)
        return await _unless_missing(self._json("PATCH", path, None, changes, "application/merge-patch+json"))

    async def delete(self, kind: ResourceKind, namespace: str, name: str, **options: object) -> None:
        body = {"propagationPolicy": "Background", **options}
        await _unless_missing(self._json("DELETE", kind.path(namespace, name), body=body))

    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        seconds = TIMEOUT_SECONDS if method == "GET" else min(TIMEOUT_SECONDS, self.seconds_to_write())
        if seconds < 1:
            raise ApiError(0, "this replica no longer holds the lease")
        try:
            async with asyncio.timeout(seconds):
                # The server gets the same timeout, so that a write cannot take effect after our Lease has expired.
                parameters = [*(query or {}).items(), ("timeout", f"{int(seconds)}s")]
                request = await self.client.param_serialize(
                    method, path, None, parameters, {"Content-Type": content_type}, body, auth_settings=["BearerToken"]
                )
                response = await self.client.call_api(*request)
                data: bytes = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"the API server does not answer ({str(error) or 'timed out'})") from None
        if response.status >= 400:
            raise _api_error(response.status, data, response.getheader("Retry-After") or "")
        return data

    async def _json(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        content_type: str = "application/json",
    ) -> Json:
        return msgspec.json.decode(await self.call(method, path, query, body, content_type), type=Json)


async def _unless_missing(call: Awaitable[Json]) -> Json | None:
    try:
        return await call
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _api_error(status: int, data: bytes, retry_after: str) -> ApiError:
    try:
        reply = msgspec.json.decode(data, type=Json)
    except msgspec.DecodeError:
        reply = {}
    causes = (reply.get("details") or {}).get("causes")
    return ApiError(
        status, reply.get("message") or f"HTTP {status}", causes, int(retry_after) if retry_after.isdecimal() else 0
    )
