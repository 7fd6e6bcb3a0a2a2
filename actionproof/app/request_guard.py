"""Disable the Gradio features that store files or fetch URLs for any caller. The app uses none of them."""

import re
from typing import NoReturn

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from actionproof.app.uploads import MAX_BYTES

_BLOCKED_ROUTES = re.compile(r"/(file[=/]|proxy=|upload|process_recording|run-history|vibe-|custom_component/)")


def _block_unused_routes(app: ASGIApp) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_blocked = scope["type"] == "http" and _BLOCKED_ROUTES.search(scope["path"])
        handler = PlainTextResponse("Not Found", 404) if is_blocked else app
        await handler(scope, receive, send)

    return handle_request


MIDDLEWARE = [
    Middleware(_block_unused_routes),
    Middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BYTES * 3 // 2),  # uploads are base64-encoded
]


def reject_file_inputs(blocks: gr.Blocks) -> None:
    """Make every component reject file inputs, whose URL Gradio would download whatever the input's type."""

    async def reject_file(*_: object) -> NoReturn:
        raise gr.Error("this app takes no files", print_exception=False)

    for block in blocks.blocks.values():
        block.async_move_resource_to_block_cache = reject_file  # type: ignore[method-assign, assignment]
