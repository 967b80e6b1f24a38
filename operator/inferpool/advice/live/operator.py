"""Whether an operator acts on a pool. Without one the status stays as it was last written, however untrue."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from inferpool import durations
from inferpool.api.fields import Json
from inferpool.api.pool import InferencePool
from inferpool.controller.lease import LEASE_SECONDS, POLL_SECONDS, RENEW_SECONDS
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.pods import epoch

# Enough for a standby to take a Lease that was given up, for a leader to renew it twice, or to reconcile a pool.
WAIT_SECONDS = POLL_SECONDS + 2 * RENEW_SECONDS
# A leader that was killed is replaced within this time of its last renewal.
_HANDOVER_SECONDS = LEASE_SECONDS + WAIT_SECONDS


@dataclass(frozen=True)
class Operator:
    acts: bool | None = None
    """None where that cannot be told."""
    message: str | None = None
    """Why it does not, or why that cannot be told."""


async def look_for(api: Api, pool: InferencePool) -> Operator:
    by_lease, observed = await asyncio.gather(_of_lease(api, pool.status.operator_lease), _is_observed(api, pool))
    if observed or by_lease.acts is False:
        return by_lease
    if pool.status.observed_generation < 0:
        return Operator(False, "No operator acts: none has ever written this pool's status.")
    others = ", although its Lease is renewed" if by_lease.acts else ""
    return Operator(False, f"No operator acts on this pool: none has taken up its last change{others}.")


async def _of_lease(api: Api, reference: str | None) -> Operator:
    namespace, _, name = (reference or "").partition("/")
    if not name:
        return Operator()  # one that runs without a Lease, or an older release

    async def changed() -> bool:
        latest = await api.get(kinds.LEASE, namespace, name)
        return _holder(latest) is not None and _spec(latest) != _spec(lease)

    try:
        lease = await api.get(kinds.LEASE, namespace, name)
        renewed = _spec(lease).get("renewTime")
        age = time.time() - epoch(renewed) if renewed else None
        # That time is by another machine's clock, so only a Lease that does not change while we watch counts as dead.
        if (_holder(lease) and age is not None and abs(age) <= _HANDOVER_SECONDS) or await _soon(changed):
            return Operator(True)
    except ApiError as error:
        cause = f"its Lease {reference} cannot be read"
        if error.status == HTTPStatus.FORBIDDEN:
            cause = f"you may not read its Lease {reference}. The chart lets every user do so while it is installed"
        return Operator(None, f"Whether the operator runs is not known, since {cause}.")
    if lease is None:
        return Operator(False, f"No operator acts: its Lease {reference} is gone.")
    how = "last renewed" if _holder(lease) else "given up"
    when = f" {durations.show(round(age) + WAIT_SECONDS)} ago" if age and age > 0 else " and has not changed since"
    return Operator(False, f"No operator acts: its Lease {reference} was {how}{when}.")


async def _is_observed(api: Api, pool: InferencePool) -> bool:
    generation = pool.metadata.generation

    async def caught_up() -> bool:
        latest = await api.get(kinds.POOL, pool.namespace, pool.name)
        return latest is None or InferencePool.parse(latest, stored=True).status.observed_generation >= generation

    # Deletion raises the generation too, and needs no operator.
    going = pool.metadata.deletion_timestamp is not None
    return going or pool.status.observed_generation >= generation or await _soon(caught_up)


async def _soon(condition: Callable[[], Awaitable[bool]]) -> bool:
    for _ in range(round(WAIT_SECONDS / POLL_SECONDS)):
        await asyncio.sleep(POLL_SECONDS)
        if await condition():
            return True
    return False


def _spec(lease: Json | None) -> Json:
    return lease.get("spec", {}) if lease else {}


def _holder(lease: Json | None) -> str | None:
    return _spec(lease).get("holderIdentity") or None
