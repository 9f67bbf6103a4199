"""Images in `quern run`, and in the library's example."""

import re

import pytest
from test_run import prompts, reused
from test_terminal import CTRL_D, Terminal
from vision_families import VISION_MODELS
from vision_files import png, seeing  # noqa: F401

GREEDY = "--temp", 0, "-t", 1, "--verbose-prompt"
LETTERS = "--grammar", "root ::= [a-z]{24}"


def shown(result):
    """Each prompt, with a # for each image."""
    image = r"<fake_token_around_image><row_1_col_1>.*?<global-img>(<image>)+<fake[^>]*>"
    return [re.sub(image, "#", text, flags=re.S).removeprefix("<s>") for text in prompts(result)]


def turns(*messages):
    return "".join(f"{role}: {text}<end_of_utterance>\n" for role, text in messages) + "assistant:"


def encoded(result):
    """How many images each reply's line of statistics reports."""
    return [
        int(count or 0) for count in re.findall(r"/s(?:, with (\d) images?)?; reply", result.err)
    ]


@pytest.fixture
def pictures(tmp_path):
    for seed, name in enumerate(["a.png", "b.png", "c, it's.png"]):
        (tmp_path / name).write_bytes(png(seed))
    (tmp_path / "cut.png").write_bytes(png()[:-30])
    return tmp_path


@pytest.fixture
def ask(quern, seeing, pictures):  # noqa: F811
    def run_with(*flags, model=seeing.folder, **options):
        flags = model, *GREEDY, *LETTERS, *flags
        return quern("run", *flags, cwd=pictures, env={"HOME": pictures}, **options)

    return run_with


def test_every_way_in_gives_the_same_reply(ask, seeing):  # noqa: F811
    first = ask("--image", "a.png", "-p", "What?")
    assert shown(first) == [turns(("user", "#What?"))] and encoded(first) == [1]
    assert ask("--image", "b.png", "-p", "What?").out != first.out
    for flags, stdin in [
        (["--image", "a.png"], "What?\n"),
        (["--image", "a.png", "-st"], "What?\n"),
        (["--image", "a.png", "-p", "<__media__>What?"], ""),
        (["--image", "/dev/stdin", "-p", "What?"], png()),
        (["-p", "What?"], png()),
        ([], "/image a.png\nWhat?\n"),
    ]:
        assert ask(*flags, stdin=stdin).out == first.out, flags


def test_several_images_keep_their_order(ask):
    third = "c, it's.png"
    expected = ask("--image", "a.png", "--image", third, "-p", "Which?")
    assert shown(expected) == [turns(("user", "##Which?"))] and encoded(expected) == [2]
    assert ask("--image", third, "--image", "a.png", "-p", "Which?").out != expected.out
    assert ask("--image", f"a.png,{third}", "-p", "Which?").out == expected.out
    for commands in [
        f"/image a.png\n/image {third} ",
        f"/image  ~/a.png\n/image ~/{third}",
        f'/image "a.png" "{third}"',
        r"/image ~/a.png c,\ it\'s.png ",
        r"/image 'a.png' 'c, it'\''s.png' ",
    ]:
        assert ask(stdin=f"{commands}\nWhich?\n").out == expected.out, commands


def test_markers_place_the_images(ask):
    both = "--image", "a.png,b.png", "-p"
    assert shown(ask(*both, "A <__media__> B <__media__>")) == [turns(("user", "A # B #"))]
    assert "has 1 for 2" in ask(*both, "A <__media__>", status=1).err
    assert shown(ask("-p", "A <__media__>")) == [turns(("user", "A <__media__>"))]


def test_an_image_with_no_text_is_still_sent(ask):
    for flags, stdin in (["--image", "a.png"], ""), (["-st"], png()), ([], "/image a.png\n"):
        assert shown(ask(*flags, stdin=stdin)) == [turns(("user", "#"))]


def test_a_text_with_an_image_is_continued(ask):
    raw = "-no-cnv", "--no-display-prompt", "--image", "a.png", "-p"
    assert shown(ask(*raw, "This is")) == ["#This is"]
    expected = ask("--image", "a.png", "-p", "What?").out
    for marker in "<__media__>", "<image>":
        assert ask(*raw, turns(("user", f"{marker}What?"))).out == expected


