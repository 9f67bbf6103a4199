"""quern embed on a small BERT: pairs, scores, and texts that are too long."""

import functools
import json
import re
from string import ascii_lowercase

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase]
TOKENIZER = functools.partial(BertWordPieceTokenizer, {token: i for i, token in enumerate(TOKENS)})
WIDTH, POSITIONS = 32, 80


def write_bert(folder, labels):
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "max_position_embeddings": POSITIONS,
        "vocab_size": len(TOKENS),
    }
    (folder / "config.json").write_text(json.dumps(config))
    TOKENIZER().save(str(folder / "tokenizer.json"))
    layer, random = "bert.encoder.layer.0.", np.random.default_rng(1)
    tables = {"word": len(TOKENS), "position": POSITIONS, "token_type": 2}
    shapes = {f"bert.embeddings.{x}_embeddings.weight": (n, WIDTH) for x, n in tables.items()}
    matrices = [f"attention.self.{x}" for x in ("query", "key", "value")]
    matrices += "attention.output.dense", "intermediate.dense", "output.dense"
    for name in *(layer + name for name in matrices), "bert.pooler.dense":
        shapes |= {f"{name}.weight": (WIDTH, WIDTH), f"{name}.bias": (WIDTH,)}
    shapes |= {"classifier.weight": (labels, WIDTH), "classifier.bias": (labels,)}
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name in "bert.embeddings", layer + "attention.output", layer + "output":
        weights[f"{name}.LayerNorm.weight"] = np.ones(WIDTH)
        weights[f"{name}.LayerNorm.bias"] = np.zeros(WIDTH)
    save_file({n: w.astype(np.float32) for n, w in weights.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def embed(quern, tmp_path_factory):
    return functools.partial(
        quern, "embed", write_bert(tmp_path_factory.mktemp("bert"), 1), "-t", 1
    )


def words(count, first=0):
    return " ".join(ascii_lowercase[(first + i) % 26] for i in range(count))


def listed_ids(result):
    texts = result.err.split("tokens\n")
    found = ([int(n) for n in re.findall(r"^ *(\d+) -> ", text, re.M)] for text in texts)
    return [ids for ids in found if ids]


RAW = "--embd-output-format", "raw"
RANK = "--pooling", "rank"


def test_scores_are_printed_unnormalised(embed):
    pairs = "-p", r"a b\tc d e\na b\tf"
    scores = np.loadtxt(embed(*pairs, *RANK, *RAW).out.splitlines())
    assert abs(scores[0]) != abs(scores[1])
    expected = "".join(f"rerank score {i}: {score:8.3f}\n" for i, score in enumerate(scores))
    assert embed(*pairs).out == expected
    assert embed("-p", r"a b||c d e\na b||f", *RANK, "--cls-separator", "||").out == expected


def test_a_pair_parts_at_its_first_tab_and_stays_text(embed):
    result = embed("-p", r"a\tb\tc\n\ta\na\t[SEP]\na", *RANK, "--verbose-prompt")
    unknown = [2, 5, 3, 1, 1, 1, 3]
    assert listed_ids(result) == [[2, 5, 3, 6, 7, 3], [2, 3, 5, 3], unknown, [2, 5, 3]]
    assert r"1 of 4 texts have no '\t' between" in result.err


def test_each_label_gets_a_line(quern, tmp_path):
    result = quern("embed", write_bert(tmp_path, 3), "-p", r"a\nb", *RANK)
    lines = re.findall(r"^rerank score (\d): +-?\d\.\d{3} \[(\d)\]$", result.out, re.M)
    assert lines == [(text, label) for text in "01" for label in "012"]
    assert "warning" not in result.err


@pytest.mark.parametrize("limit", [14, 15])
def test_pairs_are_cut_as_tokenizers_cuts_them(embed, limit):
    sizes = 0, 2, 5, 6, 7, 12, 13
    pairs = [(words(a), words(b, 13)) for a in sizes for b in sizes if a + b]
    tokenizer = TOKENIZER()
    tokenizer.enable_truncation(limit)
    expected = [tokenizer.encode(*pair).ids for pair in pairs]
    lines = "\n".join("\t".join(pair) for pair in pairs)
    result = embed("-p", lines, *RANK, *RAW, "-c", limit, "--truncate", "--verbose-prompt")
    assert listed_ids(result) == expected
    # The same scores show that the token types follow the cut.
    kept = "\n".join(" ".join(TOKENS[i] for i in ids[1:-1]) for ids in expected)
    assert embed("-p", kept.replace("[SEP]", "\t"), *RANK, *RAW).out == result.out


def test_a_text_is_cut_before_its_closing_token(embed):
    mean = "--pooling", "mean", *RAW
    refusal = embed("-p", words(POSITIONS - 1), *mean, "-c", 999, status=1)
    assert "line 1: its 81 tokens exceed the available context size of 80" in refusal.err
    whole = embed("-p", words(POSITIONS - 2), *mean).out
    assert embed("-p", words(200), *mean, "--truncate", "-ub", 8).out == whole
    assert "alone fill" in embed("-p", "a b", *mean, "--truncate", "-c", 2, status=1).err


def test_a_blank_line_keeps_its_place(embed):
    rows = embed("-p", r"a\n\na", "--pooling", "cls", *RAW).out.splitlines()
    assert len(rows) == 3
    assert rows[0] == rows[2] != rows[1]


def test_an_embedder_s_own_limit_gives_way_to_c(quern, tmp_path):
    folder = write_bert(tmp_path, 1)
    (folder / "modules.json").write_text('[{"type": "sentence_transformers.models.Transformer"}]')
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')
    command = "embed", folder, "-p", words(30), "--pooling", "mean"
    assert "context size of 20" in quern(*command, status=1).err
    assert "embedded 32 tokens" in quern(*command, "-c", 40).err


def test_there_is_no_state_to_check(quern, tmp_path):
    result = quern("check", write_bert(tmp_path, 1), "--isa", "scalar", status=1)
    assert "keeps no state" in result.err
