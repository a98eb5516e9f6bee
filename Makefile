PYTHON ?= python3
VENV := .venv
PIP := $(VENV)/bin/python -m pip install --quiet --no-compile --constraint constraints.txt

.PHONY: run ui test

run: $(VENV)/.clockwise
	$(VENV)/bin/python -m bench run --all $(ARGS)

ui: $(VENV)/.clockwise
	$(VENV)/bin/python -m bench ui $(ARGS)

test: $(VENV)/.tox
	$(VENV)/bin/python -m tox -- $(ARGS)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.clockwise: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(PIP) --editable .
	touch $@

$(VENV)/.tox: | $(VENV)/bin/python
	$(PIP) tox
	touch $@
