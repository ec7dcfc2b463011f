"""The chat page, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("no chromium on the PATH")
    only_loopback = [
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=only_loopback)


@pytest.fixture
def visit(browser, serve):  # after `serve`, so that the page closes before its server
    """Opens a server's page, which must load nothing from elsewhere and throw nothing."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    faults = []

    def opened(server):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        page.on("request", lambda ask: ask.url.startswith(server.url) or faults.append(ask))
        page.goto(server.url)
        return page

    yield opened
    context.close()
    assert not faults


def send(page, text):
    """Returns the request that the page makes."""
    page.fill("#message", text)
    with page.expect_request("**/chat/completions") as request:
        page.keyboard.press("Enter")
    return request.value.post_data_json


def test_text_stays_text_and_code_gets_a_block(saying, visit):
    pieces = ["<think>", MARKUP, "</think>", "**Use** `<b>`", MARKUP + "\n``", "`html\n"]
    page = visit(saying([*pieces, MARKUP + "\n  x\n", "```\nDone"]))
    expect(page.locator("#model")).to_have_text("m")
    send(page, MARKUP)
    expect(page.locator(".content p")).to_have_text([f"Use <b>{MARKUP}", "Done"])
    assert page.text_content(".user") == page.text_content("details p") == MARKUP
    assert page.text_content("pre") == MARKUP + "\n  x"
    assert page.text_content("figcaption span") == "html"
    assert page.locator("#chat img, #chat script").count() == 0 and page.title() == "Llamarada"
    page.click("text=Copy")
    assert page.evaluate("navigator.clipboard.readText()") == MARKUP + "\n  x"


def test_settings_and_history_reach_the_server(saying, visit):
    page = visit(saying(["Hello", " there"]))
    page.click("text=Settings")
    for name, value in {"system": "Be brief", "temperature": "0", "max_tokens": "1"}.items():
        page.fill(f"[name={name}]", value)
    page.reload()
    assert "seed" not in send(page, "one")
    expect(page.locator(".figures")).to_contain_text("cut at the token limit")
    expect(page.locator("#send")).to_be_visible()
    request = send(page, "two")
    assert [m["content"] for m in request["messages"]] == ["Be brief", "one", "Hello", "two"]
    assert (request["temperature"], request["max_tokens"]) == (0, 1)
    page.click("text=New chat")
    assert len(send(page, "three")["messages"]) == 2


def test_a_reply_streams_with_its_speed_and_can_be_stopped(simulated, visit):
    server = simulated(20_000, 0)
    page = visit(server)
    page.click("text=Settings")
    page.fill("[name=seed]", "1")
    send(page, "hi")
    expect(page.locator(".figures")).to_have_text(
        re.compile(r"\d+ tokens · [\d.]+ tokens a second")
    )
    page.click("#stop")
    expect(page.locator(".figures")).to_contain_text("stopped")
    assert server.wait_until_idle()['sequences_total{ending="cancelled"}'] == 1
    assert page.text_content(".content")


def test_a_refused_message_is_given_back(hello, visit):
    page = visit(hello)
    send(page, "a" * 300)
    expect(page.locator("#error")).to_contain_text("the context holds 256")
    expect(page.locator("#message")).to_have_value("a" * 300)
    assert len(send(page, "hi")["messages"]) == 1


def test_the_page_asks_for_the_key(saying, visit):
    page = visit(saying(["Hello"], "--api-key", "secret"))
    expect(page.locator("#error")).to_contain_text("API key")
    page.fill("[name=key]", "secret")
    send(page, "hi")
    expect(page.locator(".content")).to_have_text("Hello")
    assert "secret" not in page.evaluate("JSON.stringify(localStorage)")
