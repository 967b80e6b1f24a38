"""Which cluster to talk to, and as whom.

A pool's routers import this, so it must not import the resources' models: building them takes about 4 MB.
"""

import binascii
import os
from pathlib import Path
from urllib.request import getproxies

from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration

from inferpool.errors import InputError
from inferpool.kube import kubeconfig

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


async def load_configuration(context: str | None = None) -> Configuration:
    """The pod's service account, or else the kubeconfig that kubectl would use."""
    configuration = Configuration()
    # Python 3.13 requires certificate extensions that older clusters' CAs lack. The chain is still verified.
    configuration.disable_strict_ssl_verification = True
    configuration.client_session_kwargs = {"trust_env": has_proxy_variables()}
    try:
        if _uses_service_account(context):
            config.load_incluster_config(configuration)
        else:
            await kubeconfig.loader(context).load_and_set(configuration)
    except (config.ConfigException, OSError, binascii.Error) as error:
        raise unusable_kubeconfig(str(error).strip()) from None
    return configuration


def unusable_kubeconfig(cause: str) -> InputError:
    return InputError(f"no usable kubeconfig ({cause}); set KUBECONFIG or --context")


def default_namespace(context: str | None = None) -> str:
    """The namespace that kubectl would use. Call `load_configuration` first, since that reports a bad kubeconfig."""
    if _uses_service_account(context):
        return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"
    return str(kubeconfig.loader(context).current_context["context"].get("namespace") or "default")


def has_proxy_variables() -> bool:
    """Whether to set `trust_env`, which makes aiohttp look up proxies for each request at a quarter of our CPU time."""
    return bool(getproxies().keys() & {"http", "https"})


def _uses_service_account(context: str | None) -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ and context is None
