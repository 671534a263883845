NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
# macOS's own python3 is too old.
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
# pip compiles nothing, so Python must keep the bytecode of the modules that are used.
unexport PYTHONDONTWRITEBYTECODE

# An environment is stale once its checkout has moved, or its Python is gone or too old.
STALE := $(shell { $(BIN)/python -c '$(NEW_ENOUGH)' && $(BIN)/pip --version | \
	grep -qF "$$(cd .venv && pwd -P)/"; } 2>/dev/null || echo stale)

.PHONY: demo test docs tutorials lint typecheck benchmark speed seeds triton offline gpu stale

demo: .venv/demo.installed
	$(BIN)/python tutorials/demo.py

test: lint typecheck .venv/demo.installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

docs: .venv/dev.installed
	$(BIN)/mkdocs build --quiet
	@echo "Open site/index.html. Its search needs a server: python3 -m http.server -b 127.0.0.1 -d site"

# The site shows these notebooks' outputs. One that fails, as for want of a corpus, is left out.
NOTEBOOKS := $(patsubst %.py,build/%.ipynb,$(shell grep -l '^\# %%' tutorials/*.py))
tutorials: $(NOTEBOOKS)

build/tutorials/%.ipynb: tutorials/%.py | .venv/dev.installed .venv/demo.installed .venv/tutorials.installed
	@mkdir -p $(@D)
	-PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupytext --set-kernel python3 --execute --output $@ $<

# The checks name what they read, so that no folder of a user's changes them.
SOURCE := __init__.py __main__.py api catalogue cli data distributions guides inference networks tasks
CODE := $(SOURCE) benchmarks docs tests tutorials README.md

lint: .venv/dev.installed
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)

# mypy names a package after its folder, so it reads the checkout through a link.
typecheck: .venv/dev.installed
	links=$$(mktemp -d "$${TMPDIR:-/tmp}/pyro-nlp.XXXXXX") && trap 'rm -r "$$links"' EXIT && \
	ln -s "$(CURDIR)" "$$links/pyro_nlp" && cd "$$links" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file pyro_nlp/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" $(addprefix pyro_nlp/,$(SOURCE))

benchmark: .venv/demo.installed .venv/benchmarks.installed
	set -f; $(BIN)/python benchmarks/run.py $(JOBS)

# Only supar.structs is timed, and it needs none of SuPar's dependencies.
speed: .venv/benchmarks.installed
	$(BIN)/pip install --quiet --no-deps supar==1.1.4
	cd benchmarks && ../$(BIN)/python -m speed $(JOBS)

seeds: .venv/dev.installed
	for seed in 1 2 3 4 5; do PYRO_NLP_SEED=$$seed $(BIN)/pytest -q --numprocesses auto \
		--maxprocesses 4 -k learns_planted tests/test_catalogue.py || exit 1; done

# Without a GPU: the common tests under Triton's interpreter, and compilation for sm_90.
triton: .venv/dev.installed .venv/triton.installed
	TRITON_INTERPRET=1 PYRO_NLP_BACKENDS=triton $(BIN)/pytest -q --numprocesses auto \
		--maxprocesses 4 --dist worksteal -k "triton" tests/distributions

# What `make gpu` needs beside torch, Triton, numba, pytest and hypothesis. All is pure Python.
offline:
	$(PYTHON) -m pip install --quiet --upgrade --no-deps --no-compile --target .offline \
		--constraint constraints.txt pyro-ppl pyro-api opt-einsum tqdm torch-struct pytorch-crf \
		supar==1.1.4

# It installs nothing, and uses $(PYTHON)'s own torch.
GPU_TESTS = $(PYTHON) -m pytest -q --confcutdir tests/distributions
gpu:
	links=$$(mktemp -d "$${TMPDIR:-/tmp}/pyro-nlp.XXXXXX") && trap 'rm -r "$$links"' EXIT && \
	ln -s "$(CURDIR)" "$$links/pyro_nlp" && export PYTHONPATH="$$links:$(CURDIR)/.offline" && \
	export PYRO_NLP_BACKENDS="triton torch-struct" && \
	$(GPU_TESTS) tests/distributions/test_gpu.py && \
	PYRO_NLP_DEVICE=cuda $(GPU_TESTS) tests/distributions/test_triton.py \
		$(addprefix tests/distributions/test_,chain.py exactness.py robustness.py) && \
	cd benchmarks && $(PYTHON) -m speed gpu

# Only an environment that was made here is renewed.
.venv/pyvenv.cfg: $(STALE)
	@test ! -L .venv && { test ! -e .venv || ls .venv | grep -q '\.installed$$'; } || \
		{ echo ".venv has no working pip or Python 3.11. Move it away."; exit 1; }
	@test -n "$(PYTHON)" || { echo "Install Python 3.11 or later, or name it: make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch .venv/python.installed

.venv/%.installed: setup.cfg pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
