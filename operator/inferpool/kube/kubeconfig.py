"""Finds the kubeconfig context that kubectl would use.

The client's own merging crashes on an empty file, takes the current context from the last file where kubectl takes it
from the first, and quotes whole entries in its errors, tokens included. So the files are merged here, and handed to two
classes of `config.kube_config` that the client's `config` package does not export.
"""

import os
from pathlib import Path
from typing import Any

import msgspec
import yaml
from kubernetes.aio.config import ConfigException
from kubernetes.aio.config.kube_config import ConfigNode, KubeConfigLoader

_DEFAULT_FILE = "~/.kube/config"


class _Context(msgspec.Struct):
    name: str
    context: dict[str, Any] | None = None


class _Cluster(msgspec.Struct):
    name: str
    cluster: dict[str, Any] | None = None


class _User(msgspec.Struct):
    name: str
    user: dict[str, Any] | None = None


class _Kubeconfig(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Context] | None = None
    clusters: list[_Cluster] | None = None
    users: list[_User] | None = None


def loader(context: str | None) -> KubeConfigLoader:
    """For `context`, or else the current one. Raises `ConfigException` or `OSError` if there is no such context."""
    listed = os.environ.get("KUBECONFIG") or _DEFAULT_FILE
    paths = [Path(name).expanduser() for name in listed.split(os.pathsep) if name]
    files = {path: _read(path) for path in paths if path.exists()}
    if not files:
        raise ConfigException(f"{listed} does not exist")
    merged = {section: _entries(files, section) for section in ("contexts", "clusters", "users")}
    if not merged["contexts"]:
        raise ConfigException(f"{listed} has no context")
    context = context or next((file.current_context for file in files.values() if file.current_context), None)
    if context not in merged["contexts"]:
        problem = f"no context named {context}" if context else "no current context"
        raise ConfigException(f"{listed} has {problem}; its contexts are {', '.join(merged['contexts'])}")
    sections = {section: list(entries.values()) for section, entries in merged.items()}
    # Without a base path, a relative path is taken from the folder of the entry's own file.
    return KubeConfigLoader(ConfigNode(listed, sections), active_context=context, config_base_path=None)


def _read(path: Path) -> _Kubeconfig:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _Kubeconfig)
    except yaml.YAMLError:  # Its message quotes the line, which may hold a secret.
        raise ConfigException(f"{path} is not YAML") from None
    except msgspec.ValidationError as error:
        raise ConfigException(f"{path}: {error}") from None


def _entries(files: dict[Path, _Kubeconfig], section: str) -> dict[str, ConfigNode]:
    """A section's entries by name. The first of a name wins."""
    entries: dict[str, ConfigNode] = {}
    for path, file in files.items():
        for entry in getattr(file, section) or ():
            node = ConfigNode(f"{path}/{section}/{entry.name}", msgspec.structs.asdict(entry), str(path))
            entries.setdefault(entry.name, node)
    return entries
