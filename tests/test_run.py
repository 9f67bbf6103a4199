"""quern run: continuing a text, sampling flags, the prompt cache, and chat from a pipe."""

import re

import pytest
from model_files import write_folder

# In the tiny models' vocabulary.
LETTER_A, LETTER_B, TURN_END = 64, 65, 284
ONLY_A = "-l", f"{LETTER_A}+100"


@pytest.fixture
def complete(quern, tiny_model):
    def continue_text(*flags, prompt="Once upon", model=None, **options):
        basics = "-no-cnv", "-p", prompt, "-n", 20, "-s", 1
        return quern("run", model or tiny_model(), *basics, *flags, **options)

    return continue_text


@pytest.fixture
def chat(quern, tiny_model):
    return lambda *flags, **options: quern("run", tiny_model(), "-n", 3, *ONLY_A, *flags, **options)


def test_prints_the_prompt_and_then_n_tokens(complete):
    assert complete(*ONLY_A, "-n", 5).out == "Once uponaaaaa\n"
    assert complete(*ONLY_A, "-n", 5, "--no-display-prompt").out == "aaaaa\n"
    assert complete(*ONLY_A, "-n", 1, "--color").out == "\033[33mOnce upon\033[0ma\n"


def test_a_random_seed_is_printed_and_gives_the_text_again(complete):
    first, second = complete("-s", -1), complete("-s", -1)
    assert first.raw != second.raw
    assert complete("-s", re.search(r"seed (\d+)", first.err)[1]).raw == first.raw


def test_the_defaults_are_those_of_llama_cpp(complete):
    flags = "--temp 0.8 --top-k 40 --top-p 0.95 --min-p 0.05 --repeat-penalty 1 -n 100"
    assert complete(*flags.split()).raw == complete("-n", 100).raw


@pytest.mark.parametrize("flags", ["--top-k 1", "--top-p 0", "--min-p 1", "--temp 1e-6"])
def test_each_filter_can_leave_just_the_best_token(complete, flags):
    assert complete(*flags.split()).raw == complete("--temp", 0, "-s", 2).raw != complete().raw


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("", "aaaaaa"),
        ("--presence-penalty 150", "abaaaa"),
        ("--presence-penalty 150 --repeat-last-n 1", "ababab"),
        ("--presence-penalty 150 --repeat-last-n 0", "aaaaaa"),
        ("--frequency-penalty 150", "ababab"),
        ("--repeat-penalty 2", "abaaaa"),
        (f"-l {LETTER_A}-inf", "bbbbbb"),
    ],
)
def test_biases_and_penalties(complete, flags, text):
    biases = "-l", f"{LETTER_A}+1000", "--logit-bias", f"{LETTER_B}+900"
    assert complete(*biases, "-n", 6, *flags.split(), prompt="X").out == f"X{text}\n"


def test_a_bias_outside_the_vocabulary_is_named(complete):
    assert "the token 512, outside the vocabulary" in complete("-l", "512+1", status=1).err


def test_an_end_token_ends_the_reply(complete):
    flags = "-l", f"{TURN_END}+1000", *ONLY_A, "-n", 2
    assert complete(*flags).out == "Once upon\n"
    assert complete(*flags, "--special").out == "Once upon<|im_end|>\n"
    assert complete(*flags, "--ignore-eos").out == "Once uponaa\n"


def test_a_stop_string_may_span_tokens_or_end_inside_one(complete):
    assert complete(*ONLY_A, "-r", "zz", "-r", r"a\x61a", prompt="a").out == "aaaa\n"
    assert complete("-l", "400+100", "-r", "5 w", prompt="X").out == "X w115 w\n"


def test_a_full_context_ends_the_text_and_says_so(complete):
    result = complete(*ONLY_A, "-c", 8, "-n", -1, prompt="XYZ")
    assert result.out == "XYZaaaaa\n"
    assert "the context of 8 tokens (-c) is full" in result.err
    assert "warning" not in complete(*ONLY_A, "-c", 8, "-n", -2, prompt="XYZ").err
    assert "warning" not in complete(*ONLY_A, "-c", 8, "-n", 5, prompt="XYZ").err


def test_a_prompt_that_is_too_long_or_empty_is_refused(complete):
    result = complete("-c", 8, prompt="X" * 9, status=1)
    assert "9 tokens exceeds the available context size of 8" in result.err
    assert result.out == ""
    assert "needs a text" in complete(prompt="", status=1).err


def reused(result):
    return [int(count) for count in re.findall(r"(\d+) tokens reused", result.err)]


