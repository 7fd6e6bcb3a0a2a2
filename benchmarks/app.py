"""Time each tab in Chromium, from the request to the paint, on a small, a usual and a tenfold input.

python -m benchmarks.app [--live] [--screenshot docs/compare.png]
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

import actionproof as ap
from actionproof.loading import get_data_path
from tests.app.support import run_app_server

SEED = 80_000
DOMAINS = ["shop", "bank", "calendar", "helpdesk", "deploy"]
MINIMAL_APP = "import gradio as gr; gr.Interface(str, 'text', 'text', analytics_enabled=False).launch(quiet=True)"
# Resolves to the milliseconds until a new page or a refusal has been painted. With no address, it times an upload.
PAINT_TIMER_SCRIPT = """address => { window.painted = new Promise(done => {
  let start = performance.now();
  document.addEventListener("change", () => (start = performance.now()), { capture: true, once: true });
  const observer = new MutationObserver(() => {
    if (document.getElementById("ap-alert").textContent.startsWith("Reading")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
  });
  for (const id of ["ap-page", "ap-alert"]) observer.observe(document.getElementById(id), { childList: true });
  if (address) history.pushState(null, "", address), dispatchEvent(new Event("popstate"));
}); }"""


@contextmanager
def open_app(replays, **page_options):
    """A page on a new app, and the seconds that the app took to start."""
    command = ["sh", "-c", 'exec "$@" >&2', "-", sys.executable, "-m", "actionproof", "demo", "--replays", replays]
    start = time.perf_counter()
    with run_app_server(command) as url:
        seconds = time.perf_counter() - start
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(**page_options)
            page.goto(url)
            page.wait_for_selector(".ap-rewards")
            yield page, seconds


def time_navigation(page, *queries):
    """The median time to open some addresses, each for the first time."""
    times = []
    for query in queries:
        page.evaluate(PAINT_TIMER_SCRIPT, f"?{urlencode(query)}")
        times.append(page.evaluate("painted"))
        assert "cannot be opened" not in page.inner_text("#ap-page"), query
    return f"{statistics.median(times):,.0f} ms"


def time_upload(page, path):
    time_navigation(page, {"tab": "replays"})
    page.evaluate(PAINT_TIMER_SCRIPT, None)
    page.set_input_files("#ap-upload", path)
    milliseconds = page.evaluate("painted")
    return "refused" if page.inner_text("#ap-alert") else f"{milliseconds:,.0f} ms"


def write_scaled_report(name, key, times, directory):
    """A shipped audit's report, with so many times its judges or its checks."""
    report = json.loads((get_data_path("assets") / "audits" / f"{name}.json").read_bytes())
    report[key] = (report[key] * 10)[: round(len(report[key]) * times)]
    (directory / "report.json").write_text(json.dumps(report))
    return directory / "report.json"


def time_size(size_index, directory):
    """Each row's name and cell for size 0, 1 or 2."""
    episode_count = (38, 380, 3800)[size_index]
    ap.evaluate(["careful", "trusting"], DOMAINS, episodes=episode_count, seed=SEED, out=directory / "both")
    ap.write_episodes(directory / "replays" / "all.json", ap.read_episodes(directory / "both"))
    ap.evaluate("careful", DOMAINS, episodes=episode_count, seed=2 * SEED, out=directory / "sweep")
    with open_app(directory / "replays") as (page, seconds):
        yield "App: start with 76, 760, 7,600 recordings", f"{seconds:.1f} s"
        scripts = {"tab": "compare", "left": "careful", "right": "trusting", "fault": "timeout:late+stale"}
        yield (
            "Compare: a new scenario, among those",
            time_navigation(page, *(scripts | {"domain": domain, "seed": 7} for domain in DOMAINS)),
        )
        yield (
            "Replays: filter those",
            time_navigation(page, *({"tab": "replays", "domain": domain} for domain in DOMAINS)),
        )
        yield "Replays: upload 38, 380, 3,800 episodes", time_upload(page, directory / "sweep" / "episodes.jsonl")
        calls = json.dumps([["wait", {"seconds": n + 1}] for n in range((0, 4, 39)[size_index])])
        games = ({"tab": "playground", "domain": domain, "calls": calls} for domain in DOMAINS)
        yield "Playground: after 0, 4, 39 calls", time_navigation(page, *games)
        bound = ({"most": 1, "kind": "phantom"}, {"most": 1}, {"most": 2})[size_index]
        searches = ({"tab": "prove", "policy": "careful", "domain": domain} | bound for domain in DOMAINS)
        yield "Prove: `careful` under a phantom, any fault, any two", time_navigation(page, *searches)
        for view, name, key in (
            ("Judges", "judges/nli", "judges"),
            ("Environments", "environments/example-sums", "checks"),
        ):
            time_upload(page, write_scaled_report(name, key, 1, directory))  # a view's first visit imports it
            yield (
                f"Audits, {view}: upload ⅓, 1, 10 times a report",
                time_upload(page, write_scaled_report(name, key, (1 / 3, 1, 10)[size_index], directory)),
            )
        fixed_size_queries = {  # their inputs have one size
            "Results": [{"tab": "results", "measure": measure} for measure in ("success", "damage", "false_success")],
            "Prove: a reward table": [
                {"tab": "prove", "ask": "reward", "domain": domain, "cost": 0.03} for domain in DOMAINS
            ],
            "Audits, Model outputs": [{"tab": "audits", "view": "outputs", "task": task} for task in (1, 70, 700)],
            "About": [{"tab": "about"}] * 3,
        }
        for row_name, queries in fixed_size_queries.items():
            yield row_name, time_navigation(page, *queries) if size_index == 1 else ""


def time_tabs():
    rows = defaultdict(list)
    for size_index in range(3):
        with tempfile.TemporaryDirectory() as directory:
            for row_name, cell in time_size(size_index, Path(directory)):
                rows[row_name].append(cell)
    start = time.perf_counter()
    with run_app_server([sys.executable, "-c", MINIMAL_APP]):
        rows["For scale: start a one-line Gradio app"] = ["", f"{time.perf_counter() - start:.1f} s", ""]
    for row_name, cells in rows.items():
        print(f"| {row_name} | {' | '.join(cells)} |")


def time_live():
    """What `demo/zerogpu.py` must ask for: the recorded scenarios with the most calls, with nothing cached."""
    from actionproof.app import live
    from actionproof.app.recordings import Recordings
    from actionproof.models.loading import select_device
    from actionproof.policies.local import get_shared_engine

    recordings, engine = Recordings(), get_shared_engine()
    by_calls = sorted(
        recordings.selections,
        key=lambda selection: max(len(episode.steps) for episode in recordings.find_episodes(selection)),
    )
    quantiles = {"median": 0.5, "99th percentile": 0.99}
    selections = {name: by_calls[int(quantile * len(by_calls))] for name, quantile in quantiles.items()} | {
        "longest": by_calls[-1]
    }
    for name, selection in (
        selections | {"with base": selections["median"]._replace(policies=("state-lora", "base"))}
    ).items():
        engine.clear_kv_cache()
        start = time.perf_counter()
        step_count = len(list(live.stream_comparison(selection))) - 1
        print(
            f"live on {select_device()}, {name} ({selection}, {step_count} rounds): {time.perf_counter() - start:.1f} s"
        )


def save_screenshot(path):
    viewport = {"width": 1320, "height": 860}
    with open_app(get_data_path("replays"), viewport=viewport, device_scale_factor=1.5) as (page, _):
        page.evaluate("document.fonts.ready")
        page.screenshot(path=path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", action="store_true", help="time live comparisons instead")
    parser.add_argument("--screenshot", type=Path, help="save the landing page as a picture instead")
    options = parser.parse_args()
    if options.screenshot:
        save_screenshot(options.screenshot)
    elif options.live:
        time_live()
    else:
        time_tabs()
