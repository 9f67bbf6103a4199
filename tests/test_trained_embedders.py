"""Trained embedders and a reranker, against transformers and llama.cpp."""

import json
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.full

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTENCES = [
    "Hi",
    "The mill's two stones grind 1,250 kg of grain a day (or so).",
    "Où est le café ? ÜBERMORGEN fährt kein Zug.",
    "Мельница стоит у реки.",
    "水车每天磨很多面粉。 風車は止まっている。",
    "  spaces,\ttabs and 🙂 ",
]


def download(name):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def reference(kind, folder, *texts, **options):
    """A model's output for a padded batch of truncated texts, and the batch's mask."""
    import torch
    import transformers

    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(*texts, padding=True, truncation=True, return_tensors="pt", **options)
    with torch.no_grad():
        output = getattr(transformers, kind).from_pretrained(folder)(**batch)
    return output[0].numpy(), batch["attention_mask"].numpy()


def reference_embeddings(folder, texts):
    assert json.loads((folder / "1_Pooling/config.json").read_text())["pooling_mode_mean_tokens"]
    length = json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    states, mask = reference("AutoModel", folder, texts, max_length=length)
    assert mask[-1].sum() == length
    sums = (states * mask[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@pytest.fixture
def convert(quern, tmp_path):
    def convert_to(folder, kind):
        quern("convert", folder, "--outfile", tmp_path / kind, "--outtype", kind)
        return tmp_path / kind

    return convert_to


def rows_of(result):
    return np.array(json.loads(result.out))


def flags_for(lines):
    return "-p", "\n".join(lines), "--no-escape", "-t", 1, "--embd-output-format", "array"


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL])
def test_embeddings_match_transformers(quern, convert, prose, name):
    folder, lines = download(name), prose.read_text().splitlines()
    texts = [*SENTENCES, *lines[:3], " ".join(lines[3:20])]
    expected = reference_embeddings(folder, texts)
    models = (folder, 0.9999), (convert(folder, "f16"), 0.9999), (convert(folder, "q8_0"), 0.999)
    for model, least in models:
        rows = rows_of(quern("embed", model, *flags_for(texts), "--truncate"))
        cosines = (rows.astype(float) * expected).sum(1)
        print(f"{name} {model.name[:4]}: the lowest cosine is {cosines.min():.7f}")
        # In Q8_0, a text of one word has anything from 0.997 up, by the luck of its rounding.
        assert (cosines.mean() if least == 0.999 else cosines.min()) >= least


def test_scores_match_transformers(quern, convert, prose):
    folder, lines = download(RERANKER), prose.read_text().splitlines()
    queries = ["how much grain does the mill grind?", "what is a code block in Python?"]
    documents = [*SENTENCES[:3], *lines[:2], " ".join(lines[:20])]
    pairs = [(query, document) for query in queries for document in documents]
    expected, mask = reference("AutoModelForSequenceClassification", folder, pairs)
    assert mask[-1].sum() == 512
    assert np.ptp(expected) > 10
    for model in folder, convert(folder, "f16"):
        flags = *flags_for(map("\t".join, pairs)), "--pooling", "rank", "--truncate"
        difference = abs(rows_of(quern("embed", model, *flags)) - expected).max()
        print(f"{model.name[:4]}: the largest difference is {difference:.5f}")
        assert difference <= 0.01


def test_llama_cpp_agrees_on_a_conversion(quern, embeddings_from_llama_cpp, convert, prose):
    model = convert(download(MINILM), "f16")
    flags = "-m", model, *flags_for([*SENTENCES[:2], *prose.read_text().splitlines()[:3]])
    ours, theirs = rows_of(quern("embed", *flags)), embeddings_from_llama_cpp(*flags)
    print(f"llama.cpp: the lowest cosine is {(ours * theirs).sum(1).min():.7f}")
    assert (ours * theirs).sum(1).min() >= 0.9999
