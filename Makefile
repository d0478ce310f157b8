PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
SOURCES := pyproject.toml constraints.txt CMakeLists.txt \
	$(shell find tomrt kernels training export -type f -not -name '*.pyc')
# .venv's packages, without the hook by which an editable install finds tomrt.
SITE = $$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')
REQUIREMENTS := import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
	extras = map(project["optional-dependencies"].get, sys.argv[1:]); \
	print(*sum(extras, project["dependencies"]), sep="\n")
export ORT_DISABLE_TELEMETRY := 1
# The tests import a small part of what is installed, so only that is compiled, and once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: typed docs messages demo test test-all lint floors-check ecosystem-check sanitize export-check neon-check web-check triton-check gpu-check windows-check macos-check workflow-check

demo: $(VENV)/.train
	$(BIN)/tomrt demo

test:
	$(MAKE) -j 2 lint $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow'

test-all: lint $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# import-linter, mypy and MkDocs cannot follow an editable install, so they read a copy laid out as a
# wheel, with an empty file for each C++ module.
typed:
	rm -rf build/typed/tomrt && mkdir -p build/typed && cp -r tomrt pyproject.toml build/typed/
	cp -r kernels training export build/typed/tomrt/
	touch build/typed/tomrt/cells/_readers.py build/typed/tomrt/kernels/_native.py

lint: $(VENV)/.dependencies typed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/typed && PYTHONPATH="$(SITE)" $(BIN)/python -S $(BIN)/lint-imports --no-cache
	cd build/typed && $(BIN)/mypy tomrt