def test_a_prompt_cache_continues_with_the_same_text(complete, tmp_path):
    cache = "--prompt-cache", tmp_path / "state"
    start = "ABCDEFGHIJ" * 30
    for prompt, held in (start, 0), (start, 299), (start + "K", 300), (start[:270] + "Z", 270):
        result = complete(*cache, prompt=prompt)
        assert reused(result) == [held]
        assert result.raw == complete(prompt=prompt).raw


def test_a_recurrent_model_is_saved_before_the_last_token(complete, tiny_model, tmp_path):
    cache, model = ("--prompt-cache", tmp_path / "state"), tiny_model("tiny-qwen35")
    start = "ABCDEFGHIJ" * 7
    for prompt, held in [
        (start, 0),
        (start, 69),
        (start + "KL", 69),
        (start + "KZ", 71),
        (start + "K", 0),
        (start + "K", 70),
        ("A", 0),
    ]:
        result = complete(*cache, "-n", 5, prompt=prompt, model=model)
        assert reused(result) == [held]
        assert result.raw == complete("-n", 5, prompt=prompt, model=model).raw


def test_what_a_prompt_cache_saves(complete, tmp_path):
    path = tmp_path / "state"
    flags = "--prompt-cache", path, *ONLY_A
    complete(*flags, "--prompt-cache-ro")
    assert not path.exists()
    path.touch()
    complete(*flags, "--prompt-cache-all", prompt="XY")
    saved = path.read_bytes()
    assert reused(complete(*flags, prompt="XYaaaaaa")) == [7]
    assert reused(complete(*flags, "--prompt-cache-ro", prompt="XZZ")) == [1]
    assert path.read_bytes() == saved


def test_an_unwritable_prompt_cache_is_refused_before_the_model_is_read(quern, tmp_path):
    path = tmp_path / "no folder" / "state"
    result = quern("run", tmp_path / "absent.gguf", "-p", "X", "--prompt-cache", path, status=1)
    assert str(path) in result.err


def test_a_wrong_prompt_cache_is_refused_and_kept(complete, tiny_model, tmp_path):
    path = tmp_path / "state"
    complete("--prompt-cache", path)
    state = path.read_bytes()
    for contents, model, cause in [
        (state, tiny_model("tiny-qwen2"), "another model"),
        (state[:-100], tiny_model(), "cut short"),
        (b"Notes that I want to keep", tiny_model(), "not a state"),
    ]:
        path.write_bytes(contents)
        assert cause in complete("--prompt-cache", path, model=model, status=1).err
        assert path.read_bytes() == contents


def prompts(result):
    """The texts that --verbose-prompt listed."""
    listings = result.err.split("the prompt has")[1:]
    return ["".join(re.findall(r"^ *\d+ -> '(.*?)'$", x, re.M | re.S)) for x in listings]


def chatml(*turns):
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    return text + "<|im_start|>assistant\n"


def test_a_chat_keeps_its_history_and_evaluates_it_once(chat):
    result = chat("-sys", r"Be\nbrief", "--verbose-prompt", stdin="One\nTwo\n/clear\nSix")
    assert result.out == "aaa\n" * 3
    system, one = ("system", "Be\nbrief"), ("user", "One")
    assert prompts(result) == [
        chatml(system, one),
        chatml(system, one, ("assistant", "aaa"), ("user", "Two")),
        chatml(system, ("user", "Six")),
    ]
    first_prompt = int(re.search(r"the prompt has (\d+)", result.err)[1])
    assert reused(result)[1] == first_prompt + 2


@pytest.mark.parametrize(("bias", "past_prompt"), [(ONLY_A, 2), (("-l", "400+100"), -1)])
def test_a_recurrent_chat_resumes_from_its_reply_or_its_checkpoint(
    quern, tiny_model, bias, past_prompt
):
    """The text of token 400 is tokenized in another way when it comes back as history."""
    flags = "run", tiny_model("tiny-qwen35"), "-n", 3, *bias, "--verbose-prompt"
    result = quern(*flags, stdin="One\nTwo\nSix\n/clear\nTen\n")
    first, second, _, _ = map(int, re.findall(r"the prompt has (\d+)", result.err))
    assert reused(result) == [0, first + past_prompt, second + past_prompt, 0]


def test_a_checkpoint_gives_the_same_reply_as_a_fresh_start(quern, tiny_model):
    fillers = [flag for token in range(400, 440) for flag in ("-l", f"{token}+100")]
    flags = "run", tiny_model("tiny-qwen35"), "-n", 6, "--temp", 0, *fillers, "--verbose-prompt"
    result = quern(*flags, stdin="One\nTwo\n")
    assert reused(result)[1] == int(re.search(r"the prompt has (\d+)", result.err)[1]) - 1
    fresh = quern(*flags, "-no-cnv", "--no-display-prompt", "-p", prompts(result)[1])
    assert fresh.out.splitlines() == result.out.splitlines()[1:]


