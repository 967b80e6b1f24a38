"""Watches a gateway through the API server. One watch serves all its pools, since its routers' pages are large."""

import asyncio
import time
from http import HTTPStatus

import msgspec

from inferpool import router_metrics
from inferpool.advice.live.gateway_survey import GatewaySurvey, SurveyedGatewayRouter
from inferpool.advice.live.pods import ListedPods
from inferpool.advice.live.recording import PAGE_SECONDS, PageError, record
from inferpool.api.gateway import InferenceGateway
from inferpool.kube import kinds
from inferpool.kube.api import Api
from inferpool.kube.errors import ApiError
from inferpool.lifecycle.gateways.snapshot import ConfigReport
from inferpool.lifecycle.pods import Pod
from inferpool.manifests import names
from inferpool.manifests.names import Component, GatewayKey

# A router's page grows with its pools, and is rendered by the thread that serves requests. With 100 pools, this reads
# it every 2 s.
_ROUND_SECONDS_PER_POOL = 0.02


async def survey(api: Api, key: GatewayKey, seconds: float) -> GatewaySurvey:
    namespace, name = key
    pods = ListedPods(api, namespace, f"{names.GATEWAY}={name}", (Component.GATEWAY,))
    before = await _read(api, key)
    await pods.refresh()
    mounted_before = {pod.name: pod.mounted_config for pod in pods.listed}
    pools = (before and before.status.joined_pools) or 0
    histories = await record(pods.pages, seconds, pools * _ROUND_SECONDS_PER_POOL)
    await pods.refresh()
    running = [pod for pod in pods.listed if not pod.terminating]
    configs = await asyncio.gather(*(_config_of(pods, pod) for pod in running))
    routers = [
        SurveyedGatewayRouter(
            pod.name,
            pod.ready,
            histories[pod.name].gateway,
            config,
            pods.cpu_limits[pod.name],
            pod.last_crash,
            wanted_configs=list(filter(None, (mounted_before.get(pod.name), pod.mounted_config))),
        )
        for pod, config in zip(running, configs, strict=True)
    ]
    hidden = f"You may not list pods in the namespace {namespace}, so the routers of the gateway {name} are left out."
    return GatewaySurvey(
        key,
        seconds,
        resource=await _read(api, key) or before,
        routers=routers,
        notes=[hidden] if pods.forbidden else list(pods.unread(histories, "gateway")),
        pods_hidden=pods.forbidden,
        ended_at=time.time(),
    )


async def _read(api: Api, key: GatewayKey) -> InferenceGateway | None:
    """A pool's users often have no right to read its gateway."""
    try:
        item = await api.get(kinds.GATEWAY, *key)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None
    return InferenceGateway.parse(item, stored=True) if item else None


async def _config_of(pods: ListedPods, pod: Pod) -> ConfigReport | None:
    """None if it cannot be read. Its metrics come the same way, and their note says why."""
    if not (pod.ip and pod.metrics_port):
        return None
    try:
        async with asyncio.timeout(PAGE_SECONDS):
            return msgspec.json.decode(await pods.fetch(pod, router_metrics.CONFIG_PATH), type=ConfigReport)
    except (PageError, TimeoutError, msgspec.DecodeError):
        return None
