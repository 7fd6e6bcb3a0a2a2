"""The Gradio app. page.js calls `get_page` for each query string, and a live run streams through the queue."""

import base64
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from actionproof.app import api, live, request_guard, tabs, uploads
from actionproof.app.log_uploads import parse_log_upload
from actionproof.app.pages import Page, render_template
from actionproof.app.query import build_url, get_choice, parse_query
from actionproof.app.recordings import Recordings
from actionproof.app.state import AppState, Runner
from actionproof.app.tabs import TABS, compare
from actionproof.errors import InputError
from actionproof.loading import get_data_path

MAX_CONCURRENT_RUNS = 8  # further runs wait in the queue
MAX_QUEUE_SIZE = 100


def render_page(app_state: AppState, query_string: object) -> Page:
    """Render the tab that `query_string` names, or an error page if a parameter is invalid."""
    app_state.uploads.remove_expired()
    tab = "compare"
    try:
        query = parse_query(query_string)
        tab = get_choice(query, "tab", TABS)
        page: Page = importlib.import_module(f"{tabs.__name__}.{tab}").render_tab(app_state, query)
        return page
    except InputError as error:
        return Page(render_template("error.html", error=error, tab=tab), {"tab": tab})


def build_blocks(app_state: AppState) -> gr.Blocks:
    """Build the app: one HTML component that page.js drives, and the `/compare` endpoint."""

    def get_page(query_string: object = "") -> dict[str, str]:
        page = render_page(app_state, query_string)
        return {"html": page.html, "url": build_url(**page.query)}

    def store_upload(base64_content: object = "") -> dict[str, str]:
        try:
            upload_id = app_state.uploads.add_upload(base64.b64decode(str(base64_content)))
        except (InputError, ValueError) as error:
            return {"error": str(error)}
        return {"url": build_url(**app_state.uploads.get_query(upload_id))}

    def store_log_upload(base64_content: object = "") -> dict[str, str]:
        try:
            upload_id = app_state.uploads.add_upload(base64.b64decode(str(base64_content)), parse_log_upload)
        except (InputError, ValueError) as error:
            return {"error": str(error)}
        return {"url": build_url(tab="audits", view="traces", source=upload_id)}

    def stream_live_run(event: gr.EventData) -> Iterator[dict[str, Any]]:
        try:
            selection = compare.parse_selection(app_state, parse_query(getattr(event, "query_string", "")))
        except InputError as error:
            raise gr.Error("this address cannot be run", print_exception=False) from error
        request_id = str(getattr(event, "request_id", ""))
        for comparison_view in compare.stream_live_views(app_state, selection):
            yield {"request_id": request_id, "html": compare.render_view(comparison_view)}

    blocks = gr.Blocks(title="ActionProof", analytics_enabled=False, fill_width=True)
    with blocks:
        component = gr.HTML(
            html_template=render_template("shell.html", tabs=TABS, max_bytes=uploads.MAX_BYTES),
            js_on_load=Path(__file__).with_name("page.js").read_text(encoding="utf-8"),
            server_functions=[get_page, store_upload, store_log_upload],
            apply_default_css=False,
        )
        run_event = component.submit(
            stream_live_run,
            outputs=component,
            show_progress="hidden",
            trigger_mode="multiple",
            concurrency_id="live",
            api_visibility="private",
        )
        run_event.then(None, js="() => document.dispatchEvent(new Event('ap-run-finished'))", api_visibility="private")
        component.stop(None, cancels=run_event, api_visibility="private")
        api.add_compare_endpoint(app_state, concurrency_id="live")
    request_guard.reject_file_inputs(blocks)
    blocks.queue(max_size=MAX_QUEUE_SIZE, default_concurrency_limit=MAX_CONCURRENT_RUNS, api_open=False)
    return blocks


def create_app_state(replay_directory: Path | None = None, runner: Runner = live.stream_comparison) -> AppState:
    """Load the app's data. The model's libraries are not imported until the first live run.

    Args:
        replay_directory: The recordings, by default the shipped ones.
        runner: Plays live runs. It is used only if the model's libraries are installed.
    """
    offline_reason = live.get_offline_reason()
    return AppState(Recordings(replay_directory), None if offline_reason else runner, offline_reason)


def launch_app(app_state: AppState, port: int | None = None) -> gr.Blocks:
    """Start serving in the background, on loopback unless GRADIO_SERVER_NAME is set, as it is on a Space.

    Args:
        app_state: The app's data.
        port: The port, by default Gradio's choice.

    Returns:
        The running app.

    Raises:
        InputError: The port is unavailable.
    """
    # Gradio bundles these fonts, but its files of other weights hold only a few letters.
    sans, mono = (gr.themes.LocalFont(f"IBM Plex {name}", weights=(400, 700)) for name in ("Sans", "Mono"))
    theme = gr.themes.Base(font=[sans], font_mono=[mono]).set(
        body_background_fill="#f7f6f2", body_background_fill_dark="#101216"
    )
    blocks = build_blocks(app_state)
    try:
        blocks.launch(
            server_port=port,
            prevent_thread_lock=True,
            quiet=True,
            theme=theme,
            css_paths=get_data_path("theme.css"),
            footer_links=[],
            app_kwargs={"middleware": request_guard.MIDDLEWARE},
            state_session_capacity=1000,
            enable_monitoring=False,
            run_history=False,
            ssr_mode=False,
            mcp_server=False,
        )
    except OSError as error:
        port = port or int(os.environ.get("GRADIO_SERVER_PORT", 7860))
        raise InputError(f"cannot listen on port {port}; choose another with `actionproof demo --port`") from error
    print(f"The app is at {blocks.local_url} until interrupted.", file=sys.stderr)
    return blocks
