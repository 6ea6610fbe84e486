import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from mininet_scripts.testbed import Testbed
from tests.programs.support import BIN
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs

ODD_NAME = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CHOSEN = """async () => (await import("./static/graph.js")).graph.$("edge.chosen").length"""
expect.set_options(timeout=20_000)


@contextmanager
def dashboard(folder):
    """A page, and the link that `flowhelm dashboard` prints."""
    environment = os.environ | {"FLOWHELM_STATE_DIR": str(folder)}
    relay = subprocess.Popen([BIN / "flowhelm", "dashboard"], stdout=subprocess.PIPE, text=True, env=environment)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, errors = browser.new_page(viewport={"width": 1440, "height": 760}), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page, relay.stdout.readline().strip()
    relay.terminate()
    assert errors == []


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs Chromium")
def test_an_operator_sees_and_changes_the_network(tmp_path):
    links = [["a", "b"], ["b", ODD_NAME], [ODD_NAME, "a"]]
    network = {"switches": {a: {} for a, _ in links}, "links": links, "hosts": {"h1": "a", "h2": ODD_NAME}}
    (tmp_path / "net.json").write_text(json.dumps(network))
    testbed = Testbed(load_topology(str(tmp_path / "net.json")), tmp_path, 20_000_000)
    with dashboard(tmp_path) as (page, link):
        address, _, token = link.partition("#")
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        page.get_by_label("Token").fill("wröng")
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_role("alert")).to_have_text("wrong token")
        expect(page.locator("main")).to_be_hidden()
        page.goto(link)
        expect(page.locator("#summary")).to_contain_text("3 switches · 3 links")
        assert page.url == address

        form = page.locator("#add-slice")
        for label, text in {"From": "h1", "To": "h2", "Bandwidth": "1Tbit", "Name": "video"}.items():
            form.get_by_label(label, exact=True).fill(text)
        form.get_by_role("button").click()
        expect(form.locator("output.bad")).to_contain_text("free")
        form.get_by_label("Bandwidth").fill("2Mbit")
        form.get_by_role("button").click()
        expect(form.locator("output")).to_have_text("Admitted video: guaranteed.")
        (video,) = testbed.api.get("/slices")
        assert page.evaluate(CHOSEN) == len({frozenset(ends) for ends in video["links"]}) > 0

        page.get_by_role("tab", name="Flow tables").click()
        page.get_by_label("Only rules with").fill("video")
        page.locator("[name=switch]").select_option(ODD_NAME)
        expect(page.locator("#rules tbody tr").first).to_contain_text("slice video")

        page.get_by_role("tab", name="Trace").click()
        page.locator("[name=src]").fill("h1")
        page.locator("[name=dst]").fill("h2")
        page.get_by_role("button", name="Trace").click()
        expect(page.locator("#trace output")).to_contain_text(f"delivered to h2 on {ODD_NAME}:1")
        assert page.locator("img").count() == 0

        page.get_by_role("tab", name="Decisions").click()
        page.locator("#decisions tr", has_text="admitted").locator("summary").click()
        expect(page.locator("#decisions details[open]")).to_contain_text("default")
        assert all(url.startswith(address) and token not in url for url in asked)

        # Another site's page, in the same tab: it can send a request, but not with the token.
        page.route("http://localhost:1234/", lambda route: route.fulfill(body="<p>another site"))
        page.goto("http://localhost:1234/")
        attempt = """([url, headers]) => fetch(url, {method: "DELETE", headers}).then(() => "sent", () => "stopped")"""
        assert page.evaluate(attempt, [f"{address}slices/video", {"Authorization": f"Bearer {token}"}]) == "stopped"
        assert len(testbed.api.get("/slices")) == 1

        page.goto(link)
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Remove").click()
        expect(page.get_by_role("heading", name="Slices (0)")).to_be_visible()
        assert testbed.api.get("/slices") == []

        with testbed.link_down(testbed.api.get("/network")["links"][0]["ends"]):
            expect(page.locator("#summary")).to_contain_text("2 of 3 links")
        testbed.controller.kill()
        expect(page.get_by_role("alert")).to_have_text("the controller does not answer")
