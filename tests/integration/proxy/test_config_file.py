"""A router follows its configuration file while it serves, over real sockets."""

import asyncio
import logging
import socket
import sys

import pytest

from inferpool import router_metrics as names
from inferpool.addresses import Address
from inferpool.fleet.replica import PoolKey
from inferpool.proxy import config_applier, config_parser
from tests.support.edited_config import EditedConfig, model, text_of
from tests.support.scripted_engine import DONE, token, until

TEAM = {"name": "search", "keyFile": "search.keys"}
TEAM_KEY = {"authorization": "Bearer team-key"}


def pool_of(front, name):
    return front.server.router.pools.by_key[PoolKey("", name)]


async def page(front, path):
    async with front.http.get(front.admin_url + path) as response:
        return await response.json()


async def test_the_command_serves_the_models_and_aliases_of_its_file_and_follows_it(engines, router_process, tmp_path):
    a, b = await engines(None, None)
    config = EditedConfig(tmp_path / "router.yaml")
    config.write(model("org/chat", a), model("code", b, pool="ml/code"), aliases={"x": "y", "y": "code"})
    front = config.front = await router_process("--config", str(config.path))

    assert [await front.served_by(model=name) for name in ("org/chat", "code", "x")] == ["a", "b", "b"]
    demands = (await page(front, names.ALL_DEMAND_PATH))["pools"]
    assert {key: demand["arrived"] for key, demand in demands.items()} == {"org/chat": 1, "ml/code": 2}
    for key, demand in demands.items():
        assert await page(front, f"{names.DEMAND_PATH}/{key}") == demand
        assert await front.metric(names.ARRIVED, **{names.POOL_LABEL: key}) == demand["arrived"]

    await config.apply(model("org/chat", b))
    assert await front.served_by(model="org/chat") == "b"
    assert (await front.post(model="code")).status == 404


async def test_a_router_without_models_is_ready_and_takes_one_later(engines, gateway):
    (a,) = await engines(None)
    front = await gateway()
    assert await front.status(front.admin_url + names.READINESS_PATH) == 200
    assert await page(front, names.ALL_DEMAND_PATH) == {"pools": {}}

    await front.config.apply(model("chat", a))
    assert await front.served_by(model="chat") == "a"


async def test_it_follows_the_links_of_a_config_map(engines, router, tmp_path):
    def publish(version, engine):
        (tmp_path / version).mkdir()
        (tmp_path / version / "router.yaml").write_text(text_of(model("chat", engine), teams=[TEAM]))
        (tmp_path / version / "search.keys").write_text("team-key")
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    a, b = await engines(None, None)
    publish("..1", a)
    for name in ("router.yaml", "search.keys"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    front = await router(config_file=tmp_path / "router.yaml")
    assert await front.served_by(model="chat", headers=TEAM_KEY) == "a"

    publish("..2", b)
    await EditedConfig(tmp_path / "router.yaml", front).until_in_force()
    assert await front.served_by(model="chat", headers=TEAM_KEY) == "b"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_text(""), "it is empty"),
        (lambda path: path.write_text("models: [{name: chat"), "line"),
        (lambda path: path.write_text(path.read_text().replace("backends", "backend")), "models[0].backend: unknown"),
        (lambda path: path.write_text(path.read_text().partition("teams")[0]), "cut short"),
    ],
    ids=["deleted", "emptied", "not YAML", "misspelt", "cut before its teams"],
)
async def test_a_bad_edit_is_reported_once_and_changes_nothing(engines, gateway, tmp_path, caplog, spoil, cause):
    (a,) = await engines(None)
    (tmp_path / "search.keys").write_text("team-key")
    front = await gateway(model("chat", a), teams=[TEAM])
    before = await front.config.state()

    spoil(front.config.path)

    assert (await front.config.until_refused(cause))["digest"] == before["digest"]
    assert await front.served_by(model="chat", headers=TEAM_KEY) == "a"
    assert (await front.post(model="chat")).status == 401
    assert await front.metric(names.CONFIG_REFUSED) == 1
    await front.config.apply(model("chat", a), teams=[TEAM])
    assert await front.metric(names.CONFIG_REFUSED) == 0
    assert sum(cause in record.message for record in caplog.records if record.levelno >= logging.WARNING) == 1
    assert await front.metric(names.CONFIG_RELOADS, outcome=names.INVALID) >= 1


