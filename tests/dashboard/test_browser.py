"""The real server, driven by a real browser.

While a page is drawn again, an old element can stand beside its successor. Playwright fails at
once on two matches, but waits if it is given a list of texts, or the first match.
"""

import http.client
import re
import subprocess
import zipfile
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from lowbit_bench.report import render
from lowbit_bench.store import Reader, Store
from tests.servers import browser
from tests.stored import MARKUP, RUN, add, info, measured, write_demo

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    db = write_demo(tmp_path_factory.mktemp("dashboard") / "demo.db")
    with browser.dashboard(db) as (process, url):
        yield SimpleNamespace(db=db, url=url, pid=process.pid, port=urlsplit(url).port)


@pytest.fixture(scope="module")
def context():
    if not browser.CHROMIUM:
        pytest.skip("Chromium is not installed")
    with browser.chromium() as chromium:
        yield chromium.new_context(viewport={"width": 1400, "height": 900})


@pytest.fixture
def page(context):
    """Fails the test if the page asks any other host for anything."""
    page, hosts = context.new_page(), set()
    page.set_default_timeout(60_000)
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert hosts <= {"127.0.0.1", None}


def test_from_a_budget_to_c_that_compiles(served, page, tmp_path):
    page.goto(served.url)
    expect(page.locator(".lb-card b")).to_have_text(["Best: trial 3"])
    page.get_by_label("Max size").fill("20 kB")
    page.keyboard.press("Enter")
    expect(page.get_by_text("31x smaller, 40x faster, 1.2 points lower").first).to_be_visible()
    page.reload()  # the URL holds the view
    expect(page.locator(".lb-card b")).to_have_text(["Best: trial 2"])

    # The front's trace is the one with a line. Its third step is trial 6.
    page.locator(".scatterlayer .trace:has(.js-line) .point").nth(2).click(force=True)
    expect(page.get_by_text("weight_bits=2 act_bits=1").first).to_be_visible()
    expect(page).to_have_url(re.compile("trial=6"))
    with page.expect_download() as download:
        page.get_by_role("button", name=re.compile(r"\bC$")).click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    build = ["cc", "-std=c99", "-Wall", "-Werror", "model.c", "main.c", "-o", "model"]
    subprocess.run(build, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "model"], check=True)  # it checks its test vectors


def test_a_running_sweep_updates_and_keeps_the_view(served, page):
    with Store(served.db) as store, store.lock(MARKUP):
        run = store.start_run(info(MARKUP), RUN)
        add(store, run, {MARKUP: MARKUP}, measured(0.90, device=MARKUP), sweep=MARKUP)
        page.goto(f"{served.url}/?max_size=2kB&x=size_bytes")
        expect(page.locator(".lb-card b")).to_have_text(["Best: trial 0"])
        page.get_by_label("Max latency").fill("still typing")
        add(store, run, {MARKUP: "b"}, measured(0.95, device=MARKUP), sweep=MARKUP)
        add(store, run, {MARKUP: "c"}, measured(0.99, 1e-6, 3000, device=MARKUP), sweep=MARKUP)
        store.start_run(info("newer"), RUN)
        expect(page.locator(".lb-card b")).to_have_text(["Best: trial 1"])
        expect(page.locator(".xtitle")).to_have_text(["Size"])
        expect(page.get_by_label("Max latency")).to_have_value("still typing")
        expect(page.locator(".legendtext").first).to_contain_text("<img src=x")
        assert (page.title(), page.locator("img[src=x]").count()) == ("lowbit-bench", 0)
    for name in (MARKUP, "newer"):
        store.remove(name)


def test_the_report_draws_with_no_server(served, page, tmp_path):
    with Reader(served.db) as store:
        (tmp_path / "report.html").write_text(render(store, "demo"), "utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".scatterlayer .trace:has(.js-line) .point").first).to_be_visible()
    expect(page.get_by_text("<img src=x").first).to_be_visible()


def test_it_listens_on_loopback_only(served):
    sockets = psutil.Process(served.pid).net_connections("inet")
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE |= {"Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==", "Sec-WebSocket-Protocol": "streamlit"}


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/", {"Host": "localhost:9000"}, 200),  # through an SSH tunnel
        ("/", {"Host": "localhost.example"}, 403),
        ("/_stcore/stream", UPGRADE, 101),
        ("/_stcore/stream", UPGRADE | {"Host": "other.example"}, 403),
        ("/_stcore/stream", UPGRADE | {"Origin": "http://localhost:1"}, 403),
    ],
)
def test_foreign_names_are_refused(served, path, headers, status):
    connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=60)
    connection.request("GET", path, headers=headers)
    assert connection.getresponse().status == status
    connection.close()
