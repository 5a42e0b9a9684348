PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CLIENTS ?= $(VENV)/clients
# atheris and the bindings that Snakemake's plug-in needs have no build for Python 3.15.
OLDER_PYTHON ?= python3.14
# Without micromamba, the container tests use an Apptainer on PATH, or skip.
APPTAINER := $(if $(shell command -v micromamba),$(VENV)/apptainer/ready)

.PHONY: demo test test-clients test-pool test-system fuzz lint clean

demo: $(VENV)/installed
	@$(BIN)/pyschedd run --set NUM_CPUS=4 -- bash examples/demo.sh

test: $(VENV)/installed-test $(APPTAINER)
	$(BIN)/pytest -n 4 --dist worksteal -m 'not real_pool'

test-clients: $(CLIENTS)/installed-clients $(VENV)/snakemake/ready
	PYSCHEDD_TEST_CLIENTS=1 PYSCHEDD_TEST_SNAKEMAKE_PYTHON=$(abspath $(VENV))/snakemake/bin/python $(CLIENTS)/bin/pytest tests/clients

fuzz: $(VENV)/fuzz/ready
	PYTHONPATH=.:storage:protocol $(VENV)/fuzz/bin/python benchmarks/fuzz.py $(FUZZ)

test-pool: $(VENV)/installed-test $(APPTAINER)
	harness/with-htcondor $(BIN)/pytest -n 4 -m real_pool tests/execute

test-system: export PATH := $(PATH):/usr/sbin:/sbin
test-system: $(VENV)/installed-test
	PYSCHEDD_TEST_OLDER_PYTHON=$(OLDER_PYTHON) $(BIN)/python -m harness.system_image
	PYSCHEDD_TEST_SYSTEM=1 $(BIN)/pytest -n 2 --dist loadfile --timeout 0 -v -rfEP tests/system

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q pyschedd storage protocol
	touch $@

$(CLIENTS)/installed-clients: pyproject.toml tests/clients/requirements.txt
	$(PYTHON) -m venv $(CLIENTS)
	$(CLIENTS)/bin/python -m pip install --quiet --disable-pip-version-check --editable . --requirement tests/clients/requirements.txt
	touch $@

$(VENV)/snakemake/ready: PACKAGES = 'snakemake>=9' 'snakemake-executor-plugin-htcondor>=0.3'
$(VENV)/fuzz/ready: PACKAGES = atheris cryptography lmdb msgpack regex trio
$(VENV)/%/ready:
	$(OLDER_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES)
	touch $@

$(VENV)/apptainer/ready: | $(BIN)/python
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge apptainer
	touch $@

# The linters read the types of what the tests import, too.
$(VENV)/installed-lint: $(VENV)/installed-test

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
