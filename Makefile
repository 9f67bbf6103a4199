MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct

C_FILES = $(shell find include src tests -name '*.[ch]')
TYPED_PYTHON = $(wildcard scripts/*.py) scripts/benchmark
SHELL_SCRIPTS = $(shell grep -rIl '^\#!/usr/bin/env bash' scripts .ci)
THREADED_UNITS = $(shell grep -lE 'pool\.h|pthread\.h' tests/unit/*.c | xargs basename -s .c | paste -sd'|')
MEMORY_SANITIZERS = address,undefined
compile = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(2) && cmake --build $(1)
# gcc 12's sanitizers cannot start under the wider address randomisation of newer kernels.
SANITIZED = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# Some tests ask for more memory than there is, and expect an error.
export ASAN_OPTIONS = allocator_may_return_null=1

.PHONY: all run test test-full test-memory test-threads lint format deps clean
.NOTPARALLEL:

all:
	@scripts/deps build
	$(call compile,build)

run: all
	build/quern run -m $(MODEL) $(ARGS)

test:
	@scripts/deps build test
	$(call compile,build,-DQUERN_TESTS=ON)
	ctest --test-dir build --output-on-failure
	scripts/with test pytest -m 'not full'

test-full: test-memory test-threads
	@scripts/deps browser
	$(call compile,build,-DQUERN_TESTS=ON)
	scripts/with full pytest -m full --durations=10

test-memory:
	@scripts/deps build test
	$(call compile,build-asan,-DQUERN_TESTS=ON -DQUERN_SANITIZE=$(MEMORY_SANITIZERS))
	$(SANITIZED) ctest --test-dir build-asan --output-on-failure
	QUERN_BUILD_DIR=build-asan $(SANITIZED) scripts/with test pytest -m 'not full'

test-threads:
	@scripts/deps build test
	$(call compile,build-tsan,-DQUERN_TESTS=ON -DQUERN_SANITIZE=thread)
	$(SANITIZED) ctest --test-dir build-tsan --output-on-failure -R '$(THREADED_UNITS)'
	QUERN_BUILD_DIR=build-tsan $(SANITIZED) scripts/with test pytest -m 'threads and not full'

lint:
	@scripts/deps build test lint
	@clang-format --dry-run --Werror $(C_FILES)
	scripts/with test ruff format --check
	scripts/with test ruff check
	scripts/with test mypy $(TYPED_PYTHON)
	shellcheck $(SHELL_SCRIPTS)
	$(call compile,build-lint,-DQUERN_TESTS=ON -DQUERN_WERROR=ON)
	scripts/tidy build-lint

format:
	@scripts/deps test lint
	@clang-format -i $(C_FILES)
	scripts/with test ruff check --select I --fix
	scripts/with test ruff format

deps:
	scripts/deps build test browser lint
	scripts/with test true
	scripts/with full true

clean:
	rm -rf build build-asan build-tsan build-lint
