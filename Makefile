PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PROJECT := ".[atari,doom,minigrid,box2d,envpool,sb3,onnx,cluster,tensorboard,dev]"
LOWEST := .venv/lowest

.PHONY: install demo test test-lowest test-wheel lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable $(PROJECT)
	touch $@

demo: $(INSTALLED)
	$(BIN)/longstride tune envpool:CartpoleSwingupSparse-v1 --steps 200k --out runs/demo

test: $(INSTALLED)
	$(BIN)/python -m compileall -q src  # for the many commands that the tests start
	$(BIN)/pytest --numprocesses 2

# The tests, with each dependency at the lowest version that pyproject.toml allows. Use Python 3.11,
# for which those versions have wheels. Set UV_TORCH_BACKEND=cpu to spare the download of CUDA.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --editable $(PROJECT)
	$(LOWEST)/bin/python -m compileall -q src
	$(LOWEST)/bin/pytest --numprocesses 2

test-wheel:
	$(PYTHON) .ci/try_wheel.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
