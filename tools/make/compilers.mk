# Selects and checks the C++ compiler, and the host compiler for nvcc.

# A distribution may install GCC 16 as g++-16, beside an older default.
ifeq ($(origin CXX),default)
CXX := $(if $(shell command -v g++-16),g++-16,g++)
endif

# The major versions of the standard library and of clang. An undefined macro expands to its name.
CXX_VERSIONS := $(shell echo _GLIBCXX_RELEASE __clang_major__ | \
  $(CXX) -E -P -include version -x c++ - 2>/dev/null | tail -1)
LIBSTDCXX_VERSION := $(filter-out _%,$(word 1,$(CXX_VERSIONS)))
IS_CLANG := $(filter-out _%,$(word 2,$(CXX_VERSIONS)))

GCC_DIRECTORY = $(dir $(realpath $(shell $(CXX) -print-libgcc-file-name)))

require_cxx = $(if $(shell [ 0$(LIBSTDCXX_VERSION) -ge 16 ] && echo 1),, \
  $(error patchcraft needs GCC 16 or later, and CXX=$(CXX) \
    $(if $(LIBSTDCXX_VERSION),has the standard library of GCC $(LIBSTDCXX_VERSION),is not a working GCC). \
    docs/building.md says where to get it))

# nvcc accepts neither C++23 nor the newest GCC, so the .cu files have their own host compiler.
NVCC ?= nvcc
NVCC_LANGUAGE := -std=c++20 --extended-lambda
CUDA_HOST_CANDIDATES := $(or $(NVCC_CCBIN),$(lastword $(filter-out -%,$(CXX))) g++-15 g++-14 g++-13 g++-12 /usr/bin/g++)

# $(call probe_nvcc,HOST_COMPILER) is a shell command that succeeds if nvcc accepts that compiler.
probe_nvcc = $(NVCC) $(NVCC_LANGUAGE) -ccbin $(1) -E -include cublas_v2.h -x cu /dev/null 2>&1 >/dev/null
find_cuda_host = $(shell for host in $(CUDA_HOST_CANDIDATES); do \
  command -v $$host >/dev/null && ($(call probe_nvcc,$$host)) >/dev/null && echo $$host && break; done)

# For "make setup": a host compiler, if there is an nvcc and it accepts none that is installed.
CUDA_HOST_PACKAGE = $(if $(filter-out 0,$(or $(CUDA),1)),$(if $(shell command -v $(lastword $(NVCC))),$(if $(find_cuda_host),,g++-12)))
