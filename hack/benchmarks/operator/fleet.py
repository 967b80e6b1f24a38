"""Many pools, and the pods that a node would run for them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from harness.control_plane import ControlPlane
from harness.documents import document
from harness.processes import HarnessError
from harness.rest import APPS, CORE, POOLS, Json
from inferpool.manifests.names import POOL

NAMESPACE = "default"
CHILDREN = {
    f"{APPS}/deployments": 2,
    f"{CORE}/services": 2,
    f"{CORE}/serviceaccounts": 1,
    "/apis/rbac.authorization.k8s.io/v1/roles": 1,
    "/apis/rbac.authorization.k8s.io/v1/rolebindings": 1,
    "/apis/policy/v1/poddisruptionbudgets": 2,
}
_PATIENCE_SECONDS = 600

T = TypeVar("T")


def _side_by_side(work: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, items))


def apply(plane: ControlPlane, names: list[str]) -> float:
    """Create pools at once, and return the seconds until all their children exist, in whatever order they come."""
    versions = {path: plane.rest.call("GET", path, limit=1)["metadata"]["resourceVersion"] for path in CHILDREN}
    pools = f"{POOLS}/namespaces/{NAMESPACE}/inferencepools"
    began = time.monotonic()
    _side_by_side(lambda name: plane.rest.send("POST", pools, document(name)), names)
    _side_by_side(lambda path: _await_children(plane, path, versions[path], names), CHILDREN)
    return time.monotonic() - began


def _await_children(plane: ControlPlane, path: str, version: str, pools: list[str]) -> None:
    missing = Counter(dict.fromkeys(pools, CHILDREN[path]))
    for event in plane.rest.watch(path, version, _PATIENCE_SECONDS, labelSelector=POOL):
        if event["type"] == "ERROR":
            raise HarnessError(f"the watch of {path} failed: {event['object']['message']}")
        if event["type"] == "ADDED":
            pool = event["object"]["metadata"]["labels"][POOL]
            missing[pool] -= 1
            if missing[pool] <= 0:
                del missing[pool]
            if not missing:
                return
    raise HarnessError(f"{missing.total()} {path} never came")


def check_children(plane: ControlPlane, pools: int) -> None:
    for path, each in CHILDREN.items():
        if (found := len(plane.rest.call("GET", path, labelSelector=POOL)["items"])) != each * pools:
            raise HarnessError(f"{found} of {each * pools} {path} exist")


def run_pods(plane: ControlPlane, ports: dict[str, int]) -> None:
    """Give every Deployment its ready pods. All of a component share one real server, on its port of `ports`."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = [{"type": type_, "status": "True", "lastTransitionTime": now} for type_ in ("PodScheduled", "Ready")]
    path = f"{CORE}/namespaces/{NAMESPACE}/pods"

    def run(deployment: Json) -> None:
        name, template = deployment["metadata"]["name"], deployment["spec"]["template"]
        labels = template["metadata"]["labels"] | {"pod-template-hash": "0"}
        template["spec"]["containers"][0]["ports"][-1]["containerPort"] = ports[labels["inferpool.dev/component"]]
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-0", "uid": name, "controller": True}
        for index in range(deployment["spec"]["replicas"]):
            metadata = template["metadata"] | {"name": f"{name}-{index}", "labels": labels, "ownerReferences": [owner]}
            plane.rest.send("POST", path, {"metadata": metadata, "spec": template["spec"] | {"nodeName": "node"}})
            status = {"phase": "Running", "podIP": "127.0.0.1", "conditions": conditions}
            plane.rest.send("PATCH", f"{path}/{name}-{index}/status", {"status": status})

    _side_by_side(run, plane.rest.call("GET", f"{APPS}/deployments")["items"])


def add_strangers(plane: ControlPlane, count: int) -> None:
    spec = {"containers": [{"name": "web", "image": "web"}]}
    path = f"{CORE}/namespaces/{NAMESPACE}/pods"
    _side_by_side(
        lambda index: plane.rest.send("POST", path, {"metadata": {"name": f"web-{index}"}, "spec": spec}), range(count)
    )
