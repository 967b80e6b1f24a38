"""A copy of one kind of object that no pool owns. kopf cannot start and stop a watch while it runs, and this can."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from inferpool.api.fields import Json
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.kube.kinds import ResourceKind

log = logging.getLogger(__name__)

# The pause before a list is tried again. A missing right or kind takes a person, so that pause is longer.
_RETRY_SECONDS, _REFUSED_RETRY_SECONDS = 2.0, 30.0

Item = TypeVar("Item")


class Mirror(Generic[Item]):
    """It keeps what `read` makes of each object, unless that is None, and calls `on_change` only if that changes."""

    def __init__(
        self,
        api: Api,
        kind: ResourceKind,
        read: Callable[[Json], Item | None],
        on_change: Callable[[], None],
        **selectors: str,
    ) -> None:
        self._api, self._kind, self._read, self._on_change, self._selectors = api, kind, read, on_change, selectors
        self.items: dict[str, Item] = {}
        self.listed = False
        self.refused = False
        """Whether the cluster lacks the kind, or the operator the right to list it."""

    @property
    def settled(self) -> bool:
        return self.listed or self.refused

    async def keep_current(self) -> None:
        """Runs until cancelled. While the API server is away, the items stay as they are."""
        while True:
            try:
                version = await self._list()
                while True:
                    version = await self._follow(version)
            except ApiError as error:
                refused = error.status in (403, 404)
                if refused and not self.settled:
                    level = logging.INFO if error.status == 404 else logging.WARNING
                    log.log(level, "%s cannot be listed: %s", self._kind.plural, error)
                    self.refused = True
                    self._on_change()
                await asyncio.sleep(_REFUSED_RETRY_SECONDS if refused else _RETRY_SECONDS)

    async def _list(self) -> str:
        items: dict[str, Item] = {}
        version = ""
        async for page in self._api.pages(self._kind, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            items |= {it["metadata"]["uid"]: item for it in page.get("items") or () if (item := self._read(it))}
        if not self.listed or items != self.items:
            self.items, self.listed = items, True
            self._on_change()
        return version

    async def _follow(self, version: str) -> str:
        async for event in self._api.changes(self._kind, version, **self._selectors):
            metadata = event["object"]["metadata"]
            version = metadata["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._put(metadata["uid"], None if event["type"] == "DELETED" else self._read(event["object"]))
        return version

    def _put(self, uid: str, item: Item | None) -> None:
        if item != self.items.get(uid):
            if item is None:
                del self.items[uid]
            else:
                self.items[uid] = item
            self._on_change()
