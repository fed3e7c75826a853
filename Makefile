# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
CUDA := 'cuda-toolkit==13.0.*'
BUILD_INPUTS := pyproject.toml setup.py $(wildcard baracuda_actor/native/*)
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null)

# Tests start hundreds of processes, which share the bytecode of what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs

demo: .venv/demo.stamp
	$(BIN)/baracuda demo

# A GPU has room for only a few dozen contexts, and a process of the pool's tests holds up to five.
test: .venv/dev.stamp
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 6 $(PYTEST_FLAGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev.stamp
	$(BIN)/python -m tests.ops.page
	$(BIN)/python -m tests.interface.pins

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e $(if $(HAS_GPU),'.[cu13]' $(CUDA),.)
	touch $@

# The CUDA packages are needed even with no GPU, since the tests compile every kernel.
.venv/dev.stamp: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e '.[dev]' $(CUDA)
	touch $@ .venv/demo.stamp
