PYTHON ?= python3
BIN := .venv/bin
WARPX := $(CURDIR)/.hosts/warpx

.PHONY: demo test lint docs install hosts

# Wire scans to a beam, then its density and fields.
demo: install
	$(BIN)/axikde reconstruct examples/scan/scan.toml -o out/beam.h5
	$(BIN)/axikde deposit out/beam.h5 --fields -o out/rho.h5 --plot out/rho.png

test: hosts
	if [ -f "$(WARPX)/.complete" ]; then : "$${AXIKDE_WARPX_PYTHON:=$(WARPX)/bin/python}"; \
	export AXIKDE_WARPX_PYTHON; fi; $(BIN)/python -m pytest $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build

install: .venv/installed

hosts: install
	@command -v micromamba >/dev/null && bash .ci/install-hosts \
	|| echo "WarpX and MPI could not be installed with micromamba: their tests will be skipped."

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
