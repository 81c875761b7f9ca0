# Each command makes the virtual environment that it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
VENV ?= .venv
RUN := PATH="$(abspath $(VENV))/bin:$$PATH" PYTHONDONTWRITEBYTECODE=
# Given twice, -q hides warnings too. Errors still show, with the output of a build that fails.
INSTALL := $(RUN) python -m pip install -qq
FROM_CONDA := command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH"; exit 1; }; micromamba create -q -y -c conda-forge
# ADK, Agent Framework, LangGraph, Pydantic AI and obstore need Python 3.11.
EXTRAS = $(shell $(VENV)/bin/python -c "import sys; print('adk,agent-framework,langgraph,pydantic-ai,replication,' * (sys.version_info >= (3, 11)))")claude-agent-sdk,encryption,openai-agents,postgres,strands,ui
BUILD_INPUTS := pyproject.toml setup.py $(wildcard csrc/*.py csrc/*/*.[ch])
# One more than there are cores, since many tests wait for a process or a disk.
WORKERS = $(shell $(VENV)/bin/python -c "import os; print(os.cpu_count() + 1)")
TRANSCRIPTS_OPTION := $(if $(TRANSCRIPTS),--transcripts "$(TRANSCRIPTS)")

.SILENT:
.PHONY: demo ui test test-faults test-ui test-lowest test-postgres test-s3 test-release test-arm test-windows build-macos lint sanitize package package-wheel bench torture soak fuzz

demo: $(VENV)/.core
	$(RUN) python examples/demo.py $(if $(TRANSCRIPTS),"$(TRANSCRIPTS)")

ui: $(VENV)/.ui
	rm -rf build/demo.lmstore
	mkdir -p build
	$(RUN) python examples/demo_store.py build/demo.lmstore
	$(RUN) LMSTORE_KEY= lmstore ui build/demo.lmstore $(ARGS)

test: $(VENV)/.test
	$(RUN) python -m pytest -q -n $(WORKERS) --dist worksteal --ignore tests/faults $(ARGS)

test-faults: $(VENV)/.test
	$(RUN) python -m pytest -q -n $(WORKERS) --dist worksteal tests/faults $(ARGS)

test-ui: $(VENV)/.test
	$(RUN) python -m pytest -q tests/viewer/browser $(ARGS)

test-lowest: $(VENV)/.uv
	$(RUN) python .ci/lowest.py $(VENV)/lowest $(ARGS)

test-postgres: $(VENV)/.test
	$(RUN) python -m pytest -q -n 3 --dist worksteal --postgres $(ARGS)

test-s3: $(VENV)/.test $(VENV)/seaweedfs/bin/weed
	$(RUN) WEED="$(abspath $(VENV))/seaweedfs/bin/weed" python -m pytest -q tests/replication $(ARGS)

test-release: $(VENV)/.test
	$(RUN) python -m pytest -q tests/release $(ARGS)

test-arm test-windows: test-%: $(VENV)/.test
	$(RUN) python -m tests.support.other_platforms $* $(ARGS)

build-macos: $(VENV)/.test
	$(RUN) python -m tests.support.other_platforms macos

lint: $(VENV)/.test
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy --strict
	$(RUN) lint-imports

sanitize: $(VENV)/.test
	$(RUN) python -m tests.support.sanitized

package: $(VENV)/.test
	$(RUN) python .ci/package.py $(ARGS)

package-wheel: $(VENV)/.test $(VENV)/python3.10/bin/python
	$(RUN) python .ci/package.py --wheel-only --python $(VENV)/python3.10/bin/python

bench: $(VENV)/.bench
	$(RUN) python -m pytest -q --timeout 0 benchmarks $(TRANSCRIPTS_OPTION) $(ARGS)

torture: $(VENV)/.test
	$(RUN) LMSTORE_TORTURE=1 python -m pytest -q --timeout 0 -n $(WORKERS) --dist worksteal tests/faults $(ARGS)

soak: $(VENV)/.test
	$(RUN) python -m benchmarks.soak $(ARGS)

fuzz: $(VENV)/.fuzz
	$(RUN) python -m fuzz $(ARGS)

$(VENV)/.pip:
	echo "Setting up $(VENV)"
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	touch $@

$(VENV)/.uv: | $(VENV)/.pip
	$(INSTALL) uv
	touch $@

$(VENV)/.core: $(BUILD_INPUTS) | $(VENV)/.pip
	$(INSTALL) -e .
	touch $@

$(VENV)/.ui: $(BUILD_INPUTS) | $(VENV)/.pip
	$(INSTALL) -e ".[ui]"
	touch $@ $(VENV)/.core

# uv installs the frameworks in a fraction of pip's time.
$(VENV)/.test: $(BUILD_INPUTS) | $(VENV)/.uv
	$(RUN) uv pip install -q --python $(VENV) --reinstall-package lmstore -e ".[$(EXTRAS)]" --group test --group lint
	touch $@ $(VENV)/.core $(VENV)/.ui

$(VENV)/seaweedfs/bin/weed: | $(VENV)/.pip
	$(FROM_CONDA) -p "$(abspath $(VENV))/seaweedfs" seaweedfs

$(VENV)/python3.10/bin/python: | $(VENV)/.pip
	$(FROM_CONDA) -p "$(abspath $(VENV))/python3.10" python=3.10

$(VENV)/.bench: $(VENV)/.test
	$(INSTALL) --group peers
	touch $@

$(VENV)/.fuzz: $(VENV)/.test
	$(INSTALL) --group fuzz
	touch $@
