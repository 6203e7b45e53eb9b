# Builds the fuzz targets in the current folder, for scripts/fuzz. The parsers need so little of the
# library that compiling just those files is much quicker than another configured build.
root := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))../..)
vpath %.c $(root)

flags := -std=c11 -D_GNU_SOURCE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all \
	$(addprefix -I$(root)/,include src transports tests)
sources := $(patsubst $(root)/%,%,$(wildcard $(patsubst %,$(root)/src/%/*.c,base settings message))) \
	$(addprefix transports/net/,address.c upgrade.c) \
	$(patsubst $(root)/%,%,$(wildcard $(root)/transports/*/codec/*.c))
sources := $(filter-out src/base/version.c,$(sources))

fuzz-%: tests/fuzz/%.o parsers.a
	clang $(flags) -fsanitize=fuzzer -o $@ $^ -lcrypto -lexpat -ljansson -lyaml -lz

parsers.a: $(sources:.c=.o)
	$(AR) rcs $@ $^

%.o: %.c
	mkdir -p $(@D)
	clang $(flags) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

.SECONDARY:
-include $(wildcard */*/*.d */*/*/*.d)
