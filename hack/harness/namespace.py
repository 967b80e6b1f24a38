"""A client for one namespace of the test cluster."""

import contextlib
import json
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import kube
from harness.processes import output
from harness.rest import CORE, Json, Rest


class NamespaceClient:
    def __init__(self, rest: Rest, namespace: str) -> None:
        self.rest, self.call, self.namespace = rest, rest.call, namespace

    def path(self, root: str, *steps: str) -> str:
        return "/".join([root, "namespaces", self.namespace, *steps])

    def items(self, root: str, plural: str, **query: Any) -> list[Json]:
        return list(self.call("GET", self.path(root, plural), **query)["items"])

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return kube.kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def copy_kubeconfig(self, folder: Path) -> str:
        """Return the path of a kubeconfig in `folder` whose current namespace is this one."""
        copy = str(shutil.copy(kube.kubeconfig(), folder))
        output(["kubectl", f"--kubeconfig={copy}", "config", "set-context", "--current", "--namespace", self.namespace])
        return copy

    def apply(self, *objects: Json) -> None:
        self.kubectl("apply", "--server-side", "--filename=-", stdin="\n".join(map(json.dumps, objects)))

    @contextlib.contextmanager
    def counting_pods(self, selector: str, counts_in: Callable[[Json], bool]) -> Iterator[list[int]]:
        """Follow every change to the selected pods. The list holds the number that counted after each."""
        path, stopping = self.path(CORE, "pods"), threading.Event()
        listed = self.call("GET", path, labelSelector=selector)
        counted = {pod["metadata"]["name"] for pod in listed["items"] if counts_in(pod)}
        counts = [len(counted)]

        def follow(version: str) -> None:
            while not stopping.is_set():
                for event in self.rest.watch(path, version, 2, labelSelector=selector):
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    gone = event["type"] == "DELETED" or not counts_in(event["object"])
                    (counted.discard if gone else counted.add)(metadata["name"])
                    counts.append(len(counted))

        with ThreadPoolExecutor(1) as thread:
            following = thread.submit(follow, listed["metadata"]["resourceVersion"])
            try:
                yield counts
            finally:
                stopping.set()
            following.result()
