"""Finds what there is in a namespace, or in all of them, and watches it all at the same time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus

from inferpool.advice.live import gateways, pools
from inferpool.advice.live.gateway_survey import GatewaySurvey
from inferpool.advice.live.survey import Survey
from inferpool.api.budget import GPUBudget
from inferpool.api.fields import Json
from inferpool.api.gateway import InferenceGateway
from inferpool.api.pool import InferencePool
from inferpool.errors import InputError
from inferpool.kube import api, kinds
from inferpool.kube.api import Api
from inferpool.kube.configuration import default_namespace
from inferpool.kube.errors import ApiError
from inferpool.kube.kinds import ResourceKind
from inferpool.lifecycle.wording import first_few
from inferpool.manifests.names import GatewayKey


@dataclass(frozen=True)
class Overview:
    """What one look found, with a field for each of inferpool's kinds."""

    pools: Sequence[Survey] = ()
    gateways: Sequence[GatewaySurvey] | None = ()
    """None if the user may not list them."""
    budgets: Sequence[GPUBudget] | None = ()
    """The same. They belong to no namespace, so every scope has them all."""


@dataclass(frozen=True)
class NamespaceScope:
    api: Api
    namespace: str | None
    """None stands for all namespaces."""

    def __str__(self) -> str:
        return "any namespace" if self.namespace is None else f"the namespace {self.namespace}"

    async def pools(self, name: str | None) -> list[InferencePool]:
        """The pool of that name, or with None all of them."""
        try:
            if name is None:
                found = [item async for item in self.api.items(kinds.POOL, self.namespace)]
            elif item := await self.api.get(kinds.POOL, self.namespace, name):
                found = [item]
            else:
                raise await self._not_found(kinds.POOL, name)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise InputError("inferpool is not installed in this cluster; check --context") from None
            raise
        return [InferencePool.parse(item, stored=True) for item in found]

    async def gateway(self, name: str) -> InferenceGateway:
        if not (item := await self.api.get(kinds.GATEWAY, self.namespace, name)):
            raise await self._not_found(kinds.GATEWAY, name)
        return InferenceGateway.parse(item, stored=True)

    async def overview(self, seconds: float) -> Overview:
        """Watch everything in the scope."""
        found, items = await self.pools(None), await self._optional_items(kinds.GATEWAY, self.namespace)
        listed = None if items is None else [InferenceGateway.parse(item, stored=True) for item in items]
        overview, items = await self.watch(seconds, found, listed), await self._optional_items(kinds.BUDGET, None)
        return replace(overview, budgets=None if items is None else [GPUBudget.parse(it, stored=True) for it in items])

    async def watch(
        self, seconds: float, found: Sequence[InferencePool], shown: Sequence[InferenceGateway] | None = ()
    ) -> Overview:
        """Watch these pools and gateways. The gateways that the pools have joined are watched too, each once."""
        keys = [GatewayKey(gateway.namespace, gateway.name) for gateway in shown or ()]
        needed = dict.fromkeys([*keys, *(key for pool in found for key in pools.joined_gateways(pool))])
        of_pools, of_gateways = await asyncio.gather(
            asyncio.gather(*(pools.survey(self.api, pool, seconds) for pool in found)),
            asyncio.gather(*(gateways.survey(self.api, key, seconds) for key in needed)),
        )
        surveys = [pools.with_gateways(survey, of_gateways) for survey in of_pools]
        return Overview(surveys, None if shown is None else of_gateways[: len(keys)])

    async def _not_found(self, wanted: ResourceKind, name: str) -> InputError:
        """It points to a pool or a gateway that has this name, if the user may see one."""
        noun = "pool" if wanted is kinds.POOL else "gateway"
        missing = f"there is no {noun} {name} in {self}"
        others = (kinds.GATEWAY, "gateway", "--gateway ") if wanted is kinds.POOL else (kinds.POOL, "pool", "")
        other_kind, other_noun, flag = others
        with contextlib.suppress(ApiError):
            if await self.api.get(other_kind, self.namespace, name):
                command = f"inferpool status {flag}{name} -n {self.namespace}"
                return InputError(f"{missing}, but a {other_noun} has that name; see it with `{command}`")
        with contextlib.suppress(ApiError):
            namesakes = self.api.items(wanted, None, fieldSelector=f"metadata.name={name}")
            if namespaces := [item["metadata"]["namespace"] async for item in namesakes]:
                return InputError(f"{missing}, but there is one in {first_few(namespaces)}; give -n {namespaces[0]}")
        return InputError(f"{missing}; check the name, and -n")

    async def _optional_items(self, kind: ResourceKind, namespace: str | None) -> list[Json] | None:
        """There are none if the cluster lacks the kind's CRD. None means that the user may not list them."""
        try:
            return [item async for item in self.api.items(kind, namespace)]
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            return None if error.status == HTTPStatus.FORBIDDEN and await self.api.serves(kind) else []


@contextlib.asynccontextmanager
async def enter(
    context: str | None, namespace: str | None, *, everywhere: bool = False
) -> AsyncIterator[NamespaceScope]:
    async with api.connect(context) as connected:
        try:
            yield NamespaceScope(connected, None if everywhere else namespace or default_namespace(context))
        except ApiError as error:
            raise InputError(f"{error}; check your login, --context and {'-A' if everywhere else '-n'}") from None
