# `make` builds the library and the program and installs nothing. `make demo` and `make test` first install what they
# lack; see scripts/setup.sh.

VERSION := 0.3.0
# Not from the environment, where conda sets it.
BUILD := build
CFLAGS ?= -O2 -g
# The per-event paths cross files. clang would need another linker for this.
LTO ?= $(if $(findstring clang,$(shell $(CC) --version)),,-flto=auto)
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

CUDA_INCLUDE ?= $(patsubst %/cuda.h,%,$(firstword $(wildcard $(addsuffix /include/cuda.h,\
    $(CUDA_HOME) $(CUDA_PATH) $(patsubst %/bin/nvcc,%,$(shell command -v nvcc)) /usr/local/cuda /usr build/cuda))))
CUDA_FLAGS = $(if $(CUDA_INCLUDE),$(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_INCLUDE))),\
    $(error cuda.h was not found: set CUDA_HOME, or run `make setup` to fetch it))

WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wno-format-nonliteral -Wno-missing-field-initializers
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -Iinclude
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP

LIBRARY_SOURCES := $(wildcard interpose/*/*.c interpose/*/*/*.c interpose/*/*.S)
LIBRARY_FLAGS = -Iinterpose $(CUDA_FLAGS) -fPIC -fvisibility=hidden -fno-plt
PROGRAM_SOURCES := $(wildcard tools/*.c tools/*/*.c tools/*/*/*.c)
# Packing neighbouring counters into vectors makes the replay slower.
PROGRAM_FLAGS := -Itools -DCUDASPY_VERSION='"$(VERSION)"' -fno-tree-slp-vectorize
DEMANGLER := -l:libstdc++.so.6
SYSTEM_LIBRARIES := -ldw -lelf -ljson-c -lz
PROGRAM_LIBRARIES := $(SYSTEM_LIBRARIES) $(DEMANGLER) -ldl -lm -pthread

FETCHED := build/allocators build/cuda build/pythons build/ruff build/mypy-tool build/toolchain build/packagers build/headers build/aarch64-root

objects = $(patsubst %,$(BUILD)/objects/%.o,$(basename $(1)))

.PHONY: all clean setup cuda-include install uninstall dist conda
.DELETE_ON_ERROR:

all: $(BUILD)/libcudaspy.so $(BUILD)/cudaspy

# The unwinder is libgcc's, linked in and hidden: an exported _Unwind_* would break C++ in the program.
$(BUILD)/libcudaspy.so: $(call objects,$(LIBRARY_SOURCES)) interpose/exports.map
	$(CC) $(CFLAGS) $(LTO) $(LDFLAGS) -shared -static-libgcc -o $@ $(filter %.o,$^) -ldl -pthread \
	    -Wl,-soname,libcudaspy.so,--version-script=interpose/exports.map,--exclude-libs,ALL,-z,nodelete,-z,now

$(BUILD)/cudaspy: $(call objects,$(PROGRAM_SOURCES))
	$(CC) $(CFLAGS) $(LTO) $(LDFLAGS) -o $@ $^ $(PROGRAM_LIBRARIES)

$(BUILD)/objects/interpose/%.o: interpose/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(LTO) $(LIBRARY_FLAGS) -c -o $@ $<

$(BUILD)/objects/interpose/%.o: interpose/%.S
	@mkdir -p $(@D)
	$(CC) -c -o $@ $<

$(BUILD)/objects/tools/%.o: tools/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(LTO) $(PROGRAM_FLAGS) -c -o $@ $<

$(BUILD)/objects/tools/render/html.o: $(wildcard tools/render/page/*.* tools/render/page/uplot/*)
$(BUILD)/objects/tools/commands/ipykernel.o: tools/notebook/cudaspy.py
$(BUILD)/objects/interpose/census/reader.o: $(wildcard interpose/census/python/*.py)

# These define symbols in assembly, which link-time optimisation does not see.
$(call objects,interpose/hooks/runtime.c interpose/census/reader.c tools/render/html.c tools/commands/ipykernel.c): LTO =

cuda-include:
	@echo $(CUDA_INCLUDE)

setup:
	@scripts/setup.sh build

export VERSION PREFIX DESTDIR

install: all
install uninstall:
	@scripts/install.sh $@ $(BUILD)

dist:
	@scripts/setup.sh dist
	@scripts/dist.sh $(BUILD)/dist

conda:
	@scripts/setup.sh packagers
	rm -rf $(BUILD)/conda
	build/packagers/bin/rattler-build build --quiet --recipe packaging/conda --channel conda-forge \
	    --output-dir $(BUILD)/conda
	@ls $(BUILD)/conda/*/*.conda

clean:
	rm -rf $(filter-out $(FETCHED),$(wildcard $(BUILD)/*))

include tests/tests.mk scripts/lint.mk

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
