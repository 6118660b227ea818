# `make run ARGS="--profile smoke"` passes options to `regdial run`.
BIN := .venv/bin
KAGGLE := .venv-kaggle/bin/python
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
FROM_CONDA := --yes --quiet --override-channels --channel conda-forge
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run lab lint test test-all kaggle-image test-kaggle

run: .venv/.ready $(if $(findstring --data,$(ARGS))$(findstring smoke,$(ARGS)),,.venv/.nltk)
	$(BIN)/python -m regdial run $(ARGS)

lab: .venv/.ready
	JUPYTER_PREFER_ENV_PATH=1 PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m jupyterlab notebooks/15_rewriting.ipynb \
		--ServerApp.root_dir=. $(ARGS)

lint: .venv/.ready
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/python -m mypy

test: lint
	$(PYTEST) -m "not long" $(ARGS)

test-all: test
	$(PYTEST) -m long $(ARGS)

# The package versions of Kaggle's image, with our wheel installed among them as a notebook installs it.
kaggle-image: .venv-kaggle/.ready
	$(KAGGLE) -m pip install --quiet --no-build-isolation --force-reinstall --no-deps .
	$(KAGGLE) -P -c "from regdial.install import install_requirements; install_requirements()"

# conda-forge's torch needs its own C++ library, even where a wheel from pip is loaded first.
test-kaggle: kaggle-image
	LD_LIBRARY_PATH="$(CURDIR)/.venv-kaggle/lib" OMP_NUM_THREADS=1 $(KAGGLE) -P -m pytest -n 2 -m kaggle_image \
		$$(grep -rl --include='test_*.py' mark.kaggle_image tests) $(ARGS)

# A marker is written last, so a build that was interrupted is finished by the next call.
.venv/.ready: environment.yml pyproject.toml
	@if [ ! -e $(BIN)/python ]; then \
		rm -rf .venv; \
		if [ -n "$(CONDA)" ]; then "$(CONDA)" create $(FROM_CONDA) --prefix "$(CURDIR)/.venv" $$(grep -o 'python=[0-9.]*' environment.yml) pip; \
		else python3 -m venv .venv; fi; \
	fi
	@$(BIN)/python -m pip --version >/dev/null || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install --quiet $$(grep -o 'torch==[0-9.]*' environment.yml) --editable '.[dev]'
	touch $@

# conda-forge's CPU build stands in for the image's torch. The packages on pip's second line only run the tests.
.venv-kaggle/.ready: kaggle-image.txt
	rm -rf .venv-kaggle
	"$(CONDA)" create $(FROM_CONDA) --prefix "$(CURDIR)/.venv-kaggle" \
		python=3.12 pip pytorch-cpu=2.10 $$(grep '^numpy==' kaggle-image.txt)
	$(KAGGLE) -m pip install --quiet --requirement kaggle-image.txt papermill \
		hatchling hypothesis jupyterlab kaggle openai playwright pytest pytest-xdist
	touch $@

# NLTK's corpora are 3.5 GB, and only a run reads them. Without conda, the run downloads the few that it needs.
.venv/.nltk: | .venv/.ready
	if [ -d .venv/conda-meta ]; then "$(CONDA)" install $(FROM_CONDA) --prefix "$(CURDIR)/.venv" nltk_data; fi
	touch $@
