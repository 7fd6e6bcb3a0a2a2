"""`actionproof serve mcp`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from actionproof.cli.common import DomainOption, Json, MaxCallsOption
from actionproof.cli.server_options import (
    FaultsOption,
    HostOption,
    IdleTimeoutOption,
    MaxSessionsOption,
    make_url_printer,
)
from actionproof.connect.http_server import ServerConfig
from actionproof.errors import InputError, make_missing_extra_error
from actionproof.faults.mix import DEFAULT_CONDITIONS, parse_mix


def run_command(
    context: typer.Context,
    out: Annotated[Path, Option(help="The output directory. Servers can share it, and a rerun resumes.")],
    domain: DomainOption = "shop",
    fault: FaultsOption = None,
    episodes: Annotated[int, Option(min=1, max=10**6, help="How many tasks there are.")] = 5 * len(DEFAULT_CONDITIONS),
    seed: Annotated[int, Option(min=0, help="The first task's seed.")] = 0,
    max_calls: MaxCallsOption = None,
    name: Annotated[str, Option(help="What the report calls the agent.")] = "agent",
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Serve streamable HTTP here, not stdio. 0 takes any free port.")
    ] = None,
    host: HostOption = ServerConfig.host,
    idle_seconds: IdleTimeoutOption = ServerConfig.idle_timeout_seconds,
    max_sessions: MaxSessionsOption = ServerConfig.max_sessions,
    json: Json = False,
) -> None:
    """Offer tasks and tools to any MCP client, and grade each episode. `actionproof report` gives the rates."""
    import logging

    try:
        from actionproof.connect import mcp
    except ImportError as error:
        raise make_missing_extra_error("serve mcp", "mcp", error) from error
    from actionproof.connect.scenario_queue import ScenarioQueue, logger
    from actionproof.sweeps.sweep_run import SweepConfig

    def open_scenario_queue() -> ScenarioQueue:
        # The MCP SDK logs a long warning for each unknown method, and newer clients start with one.
        logging.basicConfig(level=logging.ERROR, format="%(message)s")
        logger.setLevel(logging.INFO)
        return ScenarioQueue(domain, SweepConfig(parse_mix(fault), episodes, 1, seed, max_calls), name, out)

    if port is not None:
        scenario_queue = open_scenario_queue()
        server_config = ServerConfig(host, port, idle_seconds, max_sessions)
        mcp.serve_http(scenario_queue, server_config, make_url_printer(context, json))
    elif json or host != ServerConfig.host:
        raise InputError("--host and --json need --port; without it, stdin and stdout carry the protocol")
    else:
        with open(os.dup(sys.stdout.fileno()), "wb") as protocol_output:
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # output of the user's domain must not corrupt MCP
            scenario_queue = open_scenario_queue()
            mcp.serve_stdio(scenario_queue, protocol_output)
    if scenario_queue.fatal_error:
        raise scenario_queue.fatal_error
