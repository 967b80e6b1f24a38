"""A live Deployment moves to a pool with no failed request. bash runs the commands of docs/moving-over.md."""

import os

import pytest
import yaml

from harness import images, kube
from harness.documents import merged, sim
from harness.pool import SERVED_NAME, Pool, is_healthy, is_ready, names, running_requests
from harness.processes import output, wait_until
from harness.rest import CORE
from tests.support.manual import DOCS, code_blocks

REPLICAS = 3
# Each stream lasts about 4 s, so that some are open at every step.
LOAD = {"at_least": 1, "streams": 6, "output_tokens": 500}
# These readings, a second apart, outlast a stream. Every user has then connected again.
IDLE_READINGS = 7


class LiveDeployment:
    """A Deployment of vLLM with a Service and an autoscaler, and the terminal of the person who moves it."""

    def __init__(self, tenant, folder, port):
        self.tenant, self.folder, self.port = tenant, folder, port
        self.environment = os.environ | {"KUBECONFIG": tenant.copy_kubeconfig(folder)}
        tenant.apply(self._deployment(), self._service())
        self.run(f"kubectl autoscale deployment chat --min={REPLICAS} --max={REPLICAS + 1}")
        self.run("kubectl rollout status deployment/chat --timeout=150s")
        self.url = kube.url(tenant.call("GET", tenant.path(CORE, "services", "chat"))["spec"]["clusterIP"])
        wait_until(lambda: is_healthy(self.url), "the old Service to answer")

    def run(self, script):
        output(["bash", "-euo", "pipefail", "-c", script], env=self.environment, cwd=self.folder)

    def imported(self, **spec):
        """Import the Deployment, make these changes to its pool, and save that as `pools.yaml`."""
        self.run(commands_with("| inferpool import -"))
        file = self.folder / "pools.yaml"
        document = merged(yaml.safe_load(file.read_text()), {"spec": spec})
        file.write_text(yaml.safe_dump(document))
        return Pool(self.tenant, "chat-pool", document)

    def pods(self):
        return self.tenant.items(CORE, "pods", labelSelector="app=chat")

    def wait_until_idle(self, pod):
        """A pod that has left the Service can still get a request, so it must stay idle for a while."""
        running = []

        def stays_idle():
            running.append(running_requests(pod, self.port))
            return running[-IDLE_READINGS:] == [0] * IDLE_READINGS

        wait_until(stays_idle, f"{pod['metadata']['name']} to stay idle", interval=1)

    def _deployment(self):
        container = {
            "name": "vllm",
            "image": images.ENGINE,
            "command": ["vllm", "serve", "org/model", "--served-model-name", SERVED_NAME, "--port", str(self.port)],
            "env": sim(),
            "ports": [{"name": "http", "containerPort": self.port}],
            "resources": {"limits": {self.tenant.resource: 1}},
            "readinessProbe": {"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 1},
        }
        template = {"metadata": {"labels": {"app": "chat"}}, "spec": {"containers": [container]}}
        spec = {"replicas": REPLICAS, "selector": {"matchLabels": {"app": "chat"}}, "template": template}
        return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "chat"}, "spec": spec}

    def _service(self):
        spec = {"selector": {"app": "chat"}, "ports": [{"port": 8000, "targetPort": self.port}]}
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "chat"}, "spec": spec}


def commands_with(text):
    """The one block of commands on the page that holds this text."""
    blocks = code_blocks((DOCS / "moving-over.md").read_text())
    (block,) = (content for language, content in blocks if language == "sh" and text in content)
    return block


POINT_AT_ROUTERS = commands_with("/spec/ports/0/targetPort")


def test_with_spare_gpus_the_service_moves_at_once(tenant, tmp_path):
    tenant.set_gpus(2 * REPLICAS)
    old = LiveDeployment(tenant, tmp_path, port=9000)
    pool = old.imported(scaling={"minReplicas": REPLICAS})
    with pool.streaming(url=old.url, **LOAD):
        old.run(commands_with("kubectl wait --for=condition=Ready ipool/chat-pool"))
        assert pool.reachable().chat().status_code == 200
        old.run(POINT_AT_ROUTERS)
        for pod in old.pods():
            old.wait_until_idle(pod)
        old.run("kubectl delete hpa/chat deployment/chat")
        pool.wait(lambda: not old.pods(), "the old pods to go")
    pool.ready(REPLICAS)


@pytest.mark.long
def test_with_no_spare_gpu_it_moves_one_replica_at_a_time(tenant, tmp_path):
    tenant.set_gpus(REPLICAS)
    old = LiveDeployment(tenant, tmp_path, port=8000)
    pool = old.imported()
    with pool.streaming(url=old.url, **LOAD):
        old.run("kubectl delete hpa/chat")
        old.run(commands_with("kubectl label pods -l app=chat"))
        for moved, pod in enumerate(old.pods(), start=1):
            name = pod["metadata"]["name"]
            leave_service, _, remove = commands_with("kubectl label pod POD").replace("POD", name).partition("\n")
            old.run(leave_service)
            old.wait_until_idle(pod)
            old.run(remove.replace("--replicas=2", f"--replicas={REPLICAS - moved}"))
            pool.change(replicas=moved, router={"replicas": moved})
            pool.ready(moved)
            assert name not in names(filter(is_ready, old.pods()))
            old.run(commands_with("inferpool.dev/component=router serves=chat"))
        old.run(POINT_AT_ROUTERS)
    assert not old.pods()
