"""Reads the objects that are not watched, because no pool owns them. Each is read when needed, and kept briefly."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from inferpool.api.fields import Json
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.nodes import Node
from inferpool.lifecycle.volumes import VolumeClaim

_FRESH_SECONDS = 10
# A node's GPUs never change, but its label may come late, and its name may be given to another.
_PRODUCT_FRESH_SECONDS = 3600

Item = TypeVar("Item")


class _Answer(NamedTuple):
    asked_at: float
    items: asyncio.Future[list[Any]]
    """Workers that ask at the same time share this, so that only one call is made."""


class Lookups:
    """A lookup of cluster-scoped objects gives None if the operator is limited to namespaces."""

    def __init__(self, api: Api, *, cluster_wide: bool) -> None:
        self._api, self._cluster_wide = api, cluster_wide
        self._answers: dict[tuple[kinds.ResourceKind, str, str], _Answer] = {}
        self._products: dict[str, tuple[float, str | None]] = {}  # By node, with the time at which it was read.

    async def volume_claim(self, namespace: str, name: str) -> VolumeClaim | None:
        # The name is the user's, and these characters have a meaning in a field selector.
        escaped = name.translate({ord(special): f"\\{special}" for special in "\\,="})
        claims = await self._recent(kinds.VOLUME_CLAIM, VolumeClaim.read, f"metadata.name={escaped}", namespace)
        return next(iter(claims), None)

    async def nodes(self) -> list[Node] | None:
        try:
            return await self._recent(kinds.NODE, Node.read) if self._cluster_wide else None
        except ApiError as error:
            if error.status == 403:  # Hand-written roles may lack the right. The scheduler's message must then do.
                return None
            raise

    async def gpu_product(self, node: str, label: str) -> str | None:
        """It only labels a metric, so a failure must not hold a reconcile up, and is not soon tried again."""
        now, (read_at, product) = time.monotonic(), self._products.get(node, (-math.inf, None))
        if self._cluster_wide and now - read_at >= _PRODUCT_FRESH_SECONDS:
            with contextlib.suppress(ApiError):
                for found in await self._recent(kinds.NODE, Node.read, f"metadata.name={node}"):
                    product = found.labels.get(label)
            in_use = {name: it for name, it in self._products.items() if now - it[0] < 2 * _PRODUCT_FRESH_SECONDS}
            self._products = in_use | {node: (now, product)}
        return product

    async def has_device_class(self, name: str) -> bool | None:
        return (
            bool(await self._recent(kinds.DEVICE_CLASS, dict, f"metadata.name={name}")) if self._cluster_wide else None
        )

    async def slices(self, node: str) -> list[Json] | None:
        return await self._recent(kinds.RESOURCE_SLICE, dict, f"spec.nodeName={node}") if self._cluster_wide else None

    async def _recent(
        self, kind: kinds.ResourceKind, read: Callable[[Json], Item], selector: str = "", namespace: str = ""
    ) -> list[Item]:
        async def fetch() -> list[Item]:
            return [read(item) async for item in self._api.items(kind, namespace, fieldSelector=selector)]

        now, key = time.monotonic(), (kind, namespace, selector)
        self._answers = {key: it for key, it in self._answers.items() if now - it.asked_at < _FRESH_SECONDS}
        if key not in self._answers:
            self._answers[key] = _Answer(now, asyncio.ensure_future(fetch()))
        return await self._answers[key].items
