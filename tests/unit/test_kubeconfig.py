"""Kubeconfigs are merged as kubectl merges them, and a bad one is named without its secrets."""

import base64
import os

import pytest
import yaml

from inferpool.errors import InputError
from inferpool.kube.api import connect
from inferpool.kube.configuration import default_namespace, load_configuration

SECRET = "tangerine"


def kubeconfig(name, **changes):
    body = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"{name}-team"}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.example"}}],
        "users": [{"name": name, "user": {"token": SECRET}}],
    }
    return yaml.safe_dump(body | {key.replace("_", "-"): value for key, value in changes.items()})


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """Sets KUBECONFIG to files with these texts, each in a folder of its own. None stands for a missing file."""

    def write(*texts):
        paths = [tmp_path / str(number) / "config" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.parent.mkdir()
            if text is not None:
                path.write_text(text)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
        return paths

    return write


@pytest.mark.parametrize(
    "texts",
    [
        [kubeconfig("dev"), kubeconfig("prod")],
        [kubeconfig("prod", current_context=""), kubeconfig("dev")],
        ["", None, "# nothing yet\n", kubeconfig("dev"), ""],
        [kubeconfig("dev"), kubeconfig("dev", clusters=[{"name": "dev", "cluster": {"server": "https://other"}}])],
    ],
    ids=["two current contexts", "a blank one", "empty and missing files", "one name twice"],
)
async def test_the_first_file_that_sets_a_thing_wins(listed, texts):
    listed(*texts)
    assert ((await load_configuration()).host, default_namespace()) == ("https://dev.example", "dev-team")


async def test_a_context_can_be_chosen_where_none_is_current(listed):
    listed(kubeconfig("dev", current_context=None), kubeconfig("prod", current_context=None))
    assert ((await load_configuration("prod")).host, default_namespace("prod")) == ("https://prod.example", "prod-team")


async def test_a_relative_path_starts_at_the_file_that_has_it(listed):
    _, path = listed("", kubeconfig("dev", users=[{"name": "dev", "user": {"tokenFile": "token"}}]))
    path.with_name("token").write_text(SECRET)
    assert (await load_configuration()).api_key["BearerToken"] == f"Bearer {SECRET}"


async def test_a_blank_variable_means_the_file_in_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(kubeconfig("dev"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", "")
    assert (await load_configuration()).host == "https://dev.example"


def with_authority(data):
    cluster = {"server": "https://dev.example", "certificate-authority-data": data}
    return kubeconfig("dev", clusters=[{"name": "dev", "cluster": cluster}])


UNUSABLE = {
    "config does not exist": None,
    "config has no context": "",
    "config is not YAML": f"token: {SECRET}: [",
    "Expected `object`, got `str`": SECRET,
    "missing required field `name`": kubeconfig("dev", users=[{"user": {"token": SECRET}}]),
    "Expected key user in": kubeconfig("dev", users=[{"name": "dev", "token": SECRET}]),
    "no current context; its contexts are dev": kubeconfig("dev", current_context=""),
    "no context named prod; its contexts are dev": kubeconfig("dev", current_context="prod"),
    "Incorrect padding": with_authority("cut"),
    "a certificate or a key cannot be read": with_authority(base64.b64encode(SECRET.encode()).decode()),
}


@pytest.mark.parametrize("cause", UNUSABLE)
async def test_an_unusable_file_is_refused_with_the_cause_and_no_secret(listed, cause):
    listed(UNUSABLE[cause])
    with pytest.raises(InputError, match="no usable kubeconfig") as refusal:
        async with connect():
            pass
    assert cause in str(refusal.value)
    assert SECRET not in str(refusal.value)