@pytest.mark.parametrize("family", ["idefics3", "qwen3_5", "gemma3"])
def test_a_chat_encodes_each_image_once(ask, tmp_path, family):
    model = VISION_MODELS[family].write(tmp_path / family)
    script = "/image a.png\nOne\nTwo\n/image b.png\nSix\n"
    result = ask("-c", 1024, model=model, stdin=script)
    sizes = [int(count) for count in re.findall(r"the prompt has (\d+)", result.err)]
    assert encoded(result) == [1, 0, 1]
    assert reused(result)[1] > sizes[0] - 16 and reused(result)[2] > sizes[1] - 16


def test_clear_forgets_images_that_were_sent_or_wait(ask):
    script = "/image a.png\nOne\n/image a.png\n/clear\nTwo\n/clear\n/image b.png\nOne\n"
    result = ask(stdin=script)
    assert shown(result) == [turns(("user", text)) for text in ("#One", "Two", "#One")]
    assert result.out.splitlines()[2] == ask("--image", "b.png", "-p", "One").out.strip()


@pytest.mark.parametrize("family", ["idefics3", "qwen3_5"])
def test_a_prompt_cache_holds_an_image_and_serves_no_other(ask, tmp_path, family):
    model = VISION_MODELS[family].write(tmp_path / family)
    for name, count in ("a.png", 1), ("a.png", 0), ("b.png", 1), ("b.png", 0):
        flags = "--image", name, "-p", "What?"
        result = ask(*flags, "--prompt-cache", "state", model=model)
        assert (result.out, encoded(result)) == (ask(*flags, model=model).out, [count])


@pytest.mark.parametrize(
    ("flags", "stdin", "cause"),
    [
        (["--image", "a.png,absent.png"], "", "'absent.png': No such file"),
        (["--image", "cut.png"], "", "cut.png: .*PNG"),
        (["--image", "."], "", "directory"),
        (["-p", "What?"], png()[:-30], "standard input: .*PNG"),
        ([], png(), "standard input is an image"),
        (["--image", "a.png", "--no-mmproj"], "", "a.png: images are turned off"),
        (["--image", "a.png", "-c", 64], "", "exceeds the available context"),
    ],
    ids=range(7),
)
def test_a_failure_gives_its_cause(ask, flags, stdin, cause):
    result = ask(*flags, stdin=stdin, status=1)
    assert re.search(cause, result.err) and not result.out


def test_a_model_without_a_tower_says_so(ask, tiny_model):
    assert "--mmproj" in ask("--image", "a.png", "-p", "a", model=tiny_model(), status=1).err


def test_a_piped_chat_goes_on_after_a_bad_file_but_fails_at_its_end(ask):
    result = ask(stdin="/image a.png cut.png\n/image\n/imagery\n", status=1)
    assert "cut.png: " in result.err and "needs the path" in result.err
    assert shown(result) == [turns(("user", "/imagery"))]


def test_a_typed_chat_outlives_a_bad_file_and_a_full_context(build_dir, seeing, pictures):  # noqa: F811
    flags = "-c", 192, "-t", 1, *LETTERS
    terminal = Terminal([build_dir / "quern", "run", seeing.folder, *flags])
    try:
        terminal.expect("/image PATH")
        for keys, answer in [
            (f"/image {pictures}/absent.png", "No such file"),
            (f"/image '{pictures}/a.png' ", "has 1 image"),
            ("One", "with 1 image;"),
            (f"/image {pictures}/b.png {pictures}/a.png", "has 2 images"),
            ("Two", "its images were not sent"),
            ("Two", r"\d\d+ tokens reused, \d+ read at [\d.]+/s;"),
        ]:
            terminal.answer(keys + "\n")
            terminal.expect(answer)
        terminal.answer(CTRL_D)
        assert terminal.status() == 0
    finally:
        terminal.close()


def test_the_library_s_example_writes_what_the_program_does(run, quern, build_dir, seeing):  # noqa: F811
    flags = "-p", "Describe this image.", "--temp", 0, "-n", 64, "-sp"
    replies = set()
    for seed in 0, 1:
        reply = run(build_dir / "tests/describe", seeing.folder, stdin=png(seed)).out
        assert reply == quern("run", seeing.folder, *flags, stdin=png(seed)).out
        replies.add(reply)
    assert len(replies) == 2
    assert (
        "PNG" in run(build_dir / "tests/describe", seeing.folder, stdin=png()[:-30], status=1).err
    )
