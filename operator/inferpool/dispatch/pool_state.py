"""What a dispatcher knows of its pool: the settings, the replicas, and what the other routers do there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Generic

from inferpool.canary.labels import TrialPods
from inferpool.canary.samples import AttemptSample
from inferpool.dispatch.adapters.routing import AdapterRouting
from inferpool.dispatch.aliases import EngineReport
from inferpool.dispatch.choice.context import Replicas, RequestContext
from inferpool.dispatch.choice.policy import DispatchPolicy
from inferpool.dispatch.estimates.load import ReplicaLoad
from inferpool.dispatch.estimates.traffic import TrafficModel
from inferpool.dispatch.fairness.scheduler import FairScheduler
from inferpool.dispatch.handoffs import Handoffs
from inferpool.dispatch.load_reports import LoadReporter
from inferpool.dispatch.membership import Membership
from inferpool.dispatch.peer_reports import LoadReport
from inferpool.dispatch.requests import TrackedRequest
from inferpool.dispatch.scheduler import Scheduler
from inferpool.dispatch.token_time import TokenTimeGuard
from inferpool.dispatch.trials import TrialRouting
from inferpool.dispatch.values import (
    Limits,
    Owner,
    Refusal,
    Ticket,
)
from inferpool.fleet.readings import EngineReading
from inferpool.fleet.replica import Replica


class PoolState(ABC, Generic[Owner]):
    """Holds the parts that choose a replica, and keeps them up to date. `Dispatcher` moves requests through them."""

    def __init__(self, limits: Limits, policy: DispatchPolicy, seed: int) -> None:
        self.limits = limits
        self.trial: TrialRouting | None = None
        self._base_policy = policy
        self._traffic = TrafficModel()
        self._members = Membership(seed)
        self._apply_targets(self.limits)
        self._scheduler = Scheduler(self._members, self._traffic, self._policy, self.limits, self._send)
        self._teams: FairScheduler | None = None  # It is also `_scheduler`, once a request has come with a share.
        self._queue = self._scheduler.queue
        self._requests: dict[Ticket[Owner], TrackedRequest] = {}
        self.handoffs = Handoffs(self._members, self._traffic, self._requests, self._open_to)
        self._scheduler.awaited_room = self.handoffs.awaited_room
        self._reporter = LoadReporter(self._members)
        self._adapters: AdapterRouting | None = None

    # The pool's settings.

    def set_limits(self, limits: Limits) -> None:
        """Change the limits and targets. The queue and the estimates stay."""
        if limits.targets != self.limits.targets:
            self._apply_targets(limits)
        self.limits = limits
        self._scheduler.configure(self._policy, limits)

    def declare_adapters(self, names: Iterable[str], max_loras: int) -> None:
        """Say which models are LoRA adapters, and how many a replica runs at a time. Call it again after a change."""
        if self._adapters is None:
            self._adapters = AdapterRouting(self._members, self._queue, self._reporter, self._refuse)
            self._scheduler.adapters = self._adapters
            self._base_policy = self._adapters.added_to(self._base_policy)
            self._apply_targets(self.limits)
            self._scheduler.configure(self._policy, self.limits)
        self._adapters.declare(names, max_loras)
        self._scheduler.wake()

    def set_trial(self, pods: TrialPods, record: Callable[[AttemptSample], None]) -> None:
        """Begin, update or end a canary trial. Pods are named as in `Replica.name`. `record` gets each sample."""
        if self.trial and self.trial.pods.trial == pods.trial:
            self.trial.pods = pods
        elif self.trial or pods.trial:
            trial = TrialRouting(pods, self._members, self._traffic, self._requests, record) if pods.trial else None
            self.trial = self._scheduler.trial = trial
            for request in self._requests.values():
                request.trial_entry = None
        self._scheduler.wake()

    # What happens to replicas.

    def add_replica(self, name: str, now: float, replica: Replica | None = None) -> None:
        """Add a replica, or take back one that was unreachable or draining.

        `name` identifies it in every other call. It must be the same in all routers of the pool, so use its address.
        `replica` is what the caller knows about it. Call this again when that changes.
        """
        load = self._members.by_name.get(name)
        if load is None:
            load = ReplicaLoad(name, replica or Replica(name), self._traffic, self._policy.load_costs, now)
        elif replica:
            load.discovered = replica
        self._members.add(load, now)
        self._scheduler.wake()

    def update_replica(self, name: str, replica: Replica) -> None:
        """Take what the caller now knows about a replica, such as its models, without changing whether it serves."""
        if load := self._members.by_name.get(name):
            load.discovered = replica
            self._scheduler.wake()

    def remove_replica(self, name: str, now: float) -> None:
        """Send it no more requests. Those that it holds run to their end."""
        if replica := self._members.by_name.get(name):
            self._members.drain(replica, now)
            self._reporter.forget_if_gone(replica)
            self._scheduler.wake()

    def mark_unreachable(self, name: str, now: float) -> None:
        """Its host does not answer. It gets no request until `add_replica`, since each try would cost seconds."""
        if replica := self._members.by_name.get(name):
            self._members.mark_unreachable(replica, now)
            self._scheduler.wake()

    def report(self, name: str, report: EngineReading | EngineReport, now: float, *, poll_seconds: float = 1.0) -> None:
        """Take a scrape of a replica's metrics, due every `poll_seconds`. Without any, KV room is not checked."""
        if replica := self._members.by_name.get(name):
            reading = report.as_reading(now) if isinstance(report, EngineReport) else report
            replica.kv_cache.prefixes.max_blocks = self.limits.max_indexed_blocks // len(self._members.by_name)
            replica.kv_cache.expect_scrapes_every(poll_seconds)
            replica.observe(reading, now)
            if self._token_time:
                self._token_time.observe(replica, reading, now)
            if self._teams:
                self._teams.headroom.observe(replica, reading)
            if self._adapters:
                self._adapters.record_scrape(now)
            if replica.sequences or self._queue.requests:
                self._reporter.include(replica)
            if reading.asleep or self._members.asleep:
                self._members.set_asleep(replica, bool(reading.asleep), now)
            self._scheduler.wake()

    # What the other routers do.

    def record_peer_hint(self, name: str, blocks: Sequence[int], now: float) -> None:
        """Another router of the pool has sent this replica a prompt that begins with `blocks`."""
        if blocks and (replica := self._members.by_name.get(name)):
            self._traffic.record_peer_hint(now)
            replica.record_peer_prompt(blocks, now)

    def record_peer_report(self, router: int, report: LoadReport, now: float) -> None:
        """Take the result of `take_load_report` in the other router that has this id."""
        self._traffic.record_peer_hint(now)
        if report.teams and not self._teams:
            self._begin_sharing(now)
        self._scheduler.record_peer_report(router, report, now)
        for name, load in report.loads.items():
            if replica := self._members.by_name.get(name):
                replica.record_peer_load(router, load, now)

    def take_load_report(self, now: float) -> LoadReport | None:
        """What to tell the pool's other routers, or None if nothing has changed since the last call."""
        return self._scheduler.take_load_report(self._reporter, now)

    def load_report_can_wait(self, now: float) -> bool:
        """Whether the other routers would choose about as well without the next report."""
        return not self._scheduler.needs_exact_reports(now) and self._reporter.news_is_minor(now)

    @property
    def has_load_to_report(self) -> bool:
        return self._reporter.has_news or self._queue.requests > 0

    def record_peer_suspect(self, name: str, after_seconds: float, now: float) -> None:
        """Another router of the pool has sent this replica a request with this `Suspicion.after_seconds`."""
        if replica := self._members.by_name.get(name):
            replica.suspects.record_peer_suspect(after_seconds, now)

    overhear = record_peer_hint  # its older name

    # The steps that those share.

    def _apply_targets(self, limits: Limits) -> None:
        self._policy = self._base_policy
        self._token_time: TokenTimeGuard | None = None
        if (targets := limits.targets) and targets.output_token_seconds:
            self._token_time = TokenTimeGuard(self._members, targets.output_token_seconds, targets.first_token_seconds)
            self._policy = self._token_time.added_to(self._policy)

    def _begin_sharing(self, now: float) -> None:
        self._teams = FairScheduler(self._members, self._traffic, self._policy, self.limits, self._send)
        self._teams.take_over(self._scheduler, list(self._requests.values()), now)
        self._teams.awaited_room = self.handoffs.awaited_room
        self._scheduler, self._queue = self._teams, self._teams.queue

    def _open_to(self, request: TrackedRequest, now: float) -> Replicas:
        return self._scheduler.open_to(request, now)

    @abstractmethod
    def _send(self, request: TrackedRequest, context: RequestContext, replica: ReplicaLoad) -> None:
        """The scheduler has chosen this replica."""

    @abstractmethod
    def _refuse(self, request: TrackedRequest, reason: Refusal) -> None:
        """A queued request will never be sent."""
