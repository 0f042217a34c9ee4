from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from innkeep.cli.console import sign_in_link
from innkeep.client import Client
from tests.browser import launch_chromium

PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(browser):
    """A signed-out tab. A script error, a breach of the page's policy, or a request elsewhere fails the test."""
    with closing(browser.new_context(ignore_https_errors=True, viewport={"width": 1360, "height": 820})) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: "//localhost:" in request.url or faults.append(request.url))
        yield page
        assert faults == []


@pytest.fixture
def link(inn):
    with Client(inn.server.connection) as client:
        return sign_in_link(client)


@pytest.fixture
def visit(inn, page, link):
    """Opens an address of the console, signed in by a one-time link."""
    page.goto(link)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()

    def visit(address):
        page.goto(f"{inn.server.connection.origin}/console/#{address}")
        return page

    return visit
