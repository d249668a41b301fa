PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# pip compiles bytecode as it installs, which more than halves the time that importing MLflow takes.
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Many tests start a new interpreter, which must find the bytecode that the last one wrote.
# A third worker keeps two cores busy while a test waits for a server. tests/conftest.py puts the longest files first.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-all test-upgrade simulate lint docs reference bench install constraints
.PHONY: test-compat test-other-airflows test-official test-lowest test-providers

demo: install
	$(BIN)/lastgood demo

# tests/support/tiers.py says which tests are slow.
test: $(VENV)/installed-dev
	$(PYTEST) -m 'not slow and not compat and not guides'

test-slow: $(VENV)/installed-pretrained
	$(PYTEST) -m 'slow and not upgrade and not compat and not guides'

test-all: $(VENV)/installed-pretrained
	$(PYTEST) -m 'not upgrade and not compat'

test-upgrade: $(VENV)/installed-dev
	$(PYTEST) -m upgrade tests/team/test_upgrade.py

# These install other environments, so .ci/run leaves them out.
OTHER ?= $(VENV)/other
UV := $(BIN)/uv
TEST_TOOLS := aiosmtpd hypothesis 'moto[server]' pytest time-machine
OFFICIAL_PYTHON ?= 3.12
OFFICIAL_CONSTRAINTS ?= https://raw.githubusercontent.com/apache/airflow/constraints-3.3.1/constraints-$(OFFICIAL_PYTHON).txt
LOWEST_SAMPLE ?= $(addprefix tests/,alerts/test_delivery.py cli init outputs pipeline released serve sources)

test-compat: test-other-airflows test-official test-lowest test-providers

test-other-airflows: $(VENV)/installed-dev $(OTHER)/airflow-2.11.2 $(OTHER)/airflow-3.3.1
	LASTGOOD_TEST_AIRFLOWS="$(filter $(OTHER)/%,$^)" $(BIN)/pytest -m compat tests/compat tests/stack

$(OTHER)/airflow-%: | $(VENV)/installed-dev
	$(UV) venv --quiet --python 3.11 $@
	$(UV) pip install --quiet --python $@ apache-airflow==$* || { rm -r $@; false; }

test-official: $(VENV)/installed-dev
	$(UV) venv --quiet --clear --python $(OFFICIAL_PYTHON) $(OTHER)/official
	$(UV) pip install --quiet --python $(OTHER)/official --constraint $(OFFICIAL_CONSTRAINTS) apache-airflow==3.3.1 . $(TEST_TOOLS)
	$(OTHER)/official/bin/pytest tests/airflow tests/dags

test-lowest: $(VENV)/installed-dev
	$(UV) venv --quiet --clear --python 3.11 $(OTHER)/lowest
	$(UV) pip compile --quiet --python $(OTHER)/lowest --resolution lowest-direct --extra delta pyproject.toml > $(OTHER)/lowest.txt
	$(UV) pip install --quiet --python $(OTHER)/lowest --constraint $(OTHER)/lowest.txt '.[delta]' psycopg2-binary $(TEST_TOOLS)
	$(OTHER)/lowest/bin/pytest -m 'not slow' $(LOWEST_SAMPLE)

# What the team image would install with the providers in team/requirements.txt.
test-providers: $(VENV)/installed-dev
	$(UV) venv --quiet --clear --python 3.11 $(OTHER)/providers
	$(UV) pip install --quiet --python $(OTHER)/providers --constraint constraints.txt --requirement docker/airflow/providers.txt '.[team]'
	$(OTHER)/providers/bin/python -c 'import airflow.providers.google.cloud.hooks.bigquery, airflow.providers.snowflake.hooks.snowflake'

# docs/simulation.md has the options.
MINUTES ?= 10
simulate: $(VENV)/installed-dev
	$(BIN)/python -m tests.simulation --minutes $(MINUTES) $(OPTIONS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A warning, such as a broken link, fails it.
docs: $(VENV)/installed-docs
	$(BIN)/python -m tools.reference --check
	$(BIN)/mkdocs build --strict

# The pages of docs/ that are generated from the code.
reference: install
	$(BIN)/python -m tools.reference

bench: $(VENV)/installed-pretrained
	$(BIN)/python -m benchmarks

install: $(VENV)/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Lastgood needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Lastgood into $(VENV). This takes a few minutes, once."
	$(INSTALL) .
	$(BIN)/python -m compileall -q core dags lastgood scoring training
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@

$(VENV)/installed-docs: $(VENV)/installed
	$(INSTALL) '.[docs]'
	touch $@

$(VENV)/installed-pretrained: $(VENV)/installed-dev
	$(INSTALL) '.[pretrained]'
	touch $@

# Pins whatever pyproject.toml has gained, and keeps the other pins. Add UPGRADE=--upgrade to renew them all.
constraints: $(VENV)/installed-dev
	$(BIN)/uv pip compile --quiet pyproject.toml docker/airflow/providers.txt --all-extras --python-version 3.11.0 \
		--no-header --no-annotate $(UPGRADE) --output-file constraints.txt
