"""Images in each of the server's APIs. The `full` test uses Ollama's own client."""

import base64
import json
import random
import struct
import zlib

import pytest
from image_requests import CHAT, QUESTION, asking, chat, data_url, encoded, refusal, scores, seen
from server_fixtures import HELLO
from server_process import serving, wait_until
from vision_files import TILE_TOKENS, png, seeing  # noqa: F401

MIB = 1 << 20
FIRST, SECOND = png(1), png(2)
UNSEEN = "There is an image here, which you cannot see"
GREEDY = {"temperature": 0, "num_predict": 8}
GREEDY_RAW = {"temperature": 0, "n_predict": 8}


@pytest.fixture(scope="module")
def model(seeing):  # noqa: F811
    return seeing


@pytest.fixture(scope="module")
def server(build_dir, model):
    with serving(build_dir, *model.files, "-v", "--embeddings") as running:
        yield running


@pytest.fixture(scope="module")
def blind(build_dir, model):
    with serving(build_dir, *model.files, "--no-mmproj") as running:
        yield running


def text_of(answer):
    return answer["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def expected(server):
    """The text and the prompt's length for two pictures, which their order changes."""
    answer = chat(server, asking(FIRST, SECOND))
    assert text_of(answer) != text_of(chat(server, asking(SECOND, FIRST)))
    return text_of(answer), answer["usage"]["prompt_tokens"]


def anthropic_image(file):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(file)}
    return {"type": "image", "source": source}


def input_image(file):
    return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}


def respond(server, items, **more):
    options = {"model": "m", "temperature": 0, "max_output_tokens": 8} | more
    return server.openai().responses.create(input=items, **options)


def prompt_of(server, *messages):
    return server.post("/apply-template", messages=list(messages))["prompt"]


# The APIs


def test_the_server_replies_as_run_does(quern, model, expected, tmp_path):
    flags = []
    for name, file in {"first.png": FIRST, "second.png": SECOND}.items():
        (tmp_path / name).write_bytes(file)
        flags += ["--image", tmp_path / name]
    result = quern("run", *model.files, *flags, "-p", QUESTION, "-n", 8, "--temp", 0, "-t", 1)
    assert result.out.strip() == expected[0].strip()


def test_openais_chat(server, expected):
    request = {"model": "m", "messages": [asking(FIRST, SECOND)], "max_tokens": 8, "temperature": 0}
    chunks = server.openai().chat.completions.create(**request, stream=True)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (text, server.post(CHAT + "/input_tokens", **request)["input_tokens"]) == expected


def test_openais_responses(server, expected):
    content = [input_image(FIRST), input_image(SECOND), {"type": "input_text", "text": QUESTION}]
    response = respond(server, [{"role": "user", "content": content}])
    assert (response.output_text, response.usage.input_tokens) == expected

    following = respond(server, "More?", previous_response_id=response.id)
    history = {"role": "assistant", "content": expected[0]}, {"role": "user", "content": "More?"}
    whole = chat(server, asking(FIRST, SECOND), *history)
    assert following.output_text == text_of(whole)
    assert following.usage.input_tokens == whole["usage"]["prompt_tokens"]
    assert following.usage.input_tokens_details.cached_tokens >= expected[1] - 1
    stored = server.request(f"/v1/responses/{response.id}/input_items").json["data"]
    assert stored[0]["content"] == content


def test_anthropics_messages(server, expected):
    content = [anthropic_image(FIRST), anthropic_image(SECOND), {"type": "text", "text": QUESTION}]
    request = {"model": "m", "messages": [{"role": "user", "content": content}]}
    api = server.anthropic().messages
    message = api.create(**request, max_tokens=8, extra_body={"temperature": 0})
    assert (message.content[0].text, api.count_tokens(**request).input_tokens) == expected
    assert message.usage.input_tokens + message.usage.cache_read_input_tokens == expected[1]


@pytest.mark.full
def test_ollamas_client(server, expected):
    import ollama

    client, images = ollama.Client(server.url, trust_env=False), [FIRST, SECOND]
    message = {"role": "user", "content": QUESTION, "images": images}
    answer = client.chat("m", [message], options=GREEDY)
    assert (answer.message.content, answer.prompt_eval_count) == expected
    answer = client.generate("m", QUESTION, images=images, options=GREEDY)
    assert (answer.response, answer.prompt_eval_count) == expected
    assert "vision" in client.show("m").capabilities


