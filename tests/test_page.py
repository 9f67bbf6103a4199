"""The chat page, in headless Chromium. A grammar dictates what the random model replies."""

import http.server
import json
import re
import shutil
import signal
import threading

import pytest
from conftest import ROOT
from image_requests import asking, data_url, encoded
from server_fixtures import chat_server, text_of
from server_process import serving
from vision_files import png, seeing  # noqa: F401

pytestmark = pytest.mark.full

CHAT = "**/v1/chat/completions?*"
ENDLESS = {"grammar": 'root ::= "First.\\n\\n" "more "+ "~"', "logit_bias": {"~": False}}
PATIENCE_MS = 60_000
# To the browser this name is another machine, so it withholds what needs a secure context.
REMOTE_NAME = "quern.test"
CLIPBOARD = ["clipboard-read", "clipboard-write"]
PHONE = {"viewport": {"width": 320, "height": 560}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    flags = "-c", 65536, "--alias", "<b>tiny", "--allowed-hosts", REMOTE_NAME
    with chat_server(build_dir, tiny_model(), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def launch():
    """Starts Chromium, or with a folder, a window of it that keeps its profile there."""
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium")
    assert program, "needs Chromium: run scripts/deps browser"
    expect.set_options(timeout=PATIENCE_MS)
    only_loopback = f"MAP {REMOTE_NAME} 127.0.0.1,MAP * ~NOTFOUND,EXCLUDE 127.0.0.1"
    options = {
        "executable_path": program,
        "args": ["--no-proxy-server", f"--host-resolver-rules={only_loopback}"],
    }
    with sync_playwright() as playwright:
        chromium = playwright.chromium
        yield (
            lambda folder=None: (
                chromium.launch_persistent_context(folder, **options)
                if folder
                else chromium.launch(**options)
            )
        )


@pytest.fixture(scope="module")
def browser(launch):
    return launch()


def expect(locator):
    from playwright import sync_api

    return sync_api.expect(locator)


class Chat:
    """A tab. `additions` join each chat request on its way, and `sent` has them as they left."""

    def __init__(self, page, url):
        self.page, self.additions, self.sent = page, {}, []
        self.urls, self.faults = [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self.note_violation)
        page.route(CHAT, self.pass_on)
        page.goto(url)
        self.url = url
        self.draft = page.get_by_label("Message", exact=True)
        self.questions = page.get_by_role("article", name="You").locator(".content")
        self.replies = page.get_by_role("article", name="Reply")
        self.content = self.replies.last.locator(".content")
        self.note = self.replies.last.locator(".speed")
        self.error = page.locator("#error")
        self.texts = page.locator("article .content")
        self.titles = page.locator("nav .open")
        self.thumbnails = page.get_by_label("Images to send").get_by_role("img")
        self.images = page.get_by_role("article").get_by_role("img")
        self.picker = page.get_by_label("Model")

    def note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def pass_on(self, route):
        self.sent.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(self.sent[-1] | self.additions))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def start(self, message, **additions):
        self.additions = additions
        self.draft.fill(message)
        self.draft.press("Enter")

    def say(self, message, reply="Yes.", **additions):
        self.start(message, grammar="root ::= " + json.dumps(reply), **additions)
        expect(self.button("Send")).to_be_visible()

    def dictate(self, reply):
        self.additions = {"grammar": "root ::= " + json.dumps(reply)}

    def under(self, text, name):
        """A button under the message that has that text."""
        message = self.page.get_by_role("article").filter(has_text=text)
        return message.get_by_role("button", name=name)

    def edit(self, old, new):
        self.under(old, "Edit").click()
        self.page.get_by_label("Edited text").fill(new)
        self.page.keyboard.press("Enter")

    def shows(self, *texts):
        expect(self.texts).to_have_text(list(texts))
        expect(self.button("Send")).to_be_visible()

    def history(self):
        return [message["content"] for message in self.sent[-1]["messages"]]

    def rename(self, old, new):
        self.button(old).hover()
        self.button(f"Rename {old}").click()
        self.page.get_by_label("Title", exact=True).fill(new)
        self.page.keyboard.press("Enter")

    def delete(self, title, answer="Delete"):
        self.button(title).hover()
        self.button(f"Delete {title}").click()
        self.button(answer).click()

    def paste(self, file):
        """Through the browser's real clipboard, which encodes the picture anew."""
        script = """async (text) => {
            const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
            const blob = new Blob([bytes], {type: "image/png"});
            await navigator.clipboard.write([new ClipboardItem({"image/png": blob})]);
        }"""
        self.page.evaluate(script, encoded(file))
        self.draft.press("Control+V")

    def drop(self, file, name="a.png", kind="image/png"):
        script = """([text, name, type]) => {
            const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
            const transfer = new DataTransfer();
            transfer.items.add(new File([bytes], name, {type}));
            return transfer;
        }"""
        transfer = self.page.evaluate_handle(script, [encoded(file), name, kind])
        self.page.dispatch_event("main", "drop", {"dataTransfer": transfer})

    def start_endless(self):
        self.start("Go on", **ENDLESS)
        expect(self.content).to_contain_text("more more")

    def configure(self, settings):
        self.button("Settings").click()
        for label, value in settings.items():
            self.page.get_by_label(label).fill(value)
        self.button("Done").click()


@pytest.fixture
def open_chat(browser):
    """Every tab must end with no uncaught error, no breach of policy and no foreign request."""
    chats = []

    def open_tab(server, window=None, url=None, **options):
        window = window or browser.new_context(**options)
        chats.append(Chat(window.new_page(), url or server.url))
        return chats[-1]

    yield open_tab
    for chat in chats:
        chat.page.context.close()
        assert chat.faults == []
        assert all(f"{url}/".startswith(chat.url.rstrip("/") + "/") for url in chat.urls), chat.urls


@pytest.fixture
def chat(open_chat, server):
    return open_chat(server)


@pytest.fixture
def other_site():
    """Another origin on loopback, which lists the paths that it is asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.asked, site.url = [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever).start()
        yield site
        site.shutdown()


def test_settings_that_a_release_stored_are_used(chat):
    stored = (ROOT / "tests/releases/0.1.0/page-settings.json").read_text()
    chat.page.evaluate("text => localStorage['quern-settings'] = text", stored)
    chat.page.reload()
    chat.say("Hello")
    settings, sent = json.loads(stored), chat.sent[-1]
    assert sent["messages"][0] == {"role": "system", "content": settings.pop("system")}
    assert {name: str(sent[name]) for name in settings} == settings


def test_a_conversation_sends_its_history_and_settings_and_outlasts_a_reload(chat):
    expect(chat.picker).to_have_text("<b>tiny")
    chat.configure({"System prompt": "Be brief.", "Temperature": "0", "Seed": "7"})
    chat.say("Hello", "Grüß dich, 東京")
    expect(chat.note).to_have_text(re.compile(r"^\d+ tokens · [1-9]\d*\.\d tokens/s$"))
    chat.draft.fill("Half a thou")
    chat.page.reload()
    expect(chat.content).to_have_text("Grüß dich, 東京")
    expect(chat.draft).to_have_value("Half a thou")
    chat.say("Again")
    assert chat.sent[-1] == {
        "model": "<b>tiny",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "Grüß dich, 東京"},
            {"role": "user", "content": "Again"},
        ],
        "temperature": 0,
        "seed": 7,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    chat.button("New chat").click()
    chat.page.reload()
    chat.configure({"Token limit": "3"})
    chat.say("Anew", "A reply of more than three tokens")
    assert [message["content"] for message in chat.sent[-1]["messages"]] == ["Be brief.", "Anew"]
    expect(chat.note).to_have_text(re.compile("^3 tokens .* cut short"))


def test_markup_stays_text(chat, other_site):
    markup = (
        "<script>document.title = 'ran'</script>"
        f"<img src='{other_site.url}/a' onerror=\"document.title = 'ran'\">"
        " &amp; [link](javascript:document.title='ran')"
    )
    chat.say(markup, f"{markup}\n```<i>\n{markup}\n```\n![picture]({other_site.url}/b)")
    for _ in "as streamed", "as restored":
        expect(chat.questions).to_have_text(markup)
        expect(chat.content.locator("p")).to_have_text([markup, "picture"])
        expect(chat.content.locator("pre")).to_have_text(markup)
        expect(chat.content.locator("a")).to_have_attribute("href", other_site.url + "/b")
        expect(chat.page.locator("#log :is(script, img, i)")).to_have_count(0)
        assert chat.page.title() == "Quern"
        chat.page.reload()
    assert other_site.asked == []


def test_the_policy_would_stop_a_mistake_in_the_page(browser, server, other_site):
    mistakes = """async (url) => {
        const refused = [];
        await fetch(url, {mode: "no-cors"}).catch(() => refused.push("fetch"));
        await Object.assign(new Image(), {src: url}).decode().catch(() => {});
        try { document.body.innerHTML = "<p>"; } catch { refused.push("innerHTML"); }
        return refused;
    }"""
    with browser.new_page() as page:
        page.goto(server.url)
        assert page.evaluate(mistakes, other_site.url) == ["fetch", "innerHTML"]
        assert other_site.asked == []
        page.goto(other_site.url + "/reachable")
        assert "/reachable" in other_site.asked


MARKDOWN = {
    "One\nline\n\nTwo": "<p>One\nline</p><p>Two</p>",
    "*a* **b** ***c*** _d_ ~~e~~ `*f*` ``g`h``": "<p><em>a</em> <strong>b</strong> "
    "<strong><em>c</em></strong> <em>d</em> <del>e</del> <code>*f*</code> <code>g`h</code></p>",
    "*a **b** c* **d *e*** **f** *g*": "<p><em>a <strong>b</strong> c</em> "
    "<strong>d <em>e</em></strong> <strong>f</strong> <em>g</em></p>",
    "a_b_c, 2 * 3 * 4, x*y*z, **d": "<p>a_b_c, 2 * 3 * 4, x*y*z, **d</p>",
    r"\*a\*, \(b\)": r"<p>*a*, \(b\)</p>",
    "# A\n---\n> b\n> > c": "<h2>A</h2><hr>"
    "<blockquote><p>b</p><blockquote><p>c</p></blockquote></blockquote>",
    "# a\u2028b": "<h2>a\u2028b</h2>",
    "So:\n3. a\n   - b\n\n4. c\n- d\n\ne": '<p>So:</p><ol start="3"><li><p>a</p>'
    "<ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol><ul><li><p>d</p></li></ul><p>e</p>",
    "| a | b |\n|---|:-:|\n| `c` | d\\|e |": '<div class="table"><table><tr><th>a</th><th>b</th>'
    "</tr><tr><td><code>c</code></td><td>d|e</td></tr></table></div>",
}


def test_markdown(chat):
    for text, html in MARKDOWN.items():
        chat.say("Next", text)
        assert chat.content.inner_html() == html
    chat.say("Deep", ">" * 100 + " a")
    expect(chat.content).to_have_text(re.compile("^>+ a$"))


def test_code_keeps_its_spaces_and_can_be_copied(open_chat, server):
    chat = open_chat(server, permissions=CLIPBOARD)
    code = "if a:\n\n    b(*c, **d)  # e"
    indented = code.replace("\n", "\n   ")
    chat.say("Code", f"1. So:\n   ```py\n   {indented}\n   ```\n````\n```\nnever closed")
    assert chat.content.locator("pre").all_text_contents() == [code, "```\nnever closed"]
    chat.content.locator("li").get_by_role("button", name="Copy").click()
    expect(chat.button("Copied")).to_be_visible()
    assert chat.page.evaluate("navigator.clipboard.readText()") == code


def test_copying_works_over_plain_http_from_another_machine(open_chat, server):
    local = open_chat(server, permissions=CLIPBOARD)
    chat = open_chat(server, local.page.context, f"http://{REMOTE_NAME}:{server.port}")
    assert chat.page.evaluate("navigator.clipboard") is None
    code = "\tx = '<b>'\n\n  東京"
    chat.say("Code", f"So:\n```\n{code}\n```")
    for part, expected in (".code", code), (".actions", f"So:\n```\n{code}\n```"):
        copy = chat.replies.locator(part).get_by_role("button", name="Cop")
        chat.page.bring_to_front()
        copy.press("Enter")
        expect(copy).to_have_text("Copied")
        expect(copy).to_be_focused()
        local.page.bring_to_front()
        assert local.page.evaluate("navigator.clipboard.readText()") == expected


def test_reasoning_is_folded(chat):
    chat.say("Think", "Done.", thinking={"type": "enabled", "budget_tokens": 30}, seed=1)
    expect(chat.content).to_have_text("Done.")
    reasoning = chat.replies.locator(".reasoning")
    expect(reasoning).to_be_hidden()
    chat.page.get_by_text("Reasoning").press("Enter")
    expect(reasoning).to_be_visible()
    expect(reasoning).not_to_be_empty()
    chat.say("Do not")
    expect(chat.replies.last.get_by_text("Reasoning")).to_be_hidden()
    assert chat.sent[-1]["messages"][1]["reasoning_content"]


@pytest.mark.parametrize("way", ["Stop", "Escape", "reload"])
def test_a_reply_streams_until_it_is_stopped(chat, server, way):
    chat.start_endless()
    expect(chat.note).to_have_text(re.compile(r"^about [\d.]+ tokens/s$"))
    first = chat.content.locator("p").first.element_handle()
    expect(chat.content).not_to_have_text(chat.content.text_content())
    assert first.evaluate("node => node.isConnected"), "a selection in it would be lost"
    assert server.metric("requests_processing") == 1
    if way == "Stop":
        chat.button("Stop").click()
        expect(chat.note).to_contain_text("stopped")
    elif way == "Escape":
        chat.page.keyboard.press("Escape")
    else:
        chat.page.reload()
    expect(chat.button("Send")).to_be_visible()
    server.wait_for_jobs(0)
    expect(chat.content).to_contain_text("more more")
    expect(chat.error).to_be_hidden()


def test_a_reply_goes_on_behind_another_conversation_until_it_is_deleted(chat, server):
    chat.start_endless()
    chat.button("New chat").click()
    chat.say("Anew")
    chat.shows("Anew", "Yes.")
    assert chat.history() == ["Anew"]
    expect(chat.page.get_by_text("writing…")).to_be_visible()
    chat.button("Go on").click()
    expect(chat.button("Stop")).to_be_visible()
    expect(chat.content).not_to_have_text(chat.content.text_content())
    chat.delete("Go on")
    server.wait_for_jobs(0)
    chat.page.reload()
    expect(chat.titles).to_have_text(["Anew"])


def test_conversations_outlast_the_browser_and_the_key_does_not(
    launch, open_chat, build_dir, tiny_model, tmp_path
):
    def open_browser():
        chat = open_chat(server, launch(tmp_path))
        chat.page.get_by_label("API key").fill("sesame")
        chat.page.keyboard.press("Enter")
        return chat

    with chat_server(build_dir, tiny_model(), "--api-key", "sesame") as server:
        chat = open_browser()
        for topic in "Oats", "Rye", "Spelt":
            chat.button("New chat").click()
            chat.say(topic, f"Of {topic}")
        chat.rename("Oats", "<i>Porridge")
        chat.delete("Rye")
        chat.delete("Spelt", "Cancel")
        expect(chat.titles).to_have_text(["Spelt", "<i>Porridge"])
        stored = json.dumps(chat.page.context.storage_state(indexed_db=True))
        assert "Of Oats" in stored and "Rye" not in stored and "sesame" not in stored
        chat.page.context.close()
        chat = open_browser()
        expect(chat.titles).to_have_text(["Spelt", "<i>Porridge"])
        chat.button("<i>Porridge").click()
        chat.shows("Oats", "Of Oats")
        chat.say("More")
        assert chat.history() == ["Oats", "Of Oats", "More"]
        expect(chat.titles).to_have_text(["<i>Porridge", "Spelt"])


def test_the_conversation_that_a_release_kept_in_its_tab_is_carried_over(open_chat, chat, server):
    reply = {"role": "assistant", "content": "Hi.", "reasoning": "Hm.", "note": "3 tokens"}
    old = {"messages": [{"role": "user", "content": "Hello"}, reply], "key": "", "draft": "Half"}
    chat.page.goto(server.url + "/health")
    chat.page.evaluate("text => sessionStorage['quern-chat'] = text", json.dumps(old))
    chat.page.goto(server.url)
    chat.shows("Hello", "Hi.")
    chat.page.reload()
    chat.shows("Hello", "Hi.")
    expect(chat.draft).to_have_value("Half")
    other = open_chat(server, chat.page.context)
    expect(other.titles).to_have_text(["Hello"])
    other.titles.click()
    expect(other.note).to_have_text("3 tokens")
    other.say("Again")
    assert other.sent[-1]["messages"][1]["reasoning_content"] == "Hm."


def test_editing_and_regenerating_keep_the_earlier_versions(chat):
    chat.say("One", "Alpha")
    chat.say("Two", "Beta")
    chat.dictate("Gamma")
    chat.under("Beta", "Regenerate").click()
    chat.shows("One", "Alpha", "Two", "Gamma")
    assert chat.history() == ["One", "Alpha", "Two"]
    chat.dictate("Delta")
    chat.edit("One", "Uno")
    chat.shows("Uno", "Delta")
    assert chat.history() == ["Uno"]
    chat.under("Uno", "Previous version").click()
    chat.shows("One", "Alpha", "Two", "Gamma")
    expect(chat.under("One", "Previous version")).to_be_focused()
    chat.under("Gamma", "Previous version").click()
    chat.page.reload()
    chat.shows("One", "Alpha", "Two", "Beta")
    chat.edit("Beta", "Better")
    expect(chat.replies.last).to_contain_text("3/3")
    chat.say("Three")
    assert chat.history() == ["One", "Alpha", "Two", "Better", "Three"]


def test_a_failed_edit_or_regeneration_loses_nothing(chat):
    chat.say("One", "Alpha")
    chat.additions = {"grammar": "broken"}
    chat.under("Alpha", "Regenerate").click()
    expect(chat.error).to_contain_text("grammar")
    chat.shows("One", "Alpha")
    chat.edit("One", "Uno")
    chat.shows("Uno")
    chat.dictate("Beta")
    chat.under("Uno", "Get a reply").click()
    chat.shows("Uno", "Beta")
    expect(chat.error).to_be_hidden()


@pytest.mark.parametrize("hears", [True, False], ids=["told of changes", "not yet told"])
def test_two_tabs_keep_each_others_work(open_chat, chat, server, hears):
    chat.say("Start", "Begun")
    other = open_chat(server, chat.page.context)
    other.button("Start").click()
    other.shows("Start", "Begun")
    if not hears:
        for tab in chat, other:
            tab.page.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {} }")
    chat.rename("Start", "Shared")
    chat.say("Left", "Port")
    if hears:
        other.shows("Start", "Begun", "Left", "Port")
    other.say("Right", "Starboard")
    expect(other.titles).to_have_text(["Shared"])
    third = open_chat(server, chat.page.context)
    third.button("Shared").click()
    if hears:
        third.shows("Start", "Begun", "Left", "Port", "Right", "Starboard")
        third.delete("Shared")
        chat.shows()
        expect(other.titles).to_have_count(0)
    else:
        third.shows("Start", "Begun", "Right", "Starboard")
        third.under("Right", "Previous version").click()
        third.shows("Start", "Begun", "Left", "Port")


def test_a_full_storage_is_reported_and_loses_nothing(open_chat, server):
    chat = open_chat(server)
    devtools = chat.page.context.new_cdp_session(chat.page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    chat.say("Oats", "Of Oats")
    alert = chat.page.locator("#storage-error")
    expect(alert).to_contain_text("storage is full")
    chat.button("New chat").click()
    chat.say("Rye", "Of Rye")
    expect(chat.page.locator("nav").get_by_text("not saved")).to_have_count(2)
    asked = []
    chat.page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    chat.page.reload()
    assert asked == ["beforeunload"]
    chat.shows("Rye", "Of Rye")
    expect(alert).to_contain_text("storage is full")
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    chat.delete("Rye")
    expect(alert).to_be_hidden()
    other = open_chat(server, chat.page.context)
    expect(other.titles).to_have_text(["Oats"])
    other.titles.click()
    other.shows("Oats", "Of Oats")


def test_a_refused_message_returns_to_the_box(chat):
    chat.say("Hello")
    long = "~" * 70_000
    chat.say(long)
    expect(chat.error).to_contain_text("exceeds the available context size")
    expect(chat.draft).to_have_value(long)
    expect(chat.questions).to_have_text(["Hello"])
    chat.say("Shorter")
    expect(chat.error).to_be_hidden()
    assert len(chat.sent[-1]["messages"]) == 3


def test_a_failure_within_the_stream_is_shown(chat):
    chat.say("Hello", "ab~", logit_bias={"~": False})
    expect(chat.error).to_contain_text("grammar")
    expect(chat.content).to_have_text("ab")
    expect(chat.note).to_contain_text("interrupted")


def test_a_server_that_goes_away_loses_nothing(open_chat, build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", 65536) as server:
        chat = open_chat(server)
        chat.start_endless()
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
        server.process.returncode = 0  # as the end of this block demands
    expect(chat.error).to_contain_text("the connection broke")
    expect(chat.content).to_contain_text("more more")
    chat.say("Still there?")
    expect(chat.error).to_contain_text("cannot be reached")
    expect(chat.draft).to_have_value("Still there?")


def test_the_key_is_asked_for(open_chat, build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "--api-key", "sesame", "--alias", "tiny") as server:
        chat = open_chat(server)
        key = chat.page.get_by_label("API key")
        expect(key).to_be_focused()
        key.press("Escape")
        chat.start("Hello")
        expect(key).to_be_focused()
        expect(chat.draft).to_have_value("Hello")
        expect(chat.titles).to_have_count(0)
        key.fill("barley")
        key.press("Enter")
        expect(chat.page.get_by_text("refused that key")).to_be_visible()
        key.fill("sesame ")
        key.press("Enter")
        expect(chat.picker).to_have_text("tiny")
        chat.page.reload()
        chat.say("Hello")
        expect(chat.content).to_have_text("Yes.")
        expect(key).to_be_hidden()


def test_the_keyboard_alone_is_enough(chat):
    chat.additions = {"grammar": 'root ::= "Yes."'}
    expect(chat.draft).to_be_focused()
    for key in "Enter", "a", "Shift+Enter", "b", "Enter":
        chat.page.keyboard.press(key)
    expect(chat.note).to_contain_text("tokens/s")
    assert [request["messages"][-1]["content"] for request in chat.sent] == ["a\nb"]

    def press(name, *keys):
        """Goes back to the nearest button of that name, and presses it and then the keys."""
        for _ in range(20):
            chat.page.keyboard.press("Shift+Tab")
            if chat.button(name).and_(chat.page.locator(":focus")).count():
                break
        else:
            pytest.fail(f"the keyboard does not reach {name}")
        for key in "Enter", *keys:
            chat.page.keyboard.press(key)

    press("Edit", "x", "Escape")
    expect(chat.under("Yes.", "Edit")).to_be_focused()
    press("Edit", "c", "Enter")
    chat.shows("a\nbc", "Yes.")
    press("Rename a b", "T", "Enter")
    expect(chat.button("Rename T")).to_be_focused()
    press("Settings")
    expect(chat.page.get_by_label("System prompt")).to_be_focused()
    for key in "Escape", "Tab", "Enter":
        chat.page.keyboard.press(key)
    chat.shows()
    expect(chat.draft).to_be_focused()
    press("Delete T", "Tab", "Enter")
    expect(chat.titles).to_have_count(0)
    expect(chat.button("New chat")).to_be_focused()


def test_nothing_is_wider_than_a_phone(open_chat, server):
    chat = open_chat(server, **PHONE)
    word = "w" * 80
    chat.say(word, f"{word}\n```\n{word}\n```\n|{word}|\n|-|\n" + "\n- a" * 20)
    expect(chat.draft).to_have_value(word + "\n")
    chat.button("Send").tap()
    expect(chat.note).to_contain_text("tokens ·")
    expect(chat.note).to_be_in_viewport()
    for part in "html", "main":
        assert chat.page.locator(part).evaluate("node => node.scrollWidth") == 320
    expect(chat.titles).to_be_hidden()
    chat.button("Chats").tap()
    expect(chat.page.get_by_title("Delete")).to_be_in_viewport(ratio=1)
    chat.button("New chat").tap()
    chat.shows()
    chat.button("Chats").tap()
    chat.titles.tap()
    expect(chat.note).to_be_in_viewport()


def test_the_page_waits_for_a_model_that_is_loading(open_chat, server):
    chat = open_chat(server)
    refusal = {"error": {"message": "the model is loading"}}
    chat.page.route("**/models", lambda route: route.fulfill(status=503, json=refusal))
    chat.page.reload()
    expect(chat.picker).to_have_text("the model is loading…")
    chat.page.unroute("**/models")
    expect(chat.picker).to_have_text("<b>tiny")


def test_the_page_works_under_a_prefix(open_chat, build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "--api-prefix", "/a/b", "--alias", "tiny") as server:
        chat = open_chat(server, url=server.url + "/a/b")
        expect(chat.picker).to_have_text("tiny")
        chat.say("Hello")
        chat.shows("Hello", "Yes.")


def test_the_picker_chooses_among_several_models(
    open_chat, build_dir, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    preset = tmp_path / "models.ini"
    sections = {"oats": 0.25, "rye&co": 0.5}
    preset.write_text(
        "".join(
            f"[{name}]\nmodel = {tiny_model()}\nchat-template = chatml\ntemp = {temperature}\n"
            for name, temperature in sections.items()
        )
    )

    def loaded():
        models = server.request("/models").json["data"]
        return [model["id"] for model in models if model["status"]["value"] != "unloaded"]

    flags = "--no-models-autoload", "--models-preset", preset, "--models-max", 1
    with serving(build_dir, *flags) as server:
        chat = open_chat(server)
        options, default = chat.picker.locator("option"), chat.page.get_by_label("Temperature")
        expect(options).to_have_text(["oats", "rye&co"])
        chat.picker.select_option("rye&co")
        chat.page.reload()
        expect(chat.picker).to_have_value("rye&co")
        assert loaded() == []
        chat.say("First")
        expect(options).to_have_text(["oats", "rye&co (loaded)"])
        expect(default).to_have_attribute("placeholder", "0.5")
        chat.picker.select_option("oats")
        expect(default).to_have_attribute("placeholder", "")
        chat.say("Second")
        expect(default).to_have_attribute("placeholder", "0.25")
        expect(chat.replies.locator(".model")).to_have_text(["rye&co", "oats"])
        assert loaded() == ["oats"]
        chat.button("New chat").click()
        chat.picker.select_option("rye&co")
        chat.button("First").click()
        expect(chat.picker).to_have_value("oats")


def test_the_picker_leaves_out_embedders_and_follows_a_download(chat):
    models = [
        {"id": "embedder", "status": {"value": "loaded"}, "can_chat": False},
        {"id": "a", "status": {"value": "downloading"}},
        {"id": "b", "status": {"value": "sleeping"}},
    ]
    chat.page.route("**/models", lambda route: route.fulfill(json={"data": models}))
    chat.page.reload()
    expect(chat.picker.locator("option")).to_have_text(["a (downloading)", "b (sleeping)"])
    models[1]["status"]["value"] = "unloaded"
    expect(chat.picker.locator("option")).to_have_text(["a", "b (sleeping)"])


@pytest.fixture(scope="module")
def seer(build_dir, seeing):  # noqa: F811
    with serving(build_dir, *seeing.files) as server:
        yield server


def test_a_pasted_picture_gets_the_reply_that_the_api_gives_to_it(open_chat, seer):
    """The grammar only keeps the reply to letters, which Markdown leaves alone."""
    settings = {"grammar": "root ::= [a-zA-Z]{40}", "temperature": 0}
    chat, replies = open_chat(seer, permissions=CLIPBOARD), set()
    for picture in png(1), png(2):
        expected = text_of(seer, [asking(picture, text="Look")], **settings)
        replies.add(expected)
        chat.button("New chat").click()
        chat.paste(picture)
        expect(chat.thumbnails).to_have_count(1)
        chat.start("Look", **settings)
        chat.shows("Look", expected)
        expect(chat.images).to_have_js_property("naturalWidth", 48)
        expect(chat.thumbnails).to_have_count(0)
    assert len(replies) == 2


def test_images_are_dropped_picked_removed_and_kept(open_chat, seer):
    chat, pictures = open_chat(seer, **PHONE), [png(seed) for seed in range(3)]
    chat.drop(pictures[0])
    expect(chat.thumbnails).to_have_count(1)
    with chat.page.expect_file_chooser() as chooser:
        chat.button("Add images").click()
    files = [{"name": "a.png", "mimeType": "image/png", "buffer": each} for each in pictures[1:]]
    chooser.value.set_files(files)
    expect(chat.thumbnails).to_have_count(3)
    chat.button("Remove image 2").click()
    chat.page.reload()
    expect(chat.thumbnails).to_have_count(2)
    chat.dictate("Alpha")
    chat.button("Send").click()
    chat.shows("", "Alpha")
    both = asking(pictures[0], pictures[2])["content"][:2]
    assert chat.history() == [both]
    assert chat.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    chat = open_chat(seer, chat.page.context)
    chat.button("Chats").click()
    chat.button("Image").click()
    expect(chat.images.last).to_have_attribute("src", data_url(pictures[2]))
    chat.dictate("Beta")
    chat.under("Alpha", "Regenerate").click()
    chat.shows("", "Beta")
    assert chat.history() == [both]
    chat.button("Edit").first.click()
    chat.button("Remove image 1").click()
    chat.page.get_by_label("Edited text").fill("This one")
    chat.button("Resend").click()
    chat.shows("This one", "Beta")
    assert chat.history() == [asking(pictures[2], text="This one")["content"]]
    chat.under("This one", "Previous version").click()
    expect(chat.images).to_have_count(2)


def test_an_image_that_cannot_be_shown_says_why_and_is_not_lost(open_chat, chat, seer):
    chat.drop(png())
    expect(chat.page.locator("#image-error")).to_contain_text("<b>tiny cannot see images")
    chat.start("Look")
    chat.button("Remove image 1").click()
    expect(chat.page.locator("#image-error")).to_be_hidden()
    assert chat.sent == []

    chat = open_chat(seer)
    chat.drop(b"<svg/>", "a.svg", "image/svg+xml")
    expect(chat.page.locator("#image-error")).to_contain_text("a.svg is not a JPEG")
    chat.drop(png()[:-30])
    chat.start("Look")
    expect(chat.error).to_contain_text("image 1: ")
    expect(chat.draft).to_have_value("Look")
    expect(chat.thumbnails).to_have_count(1)
