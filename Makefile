# make setup      install what is missing: Debian packages, and a virtual environment in .venv
# make build      build everything; `. .venv/bin/activate` then gives the command and the package
# make test       run the C++ and Python tests           (PYTEST_ARGS='-k conv' picks some)
# make test-opencl  run the whole grids, all gradient checks and more random graphs on OpenCL
# make test-intel-opencl  run the selftest and a sample of the grids on Intel's OpenCL for CPUs
# make oclgrind   run the kernel cases under Oclgrind, which finds races and uninitialised reads
# make cuda-check compile the cuda module, and its kernels for sm_80 and sm_90; this needs no GPU
# make bundle     pack the command and its checks in build/bundle, to be copied to a GPU machine
# make test-arm   cross-compile the kernel tests for AArch64, and run them under qemu-user
# make test-x86   run the integer kernels' tests on emulated CPUs with AVX-512 and VNNI
# make demo       train on Fashion-MNIST, save the model as ONNX, then run and verify that file
# make demo-photo classify a photo with a pretrained ResNet-18
# make lint       check formatting, clang-tidy, ruff and mypy;  `make format` mends formatting
# make odr-check  look for two types of one name, and for names that clash in pip's build
# make sanitize   run the C++ tests under ASan with UBSan, then under TSan (TEST_ARGS picks some)
# make fuzz       fuzz the file readers, ten minutes each (FUZZ_TARGETS=npy FUZZ_SECONDS=30)
# make wheel      build a self-contained wheel in dist/, for Debian's Python 3.11
# make dist       build that, the wheel for 3.12 and later (NEW_PYTHON=python3.12), and the sdist
# make install-test  install the wheel, and from source with pip, and use both; it needs root
# make fresh-test run `make demo` and `make test` on the last commit in a minimal Debian 12 tree;
#                 it needs root (FRESH_CACHES='ccache pocl' copies those in from ~/.cache)
# make peer-test  compare results with PyTorch
# make bench      measure speed and memory beside the peers, which takes about two hours
#                 (BENCH_ARGS='inference resnet18 --threads 2' picks some; '--help' lists them)
#
# The last two and install-test install the peers in build/peers, unless PEER_PYTHON names an
# interpreter of the same Python version that has requirements/peers.txt.

BUILD := build/dev
ARM := build/arm
VENV := .venv/bin
JOBS ?= $(shell nproc)
# Debian's, since it is the one that python3-dev matches.
SYSTEM_PYTHON ?= /usr/bin/python3
# Debian 12 has none that is new enough for the stable ABI.
NEW_PYTHON ?= python3.12
PEER_PYTHON ?= build/peers/bin/python
TARGETS := all
GRAPHS ?= 150
EMULATED_TESTS ?= *CpuIntegers*/AVX*
FUZZ_TARGETS ?= npy checkpoint onnx
FUZZ_SECONDS ?= 600
PEER_ENV := PYTHONPATH="$(CURDIR)/$(BUILD)/python"
CXX_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.h'))

export PATH := $(CURDIR)/$(BUILD)/bin:$(PATH)
# With relative paths in the cache, a build of another copy of the sources reuses these objects.
export CCACHE_BASEDIR ?= $(CURDIR)
# ccache needs these to work with a precompiled header.
export CCACHE_SLOPPINESS ?= pch_defines,time_macros

.PHONY: build packages setup test test-opencl test-intel-opencl oclgrind cuda-check bundle test-arm test-x86 demo \
  demo-photo lint odr-check format sanitize sanitize-address sanitize-thread fuzz wheel dist \
  install-test fresh-test peers peer-test bench clean
.DELETE_ON_ERROR:

build: setup
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -DFALTUNG_TESTS=ON -DFALTUNG_WERROR=ON -DFALTUNG_PYTHON=ON \
	  -DPython_EXECUTABLE="$(CURDIR)/$(VENV)/python"
	cmake --build $(BUILD) --parallel $(JOBS) --target $(TARGETS)
	@ln -sf ../../$(BUILD)/bin/faltung $(VENV)/faltung
	@for site in .venv/lib/python*/site-packages; do \
	  echo "$(CURDIR)/$(BUILD)/python" > $$site/faltung.pth; done

packages:
	@tools/install-packages packages.txt

