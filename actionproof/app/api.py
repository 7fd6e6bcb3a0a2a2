"""The `/compare` endpoint, for `gradio_client`."""

from typing import Any

import gradio as gr
from gradio.events import api
from pydantic_core import to_jsonable_python

from actionproof.app.state import AppState
from actionproof.app.tabs import compare as compare_tab
from actionproof.errors import InputError
from actionproof.records import Episode
from actionproof.render import sentences


def add_compare_endpoint(app_state: AppState, concurrency_id: str) -> None:
    """Add the endpoint to the Blocks that are being built."""

    def compare_policies(
        domain: str = "shop",
        fault: str = "phantom",
        seed: int = 0,
        left: str = "state-lora",
        right: str = "ack-lora",
        live: bool = False,
    ) -> dict[str, Any]:
        """Compare two policies in one scenario. Returns `episodes`, `sentence`, `notice` and `nearest`."""
        query = {"domain": domain, "fault": fault, "seed": seed, "left": left, "right": right}
        try:
            selection = compare_tab.parse_selection(app_state, {name: str(value) for name, value in query.items()})
        except InputError as error:
            raise gr.Error(str(error), print_exception=False) from error
        if live:
            *_, view = compare_tab.stream_live_views(app_state, selection)
        else:
            view = compare_tab.get_recorded_view(app_state, selection)
        episodes = [episode for episode in view.episodes if isinstance(episode, Episode)]
        return {
            "sentence": "".join(span.text for span in sentences.build_sentence(episodes)) if episodes else "",
            "notice": view.notice,
            "nearest": compare_tab.serialize_selection(view.nearest) if view.nearest else None,
            "episodes": to_jsonable_python(episodes),
        }

    api(compare_policies, api_name="compare", concurrency_id=concurrency_id)
