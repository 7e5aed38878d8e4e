PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11,$(shell \
	$(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# Or each of the tests' many daemons compiles ratchet anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-live test-clis test-hosts lint bench bench-page bench-soak bench-judge bench-idle bench-nights bench-examples bench-pairs bench-behaviour bench-tuner bench-team

demo: .venv/has-ratchet
	@$(BIN)/ratchet run --agent tuner --experiments 30 --for 2m20s
	@echo "To have the ratchet command in this shell: . $(BIN)/activate"
	@echo "To see this run in your browser: $(BIN)/ratchet ui"

test: .venv/has-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup

test-long: .venv/has-dev .venv/has-ray
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup -m long

test-live: .venv/has-dev .venv/has-live
	$(BIN)/python -m tests.live.prepare
	$(BIN)/pytest -q -m live tests/live

test-clis: .venv/has-dev
	$(BIN)/python -m tests.clis.install
	for who in user root; do $(BIN)/python -m tests.clis.namespace --as $$who -- \
		pytest -q -p no:cacheprovider -m clis tests/clis $(CLIS_FLAGS) || exit; done

test-hosts: .venv/has-dev
	$(BIN)/python -m tests.hosts.install
	$(BIN)/python -m tests.hosts.namespace $(BIN)/pytest -q -p no:cacheprovider -m hosts tests/hosts $(HOSTS_FLAGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-dev .venv/has-ray
	$(BIN)/python -m benchmarks.speed

bench-page: .venv/has-dev
	$(BIN)/python -m benchmarks.live_page

bench-soak: .venv/has-dev
	$(BIN)/python -m benchmarks.soak

bench-judge: .venv/has-dev
	$(BIN)/python -m benchmarks.keep_rule

bench-idle: .venv/has-dev
	$(BIN)/python -m benchmarks.idle_changes

bench-nights: .venv/has-dev .venv/has-bench
	$(BIN)/python -m benchmarks.real_nights --daemon --jobs 2

bench-examples: .venv/has-dev
	$(BIN)/python -m benchmarks.examples --nights 300

bench-pairs: .venv/has-dev
	$(BIN)/python -m benchmarks.pairs

bench-behaviour: .venv/has-dev
	$(BIN)/python -m benchmarks.behaviour.libraries
	$(BIN)/python -m benchmarks.behaviour.programs

bench-tuner: .venv/has-dev .venv/has-bench
	$(BIN)/python -m benchmarks.tuner

bench-team: .venv/has-dev
	$(BIN)/python -m benchmarks.team_requests

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "ratchet needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python" >&2; exit 2; }
	$(PYTHON) -m venv .venv

.venv/has-ratchet: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@ .venv/has-ratchet
