"""Asks the operator to end a pool's canary trial, with an annotation that names the trial."""

from http import HTTPStatus
from typing import Literal

from inferpool.advice.live.scope import NamespaceScope
from inferpool.api.pool import InferencePool
from inferpool.api.rollout import ABORT_ANNOTATION, PROMOTE_ANNOTATION, CanaryPhase, CanaryStatus
from inferpool.errors import InputError
from inferpool.kube import kinds
from inferpool.kube.errors import ApiError

_ANNOTATIONS = {"promote": PROMOTE_ANNOTATION, "abort": ABORT_ANNOTATION}


async def end(place: NamespaceScope, name: str, action: Literal["promote", "abort"]) -> CanaryStatus:
    """Return the trial as it was. If another has begun meanwhile, the annotation does nothing to that one."""
    try:
        (pool,) = await place.pools(name)
        trial = _open_trial(pool)
        if action == "promote" and (pool.metadata.annotations or {}).get(ABORT_ANNOTATION) == trial.id:
            raise InputError(f"the canary of {name} is already being aborted, so it cannot be promoted")
        changes = {"metadata": {"annotations": {_ANNOTATIONS[action]: trial.id}}}
        if await place.api.patch(kinds.POOL, pool.namespace, name, changes) is None:
            raise InputError(f"the pool {name} has just been deleted")
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        raise InputError(f"{error}; ask for `get` and `patch` on `inferencepools` in {place}") from None
    return trial


def _open_trial(pool: InferencePool) -> CanaryStatus:
    trial, name = pool.status.canary, pool.name
    if pool.spec.canary is None:
        raise InputError(f"the pool {name} has no spec.rollout.canary, so its changes go to every replica")
    if (pool.status.observed_generation or 0) < pool.metadata.generation:
        raise InputError(f"the operator has not yet seen the last change to {name}; try again, or check that it runs")
    if trial is None:
        raise InputError(f"the pool {name} has no canary now; one starts when its model, engine or GPUs change")
    if trial.phase == CanaryPhase.PROMOTED:
        raise InputError(f"the canary of {name} has already been promoted; to go back, revert the spec")
    if not trial.is_open:
        raise InputError(f"the canary of {name} has already been rolled back: {trial.message}")
    if pool.spec.suspend:
        raise InputError(f"the pool {name} is suspended, so the operator would do nothing; remove spec.suspend first")
    return trial