setup: .venv/installed

.venv/installed: requirements/dev.txt requirements/wheel.txt | packages
build/peers/installed: requirements/peers.txt | packages
build/intel/installed: requirements/intel-opencl.txt | packages
.venv/installed build/peers/installed build/intel/installed:
	$(SYSTEM_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

test: build
	ctest --test-dir $(BUILD) --output-on-failure
	$(VENV)/python -m pytest $(PYTEST_ARGS)
	$(if $(PYTEST_ARGS),,$(VENV)/python -m pytest tests/semantics --device opencl --one-in 16)

test-opencl: build
	$(VENV)/python -m pytest tests/semantics --device opencl --full $(PYTEST_ARGS)
	FALTUNG_GRAPHS=$(GRAPHS) faltung_tests --gtest_filter=RandomGraphs.OnAGpu

# The loader then knows this driver alone.
test-intel-opencl: export OCL_ICD_VENDORS := $(CURDIR)/build/intel/lib/libintelocl.so
test-intel-opencl: build build/intel/installed
	faltung selftest --device opencl
	$(VENV)/python -m pytest tests/semantics --device opencl $(or $(PYTEST_ARGS),--one-in 16)

oclgrind: build
	tools/run-oclgrind $(JOBS)

cuda-check: build
	cmake --build $(BUILD) --parallel $(JOBS) --target cuda_check
	rm -rf build/cuda-check
	compile_kernels build/cuda-check $(wildcard build/bench/models/*/*-deployed/model.onnx)
	if [ -e $(BUILD)/bin/plan_engines ]; then plan_engines; fi

bundle: build
	rm -rf build/bundle
	$(VENV)/python tools/bundle/pack.py $(BUILD) build/bundle

$(ARM)/sysroot/installed: tools/arm-sysroot
	tools/arm-sysroot $(@D)
	@touch $@

# Emulation is slow, so it leaves out Highway's portable targets and the large maps of the bands,
# which `make test` covers.
# qemu-user itself aborts when a forked child starts a thread.
test-arm: packages $(ARM)/sysroot/installed
	@tools/install-packages packages-arm.txt
	cmake -S . -B $(ARM) -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  --toolchain cmake/aarch64.cmake -DFALTUNG_KERNEL_TESTS_ONLY=ON -DFALTUNG_WERROR=ON
	cmake --build $(ARM) --parallel $(JOBS)
	qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu $(ARM)/bin/faltung_tests \
	  --gtest_filter='-*/EMU128:*/SCALAR:*ForkedChild*:CpuDepthFirst.*'
	qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu $(ARM)/bin/faltung_tests \
	  --gtest_filter='*CpuIntegers*/NEON:*CpuBFloat16*/NEON'

# The three CPUs have AVX-512 with both kinds of VNNI, AVX-512 alone, and AVX-VNNI alone.
test-x86: build
	set -e; for cpu in sapphire_rapids corei7_skylake_x arrow_lake; do \
	  CPU=$$cpu JOBS=$(JOBS) tools/run-emulated build/emulator $(BUILD)/bin/faltung_tests \
	    --gtest_filter='$(EMULATED_TESTS)'; done

# A newcomer need not wait for the tests and the examples in C++.
demo demo-photo: TARGETS := product

demo: build
	@mkdir -p build/demo
	$(VENV)/python examples/fashion_mnist.py build/demo/fashion.onnx --sample build/demo/sample.npy
	faltung run build/demo/fashion.onnx build/demo/sample.npy --top 3
	faltung verify build/demo/fashion.onnx build/demo/sample.npy --grad

demo-photo: build
	$(VENV)/python examples/fetch_resnet18.py build/demo
	faltung run build/demo/resnet18.onnx build/demo/cat.png --preprocess imagenet --top 5 \
	  --labels build/demo/labels.txt

lint: build
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(VENV)/python tools/check_includes.py
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy --package faltung
	$(VENV)/mypy python/*.py bench examples tools
	$(VENV)/python tools/tidy.py $(BUILD) --jobs $(JOBS)

# Link-time optimisation sees two types of one name. This also builds each folder as one file, as
# pip does, which fails if two of its files use one private name.
odr-check: packages
	cmake -S . -B build/odr -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -DCMAKE_BUILD_TYPE=None -DFALTUNG_SANITIZE=ON -DFALTUNG_UNITY=ON \
	  -DCMAKE_CXX_FLAGS='-flto=auto -Werror=odr -Werror=lto-type-mismatch'
	cmake --build build/odr --parallel $(JOBS)

format: setup
	@clang-format-19 -i $(CXX_FILES)
	$(VENV)/ruff check --select I --fix
	$(VENV)/ruff format

sanitize: sanitize-address sanitize-thread

sanitize-address: SANITIZERS := address,undefined
sanitize-thread: SANITIZERS := thread
sanitize-address sanitize-thread: packages
	@tools/install-packages tests/fuzz/packages.txt
	cmake -S . -B build/$@ -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
	  -DCMAKE_BUILD_TYPE=None -DFALTUNG_TESTS=ON -DFALTUNG_SANITIZE=ON -DFALTUNG_UNITY=ON \
	  -DCMAKE_CXX_FLAGS='-g1 -fsanitize=$(SANITIZERS) -fno-sanitize-recover=all'
	cmake --build build/$@ --parallel $(JOBS) --target faltung_tests
	TSAN_OPTIONS=halt_on_error=1:die_after_fork=0 UBSAN_OPTIONS=print_stacktrace=1 \
	  LSAN_OPTIONS=suppressions=tests/leaks.supp build/$@/bin/faltung_tests $(TEST_ARGS)

# A finding ends the run, and its input is left in build/fuzz.
fuzz: build
	@tools/install-packages tests/fuzz/packages.txt
	cmake -S . -B build/fuzz -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
	  -DCMAKE_BUILD_TYPE=None -DFALTUNG_FUZZ=ON
	cmake --build build/fuzz --parallel $(JOBS) --target $(FUZZ_TARGETS:%=fuzz_%)
	set -e; for name in $(FUZZ_TARGETS); do \
	  $(VENV)/python tests/fuzz/seeds.py $$name build/fuzz/corpus/$$name; \
	  build/fuzz/bin/fuzz_$$name build/fuzz/corpus/$$name -max_total_time=$(FUZZ_SECONDS) \
	    -timeout=30 -artifact_prefix=build/fuzz/$$name-; done

wheel dist install-test: export CMAKE_ARGS := -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DFALTUNG_WERROR=ON
wheel dist install-test: export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

wheel: setup
	PATH="$(CURDIR)/$(VENV):$$PATH" python tools/make_wheel.py build/wheel dist

build/abi3/installed: requirements/wheel.txt
	$(NEW_PYTHON) -c 'import sys; assert sys.version_info >= (3, 12), "NEW_PYTHON is too old"'
	$(NEW_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

dist: build/abi3/installed wheel
	PATH="$(CURDIR)/build/abi3/bin:$$PATH" python tools/make_wheel.py build/wheel-abi3 dist
	$(VENV)/python -c 'from scikit_build_core.build import build_sdist; print(build_sdist("dist"))'

install-test: dist peers
	@tools/install-packages tests/install/packages.txt
	PEER_PYTHON=$(PEER_PYTHON) $(VENV)/python -m pytest tests/install/packages $(PYTEST_ARGS)

fresh-test:
	@tools/install-packages tests/install/packages.txt
	tools/minimal-debian new build/fresh git make
	git clone --quiet --no-hardlinks . build/fresh/faltung
	mkdir build/fresh/root/.cache
	$(if $(FRESH_CACHES),cp --archive $(FRESH_CACHES:%=~/.cache/%) build/fresh/root/.cache)
	tools/minimal-debian run build/fresh make -C /faltung demo JOBS=$(JOBS)
	tools/minimal-debian run build/fresh make -C /faltung test JOBS=$(JOBS)

peers: build $(if $(filter build/peers/%,$(PEER_PYTHON)),build/peers/installed)

peer-test: peers
	$(PEER_ENV) $(PEER_PYTHON) -m pytest tests/peer --capture=no $(PYTEST_ARGS)

bench: peers
	cmake --build $(BUILD) --parallel $(JOBS) --target fma_peak conv_choices micro_kernels
	$(PEER_ENV) $(PEER_PYTHON) -m bench $(BENCH_ARGS)

clean:
	rm -rf build .venv
