"""What earlier releases wrote, and programs written for them. record_release.py made the files."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from model_files import assert_same_tensors, keys_of, tensors_of
from server_process import serving

RELEASES = sorted(ROOT.glob("tests/releases/*"))
# A later release may round differently.
ROUNDING = 0.005
# A q8_0 cache is rounded again as it is converted. On the tiny Gemma, a fresh one's logits are 0.01
# from an F32 cache's, as a root mean square. This allows three times that.
Q8_0_ROUNDING = 0.03


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """Works in a copy of the release's folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / request.param.name))
    return request.param.name


def words(line):
    return [float(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in line.split()]


@pytest.mark.parametrize("headers", ["present", "own"])
def test_its_program_runs_its_models_and_states(run, build_dir, release, headers):
    program = build_dir / f"tests/program-{release}{'-frozen' * (headers == 'own')}"
    for arguments, expected in json.loads(Path("printed.json").read_text()).items():
        printed = run(program, *arguments.split()).out.splitlines()
        rounding = Q8_0_ROUNDING if "q8_0" in arguments else ROUNDING
        for line, wanted in zip(printed, expected, strict=True):
            assert words(line) == pytest.approx(words(wanted), abs=rounding), arguments


@pytest.mark.parametrize("model", ["llama", "qwen35"])
def test_its_default_cache_continues_in_today_s(run, build_dir, release, model):
    arguments = f"{model}.gguf", f"{model}-f16.state"
    expected = json.loads(Path("printed.json").read_text())[" ".join([*arguments, "f16"])]
    printed = run(build_dir / f"tests/program-{release}", *arguments, "i16").out.splitlines()
    for line, wanted in zip(printed, expected, strict=True):
        assert words(line) == pytest.approx(words(wanted), abs=ROUNDING)


def promises_of(headers):
    """C that compiles after later headers only if they keep all that these declare."""
    claims = re.findall(r"#define (QUERN_\w+) ([-(\d].*)", headers)
    claims = [f"{name} == {value}" for name, value in claims]
    code = re.sub(r"#ifdef __cplusplus.*?#endif|#[^\n]*", "", headers, flags=re.S)
    enums, structs = r"enum (\w+) \{(.*?)\};", r"typedef struct (\w+) \{(.*?)\} \w+;"
    copies = []
    for name, body in re.findall(enums, code, re.S):
        copies.append(f"enum old_{name} {{{body.replace('QUERN_', 'OLD_')}}};")
        claims.append(f"sizeof(enum {name}) == sizeof(enum old_{name})")
        claims += [f"(int)QUERN_{value} == OLD_{value}" for value in re.findall(r"N_(\w+)", body)]
    for name, body in re.findall(structs, code, re.S):
        copies.append(f"typedef struct {{{body}}} old_{name};")
        claims += [f"{of}({name}) == {of}(old_{name})" for of in ("sizeof", "_Alignof")]
        plain = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body, flags=re.S)
        for member in set(re.findall(r"(\w+)(?:\[\w+\])?[,;]", plain)) - {"reserved"}:
            types = ", ".join(f"__typeof__((({t} *)0)->{member})" for t in (name, f"old_{name}"))
            claims.append(f"__builtin_types_compatible_p({types})")
            claims.append(f"offsetof({name}, {member}) == offsetof(old_{name}, {member})")
    # C lets functions and typedefs be declared again, but only with the same types.
    again = re.sub(f"{enums}|{structs}", "", code, flags=re.S)
    return "\n".join([again, *copies, *(f'_Static_assert({c}, "{c}");' for c in claims)])


@pytest.fixture
def broken_promises(run, release):
    def compile_with(include):
        headers = "".join(f'#include "{path}"\n' for path in sorted(include.glob("*.h")))
        source = headers + promises_of(Path("headers.i").read_text())
        return run("cc", "-std=c11", "-fsyntax-only", "-xc", "-", stdin=source, status=None).err

    return compile_with


def test_its_types_constants_and_functions_are_kept(broken_promises):
    assert broken_promises(ROOT / "include") == ""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("uint64_t reserved[16];", "const char *added; uint64_t reserved[15];", None),
        ("uint64_t reserved[16];", "const char *added; uint64_t reserved[16];", "sizeof(quern_"),
        ("float top_p;\n    float min_p;", "float min_p, top_p;", "offsetof(quern_sampler"),
        ("int32_t top_k;", "float top_k;", "top_k"),
        ("QUERN_POOLING_MEAN,", "QUERN_POOLING_ADDED, QUERN_POOLING_MEAN,", "POOLING_MEAN"),
        ("LAYERS_ALL (-2)", "LAYERS_ALL (-3)", "LAYERS_ALL"),
        ("size_t row);", "int row);", "quern_logits"),
    ],
)
def test_headers_may_grow_but_not_change(broken_promises, old, new, complaint):
    header = Path(shutil.copytree(ROOT / "include", "include")) / "quern.h"
    assert old in header.read_text()
    header.write_text(header.read_text().replace(old, new))
    said = broken_promises(header.parent.resolve())
    assert complaint in said if complaint else said == ""


@pytest.mark.parametrize("name", ["types.gguf", "types-big.gguf"])
def test_each_weight_type_has_the_same_values(quern, release, name):
    quern("convert", name, "--outfile", "f32.gguf", "--outtype", "f32", "--allow-requantize")
    assert_same_tensors(tensors_of(Path("f32.gguf")), tensors_of(Path("types-decoded.gguf")))


@pytest.mark.parametrize("name", ["llama-big.gguf", "llama-00002-of-00002.gguf"])
def test_other_forms_of_a_model_open_whole(quern, release, name):
    quern("convert", name, "--outfile", "copy.gguf")
    assert keys_of(Path("copy.gguf")) == keys_of(Path("llama.gguf"))
    assert_same_tensors(tensors_of(Path("copy.gguf")), tensors_of(Path("llama.gguf")))


def test_an_importance_matrix_opens_whole_and_guides_quantizing(quern, release):
    quern("imatrix", "--in-file", "imatrix.gguf", "-o", "copy.gguf")
    assert keys_of(Path("copy.gguf")) == keys_of(Path("imatrix.gguf"))
    assert_same_tensors(tensors_of(Path("copy.gguf")), tensors_of(Path("imatrix.gguf")))
    quern("quantize", "llama.gguf", "plain.gguf", "Q4_0", 1)
    quern("quantize", "--imatrix", "imatrix.gguf", "llama.gguf", "guided.gguf", "Q4_0", 1)
    plain, guided = (tensors_of(Path(f"{name}.gguf")) for name in ("plain", "guided"))
    assert not np.array_equal(plain["blk.0.ffn_up.weight"], guided["blk.0.ffn_up.weight"])


def test_a_base_file_has_its_model_s_predictions(quern, release):
    def divergence(model):
        report = quern("perplexity", model, "--kl-divergence-base", "llama.kld", "--kl-divergence")
        return abs(float(re.search(r"Mean +KLD: *(\S+)", report.out)[1]))

    assert divergence("llama.gguf") < 1e-4 < 0.1 < divergence("gemma3.gguf")


def test_a_server_reuses_its_cache_folder(build_dir, release):
    prompt = Path("text.txt").read_text().strip()

    def complete(server):
        answer = server.post("/v1/completions", prompt=prompt, max_tokens=8, temperature=0)
        return answer["choices"][0]["text"], answer["usage"]

    with serving(build_dir, "llama.gguf", "--cache-dir", "cache") as server:
        text, usage = complete(server)
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
    with serving(build_dir, "llama.gguf") as server:
        assert text and complete(server)[0] == text
