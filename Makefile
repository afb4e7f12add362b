# Every target sets up what it needs in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: train test lint test-slow test-cluster test-gpu benchmark

train: .venv/.pronk
	@run=runs/CartPole-v1-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/pronk train CartPole-v1 --actors 2 --steps 100k --run-dir $$run && $(BIN)/pronk eval $$run

test: lint
	$(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright
	$(BIN)/lint-imports

test-slow: .venv/.dev
	$(BIN)/pytest --numprocesses 2 -m slow

test-cluster: .venv/.dev
	$(BIN)/pytest -m cluster -rs

test-gpu: .venv/.dev
	$(BIN)/pytest -m gpu -rs
	$(BIN)/python benchmarks/gpu.py

benchmark: .venv/.pronk
	$(BIN)/python benchmarks/speed.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.pronk: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.pronk
