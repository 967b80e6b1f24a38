"""The pods of a pool or a gateway, and their pages, as the API server relays them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from math import inf

from inferpool import quantities, router_metrics
from inferpool.advice.live.recording import MetricsEndpoint, PageError, PageFailure, PageHistory
from inferpool.api.fields import Json
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle import workloads
from inferpool.lifecycle.pods import Pod
from inferpool.manifests import names, router
from inferpool.manifests.names import Component
from inferpool.vllm import metrics

# A draining engine waits until its port has no connection, so its scrapes must stop soon after it begins to leave.
_LIST_SECONDS = 5.0

_UNREAD = {
    PageFailure.FORBIDDEN: "You may not read the metrics of {who}. Ask for `get` on `pods/proxy` in {namespace}.",
    PageFailure.NO_ANSWER: "The API server does not reach {who}. A node may have just died, which Kubernetes takes up"
    " to a minute to notice. Or a NetworkPolicy, a firewall or a mesh is in the way. If so, admit the API server, or"
    " run `kubectl port-forward` to each replica and `inferpool doctor --backend URL`.",
    PageFailure.NEEDS_KEY: "The metrics of {who} are refused with 401 or 403. vLLM's own --api-key leaves them open,"
    " so a --middleware, a sidecar or a mesh guards them. Exempt /metrics there, since the operator sends no key.",
    PageFailure.NO_METRICS: "There are no metrics on {who}. Remove --disable-log-stats from spec.engine.args.",
}


@dataclass
class ListedPods:
    """The pods that have an owner's label, as last listed."""

    api: Api
    namespace: str
    owner_label: str
    """In the form of a selector."""
    components: Sequence[Component]
    listed: list[Pod] = field(default_factory=list)
    cpu_limits: dict[str, float | None] = field(default_factory=dict)
    listed_at: float = -inf
    forbidden: bool = False

    def of(self, component: Component) -> list[Pod]:
        return [pod for pod in self.listed if pod.component == component]

    async def refresh(self) -> None:
        selector = f"{self.owner_label},{names.COMPONENT} in ({','.join(self.components)})"
        try:
            items = [item async for item in self.api.items(kinds.POD, self.namespace, labelSelector=selector)]
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            items, self.forbidden = [], True
        self.listed = [pod for item in items if (pod := Pod.read(item))]
        self.cpu_limits = {item["metadata"]["name"]: _cpu_limit(item) for item in items}
        self.listed_at = time.monotonic()

    async def pages(self) -> list[MetricsEndpoint]:
        if time.monotonic() - self.listed_at >= _LIST_SECONDS:
            await self.refresh()
        return [
            MetricsEndpoint(pod.name, Component(pod.component), partial(self.fetch, pod, _metrics_path(pod)))
            for pod in self._with_metrics()
            if pod.metrics_port
        ]

    def unread(self, histories: Mapping[str, PageHistory], noun: str) -> Iterator[str]:
        """A note for each reason that pages could not be read. `noun` is what the pods' owner is."""
        ready = [pod.name for pod in self._with_metrics()]
        for failure, note in _UNREAD.items():
            if missed := [name for name in ready if (error := histories[name].error) and error.failure is failure]:
                who = missed[0] if len(missed) == 1 else f"{len(missed)} of the {noun}'s {len(ready)} pods"
                yield note.format(who=who, namespace=self.namespace)

    async def fetch(self, pod: Pod, path: str) -> bytes:
        try:
            return await self.api.call(
                "GET", kinds.POD.path(self.namespace, f"{pod.name}:{pod.metrics_port}", f"proxy{path}")
            )
        except ApiError as error:
            raise PageError(_failure_of(error), str(error)) from None

    def _with_metrics(self) -> list[Pod]:
        routers = [pod for pod in self.listed if pod.component != Component.ENGINE]
        return [pod for pod in (*workloads.http_pods(self.of(Component.ENGINE)), *routers) if pod.ready]


def _metrics_path(pod: Pod) -> str:
    return metrics.PATH if pod.component == Component.ENGINE else router_metrics.PATH


def _failure_of(error: ApiError) -> PageFailure:
    """The API server passes a pod's status on as it is. When it refuses the user itself, it names what is forbidden."""
    if error.status == HTTPStatus.FORBIDDEN and "pods/proxy" in str(error):
        return PageFailure.FORBIDDEN
    return PageFailure.NEEDS_KEY if error.status in (401, 403) else PageFailure.NO_ANSWER


def _cpu_limit(pod: Json) -> float | None:
    """In cores."""
    container: Json = next((found for found in pod["spec"]["containers"] if found["name"] == router.CONTAINER), {})
    limit = container.get("resources", {}).get("limits", {}).get("cpu")
    return None if limit is None else float(quantities.parse(str(limit)))
