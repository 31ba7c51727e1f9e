CFLAGS ?= -O2
WARNINGS = -std=c99 -Wall -Wextra
SOURCES = $(wildcard src/*.h src/*/*.h src/*/*.c spv/*.spv)
TESTS = $(patsubst tests/%.c,build/%,$(wildcard tests/test_*.c))

build/infer: $(wildcard examples/cli/*) infer.h
	@mkdir -p build
	$(CC) $(WARNINGS) $(CFLAGS) -I. $(filter %.c,$^) -o $@ -lm

infer.h: $(SOURCES) amalgamate.sh
	./amalgamate.sh > $@.new && mv $@.new $@

build/test_%: tests/test_%.c $(wildcard tests/*.h) infer.h
	@mkdir -p build
	$(CC) $(WARNINGS) $(CFLAGS) -I. $< -o $@ -lm

test: $(TESTS)
	for test in $(TESTS); do $$test || exit; done
