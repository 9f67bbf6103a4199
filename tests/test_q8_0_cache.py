"""What a Q8_0 cache costs a trained model, beside what it costs llama.cpp."""

import functools

import pytest

Q8_0 = "-ctk", "q8_0", "-ctv", "q8_0"


@pytest.mark.full
def test_it_diverges_no_more_than_llama_cpp_s(run, quern, llama_cpp, trained_gguf, prose, tmp_path):
    def logits(program, name, *flags):
        base = "--kl-divergence-base", tmp_path / name, "-c", 256, "--chunks", 1, "-t", 1
        program("-m", trained_gguf, "-f", prose, *base, *flags)
        return base

    def divergence(base, *flags):
        report = quern("perplexity", trained_gguf, *base, "--kl-divergence", *flags).out
        return float(report.split("Mean    KLD:")[1].split()[0])

    exact = logits(functools.partial(quern, "perplexity"), "f16", "-ctk", "f16", "-ctv", "f16")
    peer = logits(functools.partial(run, llama_cpp("perplexity")), "peer", "-fa", "on", *Q8_0)
    ours, theirs, between = divergence(exact, *Q8_0), divergence(peer), divergence(peer, *Q8_0)
    print(f"from F16: ours {ours}, llama.cpp's {theirs}; between the two {between}")
    assert 0 < ours <= theirs
    assert between <= 2 * theirs
