# `make demo` and `make test` are the way in. Both install the Debian packages that they lack.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo
# One of cargo's profiles. Not from the environment, where the name is common.
PROFILE = release
BUILT := $(or $(CARGO_TARGET_DIR),target)/$(patsubst dev,debug,$(PROFILE))
PERSICA := $(BUILT)/persica
CORE_PACKAGES := -p persica-cli -p persica-ffi -p persica-shmem -p persica-caf
INSTALLED_PACKAGES := $(CORE_PACKAGES) -p persica-workloads

# PyO3 refuses to build beside a Python that is too old, though the stable ABI needs none.
ifneq ($(shell python3 -c 'import sys; print(sys.version_info >= (3, 11))' 2>/dev/null),True)
export PYO3_NO_PYTHON = 1
endif

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:
.PHONY: build demo doubles ptx header test-programs bench-c test endurance lint install clean
.PHONY: check-install check-lab-endings check-lab-full check-lossy check-launchers check-hosts check-openshmem
.PHONY: check-coarrays check-fences check-python check-reordering check-released check-semver check-simulation

include tests/doubles/cuda/rules.mk
include tests/doubles/cuda/stub/rules.mk
include tests/doubles/libfabric/rules.mk
include tests/doubles/nic/rules.mk
include bench/rules.mk

build:
	@scripts/install-packages build
	$(CARGO) build --profile $(PROFILE) --locked $(INSTALLED_PACKAGES)

# The demo does not wait for the workloads to build.
demo: INSTALLED_PACKAGES := $(CORE_PACKAGES)
demo: build
	@scripts/demo "$(PERSICA)"

# Every stand-in that a test runs on. Whatever runs tests depends on this one list.
doubles:
	@scripts/install-packages doubles
	@$(MAKE) --no-print-directory -j "$$(nproc)" cuda-double target/doubles/libstrict-nic.so $(UNORDERED_LIBFABRIC)

# After a change to a kernel. Building and testing use the PTX that is checked in.
ptx:
	@scripts/install-packages ptx
	scripts/ptx build

# After a change to ffi/src or shmem/api.txt.
header:
	WRITE_HEADER=1 $(CARGO) test --workspace --locked --test header the_header
	WRITE_HEADER=1 $(CARGO) test --workspace --locked --test headers

bench-c: $(BUILT)/put-cost-c/puts.so
	$(BUILT)/put-cost $<

$(BUILT)/put-cost-c/puts.so: ffi/put-cost/src/puts.c $(BUILT)/put-cost
	@mkdir -p $(@D)
	ln -sf ../libpersica_ffi.so $(@D)/libpersica.so.0
	$(CC) -O2 -Wall -Wextra -Werror -shared -fPIC -I ffi/include -o $@ $< $(@D)/libpersica.so.0 '-Wl,-rpath,$$ORIGIN'

.PHONY: $(BUILT)/put-cost
$(BUILT)/put-cost:
	@scripts/install-packages build
	$(CARGO) build --profile $(PROFILE) --locked -p persica-ffi -p persica-put-cost

check-install: doubles
	@scripts/install-packages build install
	tests/scripts/install

check-openshmem: doubles test-programs
	@scripts/install-packages test
	tests/scripts/openshmem

check-python: doubles
	@scripts/install-packages build python
	tests/scripts/python

check-coarrays: test-programs
	@scripts/install-packages fortran
	tests/scripts/coarrays

# One build for all checks. Naming fewer packages would change the dependencies' features, and build them again.
test-programs:
	@scripts/install-packages build
	$(CARGO) build --workspace --all-targets --locked

check-lab-endings:
	@scripts/install-packages test
	tests/scripts/lab-endings

# The conformance suite with the tests that `make test` leaves out for their time. 256 ranks would starve the others.
check-lab-full: doubles test-programs
	@scripts/install-packages test
	TEST_FULL=1 $(CARGO) test --workspace --locked --test conformance -- --skip among_256
	TEST_FULL=1 $(CARGO) test --workspace --locked --test conformance -- among_256

# Every case of the software NIC's paths, with writes that land out of order.
check-reordering: doubles test-programs
	TEST_REORDER=1 $(CARGO) test --workspace --locked --test conformance -- nic_

# Every case of one verbs path and one TCP path, on a network that loses and delays packets.
check-lossy: doubles test-programs
	@scripts/install-packages test
	for path in lab_strict_nic lab_tcp; do \
	  TEST_FULL=1 LAB_NETEM='loss 2% delay 1ms' $(CARGO) test --workspace --locked --test conformance -- $$path:: || exit; \
	done

# Ranks killed and stopped at random, ten minutes of mixed traffic, and a thousand jobs in a row.
endurance: doubles test-programs
	tests/scripts/endurance

# Each ordering of the device code, taken away in turn.
check-fences: doubles test-programs
	tests/scripts/fences

# Programs that were written for the release, on today's libraries.
check-released: doubles test-programs
	@scripts/install-packages install
	tests/scripts/released '^test_[^r]'

check-semver:
	tests/scripts/released rust_api

# The control plane in virtual time: 16,384 ranks, and 50,000 seeds of small jobs.
check-simulation:
	$(CARGO) test --workspace --locked --lib -- --ignored --nocapture control::simulation

check-launchers: test-programs
	@scripts/install-packages launchers
	tests/scripts/launchers

check-hosts: test-programs
	@scripts/install-packages launchers
	tests/scripts/hosts

test: doubles test-programs
	@scripts/install-packages test launchers install fortran python
	@$(MAKE) --no-print-directory -j "$$(nproc)" check-cuda-double check-nic-double check-lab-endings check-probes
	$(CARGO) test --workspace --locked
	@$(MAKE) --no-print-directory check-launchers check-hosts
	@$(MAKE) --no-print-directory -j 2 --output-sync=target check-openshmem check-install check-python \
	  check-released check-coarrays check-fences check-cuda-example

# Each target of fuzz/ in turn, or those in FUZZ_TARGETS. `make test` runs the same code on seeded noise.
FUZZ_SECONDS = 600
.PHONY: fuzz
fuzz:
	@scripts/install-packages build doubles
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint:
	@scripts/install-packages build lint ptx
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --no-deps --locked
	scripts/check-shell
	scripts/check-python
	scripts/check-headers
	scripts/ptx check
	$(CARGO) check --locked --manifest-path tests/verbs-layout/Cargo.toml --target-dir $(or $(CARGO_TARGET_DIR),target)
	@$(MAKE) --no-print-directory check-libfabric-layout check-semver

# Under sudo, cargo is often not on PATH; what `make` has built is then installed as it is.
install:
	@if command -v $(CARGO) >/dev/null || [ ! -x "$(PERSICA)" ]; then $(MAKE) --no-print-directory build; fi
	DESTDIR="$(DESTDIR)" scripts/install "$(BUILT)" "$(PREFIX)" "$(LIBDIR)"

clean:
	$(CARGO) clean
	rm -rf target/doubles
