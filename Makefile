# CMake and Ninja do the work. Each target says what it lacks, and installs it.
#
#   make             build/ferrule, build/libferrule.so, and the peers' libraries in build/dropin
#   make demo        classifies a picture; MODEL=, INPUT= and LABELS= name your own
#   make test        the C and Python tests
#   make test-full   also the long tests, the sanitisers, and Arm under qemu
#   make test-ports  other compilers, C libraries and processors, a small build, and the wheels
#   make coverage    the share of the lines of src/ that `make test` runs
#   make test-tosa   the tests against Arm's TOSA tools; ARGS=--full for all of them
#   make lint        everything, or FILES="files and folders"
#   make bench       beside LiteRT, ONNX Runtime, OpenVINO, ncnn and MNN; ARGS=--help lists the flags
#   make performance the same with the transformers, and rewrites the figures in docs/performance.md
#   make bench-NAME  the benchmark in bench/NAME.py, such as transformers or audio
#   make footprint   start-up, peak memory, growth with the input, and size
#   make modelled    the Arm kernels' inner loops, on llvm-mca's models
#   make fuzz        each parser, under libFuzzer, for about an hour; ARGS=--help lists the flags
#   make install     under PREFIX
#   make deb, wheel  leave a package in dist
#   make wheel-NAME  a wheel for PyPI, such as wheel-manylinux_aarch64 or wheel-musllinux_x86_64
#   make docs        the C reference, build/api.html
#   make aarch64     cross-builds in build/aarch64; `make armhf` does so for 32-bit Arm
#
# FERRULE_CORPUS names the folder of published models that the benchmark and some tests need.
# CMAKE_ARGS reaches CMake, as in CMAKE_ARGS="-DFERRULE_BACKENDS=cpu -DFERRULE_FORMATS=tflite".
# FERRULE_NO_INSTALL=1 stops every target from installing packages.

VENV ?= .venv
TOSA_VENV ?= $(VENV)-tosa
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
with_tosa := FERRULE_TOSA_VENV=$(abspath $(TOSA_VENV))
comma := ,
sanitised := -DFERRULE_SANITIZE=address,undefined
threaded_tests := $(addprefix tests/python/,backends/cpu/test_cpu_layers.py \
    backends/cpu/test_cpu_fourier.py backends/cpu/test_cpu_winograd.py \
    formats/onnx/test_onnx_recurrent.py::test_threads_share_the_steps \
    passes/test_passes_attention.py::test_more_keys_and_queries_than_a_block_holds)
arm_tests := tests/python/backends/cpu/test_arm.py
port_tests := tests/python/project/test_ports.py
# With the instructions themselves, the other tests run the AVX-512 kernels.
cpu_has = $(shell grep -m1 -ow $(1) /proc/cpuinfo)
emulated_avx512 := $(if $(call cpu_has,avx512_vnni),,$(if $(call cpu_has,avx2),test-avx512))

# A build that names its backends gets only the headers that it cannot do without.
named_backends := $(filter-out %=all,$(filter -DFERRULE_BACKENDS=%,$(CMAKE_ARGS)))
headers := $(if $(named_backends),$(findstring opencl,$(named_backends)),media opencl)
wheels := $(foreach libc,manylinux musllinux,$(addprefix wheel-$(libc)_,x86_64 aarch64 armv7l))

triplet_aarch64 := aarch64-linux-gnu
triplet_armhf := arm-linux-gnueabihf
define configure_cross
@scripts/install-packages build $(filter opencl,$(headers)) $(1)
@scripts/unpack-target-libraries $(triplet_$(1)) build/$(1)/root
$(call configure,build/$(1),$(2) -DCMAKE_TOOLCHAIN_FILE=cmake/$(triplet_$(1)).cmake \
    -DCMAKE_FIND_ROOT_PATH="$(CURDIR)/build/$(1)/root")
endef

.NOTPARALLEL:
.PHONY: all demo install deb wheel $(wheels) docs clean lint fuzz \
        test test-full test-asan test-python-asan test-tsan test-avx512 test-aarch64 test-armhf \
        test-tosa test-ports test-fuzz coverage bench performance footprint modelled \
        native asan fuzzers aarch64 armhf aarch64-tests armhf-tests tosa-tools \
        configure-native configure-aarch64 configure-armhf

all:
	@scripts/install-packages build $(headers)
	$(call configure,build,-DFERRULE_TESTS=OFF -DFERRULE_PYTHON=OFF $(CMAKE_ARGS))
	$(call compile,build)

demo: all
	build/ferrule run "$(MODEL)" $(if $(INPUT),-i "$(INPUT)") $(if $(LABELS),--labels "$(LABELS)") $(ARGS)

install: all
	cmake --install build --prefix "$(PREFIX)"