def test_raw_prompts_with_markers(server, expected):
    prompt, images = prompt_of(server, asking(FIRST, SECOND)), [encoded(FIRST), encoded(SECOND)]
    assert prompt.count(server.request("/props").json["media_marker"]) == 2
    prompts = [
        {"prompt_string": prompt, "multimodal_data": each} for each in (images[::-1], images)
    ]
    other, _, answer = server.post(
        "/completion", prompt=[prompts[0], "a", prompts[1]], **GREEDY_RAW
    )
    assert (answer["content"], answer["tokens_evaluated"]) == expected
    assert other["content"] != answer["content"]
    request = {"prompt": prompt, "images": images, "options": GREEDY, "stream": False}
    assert server.post("/api/generate", **request, raw=True)["response"] == expected[0]
    wrong = {"prompt": {"prompt_string": prompt, "multimodal_data": images[:1]}}
    assert "has 2 for 1" in server.request("/completion", wrong).text
    spelt = {"messages": [asking(FIRST, text="<image>")]}
    assert "spells <image>" in server.request("/apply-template", spelt).text


def test_ollamas_context_may_come_before_an_image_but_never_holds_one(server):
    request = {"prompt": QUESTION, "options": GREEDY, "stream": False, "logprobs": True}
    context = server.post("/api/generate", **request)["context"]
    first, second = (
        server.post("/api/generate", **request, context=context, images=[encoded(file)])
        for file in (FIRST, SECOND)
    )
    assert first["logprobs"] != second["logprobs"] and "context" not in first


def tool_results(file):
    """By route, a history that ends in a tool's image."""
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [anthropic_image(file)]}
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "a", "output": [input_image(file)]}
    click = {"type": "computer_call", "call_id": "a", "action": {"type": "screenshot"}}
    screen = {"type": "computer_screenshot", "image_url": data_url(file)}
    clicked = {"type": "computer_call_output", "call_id": "a", "output": screen}
    drawn = {"type": "image_generation_call", "id": "a", "result": encoded(file)}
    document = {"type": "document", "source": {"type": "content", "content": result["content"]}}
    calling = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look"}}]}
    from_mcp = {"type": "image", "data": encoded(file), "mimeType": "image/png"}
    blocks = {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}
    quoting = {"role": "user", "content": [result | {"content": [document]}]}
    return [
        ("/v1/messages", "messages", blocks),
        ("/v1/messages", "messages", [blocks[0], quoting]),
        ("/v1/responses", "input", [call, output]),
        ("/v1/responses", "input", [click, clicked]),
        ("/v1/responses", "input", [drawn]),
        (CHAT, "messages", [calling, asking(file) | {"role": "tool", "tool_call_id": "a"}]),
        (CHAT, "messages", [calling, {"role": "tool", "tool_call_id": "a", "content": [from_mcp]}]),
        ("/api/chat", "messages", [calling, {"role": "tool", "images": [encoded(file)]}]),
    ]


@pytest.mark.parametrize("case", range(len(tool_results(FIRST))))
def test_an_image_in_a_tools_result(server, blind, case):
    def evaluated(server, seed):
        """The tokens of the prompt that were not in the cache."""
        path, key, history = tool_results(png(100 * seed + case))[case]
        before = server.metric("prompt_tokens_total")
        server.post(path, **{key: [*HELLO, *history]}, max_tokens=1, stream=False, options=GREEDY)
        return server.metric("prompt_tokens_total") - before

    _, again, other = (evaluated(server, seed) for seed in (1, 1, 2))
    assert again == 1 and other > 4 * TILE_TOKENS
    _, other = (evaluated(blind, seed) for seed in (1, 2))
    assert other == 1


# The cache and the context


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_prefix_ends_where_two_images_differ_and_a_second_turn_reuses_the_first(server):
    opening = prompt_of(server, asking(FIRST)).split("<__media__>")[0]
    before = len(server.post("/tokenize", content=opening, add_special=True)["tokens"])
    first, second = (chat(server, asking(png(seed))) for seed in (11, 12))
    length = first["usage"]["prompt_tokens"]
    assert second["usage"]["prompt_tokens"] == length > before + 4 * TILE_TOKENS
    assert scores(first) != scores(second)
    assert cached(second) <= before + 2  # the two tags that open the first tile
    history = asking(png(11)), {"role": "assistant", "content": "Dots."}, *HELLO
    turn = chat(server, *history)
    assert cached(turn) >= length - 1
    assert scores(turn) == scores(chat(server, *history, cache_prompt=False))


def test_a_shift_of_the_context_keeps_the_images(build_dir, model):
    with serving(build_dir, *model.files, "-c", 192, "--context-shift") as server:
        first, second = (
            chat(server, asking(file), max_tokens=300, ignore_eos=True) for file in (FIRST, SECOND)
        )
    assert first["usage"]["completion_tokens"] == 300
    assert set(scores(first)[-20:]).isdisjoint(scores(second)[-20:])


