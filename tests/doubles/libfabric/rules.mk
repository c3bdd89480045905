# The libfabric that reorders, and the checks of the libfabric transport. The top-level Makefile includes this file.

UNORDERED_LIBFABRIC := target/doubles/unordered/libfabric.so.1
LIBFABRIC_2 := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/persica/libfabric-2.6

$(UNORDERED_LIBFABRIC): $(wildcard tests/doubles/libfabric/*.[ch]) tests/doubles/cuda/simulated_gpu.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -g -Wall -Wextra -Werror -pthread -shared -fPIC -fvisibility=hidden \
	  -DSYSTEM_LIBFABRIC="\"$$($(CC) -print-file-name=libfabric.so.1)\"" -Wl,-Bsymbolic,-z,defs,-z,nodelete \
	  -o $@ $(filter %.c,$^) -ldl

.PHONY: check-libfabric check-libfabric-2 check-libfabric-layout

# Every case on libfabric's paths. `make test` runs some of them.
check-libfabric: doubles test-programs
	TEST_FULL=1 $(CARGO) test --workspace --locked --test conformance -- libfabric_

# The same with conda-forge's release.
check-libfabric-2: $(LIBFABRIC_2)/lib/libfabric.so.1
	TEST_LIBFABRIC=$(<D) $(MAKE) --no-print-directory check-libfabric

$(LIBFABRIC_2)/lib/libfabric.so.1:
	micromamba create --yes --quiet --prefix $(LIBFABRIC_2) --override-channels --channel conda-forge libfabric=2.6

# Compares the kernel shim's declarations with the installed headers, or with others: CPPFLAGS=-I/opt/amazon/efa/include.
check-libfabric-layout:
	@mkdir -p target/doubles
	rustc --edition 2024 -o target/doubles/libfabric-layout tests/libfabric-layout/main.rs
	target/doubles/libfabric-layout >target/doubles/libfabric-layout.c
	$(CC) $(CPPFLAGS) -fsyntax-only target/doubles/libfabric-layout.c
