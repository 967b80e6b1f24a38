"""Elects one of the operator's replicas to act, through a Lease.

Neither kopf's peering nor the client's elector stops a leader that has stalled. Here the right to write runs out by
the leader's own clock, and every write checks it, so a leader that wakes from a stall cannot act.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from inferpool.api.fields import Json
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError

log = logging.getLogger(__name__)

LEASE_SECONDS = 15  # A standby takes over this long after it last saw the Lease change.
WRITE_SECONDS = 12  # The leader stops writing this long after it began its last renewal.
RENEW_SECONDS = 2.0
POLL_SECONDS = 1.0
_CALL_SECONDS = 4.5  # Two tries then fit between one renewal and the end of the leader's writes.
_RETRY_SECONDS = 0.25


class LeaseLostError(Exception):
    pass


class Lease:
    def __init__(
        self, api: Api, namespace: str, name: str, identity: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api, self._namespace, self._name, self._identity, self._clock = api, namespace, name, identity, clock
        self._held_since = -math.inf  # When the last successful renewal began.
        self._written: Json | None = None  # The Lease as our last renewal left it.
        self._seen_version: str | None = None
        self._seen_at = 0.0

    def seconds_to_write(self) -> float:
        return self._held_since + WRITE_SECONDS - self._clock()

    async def acquire(self) -> None:
        log.info("Waiting for the lease %s/%s", self._namespace, self._name)
        while not await self.claim():  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        log.info("Holding the lease as %s", self._identity)

    async def keep(self) -> None:
        """Renew until that has failed for too long."""
        while True:
            await asyncio.sleep(max(_RETRY_SECONDS, self._held_since + RENEW_SECONDS - self._clock()))
            if self.seconds_to_write() <= 0:
                raise LeaseLostError
            await self.claim()

    async def claim(self) -> bool:
        """Take or renew the Lease if it is free, expired or ours."""
        began, written, self._written = self._clock(), self._written, None
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                # Skip the read if possible: a leader short of CPU may have time for one call. A stale copy gets 409.
                lease = written or await self._api.get(kinds.LEASE, self._namespace, self._name)
                if lease and not self._claimable(lease):
                    return False
                self._written = await self._write(lease, self._identity)
        except (ApiError, TimeoutError) as error:
            if getattr(error, "status", 0) != 409:  # A 409 only means that another replica was quicker.
                log.warning("The lease cannot be claimed: %s", str(error) or "timed out")
            return False
        self._held_since = began
        return True

    async def release(self) -> None:
        """Let a standby take over now. Call it once nothing is being written any more."""
        held, self._held_since, self._written = self.seconds_to_write() > 0, -math.inf, None
        with contextlib.suppress(ApiError, TimeoutError):  # The Lease then expires by itself.
            async with asyncio.timeout(_CALL_SECONDS):
                lease = await self._api.get(kinds.LEASE, self._namespace, self._name) if held else None
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(lease, "")

    def _claimable(self, lease: Json) -> bool:
        # The times in a Lease are by another machine's clock, so we time how long it has not changed instead.
        if lease["metadata"]["resourceVersion"] != self._seen_version:
            self._seen_version, self._seen_at = lease["metadata"]["resourceVersion"], self._clock()
        holder = lease["spec"].get("holderIdentity")
        return not holder or holder == self._identity or self._clock() - self._seen_at >= LEASE_SECONDS

    async def _write(self, lease: Json | None, holder: str) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if lease is None:
            metadata = {"namespace": self._namespace, "name": self._name}
            return await self._api.create(kinds.LEASE, {"metadata": metadata, "spec": spec})
        return await self._api.replace(kinds.LEASE, lease | {"spec": spec})
