PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[atari,doom,minigrid,box2d,envpool,sb3,cluster,tensorboard,dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/longstride tune MountainCarContinuous-v0 --steps 16k --out runs/demo

test: $(INSTALLED)
	$(BIN)/python -m compileall -q src  # for the many commands that the tests start
	$(BIN)/pytest --numprocesses 2

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
