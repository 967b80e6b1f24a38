import itertools

from hypothesis import given
from hypothesis import strategies as st

from inferpool.controller.lease import LEASE_SECONDS, Lease
from inferpool.kube.errors import ApiError


class Store:
    """One Lease with compare-and-swap, and a clock. A write can stall on its way."""

    def __init__(self):
        self.lease, self.now, self.during_call, self._versions = None, 0.0, None, itertools.count(1)
        self.reads = 0

    async def get(self, *_):
        self.reads += 1
        return self.lease

    async def create(self, _, body):
        return await self.replace(_, body)

    async def replace(self, _, body):
        meanwhile, self.during_call = self.during_call, None
        if meanwhile:
            await meanwhile()
        if body["metadata"].get("resourceVersion") != (self.lease and self.lease["metadata"]["resourceVersion"]):
            raise ApiError(409, "conflict")
        self.lease = body | {"metadata": body["metadata"] | {"resourceVersion": str(next(self._versions))}}
        return self.lease

    def candidates(self):
        return [Lease(self, "system", "inferpool", name, lambda: self.now) for name in "ab"]


@given(
    st.lists(
        st.tuples(st.sampled_from(["claim", "stall", "release"]), st.integers(0, 1), st.integers(0, 16)), max_size=30
    )
)
async def test_two_replicas_never_both_have_the_right_to_write(moves):
    store = Store()
    leases = store.candidates()
    for move, who, seconds in moves:

        async def meanwhile(other=leases[1 - who], seconds=seconds):
            await other.claim()
            store.now += seconds
            await other.claim()

        store.during_call = meanwhile if move == "stall" else None
        await (leases[who].release() if move == "release" else leases[who].claim())
        assert min(lease.seconds_to_write() for lease in leases) <= 0
        store.now += seconds


async def test_a_standby_takes_over_at_once_after_a_release_and_after_the_lease_time_otherwise():
    store = Store()
    first, second = store.candidates()
    assert await first.claim()
    assert not await second.claim()
    await first.release()
    assert await second.claim()

    assert not await first.claim()
    store.now += LEASE_SECONDS - 1
    assert not await first.claim()
    store.now += 1
    assert await first.claim()


async def test_a_renewal_is_one_call_and_a_stale_copy_costs_one_try():
    store = Store()
    leader, _ = store.candidates()
    assert await leader.claim()
    assert await leader.claim()
    assert store.reads == 1

    await store.replace(None, store.lease)  # as when a write lands after its caller gave up
    assert [await leader.claim(), await leader.claim()] == [False, True]
