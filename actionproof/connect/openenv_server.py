"""Serve any OpenEnv environment. Each WebSocket connection to `/ws` gets its own instance."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from openenv.core.env_server import Action, ConcurrencyConfig, Environment, HTTPEnvServer, Observation

from actionproof.connect.http_server import ServerConfig, serve_app
from actionproof.errors import InputError

API_VERSION = "1.0.0"  # of OpenEnv's HTTP interface; `openenv validate` reads it


def serve_environment(
    environment_factory: Callable[[], Environment[Any, Any, Any]],
    action_type: type[Action],
    observation_type: type[Observation],
    server_config: ServerConfig,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve an environment until interrupted.

    Args:
        environment_factory: Creates one environment, which must set `SUPPORTS_CONCURRENT_SESSIONS`.
        action_type: The model of a step's input.
        observation_type: The model of a step's output.
        server_config: The address and the session limits.
        on_ready: Called with the URL once clients can connect.

    Raises:
        InputError: If the address cannot be bound.
    """
    serve_app(build_app(environment_factory, action_type, observation_type, server_config), server_config, on_ready)


def build_app(
    environment_factory: Callable[[], Environment[Any, Any, Any]],
    action_type: type[Action],
    observation_type: type[Observation],
    server_config: ServerConfig,
) -> FastAPI:
    """Return the app that `serve_environment` serves for the same arguments. `InputError` becomes HTTP 400."""
    app = FastAPI(
        title="OpenEnv Environment HTTP API",
        version=API_VERSION,
        docs_url=None,  # these two pages load scripts from other sites
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={InputError: _make_error_response},
    )
    limits = ConcurrencyConfig(
        max_concurrent_envs=server_config.max_sessions, session_timeout=server_config.idle_timeout_seconds
    )
    environment_name = environment_factory().get_metadata().name
    server = HTTPEnvServer(
        environment_factory, action_type, observation_type, concurrency_config=limits, env_name=environment_name
    )
    server.register_routes(app)
    return app


async def _make_error_response(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)
