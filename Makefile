PYTHON ?= python3
VENV ?= .venv
# Unpinned for users; CI pins it.
TORCH ?= torch
DEVICE ?= cuda
# For the peers that have no Python 3.15 build. PYENV_VERSION overrides .python-version in pyenv.
PEER_PYTHON ?= PYENV_VERSION=3.12 python3.12

BIN := $(abspath $(VENV))/bin
SOURCES := $(shell find csrc -type f)
export PATH := $(PATH):$(BIN)

.PHONY: demo test test-pyg portability docs lint pyg peers benchmarks gpu-check

demo: $(VENV)/built
	$(BIN)/graphemb demo

test: $(VENV)/built $(VENV)/dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# Needs clang, g++-aarch64-linux-gnu and qemu-user, on x86-64.
portability: $(VENV)/dev
	$(BIN)/python -m pytest tests/portability/check_compilers.py

docs: $(VENV)/dev
	$(BIN)/mkdocs build --strict

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(SOURCES) tests/*/*.h tests/*/*.cpp

# PyG and its extensions need torch 2.15, so they get their own environment.
pyg: .venv-pyg/installed $(VENV)/built

# The import check makes a broken package an error, where the tests would skip.
test-pyg: pyg
	.venv-pyg/bin/python -c "import torch_cluster, torch_geometric, torch_sparse"
	.venv-pyg/bin/python -m pytest \
	  $$(grep -rlE --include='test_*.py' 'torch_(cluster|geometric|sparse)' tests)

peers: .venv-peers/installed

benchmarks: $(VENV)/built peers
	$(BIN)/pip install -q --no-build-isolation --only-deps '.[benchmarks]'
	$(BIN)/python -m benchmarks --quick $(SUITES)

# Offline, with the packages that $(PYTHON) already has.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check --device $(DEVICE) $(OPTIONS)

$(VENV)/tools:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 15) or sys.exit('graphemb requires Python 3.15, \
	but PYTHON=$(PYTHON) is ' + sys.version.split()[0])"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q '$(TORCH)' setuptools cmake ninja pybind11
	touch $@

$(VENV)/built: $(VENV)/tools $(SOURCES) CMakeLists.txt setup.py pyproject.toml
	$(BIN)/pip install -q --no-build-isolation -e .
	touch $@

$(VENV)/dev: $(VENV)/built requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

# It runs the source tree, with the extension that $(VENV)/built compiles in place.
.venv-pyg/installed: pyproject.toml
	$(PYTHON) -m venv .venv-pyg
	.venv-pyg/bin/pip install -q 'torch<2.16' numpy setuptools pytest hypothesis
	.ci/install-pyg-extensions .venv-pyg/bin/python
	.venv-pyg/bin/pip install -q --no-build-isolation --only-deps '.[pyg,benchmarks]'
	touch $@

.venv-peers/installed: benchmarks/requirements-peers.txt
	$(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	.venv-peers/bin/python -c "import ensmallen, fastnode2vec, gensim, grakel, implicit, pycleora"
	touch $@
