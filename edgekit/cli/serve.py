import os
import socket
from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import Command, bundle_argument, print_json, printable
from edgekit.cli.loading import load_with, loading_options
from edgekit.errors import InputError

_QUEUE = "How many requests may wait while one runs."


@click.command(cls=Command, context_settings={"show_default": True})
@bundle_argument
@click.option("--host", default="127.0.0.1", help="The address to listen on. Others need a key.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), help="The port to listen on.")
@click.option(
    "--api-key",
    envvar="EDGEKIT_API_KEY",
    show_envvar=True,
    help="Clients must send it. Prefer the variable.",
)
@click.option("--queue", default=16, type=click.IntRange(0, 1024), help=_QUEUE)
@loading_options
def serve(
    bundle: Path, host: str, port: int, api_key: str | None, as_json: bool, **options: Any
) -> None:
    """Answer OpenAI's chat completions over HTTP."""
    import uvicorn

    from edgekit.common.host import is_loopback
    from edgekit.loading import open_to_run
    from edgekit.serve.app import application

    if not (api_key or is_loopback(host)):
        raise InputError(
            f"Other machines can reach {host or 'every address'}, so it needs a key. "
            "Set EDGEKIT_API_KEY, or give --api-key."
        )
    opened = open_to_run(bundle, options["allow_fallback"])
    if not opened.decoder.text.chat_template:
        raise InputError(f"{bundle} has no chat template, so it cannot answer messages.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InputError(f"Cannot listen on {host} at --port {port}: {cause}.") from error
    with listener:
        name = opened.folder.resolve().name
        app = application(load_with(opened, options), name, api_key, options["queue"])
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
        if as_json:
            print_json({"url": url, "model": name})
        else:
            click.echo(printable(f"Serving {name} at {url}. Ctrl-C stops."))
        config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1, lifespan="off")
        uvicorn.Server(config).run([listener])
