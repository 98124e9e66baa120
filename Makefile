VERSION := $(shell cat .python-version)
# PYENV_VERSION selects the version in pyenv's shim, and has no effect without pyenv.
PYTHON ?= $(if $(filter Windows_NT,$(OS)),py -$(VERSION),env PYENV_VERSION=$(VERSION) python$(VERSION))
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed

.PHONY: demo test test-windows lint wheel install

demo: $(INSTALLED)
	$(BIN)/fmu-falsify demo

test: $(INSTALLED)
	$(BIN)/pytest

test-windows: $(INSTALLED)
	$(BIN)/python .ci/windows/run_tests.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(INSTALLED)
	$(BIN)/python .ci/try_wheel.py

install: $(INSTALLED)

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(not sys.version.startswith("$(VERSION)."))' || { \
	  echo "Python $(VERSION) with venv was not found. Install it (pyenv install $(VERSION), or from python.org)," \
	       "or give its path: make PYTHON=/path/to/python$(VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): .venv/pyvenv.cfg setup.cfg constraints.txt
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[cluster,dev]"
	touch $@
