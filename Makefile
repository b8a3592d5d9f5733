# The logic lives in the `nofluke` command; these targets set up an environment and call it.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
REQUIRE_VERSION := -c 'import sys; sys.exit("nofluke needs Python 3.14 or later" if sys.version_info < (3, 14) else 0)'
# DVC finds the stage commands on the PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.DEFAULT_GOAL := help
.PHONY: help setup repro test lint smoke check ui bench docs

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-6s %s\n", $$1, $$2 }' Makefile

# An environment holds absolute paths, so one that has moved is made again, as is one of an older Python.
setup: ## Make .venv, with the pinned versions
	@if ! { pwd -P; cat requirements.txt pyproject.toml; } | cmp -s - .venv/installed; then \
	  echo "Installing into .venv, which takes a few minutes the first time"; \
	  $(PYTHON) $(REQUIRE_VERSION) && \
	  { [ "$$(head -n 1 .venv/installed 2>/dev/null)" = "$$(pwd -P)" ] && \
	    $(BIN)/python $(REQUIRE_VERSION) 2>/dev/null || $(PYTHON) -m venv --clear .venv; } && \
	  $(BIN)/python -m pip install --quiet --constraint requirements.txt --editable '.[dev]' && \
	  $(BIN)/nofluke stage setup && \
	  { pwd -P; cat requirements.txt pyproject.toml; } > .venv/installed; \
	fi

repro: setup ## Run what has changed; STUDY=name for one study
	@$(BIN)/nofluke run $(STUDY)

test: setup ## Run the tests
	$(BIN)/python -m pytest --numprocesses logical --maxprocesses 8 --dist worksteal

lint: setup ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

smoke: setup ## Run every stage, task and model at tiny sizes, in a scratch copy
	$(BIN)/python scripts/smoke.py

check: setup ## The CI gate; BASE=REV also compares with that revision, and REQUIRE=better asks for a gain
	@$(BIN)/nofluke check $(STUDY) $(if $(BASE),--base "$(BASE)") $(if $(REQUIRE),--require $(REQUIRE)) $(if $(MARKDOWN),--markdown "$(MARKDOWN)")

ui: setup ## Serve MLflow's UI on a free loopback port
	@$(BIN)/nofluke ui

bench: setup ## Time the recipes, marked steps and a search against their peers; CASES="transformer lstm" for some
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(CASES)
	$(if $(CASES),,$(BIN)/python -m benchmarks.own_loops)
	$(if $(CASES),,$(BIN)/python -m benchmarks.search)

docs: setup ## Rewrite the tables in the docs from the results
	$(BIN)/python -m scripts.doc_tables
