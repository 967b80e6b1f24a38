"""Writes the children of one pool or gateway, and never touches an object that is not its own."""

import re
import time
from dataclasses import dataclass
from typing import NamedTuple

from inferpool.api.fields import Json
from inferpool.api.problems import Problem
from inferpool.api.resource import Resource
from inferpool.controller import child_kinds
from inferpool.controller.cache import ObjectCache, ObjectKey
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.blockers import AWAITING_DELETION, CHILD_REFUSED, NAME_CLASH
from inferpool.lifecycle.objects import Child
from inferpool.lifecycle.planning.writes import MetadataPatch
from inferpool.manifests import names

# A refused child is tried again this often. No watch reports that a clashing object or an admission policy has gone.
_RETRY_SECONDS = 10

# No object has this version. An apply that demands it creates an object that is missing, and gets 409 if it exists.
_ONLY_IF_ABSENT = "1"


class _Fingerprint(NamedTuple):
    """All that, if it changes in the cluster, calls for another apply."""

    uid: str
    digest: str
    owner_uid: str | None
    terminating: bool


@dataclass(frozen=True)
class _Attempt:
    sent: str
    """The digest of the manifest that was applied."""
    result: _Fingerprint | None
    problem: Problem | None
    at: float

    def still_stands(self, manifest_digest: str, live: _Fingerprint | None) -> bool:
        """Whether another apply would only repeat this one."""
        retry_is_due = self.problem is not None and time.monotonic() - self.at >= _RETRY_SECONDS
        return (self.sent, self.result) == (manifest_digest, live) and not retry_is_due


class ChildWriter:
    """It remembers what it has applied, so that reconciling an unchanged owner sends nothing."""

    def __init__(self, api: Api, cache: ObjectCache) -> None:
        self._api, self._cache = api, cache
        self._attempts: dict[ObjectKey, _Attempt] = {}

    async def apply(self, owner: Resource, body: Json) -> Problem | None:
        """Apply a child server-side. Return why it was refused, if it was."""
        key, digest = ObjectKey.of(child_kinds.by_name()[body["kind"]], body), names.digest(body)
        last = self._attempts.get(key)
        if last and last.still_stands(digest, self._fingerprint(key)):
            return last.problem
        problem = await self._try(owner, key, body)
        self._attempts[key] = _Attempt(digest, self._fingerprint(key), problem, time.monotonic())
        return problem

    async def patch_metadata(self, owner: Resource, patch: MetadataPatch) -> None:
        key, changes = _key(owner, patch.child), {"metadata": patch.metadata | {"uid": patch.child.uid}}
        if body := await self._api.patch(*key, changes):
            self._cache.put(key.kind, body)

    async def delete(self, owner: Resource, child: Child) -> None:
        key = _key(owner, child)
        self._attempts.pop(key, None)
        if not child.terminating:
            await self._api.delete(*key, preconditions={"uid": child.uid})
            self._cache.deleted(key)

    async def _try(self, owner: Resource, key: ObjectKey, body: Json) -> Problem | None:
        try:
            live = self._cache.child(key) or await self._create(key, body)
            if live is None:
                return None
            if problem := _conflict(owner, live):
                return problem
            await self._send(key, body, {"uid": live.uid})
        except ApiError as error:
            return _refusal(owner, key, error)
        return None

    async def _create(self, key: ObjectKey, body: Json) -> Child | None:
        """Create the object, or return the one that has its name. The cache holds only objects with our label."""
        try:
            await self._send(key, body, {"resourceVersion": _ONLY_IF_ABSENT})
        except ApiError as error:
            # The error is not always a 409, since an object's immutable fields are checked before its version.
            if error.status and (existing := await self._api.get(*key)):
                return Child.read(key.kind.name, existing)
            raise
        return None

    async def _send(self, key: ObjectKey, body: Json, precondition: dict[str, str]) -> None:
        self._cache.put(key.kind, await self._api.apply(key.kind, body | {"metadata": body["metadata"] | precondition}))

    def _fingerprint(self, key: ObjectKey) -> _Fingerprint | None:
        child = self._cache.child(key)
        return _Fingerprint(child.uid, child.digest, child.owner.get("uid"), child.terminating) if child else None


def _key(owner: Resource, child: Child) -> ObjectKey:
    return ObjectKey(child_kinds.by_name()[child.key.kind], owner.namespace, child.key.name)


def _conflict(owner: Resource, live: Child) -> Problem | None:
    """Why the object that now has a child's name must not be written."""
    what = f"the {live.key.kind} {live.key.name}"
    if live.left_by_predecessor(owner) or (live.terminating and live.owned_by(owner)):
        return Problem(AWAITING_DELETION, f"{what} is being deleted, and will then be made anew")
    if live.owned_by(owner):
        return None
    whose = (
        f"belongs to the {live.owner['kind']} {live.owner['name']}"
        if live.owner
        else f"was not made by this {owner.noun}"
    )
    fix = f"rename the {'pool or placement' if owner.noun == 'pool' else owner.noun}, or delete that object"
    return Problem(NAME_CLASH, f"{what} already exists and {whose}; {fix}")


def _refusal(owner: Resource, key: ObjectKey, error: ApiError) -> Problem:
    """Turn an error that a quick retry cannot fix into a problem, and raise any other."""
    # A field that is not in the schema gets a 500.
    mistyped = "failed to create typed patch object" in str(error)
    if (error.status not in (400, 403, 413, 422) and not mistyped) or error.namespace_is_terminating:
        raise error
    if mistyped:
        said = re.sub(r",? got [^\n]*", "", str(error).partition("): ")[2])
    elif causes := [cause for cause in error.causes if cause.get("field")]:
        said = "; ".join(f"{cause['field']}: {_without_value(cause.get('message', ''))}" for cause in causes[:3])
    else:
        said = str(error)
    said = " ".join(said.split())[:600]
    cause = f"the API server refuses the {key.kind.name} {key.name}: {said}"
    return Problem(CHILD_REFUSED, f"{cause}; correct the {owner.noun}'s spec")


def _without_value(message: str) -> str:
    """Remove the offending value that the API server quotes, since it may be a secret."""
    return re.sub(r'^(\w+ value): ("(?:[^"\\]|\\.)*"|[\[{].*[\]}]|[^:]*)', r"\1", message.partition("\n")[0])
