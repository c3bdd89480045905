.PHONY: compare compare-coarrays compare-libfabric count crowd flows check-probes

# Times Persica beside UCX, Open MPI, NIXL, Mooncake and gloo. The head of the script lists its variables.
compare: build
	@scripts/install-packages compare
	$(CARGO) build --profile $(PROFILE) --locked -p persica-python
	@bench/compare/run "$(BUILT)"

# Times coarrays beside OpenCoarrays, and an accumulate beside Open MPI's.
compare-coarrays: build
	@scripts/install-packages compare-coarrays
	@bench/compare/coarrays "$(BUILT)"

# Times a ping-pong on libfabric's tcp provider beside fi_pingpong.
compare-libfabric: build
	@scripts/install-packages compare
	@bench/compare/libfabric "$(BUILT)"

# Counts the instructions and completions of RDMA on the software NIC, and compares bandwidths in the lab.
count: build doubles
	@scripts/install-packages test count
	@bench/count/run "$(BUILT)"

# Times the first all-to-all round of 128 ranks, and measures their CPU asleep. OTHER names more libraries' folders.
crowd: build
	@bench/crowd/run "$(BUILT)" $(OTHER)

# Times long TCP transfers over a link that limits each flow.
flows: build
	@scripts/install-packages compare
	@bench/flows "$(BUILT)"

# The tests do not run the peers, so this is all that keeps the probes compiling.
check-probes:
	@scripts/install-packages install test fortran
	gfortran -fsyntax-only -Wall -Werror -fcoarray=lib bench/compare/probes/coarrays.f90
	$(CC) -fsyntax-only -Wall -Wextra -Werror -I ffi/include -I shmem/include $$(pkg-config --cflags mpich) bench/compare/probes/*.c
	$(CC) -fsyntax-only -Wall -Wextra -Werror -I ffi/include bench/count/probe.c bench/crowd/probe.c