deb: all
	@scripts/install-packages deb
	cpack --config build/CPackConfig.cmake -B build/deb
	mkdir -p dist && mv build/deb/*.deb dist

wheel:
	@scripts/install-packages build $(headers) python
	$(or $(PYTHON),python3) -m venv build/pip
	build/pip/bin/pip wheel --no-deps --wheel-dir dist .

$(wheels): wheel-%:
	@scripts/make-venv "$(VENV)-wheels" scripts/requirements-wheels.txt
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) "$(abspath $(VENV))-wheels/bin/python" scripts/build_wheel.py $* $(ARGS)

docs:
	$(or $(PYTHON),python3) scripts/api_reference.py build/api.html

test: native
	$(call ctest,build)
	$(call pytest,build) --seeds=build/seeds $(ARGS)

test-full: native tosa-tools test-asan test-tsan $(emulated_avx512) test-aarch64 test-armhf \
           test-python-asan test-ports
	@scripts/install-packages deb oclgrind viewers
	$(call ctest,build)
	$(with_tosa) $(call pytest,build) --full --ignore $(arm_tests) --ignore $(port_tests) $(ARGS)

# One at a time, since they share downloads and each build takes every core.
test-ports: native
	$(call pytest,build) -n0 --full $(port_tests) $(ARGS)

test-tosa: native tosa-tools
	$(with_tosa) $(call pytest,build) -m arm_tools $(ARGS)

tosa-tools:
	@scripts/make-venv "$(TOSA_VENV)" scripts/requirements-tosa.txt

test-asan: asan
	$(call ctest,build/asan)

# Python is not sanitised itself, so it preloads the runtime, and C++'s for the oracles' exceptions.
test-python-asan: asan
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	$(call pytest,build/asan) --capture=sys -m "not as_shipped" $(ARGS)

coverage: configure-native
	$(call configure,build/coverage,$(testing) $(with_python) -DFERRULE_COVERAGE=ON)
	$(call compile,build/coverage)
	find build/coverage -name '*.gcda' -delete
	$(call ctest,build/coverage)
	$(call pytest,build/coverage) -m "not as_shipped" $(ARGS)
	$(python) scripts/line_coverage.py build/coverage

# NumPy's own threads are not sanitised, so it gets none.
test-tsan: configure-native
	$(call configure,build/tsan,$(testing) $(with_python) -DFERRULE_CLI=OFF -DFERRULE_SANITIZE=thread)
	$(call compile,build/tsan)
	$(call ctest,build/tsan)
	LD_PRELOAD="$$($(CC) -print-file-name=libtsan.so)" TSAN_OPTIONS=halt_on_error=1 \
	OPENBLAS_NUM_THREADS=1 FERRULE_TEST_THREADS=4 \
	$(call pytest,build/tsan) --capture=sys $(threaded_tests) $(ARGS)

test-avx512: configure-native
	@scripts/install-packages simde
	$(call configure,build/simde,$(testing) $(with_python) -DFERRULE_CLI=OFF -DFERRULE_SIMDE=ON)
	$(call compile,build/simde) --target check_kernels ferrule_python
	build/simde/tests/kernels/check_kernels
	$(call pytest,build/simde) tests/python/backends/cpu/test_cpu_*.py tests/python/graph/test_armnn_layers.py $(ARGS)

test-aarch64 test-armhf: test-%: %-tests native
	$(call ctest,build/$*)
	$(call pytest,build) --full $(arm_tests) -k $*

# The seeds are the small files that the tests make.
build/seeds:
	$(MAKE) test ARGS=

fuzzers:
	@scripts/install-packages build media opencl test fuzz
	CC=clang $(call configure,build/fuzz,$(testing) $(sanitised)$(comma)fuzzer-no-link)
	$(call compile,build/fuzz) --target fuzzers

test-fuzz: fuzzers build/seeds
	$(python) scripts/fuzz.py --quick

fuzz: fuzzers build/seeds
	$(python) scripts/fuzz.py $(ARGS)

lint: configure-native configure-aarch64
	@scripts/install-packages lint
	$(python) scripts/lint.py -p build -p build/aarch64 $(FILES)

bench-%: native
	$(python) -m bench.$* $(ARGS)

footprint: native
	$(python) -m bench.footprint $(ARGS)

modelled: configure-native configure-aarch64
	@scripts/install-packages mca
	$(call compile,build/aarch64) --target ferrule_static
	$(python) -m bench.modelled build/aarch64 $(ARGS)

bench: native build/rivals
	$(python) -m bench $(ARGS)

performance: native build/rivals
	$(python) -m bench --publish $(ARGS)

build/rivals: scripts/requirements-rivals.txt | configure-native
ifndef FERRULE_NO_INSTALL
	rm -rf $@
	$(python) -m pip install --quiet --disable-pip-version-check --no-deps --target $@ -r $<
endif

clean:
	rm -rf build

configure-native:
	@scripts/install-packages build media opencl test python
	@scripts/make-venv "$(VENV)"
	$(call configure,build,$(testing) $(with_python))

configure-aarch64 configure-armhf: configure-%:
	$(call configure_cross,$*,$(testing))

native: configure-native
	$(call compile,build)

aarch64 armhf:
	$(call configure_cross,$@,-DFERRULE_TESTS=OFF $(CMAKE_ARGS))
	$(call compile,build/$@)

aarch64-tests armhf-tests: %-tests: configure-%
	$(call compile,build/$*)

asan: configure-native
	$(call configure,build/asan,$(testing) $(with_python) $(sanitised))
	$(call compile,build/asan)
