# `make run ARGS="--profile smoke"` passes options to `regdial run`.
BIN := .venv/bin
KAGGLE := .venv-kaggle/bin/python
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
FROM_CONDA := --yes --quiet --override-channels --channel conda-forge
NLTK_CORPORA := abc inaugural nps_chat state_union switchboard twitter_samples webtext
NLTK_HOME := $(CURDIR)/.venv/lib/nltk_data
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run lab lint test test-all kaggle-image test-kaggle nltk-from-conda

run: .venv/.lab $(if $(findstring --data,$(ARGS))$(findstring smoke,$(ARGS)),,.venv/.nltk)
	$(BIN)/python -m regdial run $(ARGS)

lab: .venv/.lab
	JUPYTER_PREFER_ENV_PATH=1 PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m jupyterlab notebooks/play.ipynb \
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
.venv/.lab: environment.yml pyproject.toml
	@if [ ! -e $(BIN)/python ]; then \
		rm -rf .venv; \
		if [ -n "$(CONDA)" ]; then "$(CONDA)" create $(FROM_CONDA) --prefix "$(CURDIR)/.venv" $$(grep -o 'python=[0-9.]*' environment.yml) pip; \
		else python3 -m venv .venv; fi; \
	fi
	@$(BIN)/python -m pip --version >/dev/null || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install --quiet $$(grep -o 'torch==[0-9.]*' environment.yml) --editable '.[lab,gguf]'
	touch $@

.venv/.ready: .venv/.lab
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# conda-forge's CPU build stands in for the image's torch. The packages on pip's second line only run the tests.
.venv-kaggle/.ready: kaggle-image.txt
	rm -rf .venv-kaggle
	"$(CONDA)" create $(FROM_CONDA) --prefix "$(CURDIR)/.venv-kaggle" \
		python=3.12 pip pytorch-cpu=2.10 $$(grep '^numpy==' kaggle-image.txt)
	$(KAGGLE) -m pip install --quiet --requirement kaggle-image.txt papermill \
		hatchling hypothesis jupyterlab kaggle openai playwright pytest pytest-xdist
	touch $@

# The corpora that the source lists read, from NLTK's server. Without conda, a run that lacks one says what to do.
.venv/.nltk: | .venv/.lab
	@NLTK_DATA="$(NLTK_HOME)" $(BIN)/python -c \
		"import sys; from regdial.reading.downloads import nltk_corpus; [*map(nltk_corpus, sys.argv[1:])]" \
		$(NLTK_CORPORA) 2>/dev/null || [ -z "$(CONDA)" ] || $(MAKE) nltk-from-conda
	touch $@

# For a machine that cannot reach that server. conda-forge has only all 3.5 GB in one package, so the rest is thrown away.
nltk-from-conda:
	@echo "NLTK's server did not answer, so its corpora come from conda-forge. This takes a few minutes, once."
	rm -rf .venv/all-nltk
	CONDA_PKGS_DIRS="$(CURDIR)/.venv/all-nltk/cache" "$(CONDA)" create $(FROM_CONDA) --no-deps \
		--prefix "$(CURDIR)/.venv/all-nltk/env" nltk_data
	mkdir -p "$(NLTK_HOME)/corpora"
	cp -R $(addprefix .venv/all-nltk/env/lib/nltk_data/corpora/,$(NLTK_CORPORA)) "$(NLTK_HOME)/corpora"
	rm -rf .venv/all-nltk
