# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NATIVE := $(shell find csrc -type f)
CXX_SOURCES := $(NATIVE) benchmarks/roofline.cpp $(wildcard tests/*.cpp tests/*/*.cpp tests/*/*/*.cpp) \
	$(wildcard src/lamella/formats/cpp/*.h) \
	$(wildcard src/lamella/backends/cuda/kernels/*.cu* tests/cuda_double/*.h)

ROOT_PREFIX ?= $(VENV)/root

# The tests that reach native code, and need nothing but pytest, hypothesis and SciPy.
KERNEL_TESTS := tests/backends tests/compiler/test_plan.py
# Each of these keeps every core busy by itself.
RANK_TESTS := tests/parallel/test_ranks.py

.PHONY: run test test-pytorch test-ranks test-root test-export test-huge test-install test-oldest \
	test-asan test-tsan test-neon gpu docs fuzz lint format compare bench bench-loading \
	bench-events bench-streaming bench-ranks bench-tables bench-scans bench-tiles \
	bench-deployed install clean

run: install
	$(BIN)/lamella train demo

test: install $(VENV)/.has-test
	$(BIN)/pytest -q -n 2 --ignore=tests/pytorch --ignore=tests/root --ignore=$(RANK_TESTS) $(ARGS)

test-ranks: install $(VENV)/.has-test
	$(BIN)/pytest -q $(RANK_TESTS) $(ARGS)

# Two processes share the cores, so PyTorch's idle threads must not spin.
test-pytorch: install $(VENV)/.has-test $(VENV)/.has-pytorch
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 tests/pytorch $(ARGS)

test-root: install $(VENV)/.has-test $(ROOT_PREFIX)/bin/root
	ROOT_PREFIX=$(abspath $(ROOT_PREFIX)) $(BIN)/pytest -q tests/root $(ARGS)

test-export: install $(VENV)/.has-test $(VENV)/.has-pytorch
	LAMELLA_ALL_SAMPLES=1 $(BIN)/pytest -q -n 2 tests/formats/onnx tests/formats/cpp \
		tests/pytorch/test_cpp_export.py -k "export or cpp" $(ARGS)
	LAMELLA_ALL_SAMPLES=1 $(BIN)/pytest -q -n 2 tests/formats/test_one_sample.py $(ARGS)

test-huge: install $(VENV)/.has-kernel-tests
	$(BIN)/pytest -q tests/huge $(ARGS)

test-install: $(VENV)/.has-release
	$(BIN)/pytest -q --noconftest tests/install $(ARGS)

# The wheel is made from the kernels that are compiled already. Old releases use what newer ones of
# their own dependencies deprecate.
test-oldest: OLDEST := $(VENV)/test-oldest
test-oldest: install
	$(MAKE) $(OLDEST)/.created VENV=$(OLDEST)
	rm -f $(OLDEST)/*.whl
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip wheel --quiet --no-deps \
		--no-build-isolation -Cbuild-dir=$(BUILD) --wheel-dir $(OLDEST) .
	$(BIN)/python tools/oldest.py > $(OLDEST)/oldest.txt
	$(OLDEST)/bin/python -m pip install --quiet --force-reinstall --no-deps $(OLDEST)/*.whl
	$(OLDEST)/bin/python -m pip install --quiet -c $(OLDEST)/oldest.txt -r requirements/test.txt \
		"$$(echo $(OLDEST)/*.whl)[all]"
	$(OLDEST)/bin/pytest -q -n 2 --ignore=tests/pytorch --ignore=tests/root -W ignore::DeprecationWarning $(ARGS)

# Python itself is not built with the sanitizers, so their run times are loaded ahead of it.
# Each build has an environment of its own, and is not stripped.
test-asan: SANITIZE := address,undefined
test-asan: RUNTIME := libasan.so
test-tsan: SANITIZE := thread
test-tsan: RUNTIME := libtsan.so
test-asan test-tsan:
	$(MAKE) install $(VENV)/$@/.has-kernel-tests VENV=$(VENV)/$@ BUILD=$(BUILD)/$@ \
		SETTINGS="-Ccmake.define.LAMELLA_SANITIZE=$(SANITIZE) -Cinstall.strip=false"
	LD_PRELOAD="$$($(CXX) -print-file-name=$(RUNTIME)) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
		TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:allocator_may_return_null=1 \
		LAMELLA_THREADS=3 OPENBLAS_NUM_THREADS=1 \
		$(VENV)/$@/bin/python -m pytest -q --capture=sys $(KERNEL_TESTS) $(ARGS)

test-neon: $(VENV)/.has-build
	PATH="$(abspath $(BIN)):$$PATH" tools/under_qemu.sh $(BUILD)/$@ -q $(KERNEL_TESTS) -k neon $(ARGS)

gpu: install $(VENV)/.has-test $(VENV)/.has-gpu
	$(BIN)/pytest -q tests/cuda -k "real or libraries"
	$(BIN)/python -m benchmarks.gpu $(ARGS)

docs: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build --strict

fuzz: install $(VENV)/.has-test $(VENV)/.has-fuzz
	$(BIN)/python -m fuzz $(ARGS)

lint: install $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/.has-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_SOURCES)

BASE ?= HEAD
compare: OTHER = $(BUILD)/compare/$(shell git rev-parse --short $(BASE))
compare: install
	test -d $(OTHER) || { mkdir -p $(OTHER) && git archive $(BASE) | tar -x -C $(OTHER); }
	$(MAKE) -C $(OTHER) install VENV=.venv BUILD=build
	$(OTHER)/.venv/bin/python -m tools.compare_commits record $(OTHER)/seen.json $(ARGS)
	$(BIN)/python -m tools.compare_commits check $(OTHER)/seen.json $(ARGS)
	$(BIN)/python -m tools.compare_speed $(OTHER)/.venv/bin/python $(ARGS)

bench: install $(VENV)/.has-pytorch $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-ranks bench-tiles bench-deployed: $(VENV)/.has-pytorch
bench-deployed: $(VENV)/.has-openvino
bench-events bench-loading bench-streaming bench-ranks bench-tables bench-scans bench-tiles \
bench-deployed: bench-%: install $(VENV)/.has-test
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m benchmarks.$* $(ARGS)

install: $(VENV)/.installed

clean:
	rm -rf $(VENV) $(BUILD)

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit("Lamella needs Python 3.11 or newer; try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.has-%: requirements/%.txt $(VENV)/.created
	$(INSTALL) -r $<
	touch $@

# Its one dependency beside NumPy is its telemetry.
$(VENV)/.has-openvino: INSTALL += --no-deps
$(VENV)/.has-test: requirements/kernel-tests.txt

$(VENV)/.installed: $(VENV)/.has-build pyproject.toml CMakeLists.txt $(NATIVE)
	@command -v $(firstword $(CXX)) >/dev/null || { echo "Lamella needs a C++17 compiler, and $(CXX) was not found"; exit 1; }
	@echo "Compiling the kernels, which takes a minute or two the first time."
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation -Cbuild-dir=$(BUILD) $(SETTINGS) --editable .
	touch $@

$(ROOT_PREFIX)/bin/root:
	@command -v micromamba >/dev/null || { echo "This needs micromamba, or ROOT_PREFIX= a conda environment with root_base"; exit 1; }
	micromamba create -y -q -p $(abspath $(ROOT_PREFIX)) -c conda-forge root_base=6.40

.PRECIOUS: $(VENV)/.has-%
