# The simulated CUDA driver and its self-test. Paths are relative to the repository root.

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

# cudarc asks for libcuda.so first, so without that link a real driver would win.
# Stream threads may outlive a dlclose, hence nodelete.
target/doubles/libcuda.so.1: $(call cuda_double_objects,ptx/*.cpp *.cpp) $(CUDA_DOUBLE)/exports.map
	$(CXX) -shared -pthread -o $@ $(filter %.o,$^) -ldl \
		-Wl,-soname,libcuda.so.1,--version-script,$(CUDA_DOUBLE)/exports.map,-z,defs,-z,nodelete
	ln -sf libcuda.so.1 target/doubles/libcuda.so

$(CUDA_DOUBLE_BUILD)/self-test/run: $(call cuda_double_objects,self-test/*.cpp) target/doubles/libcuda.so.1
	$(CXX) -pthread -o $@ $^

# The PTX of the tests' kernels is not checked in. tests/**/kernels/NAME.cu becomes target/doubles/kernels/NAME.ptx.
TEST_KERNEL_SOURCES := $(shell find tests -name target -prune -o -regex '.*/kernels/[^/]*\.cu' -print)
TEST_KERNELS := $(patsubst %.cu,target/doubles/kernels/%.ptx,$(notdir $(TEST_KERNEL_SOURCES)))
vpath %.cu $(sort $(dir $(TEST_KERNEL_SOURCES)))

$(TEST_KERNELS): target/doubles/kernels/%.ptx: %.cu scripts/ptx
	@mkdir -p $(@D)
	scripts/ptx compile $< $@ -MMD -MP -MF $(@:.ptx=.d)

-include $(wildcard $(CUDA_DOUBLE_BUILD)/*.d $(CUDA_DOUBLE_BUILD)/*/*.d $(TEST_KERNELS:.ptx=.d))

.PHONY: cuda-double check-cuda-double
cuda-double: target/doubles/libcuda.so.1 $(TEST_KERNELS)

check-cuda-double: $(CUDA_DOUBLE_BUILD)/self-test/run cuda-double
	LD_LIBRARY_PATH=target/doubles $<
