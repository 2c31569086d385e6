# Everything is installed into .venv. Needs Python 3.11 or later, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The CUDA major version that the driver supports, or nothing without a GPU.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
CUDA_MAJOR := $(if $(filter 12,$(CUDA)),12,13)
CUPY := cupy-cuda$(CUDA_MAJOR)x
# An extra's packages alone: to ask pip for the extra would compile memviz again.
extra = $(shell $(PYTHON) -c 'import shlex, tomllib; print(shlex.join(tomllib.load(open(\
	"pyproject.toml", "rb"))["project"]["optional-dependencies"]["$(1)"]))')
BUILD_TOOLS = $(shell $(PYTHON) -c 'import shlex, tomllib; print(shlex.join(tomllib.load(open(\
	"pyproject.toml", "rb"))["build-system"]["requires"]))')
COMPILED := $(shell find memviz -name '*.p[xy][dix]' ! -name '*.pyi' -o -name '*.[ch]')
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

.PHONY: demo lab build test test-all lint benchmark libraries sanitize fuzz

demo: $(VENV)/.memviz
	$(BIN)/memviz demo --report demo.html

lab: $(VENV)/.lab
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_OPTIONS) \
		--LabApp.default_url=/lab/tree/notebooks/tour.ipynb

build: $(VENV)/.memviz

test: $(VENV)/.test $(VENV)/.memviz
	$(PYTEST) -m 'not slow or smoke'

test-all: test
	$(PYTEST) -m 'slow and not smoke'

lint: $(VENV)/.lint node_modules/.bin/eslint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter %.pyx %.pxi %.pxd,$(COMPILED))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	node_modules/.bin/eslint memviz/views/web

# The tests of the compiled code, on a copy that is built with AddressSanitizer. Needs GCC.
SANITIZED := tests/capture/test_queue.py \
	tests/ledger tests/devices tests/allocators tests/formats tests/whatif tests/analysis \
	tests/libraries/test_numpy.py tests/libraries/test_cupy.py tests/libraries/test_cupy_pools.py \
	tests/views/test_past.py tests/views/test_parts.py tests/safety/test_readers.py \
	tests/libraries/test_pytorch.py tests/libraries/test_pytorch_layers.py
sanitize: $(VENV)/.test
	mkdir -p build/asan && git ls-files | xargs cp -p --parents -t build/asan
	cd build/asan && CFLAGS='-fsanitize=address -fno-omit-frame-pointer' \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd build/asan && PYTHONMALLOC=malloc \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:protect_shadow_gap=0 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest --capture=sys $(SANITIZED)

SEEDS ?= 0 10000
fuzz: $(VENV)/.test
	mkdir -p build/fuzzed
	set -e; for format in recording pytorch rmm; do \
		$(BIN)/python -m tests.safety.fuzzer $$format $(SEEDS) build/fuzzed; done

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
	$(BIN)/python benchmarks/pauses.py
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/findings.py
	$(BIN)/python benchmarks/diagnoses.py
	$(BIN)/python benchmarks/replays.py
	$(if $(wildcard $(VENV)/.test),$(BIN)/python benchmarks/dashboard.py)
	$(if $(and $(CUDA),$(wildcard $(VENV)/.libraries)),$(BIN)/python benchmarks/predictions.py)
	$(if $(and $(CUDA),$(wildcard $(VENV)/.libraries)),mkdir -p build && \
		$(BIN)/python benchmarks/sizes.py build/sizes && \
		$(BIN)/python benchmarks/casebook.py build/casebook && $(BIN)/python benchmarks/fitting.py)

# Several gigabytes. Without them, the tests of PyTorch, its trainers, JAX, RMM and Numba skip.
libraries: $(VENV)/.libraries

$(VENV)/.libraries: | $(VENV)/.memviz
	$(PIP) torch jax transformers accelerate lightning tensorboard rmm-cu$(CUDA_MAJOR) $(if $(CUDA),'numba-cuda[cu$(CUDA_MAJOR)]')
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py | $(BIN)/python
	@echo "Building memviz in $(VENV). This compiles for up to a minute."
	$(PIP) $(BUILD_TOOLS)
	$(PIP) --no-build-isolation --editable . $(if $(filter-out 10 11,$(CUDA)),'$(CUPY)[ctk]')
	@touch $@

# Compiles only the extensions whose sources have changed.
$(VENV)/.memviz: $(VENV)/.installed $(COMPILED)
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@

$(VENV)/.lab $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(VENV)/.memviz
	$(PIP) $(call extra,$*)
	@touch $@

# Without a GPU, the tests run CuPy's real pool over a faked driver.
$(VENV)/.test: pyproject.toml | $(VENV)/.memviz
	$(PIP) $(call extra,test) '$(CUPY); sys_platform == "linux"'
	@touch $@
