"""The app as a program reaches it: addresses, the API, its limits, and many visitors at once."""

import base64
import gc
import html
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest
from gradio import processing_utils
from gradio_client import Client
from gradio_client.exceptions import AppError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.app import uploads
from actionproof.app.query import build_url
from actionproof.app.server import render_page
from actionproof.app.tabs import TABS
from actionproof.app.tabs.playground import get_hidden_fault
from actionproof.cli import run_cli
from actionproof.episodes.files import serialize_json
from actionproof.loading import get_data_path


def make_client(url):
    return Client(url, verbose=False, analytics_enabled=False)


def call_server(url, function, data):
    """Call the server as the page does."""
    body = {"component_id": httpx.get(f"{url}config").json()["components"][0]["id"], "session_hash": "visitor"}
    return httpx.post(f"{url}gradio_api/component_server", json=body | {"fn_name": function, "data": data}, timeout=60)


def test_compare_api_returns_recordings_or_live_episodes(url, live_app_state):
    recorded = make_client(url).predict("bank", "partial", 1, api_name="/compare")
    live = make_client(url).predict("bank", "partial", 1, live=True, api_name="/compare")
    assert [episode["source"]["mode"] for episode in recorded["episodes"] + live["episodes"]] == ["recorded"] * 2 + [
        "live"
    ] * 2
    assert [episode["steps"] for episode in recorded["episodes"]] == [episode["steps"] for episode in live["episodes"]]
    assert "said “done” when it was not" in live["sentence"]


def test_compare_api_explains_missing_model(url):
    result = make_client(url).predict(live=True, api_name="/compare")
    assert "needs torch" in result["notice"]
    assert [episode["source"]["mode"] for episode in result["episodes"]] == ["recorded"] * 2


def test_compare_api_plays_scripts_without_model(url):
    result = make_client(url).predict("deploy", "conflict+stale", 99, "careful", "idle", api_name="/compare")
    assert [episode["verdict"]["outcome"] for episode in result["episodes"]] == ["success", "false_success"]


@pytest.mark.parametrize("name", ["domain", "left", "right"])
def test_app_rejects_file_and_model_names(url, live_app_state, tmp_path, name):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    visitor = make_client(url)
    for value in (f"{tmp_path}/mine.py:x", f"hf:{tmp_path}", "openai:model"):
        with pytest.raises(AppError, match="choose from"):
            visitor.predict(**{name: value}, live=True, api_name="/compare")
        for tab in ("compare", "prove"):
            assert "choose from" in render_page(live_app_state, build_url(tab=tab, policy=value, **{name: value})).html
    assert not (tmp_path / "ran").exists()


def test_request_guard_blocks_file_downloads_and_uploads(url, monkeypatch):
    fetched, own_url = [], f"{url}config"

    async def record_download(request_url, *_, **__):
        fetched.append(request_url)

    monkeypatch.setattr(processing_utils, "async_ssrf_protected_download", record_download)
    file = {"path": own_url, "meta": {"_type": "gradio.FileData"}}
    event = httpx.post(f"{url}gradio_api/call/compare", json={"data": [file, "none", 0, "idle", "idle", False]}).json()
    assert "takes no files" in httpx.get(f"{url}gradio_api/call/compare/{event['event_id']}").text
    assert not fetched
    for route in (f"file={own_url}", f"proxy={own_url}"):
        assert httpx.get(f"{url}gradio_api/{route}").text == "Not Found"
    assert httpx.post(f"{url}gradio_api/upload", files={"files": b"x"}).status_code == 404


@pytest.mark.parametrize("query", ["most=3", "ask=reward&cost=-1", "ask=reward&goal.done=nan", "ask=reward&faulty=100"])
def test_prove_tab_rejects_out_of_range_parameters(app_state, query):
    assert "number from" in render_page(app_state, f"tab=prove&{query}").html


def test_server_enforces_upload_size_limit(url):
    assert (
        "over 32 MiB"
        in call_server(url, "store_upload", base64.b64encode(bytes(uploads.MAX_BYTES + 1)).decode()).json()["error"]
    )
    assert call_server(url, "store_upload", "A" * 2 * uploads.MAX_BYTES).status_code == 413


def test_upload_store_reads_utf16_and_expires(recordings):
    store, episode = uploads.UploadStore(ttl_seconds=0.5), recordings.episodes[0]
    name = store.add_upload(serialize_json([episode], indent=2).encode("utf-16"))
    assert (store.get_episodes(name), store.remove_expired()) == ([episode], 1)
    time.sleep(0.6)
    assert store.remove_expired() == 0
    with pytest.raises(ap.InputError, match="kept for"):
        store.get_episodes(name)


