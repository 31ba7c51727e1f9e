# make         builds build/infer
# make run     chats with a small model that it downloads, or with MODEL=file.gguf
# make test    runs the tests
#
# docs/building.md has the other targets and the variables.

CFLAGS ?= -O2
TEST_CFLAGS ?= -O1
WARNINGS = -Wall -Wextra
BUILD = build
JOBS := $(shell getconf _NPROCESSORS_ONLN)
SETUP = tools/setup.sh
CLANG_FORMAT = clang-format-14

HF_ENDPOINT ?= https://huggingface.co
SAMPLE = HuggingFaceTB/SmolLM2-135M-Instruct
SAMPLE_FOLDER = models/$(notdir $(SAMPLE))
SAMPLE_FILES = $(addprefix $(SAMPLE_FOLDER)/,config.json generation_config.json tokenizer.json tokenizer_config.json \
                                             model.safetensors)
SAMPLE_MODEL = $(SAMPLE_FOLDER)-Q8_0.gguf
MODEL = $(SAMPLE_MODEL)
PROMPT =
# These two reach the shell as variables, so any character in them stays text.
override PROMPT := $(value PROMPT)
export MODEL PROMPT CC CPPFLAGS JOBS

CLI_OBJECTS = $(patsubst examples/%.c,$(BUILD)/%.o,$(wildcard examples/cli/*.c))
EXAMPLES = $(patsubst examples/%.c,$(BUILD)/%,$(wildcard examples/*.c))
TEST_PROGRAMS = $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/test_*.c))
# The longest start first.
LONG_TESTS = $(BUILD)/test_vulkan_kernels tests/test_header.sh $(BUILD)/test_vulkan_faults
TESTS = $(filter-out $(EXCLUDE),$(LONG_TESTS) $(filter-out $(LONG_TESTS),$(wildcard tests/test_*.sh) $(TEST_PROGRAMS)))
EXCLUDE =
# Not the shaders: clang-format misreads `[[unroll]] for` and products in array sizes.
FORMATTED = $(filter-out src/text/unicode_data.h src/formats/codebooks.h,$(wildcard src/*.h src/*/*.[ch] src/*/*/*.[ch] tools/*.c examples/*.c examples/*/*.[ch] tests/*.[ch]))
COMPILE = $(CC) -std=c99 $(WARNINGS) -I. $(CPPFLAGS) -MMD -MP
# For the steps that must wait for the set-up.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: all examples run test test-programs sample shaders format check-format clean FORCE
.DELETE_ON_ERROR:
.SUFFIXES:

all: $(BUILD)/infer

examples: $(EXAMPLES)

run:
	@$(SETUP) compiler vulkan $(if $(filter $(SAMPLE_MODEL),$(MODEL)),curl)
	@$(MAKE) $(PARALLEL) all
	@$(if $(filter $(SAMPLE_MODEL),$(MODEL)),$(MAKE) --no-print-directory sample)
	@if [ -z "$$PROMPT" ] && [ -t 0 ] && [ -t 1 ]; then exec $(BUILD)/infer chat -m "$$MODEL" --drop-turns; fi; \
	    printf '\nContinuing "%s":\n' "$${PROMPT:=Once upon a time}" >&2; \
	    $(BUILD)/infer run -m "$$MODEL" -p "$$PROMPT" -n 128

test:
	@$(SETUP) compiler vulkan driver
	@$(MAKE) $(PARALLEL) test-programs
	@INFER=$(BUILD)/infer tests/run.sh $(TESTS)

test-programs: all $(filter $(TEST_PROGRAMS),$(TESTS))

shaders:
	shaders/compile.sh

format:
	@$(CLANG_FORMAT) -i $(FORMATTED)

check-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(FORMATTED)

clean:
	rm -rf $(BUILD)

# ---- The header ----

# A clone's file times say nothing, so the checksum on the header's last line decides whether it is out of date.
infer.h: $(shell ./amalgamate.sh --is-current || echo FORCE)
	@$(SETUP) xxd
	./amalgamate.sh >$@.part && mv $@.part $@

# ---- Programs ----

# Changes when the compiler or the flags do, and when Vulkan's headers arrive.
$(BUILD)/settings: export SETTINGS = $(COMPILE) $(CFLAGS) $(TEST_CFLAGS) $(LDFLAGS) $(LDLIBS)
$(BUILD)/settings: FORCE
	@mkdir -p $(BUILD)/cli
	@{ echo "$$SETTINGS"; $(CC) $(CPPFLAGS) -E -include vulkan/vulkan_core.h -xc /dev/null 2>&1 | cksum; } >$@.part
	@if cmp -s $@.part $@; then rm $@.part; else mv $@.part $@; fi

$(BUILD)/%.o: examples/%.c infer.h $(BUILD)/settings
	$(COMPILE) $(CFLAGS) -c $< -o $@

$(BUILD)/infer: $(CLI_OBJECTS)
$(EXAMPLES): %: %.o
$(BUILD)/infer $(EXAMPLES):
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -lm $(LDLIBS)

# With internal linkage, each compiles only the part of the header that it calls.
$(BUILD)/test_%: tests/test_%.c infer.h $(BUILD)/settings
	$(COMPILE) -DINFER_STATIC $(TEST_CFLAGS) $(LDFLAGS) $< -o $@ -lm $(LDLIBS)

-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d)

# ---- The sample model ----

sample: $(SAMPLE_MODEL)

$(SAMPLE_MODEL): $(SAMPLE_FILES) | $(BUILD)/infer
	$(BUILD)/infer convert $(SAMPLE_FOLDER) $@ --outtype q8_0

$(SAMPLE_FILES):
	@echo "Downloading $(SAMPLE)/$(@F)" >&2
	@curl --fail --location --retry 3 --progress-bar --create-dirs --output $@.part \
	    "$(HF_ENDPOINT:%/=%)/$(SAMPLE)/resolve/main/$(@F)"
	@mv $@.part $@
