# `make run` and `make test` need nothing but Python. Choose one with `make run PYTHON=python3.12`.
PYTHON ?= python3 python3.13 python3.12 python3.11
SUITS := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
NEEDS := requirements.txt pyproject.toml
CODE := app.py chatbot tests benchmarks scripts
.PHONY: run test bench lint

run: .venv/installed-run
	.venv/bin/python app.py $(ARGS)

test: .venv/installed-test
	.venv/bin/python -m pytest $(ARGS)

bench: .venv/installed-run
	.venv/bin/python -m pip install -q -e ".[bench]"
	.venv/bin/python -m benchmarks $(ARGS)

lint: .venv/installed-dev
	.venv/bin/ruff check $(CODE)
	.venv/bin/ruff format --check $(CODE)
	.venv/bin/mypy
	.venv/bin/lint-imports

# Each stamp stands for the ones before it too.
.venv/installed-run: $(NEEDS) | .venv/bin/pip
	.venv/bin/python -m pip install -e .
	@touch $@

.venv/installed-test: $(NEEDS) | .venv/bin/pip
	.venv/bin/python -m pip install -e ".[test,postgres,mysql]"
	@touch .venv/installed-run $@

.venv/installed-dev: $(NEEDS) | .venv/bin/pip
	.venv/bin/python -m pip install -e ".[dev,test,postgres,mysql]"
	@touch .venv/installed-run .venv/installed-test $@

.venv/bin/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c '$(SUITS)' 2>/dev/null; then exec "$$python" -m venv .venv; fi; \
	done; \
	echo "Metered Chat needs Python 3.11 to 3.13 (tried: $(PYTHON)). Install one, or name it: make PYTHON=/path/to/python" >&2; \
	exit 1
