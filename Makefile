# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NATIVE := $(shell find csrc -type f)
CXX_SOURCES := $(NATIVE) benchmarks/roofline.cpp

.PHONY: run test test-pytorch lint format bench install clean

run: install
	$(BIN)/lamella train demo

test: install $(VENV)/.has-test
	$(BIN)/pytest -q --ignore=tests/pytorch $(ARGS)

test-pytorch: install $(VENV)/.has-test $(VENV)/.has-pytorch
	$(BIN)/pytest -q tests/pytorch $(ARGS)

lint: install $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/.has-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_SOURCES)

bench: install $(VENV)/.has-pytorch $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

install: $(VENV)/.installed

clean:
	rm -rf $(VENV) build

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit("Lamella needs Python 3.11 or newer; try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.has-%: requirements/%.txt $(VENV)/.created
	$(INSTALL) -r $<
	touch $@

$(VENV)/.installed: $(VENV)/.has-build pyproject.toml CMakeLists.txt $(NATIVE)
	@command -v $(firstword $(CXX)) >/dev/null || { echo "Lamella needs a C++17 compiler, and $(CXX) was not found"; exit 1; }
	@echo "Compiling the kernels, which takes a minute or two the first time."
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation -Cbuild-dir=build --editable .
	touch $@

.PRECIOUS: $(VENV)/.has-%