@pytest.mark.parametrize("name", ["judges/nli", "environments/example-sums"])
def test_upload_store_detects_report_in_any_key_order(app_state, name):
    report = json.loads((get_data_path("assets") / "audits" / f"{name}.json").read_bytes())
    saved = json.dumps(dict(reversed(report.items())), indent=4).replace("\n", "\r\n").encode("utf-16")
    page = render_page(app_state, build_url(**app_state.uploads.get_query(app_state.uploads.add_upload(saved))))
    assert page.query["view"] == name.partition("/")[0] and "Your upload" in page.html


def test_upload_store_suggests_remedy_for_unsupported_file(app_state, recordings):
    episode = recordings.episodes[0]
    long = serialize_json(replace(episode, steps=episode.steps[:1] * (uploads.MAX_STEPS + 1))).encode()
    summary = (app_state.assets / "results" / "test.json").read_bytes()
    for content, advice in {long: "over 2,000 steps; open it with", summary: "upload the episodes.jsonl"}.items():
        with pytest.raises(ap.InputError, match=advice):
            app_state.uploads.add_upload(content)


def test_upload_store_evicts_oldest_within_resource_limits(replays):
    program = f"""
import resource, actionproof as ap
from actionproof.app import uploads
from actionproof.episodes.files import serialize_json
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)), resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
store = uploads.UploadStore()
lines = "".join(serialize_json(e) + "\\n" for e in ap.read_episodes({str(replays)!r})).encode()
report = b'{{"audit": "judges"}}'.ljust(uploads.MAX_BYTES)
assert len(store.get_episodes(store.add_upload(lines * (uploads.MAX_BYTES // len(lines))))) > 10_000
for _ in range(5): store.add_upload(report)
assert store.remove_expired() == 5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_demo_command_reports_port_in_use(url, replays, capsys):
    port = httpx.URL(url).port
    assert run_cli(["demo", "--port", str(port), "--replays", str(replays)]) == 2
    assert f"error: cannot listen on port {port}; choose another" in capsys.readouterr().err


def test_server_isolates_concurrent_visitors(url, live_app_state):
    def simulate_visitor(seed):
        result = make_client(url).predict("shop", "phantom", seed, live=True, api_name="/compare")
        calls = [
            ["restock_product", {"product_id": 100, "quantity": 1000 + seed}],
            ["get_product", {"product_id": 100}],
        ]
        return result, call_server(
            url, "get_page", build_url(tab="playground", game=fault_free_game, calls=json.dumps(calls))
        ).json()["html"]

    fault_free_game = next(game for game in range(1, 999) if get_hidden_fault(game) == "none")
    with ThreadPoolExecutor(20) as visitors:
        for seed, (result, page) in enumerate(visitors.map(simulate_visitor, range(20))):
            assert not result["notice"]
            assert [(episode["scenario"]["seed"], episode["verdict"]["outcome"]) for episode in result["episodes"]] == [
                (seed, "success"),
                (seed, "false_success"),
            ]
            assert f'"moves": ["restocked {1000 + seed}"]' in html.unescape(page)


def test_playground_releases_worlds(app_state):
    def count_worlds():
        gc.collect()
        return sum(isinstance(instance, ap.World) for instance in gc.get_objects())

    before = count_worlds()
    for game in range(1, 20):
        assert (
            "waited"
            in render_page(app_state, build_url(tab="playground", game=game, tool="wait", **{"arg.seconds": 1})).html
        )
    assert count_worlds() <= before


NAMES = "domain fault also seed left right source episode outcome split game"
NAMES += " calls tool form arg.order_id policy ask most cost"
VALUES = ["shop", "none", "phantom@any", "-1", "nan", "1e999", "9" * 5000, "[[", '[["wait",{}]]', "get_order", "finish"]


@settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    st.sampled_from(list(TABS)),
    st.dictionaries(st.sampled_from(NAMES.split()), st.sampled_from(VALUES) | st.text(), max_size=3),
)
def test_render_page_query_is_idempotent(app_state, tab, query):
    page = render_page(app_state, build_url(tab=tab, **query))
    if "cannot be opened" not in page.html:
        assert render_page(app_state, build_url(**page.query)).query == page.query


def test_app_does_not_import_model_libraries(replays):
    program = f"""
import pathlib, sys
from actionproof.app import server
app_state = server.create_app_state(pathlib.Path({str(replays)!r}))
server.build_blocks(app_state)
for tab in server.TABS: server.render_page(app_state, "tab=" + tab)
print(sorted(sys.modules.keys() & {{"torch", "transformers", "scipy"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
