# Each target sets up .venv on first use. VENV=path uses another environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = -m pytest -n auto --dist worksteal $(TESTS)
BUILT_FROM = pyproject.toml CMakeLists.txt $(wildcard jaxvq/_core/ops/cpu/*.h jaxvq/_core/ops/cpu/*.cc)

.PHONY: demo test test-docs test-mesh test-xla test-lowest test-newest lint

demo: $(VENV)/.runtime
	mkdir -p demo
	$(BIN)/jaxvq fit digits -o demo/digits.npz
	$(BIN)/python docs/draw_digits.py demo/digits.npz demo/digits.png

test: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m 'not devices and not docs'

test-docs: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m docs

test-mesh: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m devices
	JAX_NUM_CPU_DEVICES=4 $(BIN)/python $(PYTEST) tests/_core/on_four_devices.py

# The core without the CPU kernel, which is how every accelerator runs it.
test-xla: TESTS = tests/_core/test_nearest.py tests/_core/test_fit.py tests/_core/test_tracing.py \
	tests/hard/test_rules.py tests/soft/test_exact.py \
	tests/estimators/test_gaps.py tests/estimators/test_cosine_and_sparse.py
test-xla: $(VENV)/.dev
	JAXVQ_KERNEL=0 $(BIN)/python $(PYTEST)

# The lower bounds in pyproject.toml, and the newest of everything. The newest JAX needs a recent
# Python: make test-newest PYTHON=python3.15
test-lowest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
test-lowest test-newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/pip install --quiet uv
	.venv-$@/bin/uv pip install --quiet --python .venv-$@ --resolution $(RESOLUTION) --editable '.[test]'
	JAXVQ_EXPECT_KERNEL=1 .venv-$@/bin/python $(PYTEST)
	JAX_NUM_CPU_DEVICES=4 .venv-$@/bin/python $(PYTEST) tests/_core/on_four_devices.py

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
