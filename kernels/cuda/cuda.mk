# Decides whether the build has the CUDA back end, and sets the flags for nvcc.
# Without CUDA=1 or CUDA=0, it is built if there is a supported GPU and a working nvcc.

GPU_CAPABILITY := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
  grep -E '^[0-9]+\.[0-9]' | sort -rn | head -1)
GPU := $(shell echo $(GPU_CAPABILITY) | awk '$$1 >= 7.5')
CUDA_HOST := $(if $(filter 1,$(CUDA))$(if $(CUDA),,$(GPU)),$(find_cuda_host))
WITH_CUDA := $(if $(CUDA_HOST),1)

NVCC_FAILURE = $(if $(shell command -v $(lastword $(NVCC))),$(NVCC) works with none of these host \
  compilers: $(CUDA_HOST_CANDIDATES). Run "make setup" or set NVCC_CCBIN. The last error: \
  $(shell $(call probe_nvcc,$(lastword $(CUDA_HOST_CANDIDATES))) | grep -im1 -e error -e fatal -e "not found" -e "no such"),$(NVCC) is not \
  in PATH. Install the CUDA toolkit (version 12 or later) or set NVCC)

ifeq ($(CUDA):$(WITH_CUDA),1:)
$(error CUDA=1, but $(NVCC_FAILURE))
else ifeq ($(CUDA)$(WITH_CUDA),)
CUDA_NOTE := $(if $(GPU_CAPABILITY),CUDA is left out although a GPU is present: $(if \
  $(GPU),$(NVCC_FAILURE),its compute capability $(GPU_CAPABILITY) is below 7.5))
endif

ifeq ($(WITH_CUDA),1)

# Code for 80 also runs on 86 and 89. The last architecture is also embedded as PTX, which the
# driver compiles at startup for newer GPUs.
CUDA_ARCH ?= $(filter $(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code)),75 80 90 100 120)
comma := ,
CUDA_ARCHS := $(patsubst sm_%,%,$(subst .,,$(subst $(comma), ,$(subst ;, ,$(CUDA_ARCH)))))
CUDA_CODE := $(if $(filter native,$(CUDA_ARCHS)),-arch=native, \
  $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
  -gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS)))
CUDA_COMPILE := $(NVCC) $(NVCC_LANGUAGE) -ccbin $(CUDA_HOST) -I. -O3 $(CUDA_CODE) \
  -Xfatbin -compress-all -Xcompiler -fPIC -Xptxas --warn-on-spills \
  $(if $(filter 1,$(WERROR)),-Werror all-warnings) $(NVCCFLAGS)
CUDA_DIRECTORY := $(abspath $(dir $(realpath $(shell command -v $(lastword $(NVCC)))))..)
CUDA_LIBRARIES := $(foreach directory,$(wildcard $(CUDA_DIRECTORY)/lib64 $(CUDA_DIRECTORY)/lib), \
  -L$(directory) -Wl,-rpath,$(directory)) -lcublas -lcudart_static -ldl -lrt

endif
