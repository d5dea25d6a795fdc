PYTHON ?= python3
VENV ?= .venv
# CuPy's wheel must match the driver: cuda12 for drivers before 580.
CUDA ?= $(shell nvidia-smi 2>/dev/null | grep -q 'CUDA Version: 12' && echo cuda12 || echo cuda13)
OUT ?= gpu-report

RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest -n auto --dist worksteal -q
# The demo takes CuPy only where there is a GPU. The tests always do, for NVRTC and the simulator.
DEMO_EXTRAS = $(shell nvidia-smi >/dev/null 2>&1 && echo '[$(CUDA)]')

.PHONY: demo test test-slow test-all lint gpu-report wheels

demo: $(VENV)/.demo
	$(RUN) examples/demo.py

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow $(ARGS)

test-all: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.test
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

# Installs nothing if $(PYTHON) has the packages, or ./wheels holds those that it lacks.
gpu-report:
	@if $(PYTHON) scripts/gpu_report.py --check; then python=$(PYTHON); \
	else $(MAKE) $(VENV)/.test && python=$(RUN); fi && \
	$$python scripts/gpu_report.py --out "$(OUT)" $(if $(STAGES),--stages $(STAGES)) $(ARGS)

# For a GPU machine without a network, which has CuPy, NumPy, SciPy and pytest.
WHEELS_FOR ?= 3.12
wheels: $(RUN)
	$(RUN) -m pip download -q -d wheels --only-binary :all: --python-version $(WHEELS_FOR) \
		ml_dtypes optuna greenlet filelock rich bytecode hypothesis

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg | $(RUN)
	$(RUN) -m pip install -q -e ".$(DEMO_EXTRAS)"
	touch $@

$(VENV)/.test: setup.cfg | $(RUN)
	$(RUN) -m pip install -q -e ".[$(CUDA),dask,inspect,plot,test,lint]"
	touch $@
