import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import actionproof as ap
from actionproof.app import live, server
from actionproof.app.recordings import Recordings
from actionproof.app.state import AppState
from actionproof.app.tabs import playground
from actionproof.episodes.files import serialize_json
from actionproof.sweeps.summary import summarise_episodes
from tests.app import support


@pytest.fixture(scope="session")
def replays(tmp_path_factory):
    return support.record_replays(tmp_path_factory.mktemp("replays"))


@pytest.fixture(scope="session")
def assets(tmp_path_factory, replays):
    directory, episodes = tmp_path_factory.mktemp("assets"), list(ap.read_episodes(replays / "bank.json"))
    best = {"value": 0.71, "success": 0.8, "false_success": 0.0}
    curve = [{"update": update, "success": update / 20, "false_success": 0.1} for update in (5, 10)]
    files = {
        "results/test.json": json.dumps(summarise_episodes(episodes)),
        "results/test.jsonl": "\n".join(map(serialize_json, episodes)),
        "results/solver.json": json.dumps({"state": best, "ack": best}),
        "state-lora/training.json": json.dumps({"curve": curve}),
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="session")
def recordings(replays):
    return Recordings(replays)


@pytest.fixture(scope="session")
def running_app(recordings, assets):
    app_state = AppState(recordings, assets=assets)
    blocks = server.launch_app(app_state, support.find_free_port())
    yield app_state, blocks.local_url
    blocks.close()


@pytest.fixture
def app_state(running_app):
    """The running app's data. No model can run, unless a test says so."""
    running_app[0].runner, running_app[0].offline_reason = None, "a live run needs torch"
    return running_app[0]


@pytest.fixture
def url(running_app, app_state):
    return running_app[1]


@pytest.fixture
def live_app_state(app_state, monkeypatch):
    monkeypatch.setattr(live, "load_policy", support.load_fake_policy)
    app_state.runner, app_state.offline_reason = live.stream_comparison, ""
    return app_state


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@pytest.fixture(scope="module")
def context(browser, running_app):
    """Shared, so that Gradio's scripts come from the browser's cache."""
    return browser.new_context(base_url=running_app[1], permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(context, url):
    """A visitor's page. Whatever the test does there, no script fails and no other host is asked for anything."""
    expect.set_options(timeout=20_000)
    page, problems = context.new_page(), []
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith((url, "data:", "blob:")) or problems.append(request.url))
    yield page
    page.close()
    assert not problems


@pytest.fixture(scope="session")
def phantom_game():
    """A game of the playground in which one call would do the task, but for a phantom."""
    game = next(game for game in range(3, 9999, 3) if playground.get_hidden_fault(game) == "phantom")
    return game, ap.load_domain("shop").open(0).task.plan[0]
