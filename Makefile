# Every target sets up what it needs in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# pip would compile on one core. A library may ship files that do not compile, and are never used.
COMPILE := $(BIN)/python -m compileall -qq -j0 .venv/lib >/dev/null 2>&1 || true
# The tests start hundreds of processes, and each would compile pronk anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test lint docs reference test-slow test-cluster test-versions test-gpu wheels benchmark

train: .venv/.pronk
	@run=runs/CartPole-v1-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/pronk train CartPole-v1 --actors 2 --steps 100k --run-dir $$run && $(BIN)/pronk eval $$run

test: lint docs
	$(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright
	$(BIN)/lint-imports

# The manual as a site, in site/index.html. A broken link fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site

# Writes docs/api from the code. A test fails while that is out of date.
reference: .venv/.docs
	$(BIN)/python -m docs.generator

test-slow: .venv/.dev
	$(BIN)/pytest --numprocesses 2 -m slow

test-cluster: .venv/.dev
	$(BIN)/pytest -m cluster -rs

# The tests again, on the oldest supported libraries and on the newest of everything.
test-versions: test-on-oldest test-on-newest

test-on-%:
	test -d .venv-$* || $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[test]' \
		$(addprefix --constraint ,$(wildcard constraints-$*.txt))
	.venv-$*/bin/pytest --numprocesses 2

test-gpu: .venv/.dev
	$(BIN)/python -m benchmarks.speed.gpu

# pronk and what a typical PyTorch image lacks, for a host with no network.
HOST_PYTHON ?= 3.12
LACKING ?= ale-py array-api-compat farama-notifications gymnasium msgspec pettingzoo pyzmq tomli-w zstandard
wheels: | $(BIN)/pip
	rm -rf wheels build
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir wheels .
	$(BIN)/pip download --quiet --no-deps --dest wheels --constraint constraints.txt \
		--only-binary :all: --python-version $(HOST_PYTHON) $(LACKING)

benchmark: .venv/.pronk
	$(BIN)/python -m benchmarks.speed.trainers

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.pronk: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@$(COMPILE)
	@touch $@

.venv/.docs: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[docs]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@$(COMPILE)
	@touch $@ .venv/.pronk .venv/.docs
