"""The HTML report, in a real browser."""

import pytest
from playwright.sync_api import sync_playwright

import cacheprobe
from cacheprobe.analysis.render.blocks import Chart
from cacheprobe.analysis.render.page import page as page_of
from tests.needs import program
from tests.pi_log import PiLog

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
HOSTILE = "'\"></script><script>alert(1)</script><img src=x onerror=alert(2)><!--&amp;"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page offline. Any request, dialog, error or warning fails the test."""
    trouble = []

    def open_page(html, charts, **options):
        path = tmp_path / "page.html"
        path.write_text(html, "utf-8")
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(path.as_uri())
        assert page.locator("figure").count() == charts
        for figure in page.locator("figure").all():
            figure.locator("svg .role-title-text").first.wait_for()
        return page

    yield open_page
    assert trouble == []


def html(data, **options):
    return cacheprobe.report(data, **options).render("html")


def test_the_demo_has_five_parts_and_three_charts(visit, demo_logs):
    page = visit(html(cacheprobe.load(demo_logs)), charts=3)
    assert [text[0] for text in page.locator("h2").all_inner_texts()] == list("12345")
    waste, idle, sessions = page.locator("figure").all()
    assert "5 min lifetime" in idle.text_content()
    assert idle.locator(".mark-rule.role-mark line").count() == 1
    assert sessions.locator(".mark-rect.role-mark").count() == 5
    waste.locator(".mark-rect.role-mark path").first.hover()
    assert "2026-11-02" in page.locator("#vg-tooltip-element").inner_text()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("bypass_csp", [False, True])
def test_names_stay_text(visit, tmp_path, bypass_csp):
    log = PiLog(cwd=HOSTILE).turn(write=9000, model=HOSTILE).system(toolsAdded=[HOSTILE])
    log.turn(write=9000, model=HOSTILE).v2(error=HOSTILE).lines[0]["id"] = "<b>x</b>"
    page = visit(html(log.load(tmp_path), by="project"), charts=3, bypass_csp=bypass_csp)
    assert page.locator("td").all_inner_texts().count(HOSTILE) == 2  # the model and the project
    assert HOSTILE in page.inner_text("dl") and HOSTILE in page.locator("ul").last.inner_text()
    assert page.locator("img").count() == 0
    assert "<b>x</b>" in page.locator("figure").last.text_content().replace("\N{WORD JOINER}", "")


def test_a_charts_data_stays_text(visit):
    spec = {"title": HOSTILE, "data": {"values": [{"name": HOSTILE}]}, "mark": "point"}
    page = visit(page_of("Title", [Chart("timelines")], lambda _: spec), charts=1, bypass_csp=True)
    assert page.locator("figure svg").text_content() == HOSTILE


def test_an_empty_report_has_no_script(visit, demo_logs):
    page = visit(html(cacheprobe.load(demo_logs, model="none")), charts=0)
    assert "No requests to report on" in page.inner_text("body")
    assert page.locator("script").count() == 0


def test_one_unpriced_request(visit, tmp_path):
    page = visit(html(PiLog().turn(input=9000, model="own", priced=False).load(tmp_path)), charts=2)
    assert "No full price is known for own" in page.inner_text("body")


def test_the_name_of_the_output_chooses_html(cli, demo_logs, tmp_path):
    cli("report", demo_logs, "--output", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("<figure data-spec=") == 3


def test_the_page_is_utf8_whatever_the_terminal(cli, tmp_path):
    path = PiLog(cwd="/项目").turn(write=9000).write(tmp_path)
    assert "/项目" in cli("explain", path, "--format", "html", PYTHONIOENCODING="ascii").stdout


def test_the_size_does_not_follow_the_requests(tmp_path):
    def size(requests):
        log = PiLog()
        for number in range(requests):
            log.turn(write=9000, after=10 + number % 900)
        return len(html(log.load(tmp_path)))

    assert size(12_000) < size(1200) + 20_000 < 1_500_000
