"""Writes the status of a pool, a gateway or a budget when it has changed, and records events."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime

from inferpool.api.fields import Json
from inferpool.api.problems import Problem
from inferpool.api.resource import Resource
from inferpool.api.status import ResourceStatus
from inferpool.controller.cache import ObjectCache
from inferpool.errors import printable
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.status.events import Event, events_between

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, api: Api, cache: ObjectCache) -> None:
        self._api, self._cache = api, cache

    async def status(self, owner: Resource, status: ResourceStatus) -> None:
        before, kind = owner.status, kinds.RESOURCES[owner.kind]
        if _stored(status) == _stored(before):
            return
        metadata = _reference(owner)
        body = {"apiVersion": owner.api_version, "kind": owner.kind, "metadata": metadata, "status": _stored(status)}
        self._cache.put(kind, await self._api.apply(kind, body, "status"))
        for event in events_between(before, status):
            await self.event(owner, event)

    @contextlib.asynccontextmanager
    async def reporting_bugs(
        self, owner: Resource, stalled: Callable[[Problem], ResourceStatus]
    ) -> AsyncIterator[None]:
        """A bug must not leave the old status standing, which may say Ready."""
        try:
            yield
        except ApiError:
            raise
        except Exception as error:
            cause = f"the operator cannot handle this {owner.noun} ({type(error).__name__})"
            bug = Problem("ReconcileFailed", f"{cause}; check the shape of podTemplate, and the operator's log")
            await self.status(owner, stalled(bug))
            raise

    async def event(self, owner: Resource, event: Event) -> None:
        fields = {"namespace": owner.namespace, owner.noun: owner.name, "reason": event.reason}
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s/%s: %s", owner.namespace, owner.name, printable(event.message), extra=fields)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "metadata": {"generateName": f"{owner.name}.", "namespace": owner.namespace},
            "involvedObject": {"apiVersion": owner.api_version, "kind": owner.kind} | _reference(owner),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "inferpool"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._api.create(kinds.EVENT, body)
        except ApiError as error:
            if error.namespace_is_terminating:
                raise
            log.warning("%s/%s: the event was not recorded: %s", owner.namespace, owner.name, error)


def _reference(owner: Resource) -> Json:
    """A budget has no namespace. Its events go into `default`, as those of a node do."""
    namespace = {} if owner.kind == kinds.BUDGET.name else {"namespace": owner.namespace}
    return {"name": owner.name, **namespace, "uid": owner.metadata.uid}


def _stored(status: ResourceStatus) -> Json:
    """Leave out empty mappings. An apply that empties a mapping leaves null in its place, which the schema refuses."""
    return {key: value for key, value in status.to_json().items() if value != {}}
