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
        for bad in "", [], ["a", ""], ["a"] * 2049:
            assert server.request("/v1/embeddings", {"input": bad}).status == 400


def test_reranking(build_dir, quern, tmp_path):
    model = write_bert(tmp_path, 1)
    scores = embed(quern, model, [f"q r\t{text}" for text in TEXTS])[:, 0]
    order = np.argsort(-scores).tolist()
    with serving(build_dir, model, "--reranking") as server:
        results = server.post("/v1/rerank", query="q r", documents=TEXTS)["results"]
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
