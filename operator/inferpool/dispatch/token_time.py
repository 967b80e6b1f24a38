"""How the router keeps replies within a target for the time per output token.

A prompt's prefill stalls every reply on its replica. A reply that has run for a while is ahead of the target, and can
afford that. One that has just begun cannot, and misses the target if it ends before it has caught up. The router counts
each stream's tokens, so it can tell how many replies a request is likely to make miss on each replica. It prefers the
replica where they are fewest, and holds the request while they are too many on all.

Holding only moves work, so it cannot help a pool that has too few replicas. Then this target gives way. Once the pool's
mean time between tokens has reached it, or a request has used up half of its first-token target, requests are routed
as if there were none.
"""

from dataclasses import replace
from math import exp, inf
from weakref import WeakKeyDictionary

from inferpool.dispatch.choice.context import Replicas, RequestContext
from inferpool.dispatch.choice.costs import Costs
from inferpool.dispatch.choice.policy import DispatchPolicy
from inferpool.dispatch.estimates.load import ReplicaLoad
from inferpool.dispatch.membership import Membership
from inferpool.dispatch.values import TICK_SECONDS
from inferpool.fleet.readings import EngineReading
from inferpool.fleet.scrape import increase

# A replica's pace is fitted over about this long, and is forgotten once it has generated nothing for as long.
_PACE_WINDOW_SECONDS = 60.0
# Until a replica has shown its pace, that is taken to be this share of the target.
_ASSUMED_PACE_SHARE = 0.5
# A pace is a mean, so even at the target some replies catch up. They gain at least this share of it with each token.
_MIN_CATCH_UP_SHARE = 0.1
# A new reply is sure to miss on a replica whose pace exceeds the target by this share. Up to there, its chance rises
# evenly. A sudden rise would send all routers from one replica to the next on the noise of the estimates.
_SURE_MISS_EXCESS_SHARE = 0.5
# The target gives way gradually, from when the pool's mean pace is within this share of it.
_GIVING_WAY_SHARE = 0.2
# A request leaves at once if it is expected to make no more replies miss than this. Most requests risk none, so the
# mean stays below the 1% that may miss.
_ALLOWED_MISSES = 0.03
# A request is held only while its first token could still come within this share of the first-token target. The rest
# is left for the engine's queue, and for errors in the estimates.
_HOLD_SHARE_OF_FIRST_TOKEN_TARGET = 0.5
# A first token is taken to need this many times the prompt's prefill, since another prompt may be ahead of it.
_PREFILLS_TO_FIRST_TOKEN = 2.0


class PaceEstimate:
    """A replica's time between tokens, as a straight line in the size of its batch.

    The last scrape's pace would be a second old, and all routers would flock to the replica that was fastest then.
    """

    def __init__(self, reading: EngineReading, now: float) -> None:
        self._reading, self._read_at, self._learned_at = reading, now, now
        self._weight_tokens = 0.0
        # Exponentially weighted moments of the batch's size and of the pace. Each token weighs the same.
        self._mean_batch = self._mean_pace = self._batch_variance = self._covariance = 0.0

    def observe(self, reading: EngineReading, now: float) -> None:
        """Take a scrape, which covers the requests of all routers."""
        waited = increase(self._reading.inter_token_seconds, reading.inter_token_seconds)
        tokens = increase(self._reading.inter_token_count, reading.inter_token_count)
        seconds, self._reading, self._read_at = now - self._read_at, reading, now
        if not (waited and tokens and tokens >= 1 and seconds > 0):
            return
        if now - self._learned_at > _PACE_WINDOW_SECONDS:
            self._weight_tokens = 0.0
        self._learned_at = now
        self._weight_tokens = self._weight_tokens * exp(-seconds / _PACE_WINDOW_SECONDS) + tokens
        share = tokens / self._weight_tokens
        batch_error, pace_error = waited / seconds - self._mean_batch, waited / tokens - self._mean_pace
        self._mean_batch += share * batch_error
        self._mean_pace += share * pace_error
        self._batch_variance = (1 - share) * (self._batch_variance + share * batch_error * batch_error)
        self._covariance = (1 - share) * (self._covariance + share * batch_error * pace_error)

    def seconds_at(self, batch: int, now: float) -> float | None:
        if not self._weight_tokens or now - self._learned_at > _PACE_WINDOW_SECONDS:
            return None
        # Adding one to the variance keeps the slope near zero where the batch has hardly varied.
        slope = max(self._covariance, 0.0) / (self._batch_variance + 1)
        pace = self._mean_pace + slope * (batch - self._mean_batch)
        return pace if pace > 0 else None


