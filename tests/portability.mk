# The tests with another compiler, and for another processor. Each has a separate build directory.

# clang takes the standard library of CXX, since the distribution's may be too old.
CLANG ?= clang++-22
CLANG_COMMAND = $(CLANG) --gcc-install-dir=$(GCC_DIRECTORY)
AARCH64 := aarch64-linux-gnu

# Without a GCC 16 for Arm, clang cross-compiles against that version's libraries from conda-forge.
# With libgomp it ignores OpenMP's pragmas, so those tests run on one thread.
AARCH64_RUNTIME := $(abspath $(BUILD))/aarch64-runtime
AARCH64_CLANG = $(CLANG) --target=$(AARCH64) -fuse-ld=lld -Qunused-arguments \
  --gcc-install-dir=$(shell echo $(AARCH64_RUNTIME)/lib/gcc/aarch64*/16.*) -L$(AARCH64_RUNTIME)

.PHONY: test-clang test-aarch64

test-clang:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/clang CXX='$(CLANG_COMMAND)' CUDA=0 test

test-aarch64: $(if $(AARCH64_CXX),,$(AARCH64_RUNTIME)/libgomp.so)
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/aarch64 \
	  $(if $(AARCH64_CXX),CXX='$(AARCH64_CXX)',CXX='$(AARCH64_CLANG)' CXXFLAGS='-O3 -fopenmp=libgomp') \
	  PKG_CONFIG=$(AARCH64)-pkg-config CUDA=0 $(CODECS:%=%=0) $(BUILD)/aarch64/kernel-tests
	qemu-aarch64 $(BUILD)/aarch64/kernel-tests

$(AARCH64_RUNTIME)/libgomp.so:
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
	  --prefix $(@D) libgcc-devel_linux-aarch64=16 libstdcxx-devel_linux-aarch64=16
	ln -s /usr/lib/$(AARCH64)/libgomp.so.1 $@

# The tests of the arithmetic, up to the whole network against PyTorch, without training, evaluation
# and the reports. They start no other program, so they can run under an emulator.
KERNEL_TEST_SOURCES := tests/main.cc tests/support.cc $(wildcard tests/kernels/*.cc) \
  $(wildcard tests/engine/op*.cc) tests/patchcraft/network_test.cc \
  $(filter-out patchcraft/%,$(LIBRARY_SOURCES)) $(call sources,patchcraft/models) \
  $(addprefix patchcraft/detection/,content_region.cc preprocessing.cc)

$(BUILD)/kernel-tests: $(call objects,$(KERNEL_TEST_SOURCES)) $(CUDA_OBJECTS)
