"""`actionproof serve openenv`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from actionproof.cli.common import Json, MaxCallsOption
from actionproof.cli.server_options import (
    FaultsOption,
    HostOption,
    IdleTimeoutOption,
    MaxSessionsOption,
    PortOption,
    make_url_printer,
)
from actionproof.connect.http_server import ServerConfig
from actionproof.errors import InputError, make_missing_extra_error


def run_command(
    context: typer.Context,
    env: Annotated[Literal["world", "model-audit"], Option(help="Act with tools, or review outputs.")] = "world",
    tasks: Annotated[Path | None, Option(help="Your own tasks, for model-audit.")] = None,
    domain: Annotated[
        list[str] | None, Option(help="A built-in domain, domain.yaml or file.py:name. Repeatable.  [default: shop]")
    ] = None,
    fault: FaultsOption = None,
    reward: Annotated[str, Option(help="state, ack, or file.py:name.")] = "state",
    max_calls: MaxCallsOption = None,
    host: HostOption = ServerConfig.host,
    port: PortOption = ServerConfig.port,
    idle_seconds: IdleTimeoutOption = ServerConfig.idle_timeout_seconds,
    max_sessions: MaxSessionsOption = ServerConfig.max_sessions,
    json: Json = False,
) -> None:
    """Serve an OpenEnv environment, until interrupted."""
    # OpenEnv imports Gradio if it can, for a page that is not served. That import would dominate start-up time.
    is_gradio_blocked = sys.modules.setdefault("gradio", None) is None  # type: ignore[arg-type]
    try:
        from actionproof.connect import openenv
    except ImportError as error:
        raise make_missing_extra_error("serve openenv", "openenv", error) from error
    finally:
        if is_gradio_blocked:
            del sys.modules["gradio"]

    server_config = ServerConfig(host, port, idle_seconds, max_sessions)
    on_ready = make_url_printer(context, json)
    if env == "model-audit":
        from actionproof.audit.outputs import dataset, environment

        if domain or fault or (reward, max_calls) != ("state", None):
            raise InputError("--env model-audit takes no --domain, --fault, --reward or --max-calls")
        return environment.serve_model_audit(dataset.TaskDataset(tasks), server_config, on_ready)
    if tasks:
        raise InputError("--tasks needs --env model-audit")
    openenv.serve_world(
        openenv.EnvironmentConfig(domain or ["shop"], fault, reward, max_calls), server_config, on_ready
    )