class TokenTimeGuard:
    """A cost term and an admission rule, with the estimates that they share. A pool without the target has neither."""

    def __init__(self, members: Membership, target_seconds: float, first_token_seconds: float) -> None:
        self._members = members
        self._target_seconds = target_seconds
        self._first_token_seconds = first_token_seconds
        self._paces: WeakKeyDictionary[ReplicaLoad, PaceEstimate] = WeakKeyDictionary()
        self._pool_weight, self._refresh_at = 1.0, -inf

    def added_to(self, policy: DispatchPolicy) -> DispatchPolicy:
        generation = replace(
            policy.generation,
            costs=(*policy.generation.costs, self.slowed_replies),
            admission=(*policy.generation.admission, self.within_token_time),
        )
        return replace(policy, generation=generation)

    def observe(self, replica: ReplicaLoad, reading: EngineReading, now: float) -> None:
        if pace := self._paces.get(replica):
            pace.observe(reading, now)
        else:
            self._paces[replica] = PaceEstimate(reading, now)

    def slowed_replies(self, request: RequestContext, replicas: Replicas) -> Costs:
        """The replies that would miss the target, its own among them. Each costs as much as a late first token."""
        if not (weight := self._weight(request, request.waited_seconds)):
            return None
        costs = []
        for replica in replicas:
            pace = self._pace(replica, request.work.inputs, request.now)
            own_miss = min(max(pace / self._target_seconds - 1, 0.0) / _SURE_MISS_EXCESS_SHARE, 1.0)
            costs.append(weight * self._first_token_seconds * (own_miss + self._misses_caused(request, replica)))
        return costs

    def within_token_time(self, request: RequestContext, replicas: Replicas) -> Replicas:
        """The request must be unlikely to make a reply miss the target. The longer it has waited, the more it may."""
        first_token_seconds = request.waited_seconds + _PREFILLS_TO_FIRST_TOKEN * request.best_hit.prefill_seconds
        if not (weight := self._weight(request, first_token_seconds)):
            return replicas
        return [replica for replica in replicas if weight * self._misses_caused(request, replica) <= _ALLOWED_MISSES]

    def _weight(self, request: RequestContext, spent_seconds: float) -> float:
        """From 1 down to 0, as `spent_seconds` use up the time for holding, or as the whole pool nears the target."""
        if request.now >= self._refresh_at:
            self._refresh_at = request.now + TICK_SECONDS
            self._pool_weight = self._weight_of_pool(request.now)
        patience = 1 - spent_seconds / (_HOLD_SHARE_OF_FIRST_TOKEN_TARGET * self._first_token_seconds)
        return self._pool_weight * max(patience, 0.0)

    def _weight_of_pool(self, now: float) -> float:
        """All requests of a tick share this, so it counts every replica, whichever ones a request may go to."""
        replicas = self._members.serving
        token_rate = sum(replica.all_sequences / self._pace(replica, 0, now) for replica in replicas)
        mean_pace = sum(replica.all_sequences for replica in replicas) / token_rate if token_rate else 0.0
        return min(max(1 - mean_pace / self._target_seconds, 0.0) / _GIVING_WAY_SHARE, 1.0)

    def _pace(self, replica: ReplicaLoad, new_sequences: int, now: float) -> float:
        """The replica's mean time between tokens, if it took `new_sequences` more."""
        estimate = self._paces.get(replica)
        pace = estimate and estimate.seconds_at(replica.all_sequences + new_sequences, now)
        return pace or _ASSUMED_PACE_SHARE * self._target_seconds

    def _misses_caused(self, request: RequestContext, replica: ReplicaLoad) -> float:
        """How many more of this router's streams on the replica are expected to miss, through this request's prefill.

        Replies end at random, so the chance that one lasts long enough to make up a delay falls exponentially with it.
        """
        target, now = self._target_seconds, request.now
        stall_seconds = request.hits[replica].prefill_seconds * replica.prefill.slowdown
        stall_begins_at = now + replica.prefill.seconds_left(now)
        gain_per_token = max(target - self._pace(replica, request.work.inputs, now), _MIN_CATCH_UP_SHARE * target)
        gain_seconds = gain_per_token * request.traffic.mean_output_tokens.value
        misses = 0.0
        for attempt in replica.attempts:
            ticket = attempt.ticket
            if ticket.first_token_at is not None:
                later_tokens = ticket.chunks / attempt.work.inputs - 1
                lead_seconds = ticket.first_token_at + target * later_tokens - stall_begins_at
            elif attempt.work.streaming:  # Its own prefill comes first, and it then begins with no lead.
                lead_seconds = 0.0
            else:
                continue
            if lead_seconds < stall_seconds and not ticket.stalled:
                # A reply that is behind already counts as just on time. As a lost cause, it would draw every prefill.
                misses += 1 - exp((max(lead_seconds, 0.0) - stall_seconds) / gain_seconds)
        return misses
