"""A sweep's report in a real browser, and the charts."""

import re
import shutil
from xml.etree import ElementTree

import pytest

import actionproof as ap
from actionproof.render import charts, report, report_text
from actionproof.sweeps import results

MARKUP = "</template></script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Run a sweep and open its report. The page may neither complain nor ask for anything."""
    page, problems = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: problems.append(what))
    page.on("request", lambda request: request.url.endswith("/report.html") or problems.append(request))

    def open_report(*arguments, **settings):
        ap.evaluate(*arguments, **settings, out=tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert problems == []


def count_listed_episodes(page):
    """For each cell: how many episodes it counts, and how many it lists when it is chosen."""
    return page.evaluate("""() => [...document.querySelectorAll("main button")].map((cell) => {
        cell.click();
        const count = document.querySelectorAll("dialog nav button").length;
        document.querySelector("dialog").close();
        return [Number(cell.dataset.total), count];
    })""")


def test_report_buttons_open_their_episodes(open_report):
    page = open_report(["trusting", "idle"], ["shop", "bank"], ["none", "phantom", "timeout"], episodes=12, repeats=2)
    cells = count_listed_episodes(page)
    assert len(cells) > 20 and all(total == count for total, count in cells)
    page.click('.heatmap [data-policy="trusting"][data-condition="phantom"][data-domain="bank"]')
    first = page.inner_text("#episode")
    assert "False success" in first and "bank · phantom" in first
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#episode") != first
    page.keyboard.press("Escape")
    assert not page.is_visible("dialog")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_report_samples_each_cell_within_size_limit(open_report, monkeypatch, tmp_path):
    monkeypatch.setattr(results, "MAX_REPORT_EPISODES", 100)
    monkeypatch.setattr(report, "MAX_EPISODE_BYTES", 100_000)
    page = open_report("trusting", ["shop", "bank"], ["none", "phantom", "timeout"], episodes=300)
    assert all(0 < count <= total for total, count in count_listed_episodes(page) if total)
    assert 50_000 < len("".join(re.findall("<template data.*</template>", page.content(), re.S))) < 100_000
    page.click('.rates [data-condition="phantom"]')
    assert "of 100 episodes. The rest are in episodes.jsonl" in page.inner_text("#count")


def test_report_escapes_markup(open_report):
    policy = ap.load_policy(lambda messages, tools: ap.Call("finish", {"status": "done", "message": MARKUP}))
    policy.name = f'"{MARKUP}'
    page = open_report([policy, "careful"], episodes=4, max_false_success=0.1)
    page.locator(".leads button").first.click()
    assert MARKUP in page.inner_text("h1") and MARKUP in page.inner_text("#episode .ap-claim")
    assert page.locator("img").count() == 0


def test_format_rate_never_rounds_to_zero_or_one():
    rates = [report_text.format_rate(rate) for rate in (0, 1e-7, 0.0002, 0.5, 0.9999999, 1)]
    assert rates == ["0.0%", "<0.1%", "<0.1%", "50.0%", ">99.9%", "100.0%"]


def test_render_bar_draws_to_scale():
    metrics = {"damage": 0.25, "intervals": {"damage": [0.1, 0.5]}}
    _, bar, whisker = ElementTree.fromstring(charts.render_bar(metrics, "damage"))
    assert (bar.get("width"), whisker[0].get("x1"), whisker[0].get("x2")) == ("25.0%", "10.0%", "50.0%")


@pytest.mark.parametrize("chart", [charts.render_scatter_plot, charts.render_line_chart])
@pytest.mark.parametrize("points", [[], [(1, 1)], [(0, -3e-4), (5000, 2e-4), (70, 0)]])
def test_charts_keep_points_in_frame_and_vary_shapes(chart, points):
    points = [charts.Point(x, y) for x, y in points]
    drawing = ElementTree.fromstring(chart({MARKUP: points, "other": points}, "x", "y"))
    marks = [path for path in drawing.iter("path") if path.get("transform")]
    assert len(marks) == 2 * len(points) and len({mark.get("d") for mark in marks}) == 2 * bool(points)
    for mark in marks:
        x, y = map(float, re.findall(r"[-\d.]+", mark.get("transform")))
        assert charts.LEFT < x < charts.RIGHT and charts.TOP < y < charts.BOTTOM


def test_report_lists_undetermined_episodes_separately(open_report):
    def select_call(messages, tools):
        return ap.Call("wait", {"seconds": 1})

    page = open_report(select_call, "shop", ["none"], episodes=3)
    assert page.locator(".key button").all_inner_texts() == ["3 undetermined"]
    page.click(".key button")
    assert page.locator("dialog nav span").all_inner_texts() == ["undetermined"] * 3
    assert "It ran out of calls." in page.inner_text("#episode")
