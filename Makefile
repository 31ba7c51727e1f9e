# make         builds build/infer
# make run     chats with a small model that it downloads, or with MODEL=file.gguf
# make server  builds build/infer-server
# make train   builds build/infer-train
# make test    runs the tests
#
# docs/building.md has the other targets and the variables.

CFLAGS ?= -O2
TEST_CFLAGS ?= -O1
TRAIN_CFLAGS ?= -O3 -march=native
WARNINGS = -Wall -Wextra
BUILD = build
JOBS := $(shell getconf _NPROCESSORS_ONLN)
SETUP = tools/setup.sh
CLANG_FORMAT = clang-format-14

PREFIX = /usr/local
VERSION := $(shell awk '/^.define INFER_VERSION_/ { printf "%s%s", dot, $$3; dot = "." }' src/public/base.h)
SHARED = $(BUILD)/libinfer.$(if $(filter Darwin,$(shell uname)),dylib,so)
FUZZ_SECONDS = 600
FUZZ_TARGETS = model state template schema grammar tokenizer json reply adapter convert
FUZZ_CC = clang -std=c99 -O1 -g -fno-sanitize-recover=all -DINFER_NO_VULKAN
CHECKS =

SAMPLE = HuggingFaceTB/SmolLM2-135M-Instruct
TINY = models/tiny.gguf
MODEL =
PROMPT =
# These two reach the shell as variables, so any character in them stays text.
override PROMPT := $(value PROMPT)
export MODEL PROMPT CC CPPFLAGS JOBS

