PYTHON ?= python3
MODEL ?= examples/transformer.onnx
BIN := .venv/bin
# A strict editable install is a tree of links, so it is made again when a source folder gains or loses a file.
FOLDERS := $(shell find pipeline stages cache conf -type d -not -name __pycache__)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: install test lint demo bench docs

install: .venv/installed

.venv/installed: pyproject.toml $(FOLDERS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[qnn,dev]" --config-settings editable_mode=strict
	touch $@

test: install
	$(BIN)/python -m pytest --numprocesses auto --quiet

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict --package onnxfit
	$(BIN)/lint-imports --no-cache

demo: install
	$(BIN)/onnxfit build "$(MODEL)" ep=qnn $(ARGS) -o build/demo.onnx --html build/demo.html

bench: install
	$(BIN)/python bench/speed.py $(ARGS)

docs: install
	$(BIN)/python docs/generate.py
