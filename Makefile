# Each target sets up .venv on first use. VENV=path uses another environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = -m pytest -n auto --dist worksteal $(TESTS)
BUILT_FROM = pyproject.toml CMakeLists.txt $(wildcard jaxvq/_core/ops/cpu/*.h jaxvq/_core/ops/cpu/*.cc)

.PHONY: demo docs test test-accelerator test-docs test-mesh test-slow test-xla test-lowest test-newest h100 lint

demo: $(VENV)/.runtime
	mkdir -p demo
	$(BIN)/python docs/draw_quantiser.py demo/quantiser.png

# The manual, in site/. A broken link or anchor fails the build.
docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

test: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m 'not (devices or docs or slow)' --ignore tests/accelerator

test-slow: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m slow

test-docs: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m docs

test-mesh: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m devices
	JAX_NUM_CPU_DEVICES=4 $(BIN)/python $(PYTEST) tests/_core/on_four_devices.py

# The programs of a GPU and of a TPU, run on the CPU and exported.
test-accelerator: TESTS = tests/accelerator
test-accelerator: $(VENV)/.dev
	$(BIN)/python $(PYTEST) -m 'not slow'

# The core without the CPU kernel, as an install without a compiler runs it.
test-xla: TESTS = tests/_core/test_nearest.py tests/_core/test_fit.py \
	tests/soft/test_exact.py tests/estimators/test_gaps.py tests/estimators/test_cosine_and_sparse.py
test-xla: $(VENV)/.dev
	JAXVQ_KERNEL=0 $(BIN)/python $(PYTEST) -m 'not slow'

# The lower bounds in pyproject.toml, and the newest of everything. The newest JAX needs a recent
# Python: make test-newest PYTHON=python3.15
test-lowest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
# Flax comes last, since its extra may hold JAX back.
test-newest: WITH_FLAX = .venv-$@/bin/uv pip install --quiet --python .venv-$@ --editable '.[test,flax]' \
	&& .venv-$@/bin/python -m pytest tests/nn/test_flax.py
test-lowest test-newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/pip install --quiet uv
	.venv-$@/bin/uv pip install --quiet --python .venv-$@ --resolution $(RESOLUTION) --editable '.[test]'
	JAXVQ_EXPECT_KERNEL=1 .venv-$@/bin/python $(PYTEST)
	JAX_NUM_CPU_DEVICES=4 .venv-$@/bin/python $(PYTEST) tests/_core/on_four_devices.py
	$(WITH_FLAX)

# Compiles for an H100 and runs its kernel in Pallas's interpreter, with no card. The first run needs
# Python 3.12 or later: make h100 PYTHON=python3.13
h100: .venv-h100/.ready .venv-interpreter/.ready
	JAX_PLATFORMS=cpu .venv-h100/bin/python -m benchmarks.h100_card
	JAX_PLATFORMS=cpu .venv-h100/bin/python -m benchmarks.h100_programs
	JAX_PLATFORMS=cpu PJRT_NPROC=8 JAXVQ_EXPECT_INTERPRETER=1 .venv-interpreter/bin/python -m pytest tests/gpu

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

# These two import jaxvq from the checkout, without its CPU kernel.
RECENT_PYTHON = $(PYTHON) -c 'import sys; sys.version_info >= (3, 12) or sys.exit("Set PYTHON to 3.12 or later.")'
.venv-h100/.ready: PACKAGES = jax==0.11.2 jax-cuda13-plugin==0.11.2 nvidia-cuda-nvcc
.venv-interpreter/.ready: PACKAGES = jax==0.12.2 pytest chex
.venv-h100/.ready .venv-interpreter/.ready: pyproject.toml
	test -x $(@D)/bin/uv || { $(RECENT_PYTHON) && $(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --quiet uv; }
	$(@D)/bin/uv pip install --quiet --python $(@D) --requirements pyproject.toml $(PACKAGES)
	pwd > "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/jaxvq.pth"
	touch $@