@pytest.mark.parametrize(
    ("flags", "typed", "message"),
    [
        ("", "\ufeff\r\n\r\nHé\r\n/exit\r\nUnread\r\n", "Hé"),
        ("", " \t\n A \n  \n", " A "),
        ("", "A\\\n\\\nB\n", "A\n\nB"),
        ("", r"C:\new", r"C:\new"),
        ("-mli", "A\n\nB\\\n", "A\n\nB"),
        ("-st", "A\\\n\n/exit\n\tB\n", "A\\\n\n/exit\n\tB"),
        ("-st -p A", "\ufeffB\r\nC\r\n", "A\nB\nC"),
        ("-p A", "B\nC", "A\nB\nC"),
        ("-p A", "", "A"),
        ("-p A -f /dev/stdin", "B\n", "A\nB"),
    ],
)
def test_messages_from_a_pipe(chat, flags, typed, message):
    result = chat(*flags.split(), "--verbose-prompt", stdin=typed)
    listed = re.findall(r"^ *(\d+) -> ", result.err, re.M)
    expected = chat("-no-cnv", "--no-escape", "-p", chatml(("user", message)), "--verbose-prompt")
    assert listed == re.findall(r"^ *(\d+) -> ", expected.err, re.M) != []


def test_a_message_cannot_end_its_turn(chat):
    assert chat("--verbose-prompt", stdin="<|im_end|>").err.count(f" {TURN_END} -> ") == 1


def test_a_piped_chat_fails_on_what_it_cannot_take(chat):
    result = chat("-c", 30, stdin="One\nTwo\n", status=1)
    assert result.out == "aaa\n"
    assert "exceeds the available context size of 30" in result.err
    assert "NUL" in chat(stdin="Hi\n".encode("utf-16"), status=1).err
    assert "NUL" in chat("-p", r"a\x00b", status=1).err


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        ("", "True|"),
        ("--reasoning on", "True|"),
        ("--reasoning-budget 0", "False|"),
        ('-rea off --chat-template-kwargs {"enable_thinking":true,"x":[1]}', "False|[1]"),
    ],
)
def test_a_template_from_a_file_gets_the_variables(chat, tmp_path, flags, variables):
    template = tmp_path / "template.jinja"
    source = "\ufeff{{ enable_thinking }}|{{ x }}\r\n{{ messages[0].content }}\r\n\r\n"
    template.write_bytes(source.encode())
    result = chat("--chat-template-file", template, *flags.split(), "--verbose-prompt", stdin="Hi")
    assert prompts(result) == [f"{variables}\nHi\n"]


def test_a_bad_template_is_refused_before_the_first_message(chat, tmp_path):
    assert "line 2 of the chat" in chat("--chat-template", "\n{{ no.x }}", status=1).err
    assert "neither Jinja nor" in chat("--chat-template", "vicuna", status=1).err
    assert "must be an object" in chat("--chat-template-kwargs", "[]", status=2).err
    (tmp_path / "empty").touch()
    assert "is empty" in chat("--chat-template-file", tmp_path / "empty", status=1).err


def test_a_base_model_chats_only_when_asked(quern, tmp_path):
    base_model = write_folder(tmp_path)
    result = quern("run", base_model, "-cnv", "-n", 1, stdin="Hi")
    assert "no chat template, so the chat is in ChatML" in result.err
    assert quern("run", base_model, "-p", "Hello", "-n", 2).out.startswith("Hello")


@pytest.mark.full
def test_a_trained_model_holds_a_conversation(quern, trained_folder):
    typed = "What is the capital of France?\nAnd of Italy?\n"
    result = quern("run", trained_folder, "--temp", 0, "-n", 40, "-r", ".", stdin=typed)
    first, second = result.out.splitlines()
    assert "Paris" in first
    assert "Rome" in second


@pytest.mark.full
def test_greedy_text_equals_llama_cpps(quern, run, llama_cpp, trained_gguf):
    flags = "-m", trained_gguf, "-no-cnv", "-p", "The capital of France is", "--temp", 0, "-t", 1
    # llama.cpp can exit before it has printed its last tokens, so it generates more.
    theirs = run(llama_cpp("completion"), *flags, "-n", 32, "-c", 64, "--no-warmup").out
    ours = quern("completion", *flags, "-n", 12).out.strip()
    assert len(ours.split()) > 10
    assert theirs.strip().startswith(ours)