docs: $(VENV)/.train typed
	$(BIN)/pip install -q 'mkdocs<2' mkdocs-material mkdocstrings-python
	rm -rf build/manual && mkdir -p build/manual/benchmarks/results && cp -r README.md CHANGELOG.md CONTRIBUTING.md docs build/manual/
	cp benchmarks/results/*.png build/manual/benchmarks/results/
	$(BIN)/typer tomrt.cli utils docs --name tomrt --title Commands --output build/manual/docs/commands.md
	$(BIN)/mkdocs build

$(VENV)/.train: $(SOURCES) | $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e '.[train]'
	touch $@

# In two halves, so that the C++ compiles while the dependencies install and the linters run.
$(VENV)/.dev: $(VENV)/.dependencies $(VENV)/.compiled
	touch $@ $(VENV)/.train

$(VENV)/.dependencies: pyproject.toml constraints.txt | $(VENV)
	$(BIN)/python -c '$(REQUIREMENTS)' train serve dask bench dev < pyproject.toml > $@.txt
	$(BIN)/pip install -q --no-compile -c constraints.txt -r $@.txt
	touch $@

$(VENV)/.compiled: $(SOURCES) | $(VENV)
	$(BIN)/pip install -q --no-deps -e .
	touch $@

$(VENV):
	$(PYTHON) -m venv $@

# The tests, with the oldest version that pyproject.toml allows of each dependency but PyTorch's own.
floors-check:
	$(PYTHON) -m venv --clear build/floors
	grep -oE '"[a-z-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml | grep -vE 'torch|triton|-gpu' \
		| sed -E 's/"//; s/\[.*\]//; s/>=/==/' > build/floors/floors.txt
	build/floors/bin/pip install -q -c constraints.txt -c build/floors/floors.txt \
		'.[train,serve,dask,bench]' pytest-xdist hypothesis jsonschema polars shap triton 'tritonclient[http]'
	OMP_NUM_THREADS=1 build/floors/bin/pytest -q -n 2 -m 'not slow'

# KServe's and MLServer's clients, which pin old versions and so live apart, OpenVINO, MLflow's
# server in a fresh environment, and Spark. Needs Java 17.
ecosystem-check: $(VENV)/.dev build/kserve build/mlserver build/openvino build/protoc build/pyspark
	$(BIN)/pytest -q tests/test_ecosystem.py

build/kserve:
	$(PYTHON) -m venv $@ && $@/bin/pip install -q 'kserve>=0.15' || { rm -rf $@; false; }

build/mlserver:
	$(PYTHON) -m venv $@ && $@/bin/pip install -q 'mlserver>=1.7' mlserver-lightgbm || { rm -rf $@; false; }

build/openvino:
	$(PYTHON) -m venv $@ && $@/bin/pip install -q --no-deps openvino numpy || { rm -rf $@; false; }

build/pyspark: | $(VENV)/.dev
	$(BIN)/pip install -q --target $@ 'pyspark>=4'

# The kernel's tests under AddressSanitizer and UBSan, in a copy that leaves .venv as it is.
sanitize: $(VENV)/.dev
	$(BIN)/pip install -q --upgrade --no-deps --target build/sanitize . \
		-Ccmake.define.TOMRT_SANITIZE=ON -Cinstall.strip=false
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 \
	PYTHONPATH="$(abspath build/sanitize):$(SITE)" \
		$(BIN)/python -S -P -m pytest -q --capture=sys --import-mode=append \
		tests/kernels/test_native.py tests/kernels/test_walks.py tests/kernels/test_array_passes.py \
		tests/kernels/test_history.py tests/training/models/test_fused_step.py tests/forecast/test_learning.py \
		tests/cells/test_rows.py tests/cells/test_tables.py tests/test_fuzz.py

# Needs Debian's g++-aarch64-linux-gnu and qemu-user, and CMake.
neon-check:
	cmake -B build/neon -DTOMRT_PYTHON=OFF -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
		-DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	cmake --build build/neon
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/neon/kernel_test

# Needs Debian's clang, libclang-rt-dev, lld, wasi-libc, libc++-dev-wasm32, libclang-rt-dev-wasm32,
# golang and nodejs.
export-check: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 tests/export/test_c_source.py tests/export/test_c_callers.py

messages: build/protoc
	build/protoc/bin/python -m grpc_tools.protoc -Itomrt/server/protocols \
		-otomrt/server/protocols/messages.binpb messages.proto

build/protoc:
	$(PYTHON) -m venv $@ && $@/bin/pip install -q grpcio-tools grpcio-health-checking || { rm -rf $@; false; }

# Needs Node.
web-check: $(VENV)/.dev
	npm install --prefix tests/export/web --no-package-lock --ignore-scripts --no-audit --no-fund
	$(BIN)/pytest -q tests/export/test_web.py

# Every GPU configuration, compiled by the oldest Triton that pyproject.toml allows.
triton-check: $(VENV)/.dev
	$(BIN)/pip install -q --upgrade --no-deps --target build/triton \
		$$(grep -m 1 -oE 'triton>=[0-9.]+' pyproject.toml | sed 's/>=/==/')
	PYTHONPATH=$(abspath build/triton) OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 tests/kernels/test_gpu_compile.py

# Each script says what it needs. See docs/systems.md.
windows-check: build/cross
	cross/windows.sh

macos-check: build/cross
	cross/macos.sh

# Needs actionlint.
workflow-check: build/cross
	actionlint
	for system in linux macos windows; do \
		build/cross/bin/cibuildwheel --print-build-identifiers --platform $$system || exit; done

build/cross:
	$(PYTHON) -m venv $@ && $@/bin/pip install -q cibuildwheel cmake ninja pybind11 scikit-build-core uv wheel ziglang \
		|| { rm -rf $@; false; }

# Needs no network: it builds against what $(PYTHON) already has. See docs/gpu.md.
RESULTS ?= benchmarks/results
GPU_SECONDS ?= 420
gpu-check:
	$(PYTHON) -m pip install -q --upgrade --no-index --no-deps --no-build-isolation --target build/gpu .
	PYTHONPATH=$(abspath build/gpu) $(PYTHON) -m benchmarks.gpu_check --results $(RESULTS) --seconds $(GPU_SECONDS)
