# CMake and Ninja do the work. Each target says what it lacks, and installs it.
#
#   make             build/ferrule and build/libferrule.so
#   make demo        classifies a picture; MODEL=, INPUT= and LABELS= name your own
#   make test        the C and Python tests
#   make test-full   also the long tests, the sanitisers, and AArch64 under qemu
#   make lint        everything, or FILES="files and folders"
#   make bench       beside LiteRT and ONNX Runtime; ARGS=--help lists the flags
#   make install     under PREFIX
#
# FERRULE_CORPUS names the folder of published models that the benchmark and some tests need.

VENV ?= .venv
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

ifndef MODEL
MODEL := demo/digits.onnx
INPUT ?= demo/digit.png
LABELS ?= demo/labels.txt
endif
ifdef FERRULE_CORPUS
override FERRULE_CORPUS := $(shell realpath -m "$(FERRULE_CORPUS)")
export FERRULE_CORPUS
endif

python := $(abspath $(VENV))/bin/python
configure = cmake -S . -B $(1) -G Ninja --log-level=WARNING --no-warn-unused-cli $(2)
compile = cmake --build $(1) --parallel $(JOBS)
ctest = cd $(1) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error
pytest = FERRULE_BUILD=$(1) PYTHONPATH=$(CURDIR)/$(1)/python $(python) -m pytest -q -n $(JOBS)
testing := -DFERRULE_TESTS=ON -DFERRULE_WERROR=ON
with_python := -DFERRULE_PYTHON=ON -DPython_EXECUTABLE=$(python)
sanitised := -DFERRULE_SANITIZE=address,undefined
arm64_root := $(CURDIR)/build/aarch64/root
arm64_tests := tests/python/test_aarch64.py

.NOTPARALLEL:
.PHONY: all demo install test test-full test-asan test-python-asan test-tsan test-aarch64 lint \
        bench clean configure-native configure-aarch64 native aarch64 asan

all:
	@scripts/install-packages build
	$(call configure,build,-DFERRULE_TESTS=OFF -DFERRULE_PYTHON=OFF)
	$(call compile,build)

demo: all
	build/ferrule run "$(MODEL)" $(if $(INPUT),-i "$(INPUT)") $(if $(LABELS),--labels "$(LABELS)") $(ARGS)

install: all
	cmake --install build --prefix "$(PREFIX)"

test: native
	$(call ctest,build)
	$(call pytest,build) $(ARGS)

test-full: native test-asan test-tsan test-aarch64 test-python-asan
	$(call ctest,build)
	$(call pytest,build) --full --ignore $(arm64_tests) $(ARGS)

test-asan: asan
	$(call ctest,build/asan)

# Python is not sanitised itself, so it preloads the runtime, and C++'s for the oracles' exceptions.
test-python-asan: asan
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	$(call pytest,build/asan) --capture=sys $(ARGS)

test-tsan:
	@scripts/install-packages build test
	$(call configure,build/tsan,$(testing) -DFERRULE_CLI=OFF -DFERRULE_SANITIZE=thread)
	$(call compile,build/tsan)
	$(call ctest,build/tsan)

test-aarch64: aarch64 native
	$(call ctest,build/aarch64)
	$(call pytest,build) --full $(arm64_tests)

lint: configure-native configure-aarch64
	@scripts/install-packages lint
	$(python) scripts/lint.py -p build -p build/aarch64 $(FILES)

bench: native
	$(python) -m bench $(ARGS)

clean:
	rm -rf build

configure-native:
	@scripts/install-packages build test python
	@scripts/make-venv "$(VENV)"
	$(call configure,build,$(testing) $(with_python))

configure-aarch64:
	@scripts/install-packages build aarch64
	@scripts/unpack-arm64-cmocka "$(arm64_root)"
	$(call configure,build/aarch64,$(testing) -DFERRULE_CLI=ON \
	    -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64-linux-gnu.cmake -DCMAKE_FIND_ROOT_PATH="$(arm64_root)" \
	    -DCMAKE_C_FLAGS="-isystem $(arm64_root)/usr/include")

native: configure-native
	$(call compile,build)

aarch64: configure-aarch64
	$(call compile,build/aarch64)

asan: configure-native
	$(call configure,build/asan,$(testing) $(with_python) $(sanitised))
	$(call compile,build/asan)
