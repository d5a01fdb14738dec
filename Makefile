PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format docs constraints

demo: .venv/.demo
	$(BIN)/muster demo

# Many tests wait for a process or a timer, so two cores keep four workers busy.
test: .venv/.dev .venv/.executorch
	$(BIN)/pytest -n 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.dev
	$(BIN)/python -m docs.generate

# Records the versions in .venv for CI. Run it once the tests pass with them.
constraints: .venv/.dev .venv/.executorch
	$(BIN)/python -m pip list --disable-pip-version-check --format=freeze \
		--exclude muster-registry --exclude pip --exclude setuptools | sed 's/+cpu$$//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

# CI tests the built wheel, since an editable install hides a file that the package leaves out.
# It installs the recorded versions, so that a library's new release cannot fail an unrelated change.
INSTALL_FLAGS := $(if $(CI),--constraint constraints.txt,--editable)

# A stamp per set of extras, so that each installs once.
.venv/.demo: EXTRAS := server,litert,onnxruntime,vela
.venv/.dev: EXTRAS := dev
.venv/.demo .venv/.dev: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv; the first time takes about a minute."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(INSTALL_FLAGS) '.[$(EXTRAS)]'
	@touch $@

# The `executorch` extra, less the many packages that only other delegates' exporters import. Little of the rest is
# imported either, so none is compiled ahead. For a pinned version of PyTorch, pip prefers a CPU build if it finds one.
.venv/.executorch: constraints.txt | .venv/.dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --no-deps --no-compile \
		executorch torch torchao sympy mpmath networkx
	@touch $@
