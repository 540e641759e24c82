"""Files on the board, in Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from bus.core import file_store
from bus.work import messages
from tests.adapters.web.serving import button, card, column, sign_in
from tests.fakes.pictures import png

SCRIPT = b"<script>localStorage.ran = 1</script>"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg">' + SCRIPT + b"</svg>"
GIVE = """(target, [type, name]) => {
  const data = new DataTransfer();
  data.items.add(new File([`the ${name}`], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  target.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


def pick(page, scope, name, content):
    with page.expect_file_chooser() as chooser:
        button(scope, "Attach files").click()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})


def stored(caller, files):
    return [file_store.store(caller, name, [content]).id for name, content in files.items()]


def contents(rig, files):
    return {file.name: b"".join(file_store.read(rig.person, file)) for file in files}


def test_files_are_picked_dropped_or_pasted_and_outlast_updates_and_reloads(rig, visit):
    rig.person(messages.send, "bob", "Other")
    task = rig.person(messages.send, "ada", "First").task
    page = visit(f"card={task}")
    pick(page, page.locator("#reply"), "a & b#.txt", b"picked")
    page.locator("#story").evaluate(GIVE, ["drop", "dropped.txt"])
    page.get_by_label("Reply").evaluate(GIVE, ["paste", "pasted.txt"])
    page.get_by_label("Reply").evaluate(GIVE, ["paste", "<i>unwanted"])
    button(page, "Remove <i>unwanted").click()
    ready = page.locator("#reply .uploaded")
    expect(ready).to_have_count(3)

    rig.agent("ada")(messages.reply, task, "An update")
    expect(page.locator("#conversation")).to_contain_text("An update")
    card(page, "Other").click()
    expect(ready).to_have_count(0)
    page.go_back()
    expect(ready).to_have_count(3)
    page.reload()
    expect(card(page, "First").get_by_label("Has files")).to_have_count(0)
    button(page, "Send").click()
    expect(page.locator(".said .download")).to_have_count(3)
    expect(ready).to_have_count(0)
    expect(card(page, "First").get_by_label("Has files")).to_be_visible()
    assert contents(rig, rig.show(task).messages[1].files) == {
        "a & b#.txt": b"picked",
        "dropped.txt": b"the dropped.txt",
        "pasted.txt": b"the pasted.txt",
    }


def test_a_large_file_is_refused_unsent_and_no_failure_loses_one(rig, site, visit):
    rig.configure("[bots.ada]\n[limits]\nmax_file_bytes = 10\nmax_message_bytes = 40")
    site.store = rig.store
    task = rig.person(messages.send, "ada", "First").task
    page, uploads = visit(f"card={task}"), []
    page.route("**/upload?*", lambda route: uploads.append(route))
    reply, toasts = page.locator("#reply"), page.locator("#toasts")
    pick(page, reply, "large.bin", b"x" * 11)
    expect(toasts).to_contain_text("large.bin is over limits.max_file_bytes")
    expect(reply.locator("li")).to_have_count(0)
    assert not uploads

    with page.expect_request("**/upload?*"):
        pick(page, reply, "small.bin", b"x")
    expect(reply.locator("progress")).to_be_visible()
    button(page, "Send").click()  # it waits for the upload
    uploads.pop().abort()
    expect(toasts).to_contain_text("Retry it, or remove it")
    page.unroute("**/upload?*")
    button(reply, "Retry").click()
    page.get_by_label("Reply").fill("x" * 41)
    button(page, "Send").click()
    expect(toasts).to_contain_text("limits.max_message_bytes")
    page.get_by_label("Reply").fill("Shorter")
    button(page, "Send").click()
    expect(page.locator(".said .download")).to_have_text("small.bin1 Byte")
    assert [one.body for one in rig.show(task).messages] == ["First", "Shorter"]


@pytest.mark.parametrize("bot", ["", "ada"])
def test_new_work_takes_files(rig, visit, bot):
    page = visit()
    column(page, "Backlog").locator("[data-new]").first.click()
    page.get_by_label("Title").fill("Mend it")
    page.get_by_label("Start it with").select_option(bot)
    pick(page, page.locator("#new"), "bug.png", png(30))
    button(page, "Create").click()
    expect(page.locator(".panel img")).to_have_js_property("naturalWidth", 30)
    expect(card(page, "Mend it").get_by_label("Has files")).to_be_visible()
    expect(page.locator("#new li")).to_have_count(0)


def test_pictures_show_and_no_file_runs_as_the_board(rig, visit):
    task = rig.person(messages.send, "ada", "First").task
    files = {"chart.png": png(30), "fake.png": SCRIPT, "page.html": SCRIPT, "logo.svg": SVG}
    ada = rig.agent("ada")
    ada(messages.reply, task, "Here", files=stored(ada, files))
    page = visit(f"card={task}")
    expect(page.get_by_alt_text("chart.png")).to_have_js_property("naturalWidth", 30)
    expect(page.locator(".said img:visible")).to_have_count(1)
    for name, content in files.items():
        link = page.locator(".download", has_text=name)
        with page.expect_download() as download:
            link.click()
        assert download.value.suggested_filename == name
        assert Path(download.value.path()).read_bytes() == content
        tab, address = page.context.new_page(), link.evaluate("link => link.href")
        if name.endswith(".png"):
            tab.goto(address)
            assert tab.evaluate("[origin, document.contentType]") == ["null", "image/png"]
        else:
            with tab.expect_download():
                tab.evaluate("address => { location = address }", address)
        tab.close()
    assert page.evaluate("localStorage.ran") is None


def test_a_files_address_opens_that_file_only_in_that_browser_from_the_board(rig, site):
    ids = stored(rig.person, {"a.txt": b"first", "b.txt": b"second"})
    task = rig.person(messages.send, "ada", "First", files=ids).task
    ours, other, signed_out = site.client(), site.client(), site.client()
    sign_in(ours, site.link)
    sign_in(other, site.link)
    key = ours.get(f"/?card={task}").text.partition(f"{ids[0]}?key=")[2].partition('"')[0]
    del ours.headers["Bus-Session"], other.headers["Bus-Session"]
    address = f"/files/{ids[0]}?key={key}"
    assert ours.get(address).content == b"first"
    assert ours.get(address).headers["Cross-Origin-Resource-Policy"] == "same-origin"
    for client, path in [
        (other, address),
        (signed_out, address),
        (ours, f"/files/{ids[0]}"),
        (ours, f"/files/{ids[1]}?key={key}"),
        (ours, f"/?key={key}"),
    ]:
        assert client.get(path).status_code == 401
    for headers in {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}:
        assert ours.get(address, headers=headers).status_code == 403
