# The strict NIC, the software NIC and their self-tests. The top-level Makefile includes this file.

NIC := tests/doubles/nic
SOFT_NIC := tests/doubles/soft-nic
NIC_CFLAGS := -std=c11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -pthread
NIC_LIBRARY_FLAGS = -shared -fPIC -Wl,-Bsymbolic,-z,defs,-z,nodelete,-soname,$(@F)
NIC_CHECKS := $(filter-out %/soft_roce.c,$(wildcard $(NIC)/*.[ch])) tests/doubles/cuda/simulated_gpu.h
NIC_SELF_TESTS := $(wildcard $(NIC)/self-test/*) target/doubles/libcuda.so.1

# Whoever builds one NIC gets the other.
target/doubles/libstrict-nic.so: $(NIC_CHECKS) $(NIC)/soft_roce.c | target/doubles/libsoft-nic.so
	$(CC) $(NIC_CFLAGS) $(NIC_LIBRARY_FLAGS) -o $@ $(filter %.c,$^) -ldl

target/doubles/libsoft-nic.so: $(NIC_CHECKS) $(wildcard $(SOFT_NIC)/*.h $(SOFT_NIC)/library/*) \
  | target/doubles/soft-nic-fabric
	$(CC) $(NIC_CFLAGS) $(NIC_LIBRARY_FLAGS) -o $@ $(filter %.c,$^) -ldl

target/doubles/soft-nic-fabric: $(SOFT_NIC)/protocol.h $(wildcard $(SOFT_NIC)/fabric/*)
	@mkdir -p $(@D)
	$(CC) $(NIC_CFLAGS) -o $@ $(filter %.c,$^)

target/doubles/nic-self-test: $(NIC_SELF_TESTS) target/doubles/libstrict-nic.so
	$(CC) $(NIC_CFLAGS) -o $@ $(filter %.c,$^) $(filter-out %.c %.h,$^)

target/doubles/soft-nic-self-test: $(NIC_SELF_TESTS) $(wildcard $(SOFT_NIC)/self-test/*) target/doubles/libsoft-nic.so
	$(CC) $(NIC_CFLAGS) -o $@ $(filter %.c,$^) $(filter-out %.c %.h,$^)

.PHONY: check-nic-double check-soft-nic
check-soft-nic: target/doubles/soft-nic-self-test
	SOFT_NIC_FABRIC=self-test-$$$$ tests/with-simulated-gpu $<

check-nic-double: target/doubles/nic-self-test check-soft-nic
	tests/lab -n 1 -- tests/with-simulated-gpu $<
