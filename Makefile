# Everything is installed into .venv. Needs Python 3.11 or later, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The CUDA major version that the driver supports, or nothing without a GPU.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
CUDA_MAJOR := $(if $(filter 12,$(CUDA)),12,13)
CUPY := cupy-cuda$(CUDA_MAJOR)x
COMPILED := $(wildcard memviz/*/*.pyx memviz/*/*.pxd memviz/*/*.c memviz/*/*.h)

.PHONY: demo lab test lint benchmark libraries

demo: $(VENV)/.memviz
	$(BIN)/memviz demo --report demo.html

lab: $(VENV)/.lab
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_OPTIONS) \
		--LabApp.default_url=/lab/tree/notebooks/tour.ipynb

test: $(VENV)/.test
	$(BIN)/python -m pytest

lint: $(VENV)/.lint node_modules/.bin/eslint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter %.pyx %.pxd,$(COMPILED))
	$(BIN)/mypy
	node_modules/.bin/eslint memviz/views/web

# Only linting needs Node.
node_modules/.bin/eslint: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	@touch $@

benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/imports.py
	$(BIN)/python benchmarks/overhead.py
	$(if $(CUDA),$(BIN)/python benchmarks/pairs.py)
	$(if $(and $(CUDA),$(wildcard $(VENV)/.libraries)),$(BIN)/python benchmarks/training.py)
	$(BIN)/python benchmarks/scrapes.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/findings.py
	$(BIN)/python benchmarks/replays.py
	$(if $(wildcard $(VENV)/.test),$(BIN)/python benchmarks/dashboard.py)
	$(if $(and $(CUDA),$(wildcard $(VENV)/.libraries)),$(BIN)/python benchmarks/predictions.py)

# Several gigabytes. Without them, the tests of PyTorch, RMM and Numba skip.
libraries: $(VENV)/.libraries

$(VENV)/.libraries: | $(VENV)/.memviz
	$(PIP) torch rmm-cu$(CUDA_MAJOR) $(if $(CUDA),'numba-cuda[cu$(CUDA_MAJOR)]')
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.memviz: pyproject.toml setup.py $(COMPILED) | $(BIN)/python
	@echo "Building memviz in $(VENV). This takes a minute."
	$(PIP) --editable . $(if $(filter-out 10 11,$(CUDA)),'$(CUPY)[ctk]')
	@touch $@

$(VENV)/.lab $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(VENV)/.memviz
	$(PIP) --editable '.[$*]'
	@touch $@

# Without a GPU, the tests run CuPy's real pool over a faked driver.
$(VENV)/.test: pyproject.toml | $(VENV)/.memviz
	$(PIP) --editable '.[test]' '$(CUPY); sys_platform == "linux"'
	@touch $@
