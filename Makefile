# Each target sets up .venv by itself. All that it needs is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: run test drills lint bench gpu reference freeze constraints

run: .venv/installed-cluster
	$(BIN)/optserve serve --demo $(ARGS)

test: .venv/installed-test
	$(PYTEST) --ignore tests/drills $(ARGS)

# The slow proofs, which break, flood and restore real servers.
drills: .venv/installed-test
	$(PYTEST) tests/drills $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Where these two variables are set, they hold the peers' BLAS back.
bench: .venv/installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.race $(DATA) $(ARGS)

# For a machine with an NVIDIA GPU, a CUDA 13 driver and the package dataset-fashion-mnist.
gpu: .venv-gpu/installed
	.venv-gpu/bin/python -c 'from optserve import devices; print(*devices.probe())'
	.venv-gpu/bin/pytest -m gpu
	.venv-gpu/bin/python -m benchmarks.gpu
	.venv-gpu/bin/python -m benchmarks.gpu_kinds

reference: .venv/installed
	$(BIN)/python -m optserve.reference > docs/reference.md

# Keeps a sample of what this code stores, which the tests then open with all later code.
freeze: .venv/installed-test
	$(BIN)/python -m tests.releases.freeze $(NAME)

# Moves every pin to the newest release that pyproject.toml allows.
constraints: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make constraints" --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Set PYTHON to Python 3.11 or later.")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

# Apart and without our pins, since the peers pin other CUDA libraries and an older Numba. Before 2.11, PyTorch
# brings CUDA 12's.
.venv-gpu/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet --editable '.[gpu,test]' cuml-cu13 'torch>=2.11' 'jax[cuda13]' optax
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@
