"""`inferpool status`."""

import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from inferpool.cli.options import GatewayName, KubeContext, Namespace
from inferpool.errors import InputError, printable

if TYPE_CHECKING:
    from inferpool.advice.live.scope import NamespaceScope, Overview

app = typer.Typer()

# Long enough for a rate of tokens.
_LOOK_SECONDS = 1.5
_PAUSE_SECONDS = 1.0


@app.command("status")
def status(
    pool: Annotated[
        str | None, typer.Argument(metavar="[POOL]", help="Default: all pools and gateways in the namespace.")
    ] = None,
    gateway: GatewayName = None,
    namespace: Namespace = None,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Show every namespace.")] = False,
    context: KubeContext = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Go on showing it until interrupted.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with --watch, one line each time.")] = False,
) -> None:
    """Show each replica's load, why the count is what it is, the latest decisions, the gateways and the budgets."""
    import asyncio

    from inferpool.advice.live import scope
    from inferpool.cli import output
    from inferpool.cli.views.overview import view

    if pool and gateway:
        raise InputError("give either a pool or --gateway, or neither to see them all")
    if everywhere and (pool or gateway or namespace):
        raise InputError("-A shows everything, so it goes with no name and no -n")

    async def run() -> None:
        async with scope.enter(context, namespace, everywhere=everywhere) as place:
            look, figures = partial(_look, place, pool, gateway), partial(_figures, pool, gateway)
            if watch and as_json:
                async for overview in _looks(look):
                    print(json.dumps(figures(overview)), flush=True)
            elif watch:
                await _watch(look, str(place))
            elif as_json:
                output.print_json(figures(await look()))
            else:
                output.console().print(view(await look(), str(place)))

    asyncio.run(run())


async def _look(place: "NamespaceScope", pool: str | None, gateway: str | None) -> "Overview":
    if gateway:
        return await place.watch(_LOOK_SECONDS, [], [await place.gateway(gateway)])
    return await (place.watch(_LOOK_SECONDS, await place.pools(pool)) if pool else place.overview(_LOOK_SECONDS))


async def _watch(look: Callable[[], Awaitable["Overview"]], where: str) -> None:
    """A terminal is redrawn in place, and a pipe gets one report after another."""
    from rich.live import Live

    from inferpool.cli import output
    from inferpool.cli.views.overview import view

    console = output.console()
    if console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            async for overview in _looks(look):
                live.update(view(overview, where), refresh=True)
    else:
        async for overview in _looks(look):
            console.print(view(overview, where), "")


async def _looks(look: Callable[[], Awaitable["Overview"]]) -> AsyncIterator["Overview"]:
    """After the first, they go on through an outage of the API server."""
    import asyncio

    from inferpool.kube.errors import ApiError

    yield await look()
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        try:
            yield await look()
        except ApiError as error:
            if 0 < error.status < 500:
                raise
            print(f"inferpool: {printable(str(error))}; trying again", file=sys.stderr)


def _figures(pool: str | None, gateway: str | None, overview: "Overview") -> object:
    """An object that was asked for by name is printed alone."""
    from inferpool.advice.status import overview_figures

    by_kind = overview_figures(overview)
    named = by_kind["pools"] if pool else by_kind["gateways"] if gateway else None
    return named[0] if named else by_kind