LIBRARY = $(BUILD)/cli/infer.o
CLI_OBJECTS = $(LIBRARY) $(patsubst examples/%.c,$(BUILD)/%.o,$(filter-out %/infer.c,$(wildcard examples/cli/*.c)))
SERVER_OBJECTS = $(patsubst examples/%.c,$(BUILD)/%.o,$(wildcard examples/server/*.c)) $(BUILD)/server/page.o
TRAIN_OBJECTS = $(patsubst examples/%.c,$(BUILD)/%.o,$(wildcard examples/train/*.c))
SERVER_LIBS = -lmicrohttpd -ljansson -pthread
HAS_VULKAN := $(shell $(CC) $(CPPFLAGS) -E -include vulkan/vulkan_core.h -xc /dev/null >/dev/null 2>&1 && echo yes)
UNBUILT_EXAMPLES = examples/mpi.c $(if $(HAS_VULKAN),,examples/frame_loop.c)
EXAMPLES = $(patsubst examples/%.c,$(BUILD)/%,$(filter-out $(UNBUILT_EXAMPLES),$(wildcard examples/*.c)))
TEST_PROGRAMS = $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/test_*.c))
# Those that set the header's macros, and so compile it themselves.
WHOLE_CFLAGS =
WHOLE_TESTS := $(patsubst tests/%.c,$(BUILD)/%,$(shell grep -lE '^.define INFER_[^I]|"gpu.h"' tests/test_*.c))
# The longest start first.
LONG_TESTS = $(BUILD)/test_vulkan_kernels tests/test_header.sh $(BUILD)/test_vulkan_faults
TESTS = $(filter-out $(EXCLUDE),$(LONG_TESTS) $(filter-out $(LONG_TESTS),$(MORE_TESTS) $(wildcard tests/test_*.sh) $(TEST_PROGRAMS)))
MORE_TESTS =
EXCLUDE =
# Not the shaders: clang-format misreads `[[unroll]] for` and products in array sizes.
FORMATTED = $(filter-out src/text/unicode_data.h src/formats/codebooks.h,$(wildcard src/*.h src/*/*.[ch] src/*/*/*.[ch] tools/*.c examples/*.c examples/*/*.[ch] tests/*.[ch] tests/*/*.[ch] tests/*/*/*.c))
COMPILE = $(CC) -std=c99 $(WARNINGS) -I. $(CPPFLAGS) -MMD -MP
# For the steps that must wait for the set-up.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: all examples run server train test test-programs test-docs test-platforms fuzz shaders format check-format
.PHONY: clean FORCE shared install dist release
.DELETE_ON_ERROR:
.SUFFIXES:

all: $(BUILD)/infer

examples: $(EXAMPLES)

run:
	@$(SETUP) compiler
	@$(SETUP) --optional vulkan $(if $(MODEL),,curl)
	@$(MAKE) $(PARALLEL) all
	@[ -n "$$MODEL" ] || MODEL=$$($(BUILD)/infer pull $(SAMPLE)) || { MODEL=$(TINY); \
	        echo "Using $(TINY), since $(notdir $(SAMPLE)) could not be fetched. It is a toy that tells little stories."; \
	    } >&2; \
	    if [ -z "$$PROMPT" ] && [ -t 0 ] && [ -t 1 ]; then exec $(BUILD)/infer chat -m "$$MODEL" --drop-turns; fi; \
	    printf '\nContinuing "%s":\n' "$${PROMPT:=Once upon a time}" >&2; \
	    $(BUILD)/infer run -m "$$MODEL" -p "$$PROMPT" -n 192

server:
	@$(SETUP) compiler vulkan xxd server
	@$(MAKE) $(PARALLEL) $(BUILD)/infer-server

train:
	@$(SETUP) compiler
	@$(MAKE) $(PARALLEL) $(BUILD)/infer-train

test:
	@$(SETUP) compiler vulkan driver
	@$(MAKE) $(PARALLEL) test-programs
	@INFER=$(BUILD)/infer tests/run.sh $(TESTS)

test-programs: all examples $(BUILD)/infer-train $(filter $(TEST_PROGRAMS),$(TESTS))
test-programs: $(if $(filter %/server.py,$(TESTS)),$(BUILD)/infer-server)

test-docs: all examples $(BUILD)/infer-train $(BUILD)/infer-server $(if $(shell command -v mpicc),$(BUILD)/mpi)
	@INFER=$(BUILD)/infer tests/run.sh tests/docs/run.py

test-platforms: infer.h
	@$(SETUP) compiler vulkan clang libclang-rt-dev g++ g++-mingw-w64 wine wine64 musl-tools libc6-dev-arm64-cross \
	    libvulkan-volk-dev locales cmake pkg-config git python3
	@tests/platforms/run.sh $(CHECKS)

fuzz: infer.h
	@$(SETUP) clang libclang-rt-dev
	@mkdir -p $(BUILD)/fuzz
	$(FUZZ_CC) -fsanitize=fuzzer,address,undefined -DINFER_STATIC -I. tests/fuzz/main.c -o $(BUILD)/fuzz/fuzz
	@tests/fuzz/run.sh $(BUILD)/fuzz/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

shaders:
	shaders/compile.sh

format:
	@$(CLANG_FORMAT) -i $(FORMATTED)

check-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(FORMATTED)

clean:
	rm -rf $(BUILD)

# ---- Packages ----

shared: $(SHARED)

$(SHARED): examples/cli/infer.c infer.h $(BUILD)/settings
	$(COMPILE) $(CFLAGS) -fPIC -shared $(LDFLAGS) $< -o $@ -lm -pthread $(LDLIBS)

# The server and the shared library go too, if they have been built.
install: all $(wildcard $(BUILD)/infer-server $(SHARED))
	@packaging/install.sh '$(DESTDIR)' '$(PREFIX)' $(VERSION) $(BUILD)/infer $(filter-out all,$^)

dist:
	@mkdir -p $(BUILD)
	@git diff --quiet HEAD && ./amalgamate.sh --is-current || { echo 'Run make and commit first: the archive is of HEAD.' >&2; exit 1; }
	git archive --prefix=infer-$(VERSION)/ -o $(BUILD)/infer-$(VERSION).tar.gz HEAD

release:
	@packaging/release.sh $(VERSION) $(BUILD) $(if $(DRY_RUN),--dry-run)

# ---- The header ----

# A clone's file times say nothing, so the checksum on the header's last line decides whether it is out of date.
infer.h: $(shell ./amalgamate.sh --is-current || echo FORCE)
	@$(SETUP) xxd
	./amalgamate.sh >$@.part && mv $@.part $@

# ---- Programs ----

# Changes when the compiler or the flags do, and when Vulkan's headers arrive.
$(BUILD)/settings: export SETTINGS = $(COMPILE) $(CFLAGS) $(TEST_CFLAGS) $(TRAIN_CFLAGS) $(LDFLAGS) $(LDLIBS)
$(BUILD)/settings: FORCE
	@mkdir -p $(BUILD)/cli $(BUILD)/server $(BUILD)/train $(BUILD)/tests $(BUILD)/linked
	@{ echo "$$SETTINGS"; $(CC) $(CPPFLAGS) -E -include vulkan/vulkan_core.h -xc /dev/null 2>&1 | cksum; } >$@.part
	@if cmp -s $@.part $@; then rm $@.part; else mv $@.part $@; fi

$(BUILD)/%.o: examples/%.c infer.h $(BUILD)/settings
	$(COMPILE) $(CFLAGS) $(TUNING) -c $< -o $@

$(BUILD)/infer: $(CLI_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -lm $(LDLIBS)

# Each small example asks for the implementation, so that it builds alone. Here they share one copy instead.
$(BUILD)/linked/infer.h: | $(BUILD)/settings
	printf '#undef INFER_IMPLEMENTATION\n#include <infer.h>\n' >$@

$(BUILD)/frame_loop: EXAMPLE_LIBS = -lvulkan -pthread
$(BUILD)/mpi: EXAMPLE_LIBS = $$(mpicc --showme:compile) $$(mpicc --showme:link)
$(EXAMPLES) $(BUILD)/mpi: $(BUILD)/%: examples/%.c $(BUILD)/linked/infer.h $(LIBRARY)
	$(if $(filter mpi,$*),@$(SETUP) libopenmpi-dev openmpi-bin)
	$(COMPILE) -iquote $(BUILD)/linked $(CFLAGS) $(LDFLAGS) $< $(LIBRARY) -o $@ $(EXAMPLE_LIBS) -lm $(LDLIBS)

# Sums vectorise only if the compiler may reorder them. The other files must still see infinities.
$(TRAIN_OBJECTS): TUNING = $(TRAIN_CFLAGS) -fno-math-errno
$(BUILD)/train/matrix.o $(BUILD)/train/operations.o: TUNING += -ffast-math
$(BUILD)/infer-train: $(TRAIN_OBJECTS) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -lm -pthread $(LDLIBS)

# It shares the command line's options, and so its downloading and converting too.
$(BUILD)/infer-server: $(SERVER_OBJECTS) $(filter-out $(BUILD)/cli/main.o,$(CLI_OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(SERVER_LIBS) -lm $(LDLIBS)

$(BUILD)/server/page.o: $(wildcard examples/server/page/*) $(BUILD)/settings
	cd examples/server && for file in page/*; do \
	    echo "const unsigned char $$(echo $$file | tr /. __)[] = {$$(xxd -i <$$file), 0};"; \
	done >$(abspath $(@:.o=.c))
	$(CC) $(CFLAGS) -c $(@:.o=.c) -o $@

# Compiling the library for each test would take most of their time, so they share one object.
$(BUILD)/tests/library.c: BODIES = 1
$(BUILD)/tests/library.c $(BUILD)/tests/infer.h: infer.h tests/split_header.awk | $(BUILD)/settings
	awk -v bodies=$(BODIES) -f tests/split_header.awk infer.h >$@

$(BUILD)/tests/library.o: $(BUILD)/tests/library.c $(BUILD)/settings
	$(CC) -std=c99 -w $(CPPFLAGS) -DINFER_IMPLEMENTATION $(TEST_CFLAGS) -c $< -o $@

$(BUILD)/test_train: tests/test_train.c $(filter-out %/main.o,$(TRAIN_OBJECTS)) $(LIBRARY)
	$(COMPILE) $(TEST_CFLAGS) $(LDFLAGS) $< $(filter %.o,$^) -o $@ -lm -pthread $(LDLIBS)

$(filter-out $(WHOLE_TESTS) %/test_train,$(TEST_PROGRAMS)): $(BUILD)/%: tests/%.c $(BUILD)/tests/infer.h $(BUILD)/tests/library.o
	$(COMPILE) -iquote $(BUILD)/tests $(TEST_CFLAGS) $(LDFLAGS) $< $(BUILD)/tests/library.o -o $@ -lm $(LDLIBS)

# With internal linkage, each compiles only the part of the header that it calls.
$(WHOLE_TESTS): $(BUILD)/%: tests/%.c infer.h $(BUILD)/settings
	$(COMPILE) -DINFER_STATIC $(TEST_CFLAGS) $(WHOLE_CFLAGS) $(LDFLAGS) $< -o $@ -lm $(LDLIBS)

-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d)
