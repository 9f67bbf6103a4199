MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
GPU ?= auto
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600

C_FILES = $(shell find deploy examples include src tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
TYPED_PYTHON = $(wildcard examples/*.py scripts/*.py) scripts/benchmark
SHELL_SCRIPTS = $(shell grep -rIl '^\#!/usr/bin/env bash' scripts .ci)
THREADED_UNITS = $(shell grep -lE 'pool\.h|thread\.h' tests/unit/*.c | xargs basename -s .c | paste -sd'|')
# What the sign of char could break.
TEXT_TESTS = bpe sentencepiece encoder_tokenizers odd_text jinja chat_messages gbnf json_schema replies
# Enough to pass 85%. Instrumented code is slow, and each process writes hundreds of files at its exit.
COVERAGE_TESTS = jinja chat_messages gbnf json_schema replies reply_grammars bpe sentencepiece \
	encoder_tokenizers families hf_folders hub recipes weight_types imatrix perplexity embed bench \
	drafting chat_prompt trace offload server_openai server_dialects server_embeddings
ARCHITECTURES = aarch64 s390x
MEMORY_SANITIZERS = address,undefined
# The arguments are the folder, CMake's options, and the targets if not all are wanted.
compile = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(2) && ninja -C $(1) $(3)
cross_compile = $(call compile,build-$(1),--toolchain cmake/cross.cmake -DQUERN_ARCHITECTURE=$(1) $(2),$(3))
STRICT = -DQUERN_TESTS=ON -DQUERN_WERROR=ON
FUZZING = -DQUERN_TESTS=ON -DQUERN_FUZZ=ON -DQUERN_SANITIZE=$(MEMORY_SANITIZERS) -DCMAKE_C_COMPILER=clang
CTEST = ctest --output-on-failure --parallel $(shell nproc) --test-dir
# A file's tests stay on one worker, since they share its fixtures.
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# Only the files that have a marker, since importing all of them takes each worker many seconds.
marked = $(shell grep -l 'mark\.$(1)' tests/test_*.py)
# gcc 12's sanitizers cannot start under the wider address randomisation of newer kernels.
SANITIZED = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# Some tests ask for more memory than there is, and expect an error.
export ASAN_OPTIONS = allocator_may_return_null=1

.PHONY: all dev run cross test test-full test-sample test-memory test-threads test-portability
.PHONY: lint format deps clean
.PHONY: install package bundle fuzz coverage lint-source lint-build lint-structure lint-tidy deps-python deps-debian
.NOTPARALLEL:

all:
	@scripts/deps build
	$(call compile,build,-DQUERN_GPU=$(GPU))

# For working on the code: the tests too, but only this processor's kernels. It has a folder of its
# own, so that such a program is never installed. QUERN_BUILD_DIR=build-dev points pytest at it.
dev:
	@scripts/deps build test
	$(call compile,build-dev,-DQUERN_TESTS=ON -DQUERN_KERNELS=native)

run: all
	build/quern run -m $(MODEL) $(ARGS)

# It configures only the first time, since sudo's path may hide a toolkit that `make` found.
# An earlier list of files may be root's, and not every shell expands the ~ in PREFIX=~/.local.
install: $(if $(wildcard build/build.ninja),,all)
	ninja -C build
	@rm -f build/install_manifest.txt
	cmake --install build --prefix "$(PREFIX:~/%=$(HOME)/%)"

package: all
	@scripts/deps package
	scripts/package build

bundle: all
	scripts/bundle build

cross: $(ARCHITECTURES:%=cross-%)

cross-%:
	@scripts/deps build cross
	$(call cross_compile,$*)

# With a seed, the slowest matrices run only a sample: see tests/seeded_sample.py.
test test-sample: export QUERN_SEED ?= $(shell git rev-parse --short=8 HEAD 2>/dev/null || echo 0)

test:
	@scripts/deps build test
	$(call compile,build,-DQUERN_TESTS=ON)
	$(CTEST) build
	scripts/with test $(PYTEST) -m 'not full'

test-full:
	$(MAKE) test test-sample QUERN_SEED=

# Every kind of test that `make test` leaves out.
test-sample: deps test-memory test-threads test-portability
	scripts/with full $(PYTEST) -m 'full and not emulated' --durations=10

test-memory:
	@scripts/deps build test
	$(call compile,build-asan,-DQUERN_TESTS=ON -DQUERN_SANITIZE=$(MEMORY_SANITIZERS))
	$(SANITIZED) $(CTEST) build-asan
	QUERN_BUILD_DIR=build-asan $(SANITIZED) scripts/with test $(PYTEST) -m 'not full'

# A kernel runs on one thread, so the other processors' would only take time to compile.
test-threads:
	@scripts/deps build test
	$(call compile,build-tsan,-DQUERN_TESTS=ON -DQUERN_SANITIZE=thread -DQUERN_KERNELS=native)
	$(SANITIZED) $(CTEST) build-tsan -R '$(THREADED_UNITS)'
	QUERN_BUILD_DIR=build-tsan $(SANITIZED) scripts/with test $(PYTEST) -m 'threads and not full' \
		$(call marked,threads)

test-portability:
	@scripts/deps build test lint cross
	$(call compile,build,-DQUERN_TESTS=ON)
	$(call compile,build-clang,$(STRICT) -DCMAKE_C_COMPILER=clang -DCMAKE_C_FLAGS=-funsigned-char,\
		quern logits text chat grammar reply)
	QUERN_BUILD_DIR=build-clang scripts/with test $(PYTEST) -m 'not full' \
		tests/test_check.py $(TEXT_TESTS:%=tests/test_%.py)
	$(call cross_compile,aarch64,$(STRICT),quern logits pixels)
	$(call cross_compile,s390x,$(STRICT),quern logits paged pixels test_bytes)
	scripts/tidy build-aarch64 src/backend/cpu/isa.c src/backend/cpu/arm/*.c
	scripts/tidy build-s390x src/backend/cpu/isa.c src/backend/cpu/s390x/*.c
	$(CTEST) build-s390x -R test_bytes
	QUERN_EMULATE=s390x scripts/with test $(PYTEST) --dist load tests/test_weight_types.py
	scripts/with test $(PYTEST) --dist load -m emulated --durations=5 $(call marked,emulated)

fuzz:
	@scripts/deps build test fuzz
	$(call compile,build-fuzz,$(FUZZING),fuzz replay)
	$(SANITIZED) scripts/with test python tests/fuzz_seeds.py build-fuzz/tests/replay build-fuzz/seeds
	$(SANITIZED) scripts/fuzz build-fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

coverage:
	@scripts/deps build test coverage
	$(call compile,build-coverage,$(STRICT) -DQUERN_COVERAGE=ON)
	find build-coverage -name '*.gcda' -delete
	$(CTEST) build-coverage
	QUERN_BUILD_DIR=build-coverage scripts/with test $(PYTEST) -m 'not full' \
		$(COVERAGE_TESTS:%=tests/test_%.py)
	gcovr --filter src/ --sort-uncovered --print-summary --fail-under-line 85 build-coverage

lint: lint-source lint-build lint-structure lint-tidy

lint-source:
	@scripts/deps test lint
	@clang-format --dry-run --Werror $(C_FILES)
	scripts/with test ruff format --check
	scripts/with test ruff check
	scripts/with test mypy $(TYPED_PYTHON)
	shellcheck $(SHELL_SCRIPTS)

# The strict options stay in the build's cache, so that `make test` compiles nothing again.
lint-build:
	@scripts/deps build test lint cluster
	$(call compile,build,$(STRICT))

# These two read that build's objects and commands.
lint-structure:
	scripts/check_structure.py

lint-tidy:
	scripts/tidy build

format:
	@scripts/deps test lint
	@clang-format -i $(C_FILES)
	scripts/with test ruff check --select I --fix
	scripts/with test ruff format

# Python's packages and Debian's install side by side, as each keeps only one core busy.
deps:
	scripts/deps build test
	$(MAKE) deps-python & $(MAKE) deps-debian && wait $$!

deps-python:
	scripts/with test true
	scripts/with full true

deps-debian:
	scripts/deps lint browser cross cluster gpu package installed
	for name in $(ARCHITECTURES); do scripts/sysroot $$name || exit; done

clean:
	rm -rf build $(addprefix build-,dev asan tsan clang coverage fuzz $(ARCHITECTURES))
