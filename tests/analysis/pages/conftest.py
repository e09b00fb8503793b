"""The pages are used in Chromium, with a real mouse and keyboard. One browser serves them all."""

import pytest

from tests.support.browser import open_browser


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def show(browser, tmp_path):
    """Return a function that opens HTML. The page must raise no error, and load nothing but itself."""
    path = tmp_path / "page.html"

    def show(html, **window):
        path.write_text(html, encoding="utf-8")
        browser.open(path, **window)
        return browser

    yield show
    assert browser.problems == []
    assert {each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")} == {path.as_uri()}
