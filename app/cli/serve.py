"""`muster serve` and `muster demo`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.base.extras import require_server
from app.cli.output import report_error, say
from app.errors import MusterError

if TYPE_CHECKING:
    from app.services.container import Services

Host = Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(help="The port to listen on. [default: 8470]")]
DataDir = Annotated[Path | None, typer.Option(help="Where the store and its files live. [default: ~/.muster]")]
Workers = Annotated[int | None, typer.Option(help="Local numpy workers. [default: 1]")]


def serve(host: Host = None, port: Port = None, data_dir: DataDir = None, workers: Workers = None) -> None:
    """Migrate the store and serve."""
    _serve(_announce, host=host, port=port, data_dir=data_dir, workers=workers)


def demo(host: Host = None, port: Port = None, data_dir: DataDir = None, workers: Workers = None) -> None:
    """Serve with an example fleet, and place and run an example."""
    _serve(_show_example, "warning", host=host, port=port, data_dir=data_dir, workers=workers)


def _serve(on_ready: Callable[["Services"], None], log_level: str | None = None, **flags: Any) -> None:
    require_server()
    from app import server
    from app.base import logs
    from app.settings import Settings

    settings = Settings.load(**flags)
    logs.configure(log_level or settings.log_level)
    server.serve(settings, on_ready)


def _announce(services: "Services") -> None:
    settings = services.settings
    say(f"Muster is ready at {settings.local_url}", "bold")
    if not settings.admin_token and settings.token_file.exists():
        say(f"Its admin token is in {settings.token_file}. Stop it with Ctrl-C.")


def _show_example(services: "Services") -> None:
    from app import demo
    from app.cli.plans import print_placement, print_run
    from app.client import Client, outputs_of

    settings = services.settings
    try:
        token = settings.admin_token.get_secret_value() if settings.admin_token else settings.token_file.read_text()
        with Client(settings.local_url, token) as client:
            client.register_many(demo.fleet())
            client.add_model(demo.MODEL, json.dumps(demo.graph()).encode())
            placement = client.run(demo.inputs(), model=demo.MODEL, selector=demo.SELECTOR)
        assert placement.run is not None
        say(f"Placing '{demo.MODEL}' on an example fleet, whose figures are made up.")
        say()
        print_placement(placement)
        print_run(placement.run)
        print("", demo.picture(outputs_of(placement.run)["iterations"]), "", sep="\n", flush=True)
        link = f"{settings.local_url}/sign-in?code={services.sessions.open(token, one_time=True)}"
        say(f"Open the dashboard (the link works once): {link}", "bold")
        say(f"Remove the examples later with: muster devices remove --selector {demo.SELECTOR}")
    except MusterError as error:
        report_error(error)
    except OSError:
        say("The example needs MUSTER_ADMIN_TOKEN, as this store's admin token is not in the data folder.", stderr=True)
    _announce(services)
