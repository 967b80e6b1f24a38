"""A pool on the cluster, as a test or a benchmark changes and watches it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

import requests

from harness import kube, traffic, truth
from harness.applied import Applied
from harness.gateway import Gateway
from harness.namespace import NamespaceClient
from harness.rest import CORE, Json
from inferpool import router_metrics
from inferpool.exposition import samples
from inferpool.manifests.names import REPLICA, WORKER
from inferpool.manifests.router import ADMIN_PORT
from inferpool.simulation.server import tokens

SERVED_NAME = "chat"


def names(objects: Iterable[Json]) -> set[str]:
    return {item["metadata"]["name"] for item in objects}


def is_ready(pod: Json) -> bool:
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]


def ask_admin(pod: Json, path: str = "/metrics", timeout: float = 30) -> requests.Response:
    return requests.get(kube.url(pod["status"]["podIP"], ADMIN_PORT) + path, timeout=timeout)


def is_healthy(url: str) -> bool:
    try:
        return requests.get(f"{url}/health", timeout=2).ok
    except requests.RequestException:
        return False


def running_requests(engine: Json, port: int = 8000) -> float:
    page = requests.get(f"{kube.url(engine['status']['podIP'], port)}/metrics", timeout=30).text
    (gauge,) = samples(page, ["vllm:num_requests_running"])
    return gauge.value


class Pool(Applied):
    plural = "inferencepools"

    def check(self, body: Json) -> None:
        # The last release writes no operatorLease. Its statuses have known faults, so they are not checked.
        if "operatorLease" in body["status"]:
            truth.check(body)

    def ready(self, replicas: int | None = None) -> Self:
        self.wait_for("Ready")
        if replicas is not None:
            self.wait(lambda: len(self.serving()) == replicas, f"{replicas} serving replicas")
        # kube-proxy learns of a router a moment after the operator does.
        return self.reachable()

    def reachable(self) -> Self:
        self.wait(self._answers, "the Service to answer")
        return self

    def assert_status_is_true(self) -> None:
        """Assert that the pool answers requests if its status says so. It retries, since a status can lag."""

        def true() -> bool:
            truth.check(pool := self.get())
            return not truth.promises_an_answer(pool) or truth.answers(pool, self._way_in(pool), timeout=10)

        self.wait(true, "the pool to answer, as its status says that it does", timeout=60)

    def pods(self, component: str = "engine", placement: str | None = None) -> list[Json]:
        selector = self._selector(component) + (f",inferpool.dev/placement={placement}" if placement else "")
        return self.client.items(CORE, "pods", labelSelector=selector)

    def workers(self, leader: str | None = None) -> list[Json]:
        """`pods` has only the leader of a replica that spans several nodes. These are the others."""
        selector = f"inferpool.dev/pool={self.name},{WORKER}" + (f",{REPLICA}={leader}" if leader else "")
        return self.client.items(CORE, "pods", labelSelector=selector)

    def serving(self, component: str = "engine", placement: str | None = None) -> set[str]:
        return names(filter(is_ready, self.pods(component, placement)))

    def on(self, node: str, component: str = "engine") -> set[str]:
        return names(pod for pod in self.pods(component) if pod["spec"].get("nodeName") == node)

    def evict(self, pod: str) -> Json:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        return self.client.call("POST", self.client.path(CORE, "pods", pod, "eviction"), eviction)

    def chat(self, **fields: Any) -> requests.Response:
        body = {"model": SERVED_NAME, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 5, **fields}
        return requests.post(f"{self.url}/v1/chat/completions", json=body, timeout=120)

    @contextlib.contextmanager
    def streaming(
        self, at_least: int = 200, failures_allowed: bool = False, url: str | None = None, **shape: Any
    ) -> Iterator[traffic.Load]:
        """Keep streams running throughout the block, and assert that none errors, hangs or has the wrong text."""
        shape = {"streams": 16, "output_tokens": 150} | shape
        shape["expected_text"] = tokens.output(shape["output_tokens"])
        with traffic.background_streams(url or self.url, SERVED_NAME, **shape) as load:
            self.wait(lambda: load.replies, "a first reply")
            yield load
            done = max(at_least, len(load.replies) + 1)
            self.wait(lambda: len(load.replies) >= done, f"{done} replies")
        if load.failures and not failures_allowed:
            raise self._failure(f"{len(load.failures)} of {len(load.replies)} failed: {load.failures[:5]}")

    def resumed_streams(self) -> float:
        """How often the routers that serve now have resumed a stream."""
        return sum(self.resumed_by_router().values())

    def resumed_by_router(self) -> dict[str, float]:
        pages = {pod["metadata"]["name"]: ask_admin(pod).text for pod in self.pods("router") if is_ready(pod)}
        return {name: sum(it.value for it in samples(page, [router_metrics.RESUMED])) for name, page in pages.items()}

    def fewest_serving(self) -> contextlib.AbstractContextManager[list[int]]:
        """Follow every change to the engine pods. The list holds the number that served after each."""
        return self.client.counting_pods(self._selector("engine"), is_ready)

    def _way_in(self, pool: Json) -> str:
        """The URL of the pool's Service, or without routers that of a gateway which serves it."""
        if pool["spec"]["router"]["replicas"]:
            return self.url
        gateway = truth.serving_gateways(pool)[0]
        return Gateway(NamespaceClient(self.client.rest, gateway["namespace"]), gateway["name"], {}).url

    def _selector(self, component: str) -> str:
        return f"inferpool.dev/pool={self.name},inferpool.dev/component={component},!{WORKER}"

    def _answers(self) -> bool:
        if self.condition("Ready").get("reason") == "Serving":  # a request would wake a pool that has scaled to zero
            return truth.answers(self.get(), self.url, timeout=60)
        return is_healthy(self.url)
