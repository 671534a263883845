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

# What `make gpu` needs beyond the usual scientific packages, which docs/contributing.md lists.
# Some are compiled. For another Python than $(PYTHON), name its version: make offline FOR=3.12
FETCH = $(PYTHON) -m pip install --quiet --upgrade --no-deps --no-compile --target .offline \
	--constraint constraints.txt
offline:
	$(FETCH) pyro-ppl pyro-api opt-einsum tqdm torch-struct pytorch-crf supar==1.1.4 conllu \
		langcodes pooch platformdirs rouge-score nltk defusedxml snowballstemmer tyro typeguard \
		docstring-parser stopwordsiso
	$(FETCH) --only-binary :all: $(if $(FOR),--python-version $(FOR)) msgspec sentencex \
		pyahocorasick icu4py outlines-core

# It installs nothing, and uses $(PYTHON)'s own torch. Every stage runs, even after a failure, and
# is stopped at its limit in seconds. DEVICE=cpu rehearses it, with Triton's interpreter.
DEVICE := cuda
STAGES := distributions entries speed
WORKERS := auto
LIMIT_distributions := 270
LIMIT_entries := 130
LIMIT_speed := 160
GPU_TESTS = $(PYTHON) -m pytest -q --tb short --numprocesses $(WORKERS) --maxprocesses 16 \
	--dist worksteal
GPU_distributions = $(GPU_TESTS) --confcutdir tests/distributions tests/distributions
GPU_entries = $(GPU_TESTS) tests/test_gpu_entries.py
GPU_speed = $(PYTHON) -m speed.gpu $(DEVICE)
ON_CPU = $(filter cpu,$(DEVICE))
gpu:
	@$(PYTHON) -c 'import torch; torch.zeros(1, device="$(DEVICE)")' 2>/dev/null || \
		{ echo "$(PYTHON) has no torch that can use $(DEVICE). Set PYTHON, or rehearse with DEVICE=cpu."; exit 1; }
	@links=$$(mktemp -d "$${TMPDIR:-/tmp}/pyro-nlp.XXXXXX") && trap 'rm -r "$$links"' EXIT && \
	ln -s "$(CURDIR)" "$$links/pyro_nlp" || exit 1; \
	export PYTHONPATH="$$links:$(CURDIR)/.offline:$(CURDIR)/benchmarks" PYTHONUNBUFFERED=1 \
		OMP_NUM_THREADS=1 PYRO_NLP_DEVICE=$(DEVICE) PYRO_NLP_BACKENDS="torch triton torch-struct" \
		TRITON_INTERPRET=$(if $(ON_CPU),1,0); \
	failed=; $(foreach stage,$(STAGES),echo "== $(stage) on $(DEVICE)"; \
		timeout --foreground --verbose --signal INT --kill-after 8 $(if $(ON_CPU),0,$(LIMIT_$(stage))) \
		$(or $(GPU_$(stage)),$(error No stage is called $(stage))) || failed="$$failed $(stage)";) \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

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