def test_images_that_pass_the_context_are_refused_before_any_is_decoded(server):
    body = {"messages": [asking(FIRST[:-30], *[FIRST] * 99)]}
    error = server.request(CHAT, body).json["error"]
    assert error["code"] == "context_length_exceeded" and "only its images" in error["message"]
    counted = server.post(CHAT + "/input_tokens", messages=[asking(*[FIRST] * 70)])
    assert counted["input_tokens"] > error["n_ctx"]
    # An agent shortens its history by the excess, so every image counts.
    one, two = (
        server.post(CHAT + "/input_tokens", messages=[asking(*[FIRST] * n)]) for n in (1, 2)
    )
    assert error["n_prompt_tokens"] == 100 * (two["input_tokens"] - one["input_tokens"])


# Bad input


def test_base64_as_clients_send_it(server):
    expected, choose = seen(server, FIRST), random.Random(1).choice
    for padding in range(12):
        file = FIRST + b"\xff" * padding
        text = choose([base64.b64encode, base64.urlsafe_b64encode])(file).decode()
        width, end = choose([1, 64, 76, 1000]), choose(["\n", "\r\n", " "])
        text = choose([text, text.rstrip("=")])
        lines = "".join(text[at : at + width] + end for at in range(0, len(text), width))
        head = choose(["", "data:;base64,", "DATA:image/jpeg;name=a;BASE64,"])
        assert seen(server, head + lines) == expected


def resized(file, width, height):
    """Only its header says so."""
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (FIRST[:-30], "cut short"),
        (FIRST[:50] + bytes(20) + FIRST[70:], "damaged"),
        (resized(FIRST, 20000, 20000), "pixels"),
        (b"plain words", "JPEG"),
        ("", "empty"),
        ("data:image/png,%89PNG", ";base64,"),
        ("data:image/png;base64,AAAAA", "cut short"),
        ("AA==AA==", "character 5"),
        ("photos/cat.png", "neither a URL nor base64"),
        ("ftp://127.0.0.1/a.png", "neither a URL nor base64"),
        (None, "base64 or a URL"),
    ],
    ids=range(11),
)
def test_a_bad_image_is_named_with_its_cause(server, image, cause):
    message = refusal(server, FIRST, image)
    assert message.startswith("image 2: ") and cause in message


def with_part(**part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (CHAT, with_part(type="input_audio", input_audio={"data": "AAAA"}), "'input_audio'"),
        (CHAT, with_part(type="video_url", video_url={"url": "AAAA"}), "'video_url'"),
        (CHAT, with_part(type="image", index=0), "image 1"),
        (CHAT, {"messages": [HELLO[0] | {"images": ["AAAA"]}]}, "'images'"),
        ("/v1/messages", with_part(type="image", source={"file_id": "a"}), "file's id"),
        ("/completion", {"prompt": "a", "multimodal_data": ["AAAA"]}, "'multimodal_data'"),
        ("/embedding", {"content": {"prompt_string": "", "multimodal_data": ["AAAA"]}}, "embedded"),
        ("/v1/embeddings", {"input": [asking(FIRST)]}, "'image_url'"),
        ("/api/embed", {"input": "a", "images": ["AAAA"]}, "embedded"),
        ("/api/generate", {"prompt": "a", "suffix": "b", "images": ["AAAA"]}, "'suffix'"),
        ("/api/generate", {"images": ["AAAA"]}, "image 1"),
    ],
    ids=range(11),
)
def test_what_is_not_shown_is_refused_by_name(server, path, body, cause):
    answer = server.request(path, body)
    assert answer.status == 400 and cause in answer.text


def test_a_model_that_cannot_see_says_why(blind):
    assert "--no-mmproj" in refusal(blind, FIRST)
    raw = {"prompt": {"prompt_string": "<__media__>", "multimodal_data": [encoded(FIRST)]}}
    assert "--no-mmproj" in blind.request("/completion", raw).text
    assert UNSEEN in prompt_of(blind, asking(b"damaged"), {"role": "assistant"}, *HELLO)


def test_only_a_model_that_cannot_see_is_told_that_it_reads_only_text(server, blind):
    history = *with_part(type="input_audio")["messages"], {"role": "assistant"}, *HELLO
    note = "[There is a sound here, which you cannot see"
    assert note + ".]" in prompt_of(server, *history)
    assert note + ": you read only text.]" in prompt_of(blind, *history)
    assert "only text" not in server.request(CHAT, with_part(type="image_file")).text
    assert "--no-mmproj" not in blind.request(CHAT, with_part(type="input_audio")).text


