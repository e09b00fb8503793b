# Each target sets up what it needs in .venv. Python 3.11 or newer and make are all it takes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The workers already fill the cores, so BLAS threads would only compete with them.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n logical --maxprocesses 8 --dist worksteal
# With this set, every child process would compile tfemu's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-slow test-gpu test-armnn armnn test-aarch64 test-windows lint docs setup clean

help:
	@echo "make demo       run the demo"
	@echo "make test       run the tests; ARGS goes to pytest, as in ARGS=tests/cli"
	@echo "make test-slow  run the long checks against real tools"
	@echo "make test-gpu   run the checks against LiteRT's GPU accelerator; needs micromamba"
	@echo "make armnn      build Arm NN's real delegate in .armnn; needs Debian, and see docs/targets.md"
	@echo "make test-armnn run the checks against that delegate"
	@echo "make test-aarch64, make test-windows"
	@echo "                run tests under qemu or Wine; SHARE=10 runs a tenth, and see docs/hosts.md"
	@echo "make lint       check style, types and the direction of imports"
	@echo "make docs       write the generated pages under docs/"
	@echo "make setup      install tfemu and all its development tools in $(VENV)"
	@echo "make clean      delete $(VENV) and the tools' caches"

demo: $(VENV)/.tfemu
	$(BIN)/tfemu demo

test: $(VENV)/.test
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/.test
	$(PYTEST) -m slow $(ARGS)

test-gpu: $(VENV)/.test | .vulkan
	LD_LIBRARY_PATH=$(CURDIR)/.vulkan/lib \
	VK_DRIVER_FILES=$(CURDIR)/.vulkan/share/vulkan/icd.d/lvp_icd.x86_64.json \
	$(PYTEST) -m slow -k gpu tests/delegate $(ARGS)

# A Vulkan driver that needs no GPU. Debian's is too old.
.vulkan:
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge mesa-lavapipe libvulkan-loader

armnn: .armnn/CpuRef/delegate.so .armnn/CpuAcc/delegate.so

test-armnn: $(VENV)/.test armnn
	$(PYTEST) -m slow tests/delegate/targets/armnn $(ARGS)

.armnn/%/delegate.so: | $(VENV)/.tfemu
	$(BIN)/python -m scripts.build_armnn .armnn $*

SHARE ?= 100
HOST_TESTS ?= tests/operators tests/runtime/jit tests/runtime/test_interpreter.py tests/cli

ORACLE_TESTS = $(filter tests/operators%,$(HOST_TESTS))

# This machine goes first, and leaves LiteRT's answers wherever the other host's build has different ones.
test-aarch64 test-windows: export TFEMU_ANSWERS := $(CURDIR)/.hosts/answers
test-aarch64 test-windows: test-%: .hosts/%/python $(VENV)/.test
	$(if $(ORACLE_TESTS),$(PYTEST) -q --share $(SHARE) $(ORACLE_TESTS))
	PYTHONPATH=$(CURDIR)/src OPENBLAS_NUM_THREADS=1 $< -m pytest --share $(SHARE) $(HOST_TESTS) $(ARGS)

.hosts/%/python: | $(BIN)/pip
	$(BIN)/python -m scripts.$* $(@D)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test
	$(BIN)/python -m scripts.generate_operators
	$(BIN)/python -m scripts.target_rules
	$(BIN)/python -m scripts.rewrites

setup: $(VENV)/.test $(VENV)/.lint

clean:
	rm -rf $(VENV) .vulkan .armnn .hosts .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# These empty files record what has been installed since pyproject.toml last changed.
$(VENV)/.tfemu: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ $(VENV)/.tfemu

# Two runs of pip must not share one environment.
.NOTPARALLEL:
