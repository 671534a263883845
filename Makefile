PYTHON ?= python3
BIN := .venv/bin
# pip compiles nothing, so Python must keep the bytecode of the modules that are used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test docs lint typecheck benchmark speed
.PRECIOUS: $(BIN)/pip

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
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && ln -s "$(CURDIR)" "$$links/pyro_nlp" && \
	cd "$$links" && "$(CURDIR)/$(BIN)/mypy" --config-file pyro_nlp/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" pyro_nlp

benchmark: .venv/demo.installed .venv/benchmarks.installed
	set -f; $(BIN)/python benchmarks/run.py $(JOBS)

# Only supar.structs is timed, and it needs none of SuPar's dependencies.
speed: .venv/benchmarks.installed
	$(BIN)/pip install --quiet --no-deps supar==1.1.4
	cd benchmarks && ../$(BIN)/python -m speed $(JOBS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
