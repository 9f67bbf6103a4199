"""Embeddings and reranking over HTTP, against `quern embed`."""

import json

import numpy as np
import pytest
from server_fixtures import HELLO
from server_process import serving
from test_embed_encoder import POSITIONS, write_bert

TEXTS = ["a b c", "z", "d e f g h i", "c a b"]


def embed(quern, model, lines, *flags):
    printed = quern("embed", model, "-p", "\n".join(lines), "--embd-output-format", "array", *flags)
    return np.array(json.loads(printed.out))


def test_embeddings(build_dir, quern, tiny_model):
    expected = embed(quern, tiny_model(), TEXTS, "--pooling", "last")
    with serving(build_dir, tiny_model(), "--embeddings") as server, server.openai() as client:
        answer = client.embeddings.create(model="any", input=TEXTS, encoding_format="float")
        rows = np.float32([item.embedding for item in answer.data])
        np.testing.assert_allclose(rows, expected, atol=1e-7)
        ids = [server.post("/tokenize", content=text)["tokens"] for text in TEXTS]
        assert answer.usage.prompt_tokens == sum(map(len, ids))

    # Left to itself, the client asks for base64, which its own types do not describe.
    with serving(build_dir, tiny_model(), "--pooling", "last") as server:
        with server.openai(strict=False) as client:
            from_ids = client.embeddings.create(model="any", input=ids).data
            np.testing.assert_array_equal([item.embedding for item in from_ids], rows)
            [short] = client.embeddings.create(model="any", input=TEXTS[0], dimensions=5).data
        start = rows[0, :5]
        np.testing.assert_allclose(short.embedding, start / np.linalg.norm(start), atol=1e-6)
        own = server.post("/embeddings", input=TEXTS)
        np.testing.assert_array_equal(
            np.float32([item["embedding"] for item in own]), rows[:, None]
        )
        assert server.post("/embedding", content=TEXTS[0]) == own[:1]
        for bad in "", [], ["a", ""], ["a"] * 2049:
            assert server.request("/v1/embeddings", {"input": bad}).status == 400


def test_a_row_for_each_token(build_dir, quern, tiny_model):
    expected = embed(quern, tiny_model(), TEXTS, "--pooling", "none", "--embd-normalize", -1)
    with serving(build_dir, tiny_model(), "--pooling", "none") as server:
        texts = [item["embedding"] for item in server.post("/embedding", content=TEXTS)]
        np.testing.assert_allclose(np.concatenate(texts), expected, atol=1e-6)
        assert "--pooling none" in server.request("/v1/embeddings", {"input": "a"}).text


def test_reranking(build_dir, quern, tmp_path):
    model = write_bert(tmp_path, 1)
    scores = embed(quern, model, [f"q r\t{text}" for text in TEXTS])[:, 0]
    order = np.argsort(-scores).tolist()
    with serving(build_dir, model, "--reranking") as server:
        results = server.post("/v1/rerank", query="q r", documents=TEXTS)["results"]
        best = {"index": order[0], "score": results[0]["relevance_score"], "text": TEXTS[order[0]]}
        assert server.post("/rerank", query="q r", texts=TEXTS, top_n=1, return_text=True) == [best]
        assert [result["index"] for result in results] == order
        assert [r["relevance_score"] for r in results] == pytest.approx(scores[order], abs=1e-6)
        wrapped = [{"text": text} for text in TEXTS]
        best = server.post(
            "/rerank", query="q r", documents=wrapped, top_n=1, return_documents=True
        )
        assert best["results"] == [results[0] | {"document": wrapped[order[0]]}]
        long = server.request("/rerank", {"query": "q", "documents": ["a " * POSITIONS, "a"]})
        assert long.status == 400 and "exceeds the available context size" in long.text
        assert server.request("/rerank", {"query": "q", "documents": [1]}).status == 400
        assert server.request("/v1/chat/completions", {"messages": HELLO}).status == 501


def vectors(server, **body):
    return [item["embedding"] for item in server.post("/v1/embeddings", **body)["data"]]


def test_long_texts_are_cut_as_the_command_cuts_them(build_dir, quern, tmp_path):
    model, texts = write_bert(tmp_path, 1), ["z", "a b c d e f g h i j"]
    flags = "--pooling", "mean", "-c", 8
    expected = embed(quern, model, texts, *flags, "--truncate")
    with serving(build_dir, model, *flags) as server:
        assert server.request("/v1/embeddings", {"input": texts}).status == 400
        ids = [server.post("/tokenize", content=x, add_special=True)["tokens"] for x in texts]
        for body in {"truncate": True}, {"truncate": "END"}, {"truncate_prompt_tokens": -1}:
            for given in texts, ids:
                np.testing.assert_allclose(
                    vectors(server, input=given, **body), expected, atol=1e-7
                )
        for given in texts[1], ids[1]:
            cut = {"input": given, "truncate_prompt_tokens": 4}
            assert vectors(server, **cut) == vectors(server, input="a b")
            assert vectors(server, **cut, truncation_side="left") == vectors(server, input="i j")
        assert server.request("/v1/embeddings", {"input": "a", "truncate": "middle"}).status == 400
    with serving(build_dir, model, *flags, "--truncate") as server:
        np.testing.assert_allclose(vectors(server, input=texts), expected, atol=1e-7)
        assert server.request("/v1/embeddings", {"input": texts, "truncate": False}).status == 400


def test_long_pairs_are_cut_as_the_command_cuts_them(build_dir, quern, tmp_path):
    model, documents = write_bert(tmp_path, 1), ["z", "a b c d e f g h i j"]
    expected = embed(quern, model, [f"q r\t{text}" for text in documents], "-c", 8, "--truncate")
    with serving(build_dir, model, "-c", 8) as server:
        answer = server.post("/rerank", query="q r", documents=documents, truncate=True, top_n=0)
    scores = {result["index"]: result["relevance_score"] for result in answer["results"]}
    assert [scores[0], scores[1]] == pytest.approx(expected[:, 0], abs=1e-6)


def test_normalization_and_special_tokens_are_the_request_s_choice(build_dir, quern, tmp_path):
    model, flags = write_bert(tmp_path, 1), ("--pooling", "mean", "--embd-normalize", -1)
    raw = embed(quern, model, TEXTS, *flags)
    with serving(build_dir, model, *flags) as server:
        np.testing.assert_allclose(vectors(server, input=TEXTS), raw, atol=1e-6)
        for body, power in ({"embd_normalize": 1}, 1), ({"normalize": True}, 2):
            expected = raw / np.linalg.norm(raw, power, axis=1, keepdims=True)
            np.testing.assert_allclose(vectors(server, input=TEXTS, **body), expected, atol=1e-6)
        framed = vectors(server, input="[CLS] a [SEP]", add_special_tokens=False)
        assert framed == vectors(server, input="a")


def test_of_two_labels_the_second_means_relevant(build_dir, quern, tmp_path):
    model = write_bert(tmp_path, 2)
    no, yes = embed(quern, model, [f"q r\t{text}" for text in TEXTS]).T
    with serving(build_dir, model, "--reranking") as server:
        results = server.post("/v1/rerank", query="q r", documents=TEXTS)["results"]
    assert [result["index"] for result in results] == np.argsort(no - yes).tolist()
