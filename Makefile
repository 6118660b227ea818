# `make run ARGS="--profile smoke"` passes options to `regdial run`.
BIN := .venv/bin
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))

.PHONY: run test lab

run: .venv/.ready
	$(BIN)/python -m helpers run $(ARGS)

test: .venv/.ready
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lab: .venv/.ready
	JUPYTER_PREFER_ENV_PATH=1 PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m jupyterlab notebooks/09_dials.ipynb \
		--ServerApp.root_dir=. $(ARGS)

# The marker is written last, so a build that was interrupted is finished by the next call.
.venv/.ready: environment.yml pyproject.toml
	@if [ ! -e $(BIN)/python ]; then \
		rm -rf .venv; \
		if [ -n "$(CONDA)" ]; then "$(CONDA)" env create --yes --prefix "$(CURDIR)/.venv" --file environment.yml; \
		else python3 -m venv .venv; fi; \
	fi
	@$(BIN)/python -m pip --version >/dev/null || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install --quiet $$(grep -o 'torch==[0-9.]*' environment.yml) --editable '.[dev]'
	touch $@
