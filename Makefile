PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test kernels checked-kernels lint clean

demo: $(INSTALLED)
	$(BIN)/tidefeed demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m compileall -q tidefeed
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	$(MAKE) -j2 kernels checked-kernels
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
endif

# Compiled once, rather than by each process of the tests.
kernels:
	$(BIN)/python -c 'import tempfile, tidefeed; f = tempfile.TemporaryDirectory(); r = tidefeed.Recommender(f.name); r.engine.warm(); r.close()'

# With every array access checked.
checked-kernels:
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/models tests/test_lists.py tests/test_placements.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -prune -exec rm -rf {} +

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all,dev]'
	touch $@
