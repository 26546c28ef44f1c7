"""The chat page, in Chromium."""

import secrets
import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.helpers import eventually, processes_with, unavailable

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
async def page(serve):
    if not (chromium := shutil.which("chromium")):
        unavailable("Install Chromium.")
    client, problems = await serve(token="secret"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda r: r.url.startswith((client.url, "blob:")) or problems.append(r.url)
        )
        expect.set_options(timeout=20_000)
        await page.goto(client.url)
        await page.get_by_label("This server needs a token.").fill("secret")
        await page.get_by_role("button", name="Continue").click()
        await expect(page.locator("#skills li")).to_have_count(2)
        yield page
        await browser.close()
    assert problems == []


async def say(page, text):
    await expect(page.locator("#send")).to_be_visible()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def test_upload_script_download_and_an_earlier_conversation(page):
    await page.set_input_files(
        "#picker", {"name": "in.txt", "mimeType": "text/plain", "buffer": b"abc"}
    )
    await expect(page.get_by_text("Attached in.txt")).to_be_visible()
    await say(page, "script")
    await expect(page.locator(".tool pre").last).to_have_text("working")
    await expect(page.locator("#skills .active b")).to_have_text("shout")
    async with page.expect_download() as download:
        await page.get_by_role("button", name="out.txt").click()
    assert Path(await (await download.value).path()).read_text() == "ABC"

    await page.get_by_role("button", name="New chat").click()
    await expect(page.locator("#log > *")).to_have_count(0)
    await page.get_by_role("button", name="script (Attached: in.txt)", exact=True).click()
    await expect(page.locator(".assistant")).to_contain_text("Result:")


async def test_approve_after_a_reload_and_deny(page):
    await say(page, "refund")
    await expect(page.locator(".approval")).to_contain_text('"amount": 5')
    await page.reload()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".assistant").last).to_have_text("Result: refunded 5")
    await say(page, "refund")
    await page.get_by_role("button", name="Deny").click()
    await expect(page.locator(".assistant").last).to_contain_text("declined")


async def test_text_stays_text_at_phone_width_and_stop_ends_a_script(page):
    await page.set_viewport_size({"width": 360, "height": 640})
    markup, marker = "<img src=x onerror=alert(1)>" + "w" * 200, secrets.token_hex(8)
    await say(page, markup)
    await expect(page.locator(".assistant")).to_have_text(f"You said {markup}")
    await say(page, f"shell python -c 'import time; print(\"{markup}\"); time.sleep(60)' {marker}")
    await expect(page.locator(".tool pre")).to_have_text(markup)
    assert await page.locator("img").count() == 0
    assert await page.evaluate(
        "['html', '#scroll'].every(s => document.querySelector(s).scrollWidth <= 360)"
    )

    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_text("Stopped.")).to_be_visible()
    await eventually(lambda: not processes_with(marker))
