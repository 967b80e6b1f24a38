"""The product of a node's GPUs costs one small read, and never fails a reconcile."""

import pytest

from inferpool.controller.lookups import Lookups
from inferpool.kube.errors import ApiError

LABEL = "nvidia.com/gpu.product"


class OneNode:
    def __init__(self, status=200):
        self.status, self.selectors = status, []

    async def items(self, kind, namespace, **selectors):
        self.selectors.append(selectors["fieldSelector"])
        if self.status != 200:
            raise ApiError(self.status, "refused")
        yield {"metadata": {"name": "gpu-1", "labels": {LABEL: "L4"}}, "spec": {}}


@pytest.mark.parametrize(("status", "product"), [(200, "L4"), (403, None), (500, None)])
async def test_a_node_is_asked_for_once(status, product, monkeypatch):
    monkeypatch.setattr("inferpool.controller.lookups._FRESH_SECONDS", 0)
    lookups = Lookups(api := OneNode(status), cluster_wide=True)
    assert [await lookups.gpu_product("gpu-1", LABEL) for _ in range(3)] == [product] * 3
    assert api.selectors == ["metadata.name=gpu-1"]


async def test_an_operator_that_is_limited_to_namespaces_does_not_ask():
    assert await Lookups(api := OneNode(), cluster_wide=False).gpu_product("gpu-1", LABEL) is None
    assert api.selectors == []
