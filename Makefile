# Where python3 is too old, a python3.11 beside it is used.
PYTHON ?= $(shell python3 -c 'import sys; print("python3" + ".11" * (sys.version_info < (3, 11)))' 2>/dev/null || echo python3)
BIN := .venv/bin
SIDE_BY_SIDE := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal
DATA ?= ../shared/data
# For the dashboard's test. Ubuntu has Chromium only as a snap, so there the test runs if you have installed that.
BROWSER := $(if $(shell grep -x ID=debian /etc/os-release),chromium)
# For the tests in a guest kernel, as PROGRAM=PACKAGE. Not every architecture has them.
GUEST_KERNEL := linux.uml=user-mode-linux kmod=kmod
INSTALL := PYTHONWARNINGS=ignore $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: testbed test quick-test check setup system-packages root bench

testbed: root .venv/runtime-installed  ## run every scene on real Open vSwitch
	$(BIN)/flowhelm compile
	$(BIN)/flowhelm testbed run --report testbed-report.html

test: root setup check  ## the checks, then every test
	@PYTHON=$(PYTHON) sh scripts/install-system-packages.sh $(BROWSER) --optional $(GUEST_KERNEL)
	$(SIDE_BY_SIDE) -m "not ovs"
	$(BIN)/pytest -m ovs

quick-test: setup  ## most of the tests, in under a minute and with no root
	$(SIDE_BY_SIDE) -m "not ovs and not slow"

check: .venv/installed  ## style, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup .venv-faucet/installed  ## one table beside the peers; PARTS='trees caches' runs only those
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks $(PARTS) --data $(DATA) --faucet .venv-faucet

setup: .venv/installed  ## install Flowhelm with what training and the tests need
	$(BIN)/flowhelm compile

root:
	@[ "$$(id -u)" = 0 ] || { echo "Mininet needs root to make network namespaces: run 'sudo make $(MAKECMDGOALS)'." >&2; exit 2; }

system-packages:
	@PYTHON=$(PYTHON) sh scripts/install-system-packages.sh

WRITABLE = [ ! -e .venv ] || [ -w .venv ] || { echo "Installing into .venv needs its owner's rights: run 'sudo make setup'." >&2; exit 2; }

.venv/runtime-installed: setup.cfg constraints.txt | system-packages
	@$(WRITABLE)
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/installed: .venv/runtime-installed
	@$(WRITABLE)
	$(INSTALL) '.[train,cluster,test]'
	@touch $@

.venv-faucet/installed: | system-packages
	$(PYTHON) -m venv .venv-faucet
	.venv-faucet/bin/pip install --quiet 'faucet==1.10.*'
	@touch $@
