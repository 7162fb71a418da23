SIM_SOURCES := $(filter-out tests/sim/nvml.c,$(wildcard tests/sim/*.c))
SIM := $(BUILD)/sim/libcuda.so.1 $(BUILD)/sim/libcuda.so $(BUILD)/sim/libnvidia-ml.so.1
SIM_FLAGS = $(CUDA_FLAGS) -fPIC -fvisibility=hidden -Wno-unused-parameter -Wno-unused-but-set-parameter -Wno-unused-value -Wno-address -Wno-sign-conversion

.PHONY: sim
sim: $(SIM)

$(BUILD)/objects/tests/sim/%.o: tests/sim/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(SIM_FLAGS) -c -o $@ $<

$(BUILD)/sim/libcuda.so.1: $(call objects,$(SIM_SOURCES))
$(BUILD)/sim/libnvidia-ml.so.1: $(call objects,tests/sim/nvml.c tests/sim/cards.c)
$(BUILD)/sim/libcuda.so.1 $(BUILD)/sim/libnvidia-ml.so.1:
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete -o $@ $^ -ldl -pthread

$(BUILD)/sim/libcuda.so: $(BUILD)/sim/libcuda.so.1
	ln -sf $(<F) $@

# Programs for the tests to record. They are linked with the simulated driver, and run on whichever one is found.
LINK_DRIVER = -L$(BUILD)/sim -l:libcuda.so.1 -ldl -lm -pthread
PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/programs/*.c) tests/bench/workload.c tests/bench/pauses.c) $(BUILD)/examples/leak_driver_api

$(PROGRAMS): $(BUILD)/%: %.c | $(SIM)
	@mkdir -p $(@D)
	$(COMPILE) -g -MF $@.d $(CUDA_FLAGS) $(LDFLAGS) -o $@ $< $(LINK_DRIVER)

CHECK_SOURCES := $(wildcard tests/support/*.c tests/unit/*.c tests/integration/*.c tests/gpu/*.c) tests/fuzz/exercise.c
UNIT_TESTED_SOURCES := $(addprefix interpose/,stack/native.c stack/rule.c system/side_stack.c system/switch_stack.S \
    record/fold_plan.c record/fold_survey.c record/fold_phases.c)
CHECK_FLAGS := -Itests -Itools -Iinterpose

$(call objects,$(CHECK_SOURCES)): $(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(CHECK_FLAGS) -Wno-sign-conversion -c -o $@ $<

$(BUILD)/tests/check: $(call objects,$(CHECK_SOURCES) $(filter-out tools/main.c,$(PROGRAM_SOURCES)) $(UNIT_TESTED_SOURCES))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LTO) $(LDFLAGS) -static-libgcc -o $@ $^ $(shell pkg-config --libs check) $(PROGRAM_LIBRARIES)

NVCC ?= nvcc
NVCC_FLAGS ?= -O2 -g -std=c++17
EXAMPLES := $(patsubst %.cu,$(BUILD)/%,$(wildcard examples/*.cu))
RUNTIME_PROGRAMS := $(addprefix $(BUILD)/tests/gpu/runtime_,static shared per_thread)
GPU_PROGRAMS := $(EXAMPLES) $(RUNTIME_PROGRAMS) $(BUILD)/tests/gpu/handles $(BUILD)/tests/gpu/stencil

$(BUILD)/%: %.cu examples/check.h
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -o $@ $< $(NVCC_EXTRA)

$(RUNTIME_PROGRAMS): tests/gpu/runtime.cu examples/check.h
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -o $@ $< $(NVCC_EXTRA)

$(BUILD)/tests/gpu/runtime_shared: NVCC_EXTRA = -cudart shared
$(BUILD)/tests/gpu/runtime_per_thread: NVCC_EXTRA = --default-stream per-thread
$(BUILD)/tests/gpu/handles: NVCC_EXTRA = -lcublas

.PHONY: examples test-programs test check test-gpu demo

examples: $(EXAMPLES)

test-programs: all sim $(PROGRAMS) $(BUILD)/tests/check

# A second make, because the first looked for cuda.h before it was fetched.
test:
	@scripts/setup.sh test
	@$(MAKE) --no-print-directory -s -j$(JOBS) check

# TESTS picks by file, by name, or one case as a failure names it: make check TESTS='verdicts fork NAME-3'
check: test-programs
	CUDA_INCLUDE=$(abspath $(CUDA_INCLUDE)) $(BUILD)/tests/check $(TESTS)

test-gpu: test-programs $(GPU_PROGRAMS)
	$(BUILD)/tests/check --gpu $(TESTS)

# The whole suite again, with everything built under one sanitizer.
.PHONY: check-address check-thread fuzz pythons
check-address: SANITIZERS = address,undefined
check-address: RUNTIME = libasan.so
check-thread: SANITIZERS = thread
check-thread: RUNTIME = libtsan.so
check-address check-thread:
	SANITIZER_RUNTIME=$$($(CC) -print-file-name=$(RUNTIME)) ASAN_OPTIONS=detect_leaks=0:handle_sigbus=0 \
	    setarch -R $(MAKE) --no-print-directory BUILD=$(BUILD)/$@ LTO= CFLAGS='-O1 -g -fsanitize=$(SANITIZERS)' check

.PHONY: check-aarch64 check-compilers check-dist check-fresh
check-aarch64:
	@scripts/setup.sh test aarch64
	+scripts/aarch64.sh $(BUILD)/aarch64 -j$(JOBS) check

# Each compiler with each major version of cuda.h.
check-compilers:
	@scripts/setup.sh build extras headers
	for compiler in gcc clang; do for version in 12 13; do \
	    $(MAKE) --no-print-directory -s -j$(JOBS) BUILD=$(BUILD)/$$compiler-$$version CC=$$compiler CFLAGS='-O2 -g -Werror' \
	        CUDA_INCLUDE=build/headers/$$version/targets/x86_64-linux/include all sim || exit; done; done

# The tests of the packages, and the suites with the tarball's library and program in place of the build's.
check-dist: dist test-programs
	$(MAKE) --no-print-directory conda
	tar -C $(BUILD)/dist -xf $(BUILD)/dist/cudaspy-$(VERSION)-linux-x86_64.tar.gz
	export PACKAGES=$(abspath $(BUILD))/dist; \
	    TESTED_PREFIX=$$PACKAGES/cudaspy-$(VERSION)-linux-x86_64 $(MAKE) --no-print-directory check

check-fresh: dist
	@scripts/setup.sh fresh
	scripts/fresh.sh $(BUILD)

FUZZ_SECONDS ?= 60
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

$(BUILD)/fuzz_log: $(call objects,tests/fuzz/exercise.c $(filter-out tools/main.c,$(PROGRAM_SOURCES)))
$(BUILD)/fuzz_%: tests/fuzz/fuzz_%.c
	$(CC) $(LANGUAGE) $(CHECK_FLAGS) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(PROGRAM_LIBRARIES)

fuzz: all sim $(PROGRAMS)
	$(MAKE) --no-print-directory BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='-O1 -g $(FUZZ_SANITIZERS) -fsanitize=fuzzer-no-link' \
	    $(FUZZ_BUILD)/fuzz_log $(FUZZ_BUILD)/fuzz_options
	scripts/fuzz.sh $(BUILD) $(FUZZ_SECONDS)

pythons:
	@scripts/setup.sh pythons

demo:
	@scripts/setup.sh build
	@$(MAKE) --no-print-directory -s -j$(JOBS) all sim $(BUILD)/examples/leak_driver_api
	@scripts/demo.sh $(BUILD)

CUPTI_HEADER = $(firstword $(wildcard $(addsuffix /cupti.h,$(CUDA_INCLUDE) $(CUDA_INCLUDE)/../extras/CUPTI/include)))
GPU_BENCHMARKS = $(if $(shell command -v $(NVCC)),$(BUILD)/tests/bench/host_part $(BUILD)/examples/scatter) \
    $(if $(CUPTI_HEADER),$(BUILD)/tests/bench/cupti_recorder.so)

$(BUILD)/tests/bench/cupti_recorder.so: tests/bench/cupti_recorder.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CUDA_FLAGS) -isystem $(dir $(CUPTI_HEADER)) -shared -fPIC -o $@ $< \
	    -L$(dir $(CUPTI_HEADER))../lib64 -Wl,-rpath,$(dir $(CUPTI_HEADER))../lib64 -lcupti

$(BUILD)/tests/bench/instant_driver.so: tests/bench/instant_driver.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CUDA_FLAGS) -shared -fPIC -o $@ $<

.PHONY: bench bench-programs bench-swap
bench-programs: all sim $(PROGRAMS) $(BUILD)/tests/bench/instant_driver.so $(GPU_BENCHMARKS)

# SECTIONS picks among those in bench.py: make bench SECTIONS='gpu analysis'
bench: bench-programs
	python3 tests/bench/bench.py $(BUILD) $(SECTIONS)

# RUNS picks as swap.py describes: make bench-swap RUNS='tune tune:80'
bench-swap: all $(BUILD)/tests/bench/swap_kernels
	python3 tests/bench/swap.py $(BUILD) $(RUNS)
.PHONY: bench-labels
bench-labels: all sim
	python3 tests/bench/labels.py $(BUILD) $(abspath $(CUDA_INCLUDE))

# make bench-fit ON=gpu uses the real jobs.
.PHONY: bench-fit
bench-fit: all sim $(PROGRAMS) $(if $(ON),$(BUILD)/tests/gpu/stencil)
	python3 tests/bench/fit.py $(BUILD) $(ON)

-include $(addsuffix .d,$(PROGRAMS))