async def test_a_large_file_is_parsed_outside_the_router(engines, gateway, monkeypatch):
    (a,) = await engines(None)
    front = await gateway(model("chat", a))
    monkeypatch.setattr(config_parser, "parse", pytest.fail)
    teams = [{"name": f"team-{number}", "keyFile": "missing"} for number in range(300)]

    await front.config.apply(model("chat", a), teams=teams)
    assert len((await front.config.state())["teamsWithoutKeys"]) == 300

    front.config.write(model("chat", a), teams=[*teams, teams[7]])
    await front.config.until_refused("teams[300].name: 'team-7' is already taken by teams[7].name")


async def test_a_queued_request_outlives_a_change_of_its_pools_settings_and_replicas(engines, gateway):
    dead, alive = await engines(None, None)
    dead.stop()
    front = await gateway(model("chat", dead))
    pool, waiting = pool_of(front, "chat"), front.post(model="chat")
    await until(lambda: pool.dispatcher.queued)

    changes = {"otherNames": ["talk"], "queue": {"maxRequests": 7}, "timePerOutputToken": "80ms"}
    await front.config.apply(model("chat", alive, **changes))

    assert await (await waiting).json() == {"engine": "b"}
    assert await front.served_by(model="talk") == "b"
    assert pool_of(front, "chat") is pool
    assert (pool.dispatcher.limits.max_requests, pool.dispatcher.limits.targets.output_token_seconds) == (7, 0.08)


async def test_streams_run_to_their_end_when_their_replica_or_their_pool_is_removed(engines, gateway):
    a, b, c = await engines(*[lambda call: call.begin(token(call.engine.name))] * 2, None)
    front = await gateway(model("moved", a), model("removed", b))
    streams = [await front.post("/v1/completions", model=name, stream=True) for name in ("moved", "removed")]

    await front.config.apply(model("moved", c))

    assert await front.served_by(model="moved") == "c"
    assert (await front.post(model="removed")).status == 404
    for call in (*a.calls, *b.calls):
        call.end(DONE)
    assert [await stream.read() for stream in streams] == [token(name) + DONE for name in "ab"]
    await until(lambda: not (a.connections or b.connections))


async def test_engines_get_their_own_key_only_from_callers_with_a_teams_key(engines, gateway, tmp_path, monkeypatch):
    monkeypatch.setattr(config_applier, "KEY_SECONDS", 0.01)
    (a,) = await engines(None)
    (tmp_path / "search.keys").write_text("team-key")
    chat = model("chat", a, backendKeyFile="engine.key")
    front = await gateway(chat, teams=[TEAM])

    async def key_at_engine(headers):
        await front.served_by(model="chat", headers=headers)
        return a.calls[-1].headers.get("authorization")

    assert await key_at_engine(TEAM_KEY) is None
    for key in ("first", "rotated"):
        (tmp_path / "engine.key").write_text(key)
        await until(lambda: pool_of(front, "chat").backend_key.authorization.endswith(key.encode()))  # noqa: B023
        assert await key_at_engine(TEAM_KEY) == f"Bearer {key}"

    await front.config.apply(chat)
    assert await key_at_engine({}) is None


async def test_a_router_tells_a_peer_on_its_own_host_where_prompts_go(engines, gateway):
    (a,) = await engines(None)
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.setblocking(False)
        front = await gateway(model("chat", a), peers=[Address(*peer.getsockname())])
        heard = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(peer, 2048))
        async with asyncio.timeout(30):
            while not heard.done():
                await front.served_by(model="chat", messages=[{"role": "user", "content": "document " * 500}])
    assert f"{a.host}:{a.port}".encode() in heard.result()


async def test_a_pools_own_router_does_not_import_what_reads_the_file():
    code = "import sys, inferpool.proxy.server; sys.exit(bool({'pydantic', 'yaml'} & sys.modules.keys()))"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", code)).wait() == 0


async def test_a_pools_own_router_follows_its_service_without_the_models_of_the_resources():
    code = "import sys, inferpool.proxy.server, inferpool.proxy.discovery; sys.exit('inferpool.api' in sys.modules)"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", code)).wait() == 0
