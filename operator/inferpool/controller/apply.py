"""Carries out the writes of a plan, in order, and returns those that were refused."""

import logging
from collections.abc import Iterable, Sequence

from inferpool.api.fields import Json
from inferpool.api.resource import Resource
from inferpool.controller.cache import ObjectCache
from inferpool.controller.children import ChildWriter
from inferpool.controller.report import Reporter
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.blockers import CHILD_REFUSED
from inferpool.lifecycle.objects import OwnedObjects
from inferpool.lifecycle.planning.writes import MetadataPatch, PodDeletion, PodPatch, Refusals, Writes
from inferpool.lifecycle.status.events import Event
from inferpool.manifests.names import ChildKey

log = logging.getLogger(__name__)


class Applier:
    """Writes the children and the pods of one pool or gateway."""

    def __init__(self, api: Api, cache: ObjectCache, reporter: Reporter) -> None:
        self._api, self._reporter = api, reporter
        self._children = ChildWriter(api, cache)
        self._tried_pods: set[str] = set()  # These have had their one try of a best-effort patch.

    async def apply_prerequisites(self, owner: Resource, writes: Writes) -> Refusals:
        refused = await self._apply_until_name_is_taken(owner, writes.prerequisites)
        return refused or await self._apply_each(owner, writes.cache_jobs)

    async def apply_changes(self, objects: OwnedObjects[Resource], writes: Writes) -> Refusals:
        """Write all that comes after the prerequisites."""
        owner = objects.owner
        self._tried_pods &= {pod.name for pod in objects.pods}
        for pod_patch in writes.pod_patches:
            await self._patch_pod(owner, pod_patch)
        for deletion in writes.pod_deletions:
            await self._delete_pod(owner, deletion)
        refused = await self._apply_each(owner, writes.children)
        for child in writes.deletions:
            await self._children.delete(owner, child)
        for patch in writes.metadata_patches:
            await self._children.patch_metadata(owner, patch)
        return refused

    async def adopt(self, owner: Resource, patches: Sequence[MetadataPatch]) -> None:
        # The watch of children may show them orphaned before the watch of owners shows that this very one is being
        # deleted. To adopt them then would have them deleted with it, so the API server is asked first.
        named = self._api.items(
            kinds.RESOURCES[owner.kind], owner.namespace, fieldSelector=f"metadata.name={owner.name}"
        )
        live = [item["metadata"] async for item in named]
        if any(metadata["uid"] == owner.metadata.uid and "deletionTimestamp" not in metadata for metadata in live):
            for patch in patches:
                await self._children.patch_metadata(owner, patch)

    async def _apply_each(self, owner: Resource, bodies: Iterable[Json]) -> Refusals:
        return {ChildKey.of(body): problem for body in bodies if (problem := await self._children.apply(owner, body))}

    async def _apply_until_name_is_taken(self, owner: Resource, bodies: Iterable[Json]) -> Refusals:
        """Later children refer to earlier ones by name, and must not come to use an object that is another's."""
        refused = {}
        for body in bodies:
            if problem := await self._children.apply(owner, body):
                refused[ChildKey.of(body)] = problem
                if problem.reason != CHILD_REFUSED:
                    break
        return refused

    async def _patch_pod(self, owner: Resource, patch: PodPatch) -> None:
        if not patch.best_effort:
            await self._api.patch(kinds.POD, owner.namespace, patch.pod, patch.changes)
        elif patch.pod not in self._tried_pods:
            self._tried_pods.add(patch.pod)
            try:
                await self._api.patch(kinds.POD, owner.namespace, patch.pod, patch.changes)
            except ApiError as error:
                log.warning("%s/%s cannot be patched, and stays as it is: %s", owner.namespace, patch.pod, error)

    async def _delete_pod(self, owner: Resource, deletion: PodDeletion) -> None:
        options = {} if deletion.grace_seconds is None else {"gracePeriodSeconds": deletion.grace_seconds}
        await self._api.delete(kinds.POD, owner.namespace, deletion.pod, **options)
        if deletion.warning:
            await self._reporter.event(owner, Event.warn_of(deletion.warning))
