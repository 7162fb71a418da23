LINTED_C := $(shell find include interpose tools tests examples -name '*.[ch]' -o -name '*.cu' -o -name '*.cpp')
TIDY_SOURCES := $(filter-out tests/bench/cupti_recorder.c,$(filter %.c,$(LINTED_C)))
TIDY_FLAGS = $(LANGUAGE) $(WARNINGS) $(PROGRAM_FLAGS) -Iinterpose -Itests $(CUDA_FLAGS) -Wno-unused-parameter -Wno-sign-conversion
LINTED_PYTHON := interpose packaging tools tests
RUFF = $(firstword $(wildcard build/ruff/bin/ruff) ruff)
MYPY = $(firstword $(wildcard build/mypy-tool/bin/mypy) mypy)
SCRIPTS := $(wildcard tools/render/page/*.js tests/browser/*.js tests/bench/*.js) eslint.config.js
PRETTIFIED := $(SCRIPTS) $(wildcard tools/render/page/*.ts tools/render/page/*.css)
NODE_TOOLS := node_modules/.bin

.PHONY: lint lint-page format

# The compiler is the type checker: the source is built again with warnings as errors.
lint: lint-page
	clang-format --dry-run --Werror $(LINTED_C)
	$(MAKE) --no-print-directory -s -j$(JOBS) BUILD=$(BUILD)/lint CFLAGS='-O2 -Werror' LTO= all
	scripts/layers.sh $(BUILD)/lint/libcudaspy.so
	shellcheck scripts/*.sh .ci/run tools/completion/*.bash
	$(RUFF) check -q $(LINTED_PYTHON)
	$(RUFF) format -q --check $(LINTED_PYTHON)
	for version in 3.10 3.13; do \
	    $(MYPY) --strict --python-version $$version --cache-dir $(BUILD)/mypy interpose/census/python tools/notebook \
	        packaging || exit; done
	@echo clang-tidy
	@printf '%s\n' $(TIDY_SOURCES) | xargs -P $(JOBS) -I {} clang-tidy --quiet {} -- $(TIDY_FLAGS) 2>/dev/null

# The copy of uPlot is in the tree so that a build needs no network. It must be the release that package.json names.
lint-page:
	$(NODE_TOOLS)/prettier --log-level warn --check $(PRETTIFIED)
	$(NODE_TOOLS)/tsc
	$(NODE_TOOLS)/eslint $(SCRIPTS)
	for file in LICENSE dist/uPlot.iife.min.js dist/uPlot.min.css; do \
	    cmp node_modules/uplot/$$file tools/render/page/uplot/$${file#dist/} || exit; done

format:
	$(NODE_TOOLS)/prettier --log-level warn --write $(PRETTIFIED)
	clang-format -i $(LINTED_C)
	$(RUFF) format -q $(LINTED_PYTHON)
