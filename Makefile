# Every target sets up what it needs in its own virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py $(wildcard $(addprefix src/kernlogit/_native/*.,pyx pxi h))
# The tests that reach every native loop. They are repeated on each instruction set.
NATIVE_TESTS := $(addprefix tests/test_,$(addsuffix .py,kernels kernel_values native_paths sequences fingerprints learned_gradients backend objective certificate sampled_pairs))
PLATFORM_TESTS := tests/test_platform.py $(addprefix tests/test_,$(addsuffix .py,native_paths fingerprints storage))
# These settings pin OpenBLAS to an older kernel, which would slow the peers.
FAIR := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
# Test workers share the cores, so their idle threads must sleep rather than spin.
SLEEPING := OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4
TWO_WORKERS := -q -p no:benchmark -n 2 --dist worksteal
PYTEST := $(SLEEPING) $(BIN)/python -m pytest $(TWO_WORKERS)

.PHONY: demo test test-isas test-scalar lint api site bench bench-smoke bench-docs sanitize wheel-check \
	test-arm test-windows test-versions clean

demo: $(VENV)/built
	$(BIN)/python -m kernlogit demo.png

test: $(VENV)/tools
	$(PYTEST)

test-isas: $(VENV)/tools
	set -e; unset KERNLOGIT_DATA; others=$$($(BIN)/python -c "import kernlogit as kl; i = kl.build_info(); \
		print(*(isa for isa in i['available_isas'] if isa != i['isa']))"); \
	for isa in $$others; do KERNLOGIT_ISA=$$isa $(PYTEST) $(NATIVE_TESTS); done

test-scalar: $(VENV)/tools
	env -u KERNLOGIT_DATA $(SLEEPING) bash .ci/test-scalar $(abspath $(BIN))/python $(TWO_WORKERS) \
		$(NATIVE_TESTS) tests/test_posterior.py tests/test_learn.py

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxi,$(NATIVE))
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist .ci/stubtest-allowlist.txt \
		$(addprefix kernlogit._native.,baseline_f32 baseline_f64 cpu dense sparse splines trees warps)
	$(BIN)/lint-imports

api: $(VENV)/tools
	$(BIN)/python docs/make_api.py

site: $(VENV)/tools
	$(BIN)/mkdocs build --strict --quiet

# Choose rows with, for example, make bench ROWS="gram or tables".
bench: $(VENV)/tools
	mkdir -p build
	$(FAIR) $(BIN)/python -m pytest -q bench -k "$(ROWS)" --timeout=0 --benchmark-quiet \
		--benchmark-json=build/bench.json
	$(BIN)/python -m bench.report build/bench.json

bench-docs: bench
	$(BIN)/python -m bench.report build/bench.json --write-docs
	$(BIN)/python -m bench.accuracy --write-docs
	$(BIN)/python -m bench.pictures

bench-smoke: $(VENV)/tools
	mkdir -p build
	$(BIN)/python -m pytest -q bench --tiny --benchmark-quiet --benchmark-json=build/tiny.json
	$(BIN)/python -m bench.report build/tiny.json > /dev/null

sanitize: $(VENV)/tools
	env -u KERNLOGIT_DATA bash .ci/sanitize $(abspath $(BIN))/python $(NATIVE_TESTS) tests/test_fit.py tests/test_trees.py

wheel-check: $(VENV)/tools
	bash .ci/check-wheel $(abspath $(BIN))/python

test-arm: $(VENV)/needs
	bash .ci/test-arm $(abspath $(BIN))/python $(PLATFORM_TESTS)

test-windows: $(VENV)/needs
	bash .ci/test-windows $(abspath $(BIN))/python $(PLATFORM_TESTS)

# VERSIONS is newest, lowest, or a Python such as 3.13 or 3.14t.
VERSIONS ?= newest
test-versions:
	bash .ci/test-versions $(VERSIONS)

clean:
	rm -rf build dist demo.png $(VENV) src/*.egg-info src/kernlogit/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/needs: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --upgrade pip "setuptools>=77" "Cython>=3.1" "scipy>=1.13.1"
	touch $@

$(VENV)/built: $(VENV)/needs $(NATIVE)
	$(BIN)/pip install -q --no-build-isolation -e ".[plot]"
	touch $@

$(VENV)/tools: $(VENV)/needs $(NATIVE)
	$(BIN)/pip install -q --no-build-isolation -e ".[test,lint]"
	touch $@ $(VENV)/built