# Size and memory


def heavy(file, size):
    """With a private chunk that makes it as large as a photograph."""
    chunk = b"paDd" + bytes(size)
    return file[:33] + struct.pack(f">I{len(chunk)}sI", size, chunk, zlib.crc32(chunk)) + file[33:]


def test_a_body_may_be_larger_by_its_images_and_not_by_its_text(server):
    photograph = heavy(FIRST, 4 * MIB)
    assert seen(server, *[photograph] * 4) == seen(server, *[FIRST] * 4)
    assert "iVBOR" not in server.log
    disguised = with_part(type="note", url="data:" + "a" * (16 * MIB))
    answer = server.request(CHAT, json.dumps(disguised).encode())
    assert answer.status == 413 and "16 MiB, or 64 MiB with images" in answer.text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": [{"role": "user", "content": [asking(FIRST)["content"][0], "@"]}]}),
        ("/completion", {"prompt": [{"prompt_string": "a", "data": []}, "@"]}),
        ("/completion", {"prompt": "a", "data": 0, "@": 0}),
        ("/completion", {"prompt": "a", "data": [{"@": 0}]}),
    ],
    ids=range(4),
)
def test_text_that_only_follows_an_images_key_is_held_to_the_limit_on_text(server, path, body):
    text = json.dumps(body).replace("@", "data:" + "a" * (16 * MIB))
    assert server.request(path, text.encode()).status == 413


def test_a_projector_that_is_written_over_is_not_read(build_dir, model, tmp_path):
    weights, path = model.mmproj.read_bytes(), tmp_path / "mmproj.gguf"
    path.write_bytes(weights)
    with serving(build_dir, model.gguf, "--mmproj", path) as server:
        path.write_bytes(weights[:-64] + bytes(64))
        answer = server.request(CHAT, {"messages": [asking(FIRST)], "max_tokens": 1})
        assert answer.status == 500 and "has changed since it was opened" in answer.text
        assert scores(chat(server, asking()))


def test_decoding_is_counted_in_the_memory_budget_and_given_back(build_dir, model, server):
    def used(server):
        return server.request("/props").json["memory"]["used"]

    def count(file):
        return server.request(CHAT + "/input_tokens", {"messages": [asking(file)]})

    with serving(build_dir, *model.files, "--memory", 400) as server:
        idle = used(server)
        assert "budget" in refusal(server, resized(FIRST, 9000, 9000), status=413)
        assert count(png(0, 2000, 2000)).status == 200
        assert server.request("/props").json["memory"]["peak"] > idle + 3 * 2000 * 2000
        wait_until(lambda: used(server) == idle, "the memory to come back")


# What the server says of its models


def claims(server, name):
    """Whether each of the routes says that the model sees."""
    listing = server.request("/v1/models").json
    model = next(model for model in listing["data"] if model["id"] == name)
    other = next(model for model in listing["models"] if model["name"] == name)
    return {
        server.request(f"/props?model={name}").json["modalities"]["vision"],
        "image" in model["architecture"]["input_modalities"],
        "multimodal" in other["capabilities"],
        shows_vision(server, name),
    }


def shows_vision(server, name):
    return "vision" in server.post("/api/show", model=name)["capabilities"]


def test_a_router_says_which_models_see_whether_they_are_loaded_or_not(build_dir, model, tmp_path):
    presets = {
        "pair": f"model = {model.gguf}\nmmproj = {model.mmproj}",
        "folder": f"model = {model.folder}",
        "bare": f"model = {model.gguf}",
        "off": f"model = {model.folder}\nno-mmproj = true",
    }
    (tmp_path / "ini").write_text("".join(f"[{name}]\n{keys}\n" for name, keys in presets.items()))
    with serving(build_dir, f"--models-preset={tmp_path / 'ini'}") as server:
        for name in presets:
            sees = name in ("pair", "folder")
            assert shows_vision(server, name) == sees
            server.post("/api/generate", model=name)
            assert claims(server, name) == {sees}
    with serving(build_dir, f"--models-preset={tmp_path / 'ini'}", "--no-mmproj") as server:
        assert not shows_vision(server, "pair")


def test_a_model_that_sleeps_still_says_that_it_sees_and_wakes_to_do_so(build_dir, model, server):
    with serving(build_dir, *model.files, "-a", "m") as sleeper:
        before = seen(sleeper, FIRST)
        sleeper.post("/api/generate", keep_alive=0)
        wait_until(lambda: sleeper.request("/props").json["is_sleeping"], "the model to sleep")
        assert claims(sleeper, "m") == {True}
        assert seen(sleeper, FIRST) == before == seen(server, FIRST)
