# Each target sets up .venv on first use. VENV=path uses another environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BUILT_FROM = pyproject.toml CMakeLists.txt $(wildcard jaxvq/_core/ops/cpu/*.h jaxvq/_core/ops/cpu/*.cc)

.PHONY: demo test lint

demo: $(VENV)/.runtime
	mkdir -p demo
	$(BIN)/jaxvq fit digits -o demo/digits.npz
	$(BIN)/python docs/draw_digits.py demo/digits.npz demo/digits.png

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
