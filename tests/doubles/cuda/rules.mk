# The simulated CUDA driver, the runtime beside it, and their self-tests. Paths are relative to the repository root.

CUDA_DOUBLE := tests/doubles/cuda
CUDA_DOUBLE_BUILD := target/doubles/cuda
CUDA_DOUBLE_FLAGS := -std=c++20 -O1 -g1 -fPIC -pthread -Wall -Wextra -Wmissing-declarations -Werror
cuda_double_objects = $(patsubst $(CUDA_DOUBLE)/%.cpp,$(CUDA_DOUBLE_BUILD)/%.o,$(wildcard $(1:%=$(CUDA_DOUBLE)/%)))

# Kernels spend their time here. A float instruction rounds by itself, in the mode that it names.
$(call cuda_double_objects,ptx/*.cpp): CUDA_DOUBLE_FLAGS += -O2 -fvisibility=hidden -fno-strict-aliasing
$(call cuda_double_objects,ptx/floats.cpp): CUDA_DOUBLE_FLAGS += -ffp-contract=off -frounding-math -fno-math-errno

$(CUDA_DOUBLE_BUILD)/%.o: $(CUDA_DOUBLE)/%.cpp $(CUDA_DOUBLE)/rules.mk
	@mkdir -p $(@D)
	$(CXX) $(CUDA_DOUBLE_FLAGS) -MMD -MP -c -o $@ $<

# Stream threads may outlive a dlclose, hence nodelete.
target/doubles/libcuda.so.1: $(call cuda_double_objects,ptx/*.cpp *.cpp) $(CUDA_DOUBLE)/exports.map
	$(CXX) -shared -pthread -o $@ $(filter %.o,$^) -ldl \
		-Wl,-soname,libcuda.so.1,--version-script,$(CUDA_DOUBLE)/exports.map,-z,defs,-z,nodelete

$(CUDA_DOUBLE_BUILD)/self-test/run: $(call cuda_double_objects,self-test/*.cpp) target/doubles/libcuda.so.1
	$(CXX) -pthread -o $@ $^

# A program asks for each symbol with the library's name as its version.
CUDA_RUNTIMES := target/doubles/libcudart.so.12 target/doubles/libcudart.so.13
$(call cuda_double_objects,runtime/*.cpp): CUDA_DOUBLE_FLAGS += -Wno-missing-declarations
$(CUDA_RUNTIMES): $(call cuda_double_objects,runtime/*.cpp) target/doubles/libcuda.so.1
	echo '$(@F) { global: cuda[A-Z]*; __cuda*; local: *; };' >$(CUDA_DOUBLE_BUILD)/$(@F).map
	$(CXX) -shared -pthread -o $@ $^ -Wl,-soname,$(@F),--version-script,$(CUDA_DOUBLE_BUILD)/$(@F).map,-z,defs

RUNTIME_SELF_TESTS := $(addprefix $(CUDA_DOUBLE_BUILD)/runtime/self-test-,nvcc nvcc-13)
$(RUNTIME_SELF_TESTS): $(CUDA_DOUBLE_BUILD)/runtime/self-test-%: $(CUDA_DOUBLE)/runtime/self-test.cu
	@mkdir -p $(@D)
	scripts/ptx $* -arch=sm_75 -cudart shared --no-compress -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror -o $@ $<

# The PTX of the tests' kernels is not checked in. tests/**/kernels/NAME.cu becomes target/doubles/kernels/NAME.ptx.
TEST_KERNEL_SOURCES := $(shell find tests -name target -prune -o -regex '.*/kernels/[^/]*\.cu' -print)
TEST_KERNELS := $(patsubst %.cu,target/doubles/kernels/%.ptx,$(notdir $(TEST_KERNEL_SOURCES)))
vpath %.cu $(sort $(dir $(TEST_KERNEL_SOURCES)))

$(TEST_KERNELS): target/doubles/kernels/%.ptx: %.cu scripts/ptx
	@mkdir -p $(@D)
	scripts/ptx compile $< $@ -MMD -MP -MF $(@:.ptx=.d)

-include $(wildcard $(CUDA_DOUBLE_BUILD)/*.d $(CUDA_DOUBLE_BUILD)/*/*.d $(TEST_KERNELS:.ptx=.d))

.PHONY: test-kernels cuda-double check-cuda-double check-cuda-example
test-kernels: $(TEST_KERNELS)
cuda-double: target/doubles/libcuda.so.1 $(CUDA_RUNTIMES) test-kernels

check-cuda-double: $(CUDA_DOUBLE_BUILD)/self-test/run $(RUNTIME_SELF_TESTS) cuda-double
	LD_LIBRARY_PATH=target/doubles $<
	for program in $(RUNTIME_SELF_TESTS); do LD_LIBRARY_PATH=target/doubles SIM_GPU_COUNT=2 $$program || exit; done

check-cuda-example: cuda-double target/doubles/libstrict-nic.so test-programs
	scripts/check-cuda-example "$(or $(CARGO_TARGET_DIR),target)/debug"
