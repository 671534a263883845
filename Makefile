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

.PHONY: demo test docs lint typecheck benchmark speed stale

demo: .venv/demo.installed
	$(BIN)/python tutorials/demo.py

test: lint typecheck .venv/demo.installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

docs: .venv/dev.installed
	$(BIN)/mkdocs build --quiet
	@echo "Open site/index.html"

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy names a package after its folder, so it reads the checkout through a link.
typecheck: .venv/dev.installed
	links=$$(mktemp -d "$${TMPDIR:-/tmp}/pyro-nlp.XXXXXX") && trap 'rm -r "$$links"' EXIT && \
	ln -s "$(CURDIR)" "$$links/pyro_nlp" && cd "$$links" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file pyro_nlp/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" pyro_nlp

benchmark: .venv/demo.installed .venv/benchmarks.installed
	set -f; $(BIN)/python benchmarks/run.py $(JOBS)

# Only supar.structs is timed, and it needs none of SuPar's dependencies.
speed: .venv/benchmarks.installed
	$(BIN)/pip install --quiet --no-deps supar==1.1.4
	cd benchmarks && ../$(BIN)/python -m speed $(JOBS)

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
