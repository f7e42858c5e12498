# make          build build/patchcraft and the libraries
# make setup    install the distribution packages that are missing
# make test     build and run the tests
# make run      score IMAGES, with MODEL or the built-in model
# make demo     make a small data set, train on it, and score it
# make install  copy the program and the library to PREFIX; make uninstall removes them
# make deb      pack them for Debian
# make clean
#
# make test-cuda-host   run the CUDA back end's tests without a GPU, on an emulator
# make gpu-bundle       pack what a GPU host needs to test and time it
# make test-install     test the installation and the packages, in a temporary directory
# make test-clang       build with clang, and run the tests
# make test-aarch64     build the kernels' tests for 64-bit Arm, and run them under qemu
# make test-races       run the threaded code under ThreadSanitizer
# make fuzz             fuzz each parser for ten minutes
#
# docs/building.md lists the variables.

VERSION := 0.1.0
SONAME := libpatchcraft.so.0
BUILD := build
IMAGES ?= /usr/share/palapeli/collection

PACKAGES := binutils libc6-dev libgomp1 pkg-config libeigen3-dev libhwy-dev libcli11-dev nlohmann-json3-dev \
  libzip-dev libxxhash-dev doctest-dev libjpeg-dev libpng-dev libdeflate-dev libutf8proc-dev libexpat1-dev \
  libwebp-dev libheif-dev libavif-dev libtiff-dev libgif-dev libstb-dev palapeli-data
ifeq ($(MPI),1)
PACKAGES += libopenmpi-dev openmpi-bin
endif

# Installed where the distribution has them. Since Debian 13, libheif's HEVC decoder is a plugin.
OPTIONAL_PACKAGES := libheif-plugin-libde265

# "make setup GOAL" also installs what only that goal needs.
deb.packages := dpkg-dev
test-install.packages := dpkg-dev g++
test-clang.packages := clang-22 libomp-22-dev
test-races.packages := clang-22 libclang-rt-22-dev libomp-22-dev
fuzz.packages := clang-22 libclang-rt-22-dev unzip
test-aarch64.packages := clang-22 lld-22 libomp-22-dev qemu-user $(addsuffix :arm64,pkgconf \
  libc6-dev libhwy-dev libzip-dev libxxhash-dev libjpeg-dev libpng-dev libdeflate-dev libutf8proc-dev libexpat1-dev libgomp1)

include tools/make/compilers.mk

ifneq ($(filter setup clean,$(MAKECMDGOALS)),)
# These two change what the other goals find. So they run alone, and a new make does the rest.

FIRST_GOALS := $(filter setup clean,$(MAKECMDGOALS))
OTHER_GOALS := $(filter-out setup clean,$(MAKECMDGOALS))
.PHONY: $(MAKECMDGOALS) other-goals

setup:
	@tools/install_packages.sh $(PACKAGES) $(foreach goal,$(OTHER_GOALS),$($(goal).packages)) \
	  $(CUDA_HOST_PACKAGE) --if-available $(OPTIONAL_PACKAGES)

clean:
	rm -rf $(BUILD)

$(OTHER_GOALS): other-goals
	@:

other-goals: $(FIRST_GOALS)
	@$(MAKE) --no-print-directory $(OTHER_GOALS)

else ifeq ($(MAKECMDGOALS),uninstall)
# It works without a compiler or any of the libraries.
include tools/packaging/install.mk

else

# One job per core, unless the caller passed -j.
ifeq ($(filter -j%,$(shell echo "$$MAKEFLAGS") $(MAKEFLAGS)),)
MAKEFLAGS += -j$(shell getconf _NPROCESSORS_ONLN)
endif

$(require_cxx)

# ---- Libraries

PKG_CONFIG ?= pkg-config
REQUIRED := eigen3 libhwy CLI11 nlohmann_json libzip libxxhash libjpeg libpng libdeflate libutf8proc expat
MISSING := $(strip $(foreach name,$(REQUIRED),$(shell $(PKG_CONFIG) --exists $(name) || echo $(name))))
ifneq ($(MISSING),)
$(error Missing libraries: $(MISSING). Run "make setup")
endif

# 1 if the compiler finds the header. Pass WEBP=0 and so on to leave a format out.
has_header = $(shell $(CXX) $(CPPFLAGS) -E -include $(1) -x c++ /dev/null >/dev/null 2>&1 && echo 1 || echo 0)
WEBP := $(call has_header,webp/demux.h)
HEIF := $(call has_header,libheif/heif.h)
AVIF := $(call has_header,avif/avif.h)
TIFF := $(call has_header,tiffio.h)
GIF := $(call has_header,gif_lib.h)
BMP := $(call has_header,stb/stb_image.h)

CODECS := WEBP HEIF AVIF TIFF GIF BMP
WEBP.source := webp.cc
WEBP.libraries := -lwebpdemux -lwebp
HEIF.source := heif.cc
HEIF.libraries := -lheif
AVIF.source := avif.cc
AVIF.libraries := -lavif
TIFF.source := tiff.cc
TIFF.libraries := -ltiff
GIF.source := gif.cc
GIF.libraries := -lgif
BMP.source := bmp.cc
BMP.libraries := -lstb

ENABLED_CODECS := $(foreach codec,$(CODECS),$(if $(filter 1,$($(codec))),$(codec)))
DISABLED_CODECS := $(filter-out $(ENABLED_CODECS),$(CODECS))

include kernels/cuda/cuda.mk

# ---- MPI

WITH_MPI := $(filter 1,$(MPI))
MPI_PACKAGE := $(firstword $(foreach name,mpi-c ompi-c mpich,$(shell $(PKG_CONFIG) --exists $(name) && echo $(name))))
mpi_config = $(if $(MPI_PACKAGE),$(shell $(PKG_CONFIG) $(1) $(MPI_PACKAGE)))
MPI_FLAGS := $(patsubst -I%,-isystem %,$(call mpi_config,--cflags)) -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX
MPI_LIBRARIES := $(call mpi_config,--libs)
ifeq ($(WITH_MPI):$(MPI_LIBRARIES),1:)
$(error MPI=1 needs Open MPI or MPICH. Run "make setup MPI=1", or set PKG_CONFIG_PATH)
endif

# ---- Flags

# No -march, because the kernels choose their instruction set at run time, and no -ffast-math.
CXXFLAGS ?= -O3
# Debian's doctest includes the deprecated <ciso646> under clang.
WARNINGS := -Wall -Wextra $(if $(IS_CLANG),-Wno-cpp) $(if $(filter 1,$(WERROR)),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -g1)
SOURCE_FLAGS := -std=c++23 -fopenmp -I. $(CPPFLAGS) \
  $(patsubst -I%,-isystem %,$(filter-out -DUTF8PROC_EXPORTS,$(shell $(PKG_CONFIG) --cflags $(REQUIRED)))) \
  -DEIGEN_DONT_PARALLELIZE -DPATCHCRAFT_VERSION='"$(VERSION)"'
FORMAT_FLAGS := $(ENABLED_CODECS:%=-DPATCHCRAFT_HAS_%=1) $(DISABLED_CODECS:%=-DPATCHCRAFT_HAS_%=0)
# The objects also go into the shared library. The second flag keeps their functions inlinable.
COMPILE := $(CXX) $(SOURCE_FLAGS) $(WARNINGS) $(SANITIZERS) $(CXXFLAGS) -fPIC -fno-semantic-interposition
# The C++ standard library is linked statically, so that the result runs without this compiler's
# runtime. The version script keeps it apart from the system's copy, which libheif loads.
STATIC_RUNTIME := $(if $(SANITIZE),,-static-libstdc++ \
  -Wl,--as-needed,--version-script=tools/packaging/exported_symbols.map)
LINK := $(CXX) -fopenmp $(SANITIZERS) $(CXXFLAGS) $(STATIC_RUNTIME) $(LDFLAGS)
LIBRARIES := $(shell $(PKG_CONFIG) --libs $(REQUIRED)) $(foreach codec,$(ENABLED_CODECS),$($(codec).libraries))
ifeq ($(STATIC_CODECS),1)
LIBRARIES := $(shell $(PKG_CONFIG) --libs $(filter-out libjpeg libpng,$(REQUIRED))) -Wl,-Bstatic \
  $(foreach codec,$(ENABLED_CODECS),$($(codec).libraries)) -ljpeg -lpng -lz -Wl,-Bdynamic
endif
LIBRARIES += $(if $(WITH_CUDA),$(CUDA_LIBRARIES)) $(if $(WITH_MPI),$(MPI_LIBRARIES))
# libgcc's arithmetic routines are static too, since std::format needs newer ones than Debian 12 has.
# The unwinder stays shared, so that exceptions cross into a user's program.
LIBRARIES += -lgcc
EMULATOR_FLAGS := -isystem tests/cuda/emulator -fno-strict-aliasing -Wno-unknown-pragmas

# ---- Files

sources = $(sort $(shell find $(1) -name '*.cc'))
# CI sets REUSED to patterns of sources whose objects come from the finished build in build/.
objects = $(foreach source,$(1),$(if $(filter $(REUSED),$(source)),build,$(BUILD))/objects/$(source:.cc=.o))
LIBRARY_SOURCES := $(filter-out $(foreach codec,$(DISABLED_CODECS),data/image/codecs/$($(codec).source)) \
  $(if $(WITH_CUDA),$(wildcard kernels/cuda/*.cc)) engine/distributed/$(if $(WITH_MPI),stubs,mpi).cc, \
  $(call sources,base data kernels engine layers patchcraft tools/make))
PROGRAM_SOURCES := $(wildcard tools/cli/*.cc)
EXAMPLE_SOURCES := $(wildcard tools/examples/*.cc tools/benchmarks/*.cc)
EXAMPLES := $(patsubst tools/%.cc,$(BUILD)/%,$(EXAMPLE_SOURCES))
TEST_SOURCES := $(filter-out tests/cuda/% tests/fuzz/% tests/packaging/% tests/races/%, \
  $(call sources,tests))
SOURCES := $(LIBRARY_SOURCES) $(PROGRAM_SOURCES) $(EXAMPLE_SOURCES) $(call sources,tests)

# Of the three forms of kernels/cuda/, the library holds the real one or disabled.cc. The third, on the
# emulator, is linked ahead of the library and takes their place. No other object differs.
CUDA_SOURCES := $(wildcard kernels/cuda/*.cu)
CUDA_OBJECTS := $(if $(WITH_CUDA),$(CUDA_SOURCES:%.cu=$(BUILD)/objects/%.o))
EMULATOR_KERNELS := $(CUDA_SOURCES:%.cu=$(BUILD)/emulator/objects/%.o)
EMULATOR_OBJECTS := $(EMULATOR_KERNELS) $(call objects,$(call sources,tests/cuda/emulator))
CUDA_TEST_OBJECTS := $(call objects,tests/main.cc tests/support.cc tests/engine/op_table.cc \
  tests/cuda/fused_case.cc tests/cuda/gpu_test.cc)
PROGRAMS := $(EXAMPLES) \
  $(addprefix $(BUILD)/,patchcraft tests kernel-tests race-tests race-canary cuda-tests \
  emulator/patchcraft emulator/cuda-tests)

# ---- Goals

.PHONY: all test test-cuda-host test-emulator gpu-bundle run demo source-flags always
.DELETE_ON_ERROR:

all: $(BUILD)/patchcraft $(BUILD)/libpatchcraft.so

test: $(BUILD)/patchcraft $(BUILD)/tests $(EXAMPLES) $(if $(WITH_CUDA),$(BUILD)/cuda-tests)
	$(if $(and $(WITH_CUDA),$(GPU)),$(BUILD)/cuda-tests,@echo "Skipped: the tests on a GPU (see docs/cuda.md)")
	$(if $(WITH_MPI),,@echo "Skipped: the tests on several ranks (see docs/mpi.md)")
	$(BUILD)/tests

# In the directory and with the flags of CI's sanitized build, whose objects it shares.
test-cuda-host:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/sanitized CXXFLAGS=-O1 SANITIZE=address,undefined \
	  CUDA=0 test-emulator

test-emulator: $(BUILD)/emulator/cuda-tests $(BUILD)/emulator/patchcraft
	$<

# HEIF, AVIF and TIFF are left out: Debian has no static form of all that they need.
gpu-bundle:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/portable CUDA=1 STATIC_CODECS=1 HEIF=0 AVIF=0 TIFF=0 \
	  LDFLAGS='-s -Wl,--gc-sections,--disable-new-dtags,-rpath,\$$$$ORIGIN/lib' \
	  $(addprefix $(BUILD)/portable/,patchcraft cuda-tests examples/demo_data)
	tools/benchmarks/gpu_bundle/pack.sh $(BUILD)/portable $(BUILD)/gpu-bundle

# IMAGES is one path if that exists. Otherwise the shell expands it, as several paths or a pattern.
run: export IMAGES := $(patsubst ~/%,$(HOME)/%,$(IMAGES))
run: $(BUILD)/patchcraft
	@if [ -e "$$IMAGES" ]; then set -- "$$IMAGES"; else set -- $$IMAGES; fi; \
	  $(BUILD)/patchcraft detect $(if $(MODEL),--model "$(patsubst ~/%,$(HOME)/%,$(MODEL))") -- "$$@"

demo: $(BUILD)/patchcraft $(BUILD)/examples/demo_data
	$(BUILD)/examples/demo_data $(BUILD)/demo/data
	$(BUILD)/patchcraft train --data $(BUILD)/demo/data --out $(BUILD)/demo/run --force \
	  --recipe paper --mosaic 128 --batch 16 --steps 200 --validation-steps 25
	$(BUILD)/patchcraft detect $(BUILD)/demo/data/test --model $(BUILD)/demo/run/model.safetensors
	$(BUILD)/patchcraft eval --data $(BUILD)/demo/data --model $(BUILD)/demo/run/model.safetensors \
	  --distort none,jpeg:85,resize:0.5 --report $(BUILD)/demo/evaluation.html
	@echo "The training curves are in $(BUILD)/demo/run/report.html"
	@echo "The evaluation is in $(BUILD)/demo/evaluation.html"

include tools/packaging/install.mk
include tests/portability.mk
include tests/fuzz/fuzz.mk
include tests/races/races.mk

# For clang-tidy and editors. The last two give clang GCC's standard library and its omp.h.
source-flags:
	@printf '%s\n' $(SOURCE_FLAGS) $(FORMAT_FLAGS) $(EMULATOR_FLAGS) $(MPI_FLAGS) \
	  --gcc-install-dir=$(GCC_DIRECTORY) -idirafter $(GCC_DIRECTORY)/include

$(BUILD)/patchcraft: $(call objects,$(PROGRAM_SOURCES)) $(BUILD)/libpatchcraft.a
$(BUILD)/tests: $(call objects,$(TEST_SOURCES)) $(BUILD)/libpatchcraft.a
$(EXAMPLES): $(BUILD)/%: $(BUILD)/objects/tools/%.o $(BUILD)/libpatchcraft.a
$(BUILD)/cuda-tests: $(CUDA_TEST_OBJECTS) $(BUILD)/libpatchcraft.a
$(BUILD)/emulator/patchcraft: $(call objects,$(PROGRAM_SOURCES))
$(BUILD)/emulator/cuda-tests: $(CUDA_TEST_OBJECTS) $(call objects,tests/cuda/emulator_test.cc)
$(BUILD)/emulator/patchcraft $(BUILD)/emulator/cuda-tests: $(EMULATOR_OBJECTS) $(BUILD)/libpatchcraft.a
$(PROGRAMS): $(BUILD)/link-command
	@echo "link    $@"
	@mkdir -p $(@D)
	@$(LINK) $(filter %.o,$^) $(filter %.a,$^) $(LIBRARIES) -o $@

$(BUILD)/libpatchcraft.so: $(BUILD)/libpatchcraft.a
	@echo "link    $@"
	@$(LINK) -shared -Wl,-soname,$(SONAME) \
	  -Wl,--whole-archive $< -Wl,--no-whole-archive $(LIBRARIES) -o $@

$(BUILD)/libpatchcraft.a: $(call objects,$(LIBRARY_SOURCES)) $(CUDA_OBJECTS) $(BUILD)/link-command
	@rm -f $@
	@$(AR) rcs $@ $(filter %.o,$^)

# GCC takes the variant of the precompiled header that matches a source file's optimization level.
PRECOMPILED := $(BUILD)/objects/precompiled.h
PRECOMPILED_VARIANTS := $(if $(IS_CLANG),,$(PRECOMPILED).gch/default $(PRECOMPILED).gch/O0)
PRECOMPILED_FLAGS := $(if $(IS_CLANG),,-include $(PRECOMPILED))

$(PRECOMPILED): tools/make/precompiled.h
	@mkdir -p $@.gch
	@cp $< $@

$(PRECOMPILED_VARIANTS): $(PRECOMPILED) $(BUILD)/compile-command
	@$(COMPILE) $(if $(filter %/O0,$@),-O0) -x c++-header $< -o $@

$(BUILD)/objects/tools/make/precompiled.o: PRECOMPILED_FLAGS :=

# The tests and the command line need no speed, and compile in half the time without it.
# -MMD would miss the kernels, which are included by way of a Highway header.
$(BUILD)/objects/%.o: %.cc $(BUILD)/compile-command $(PRECOMPILED_VARIANTS)
	@echo "compile $<"
	@mkdir -p $(@D)
	@$(COMPILE) $(if $(filter tests/% tools/cli/comm%,$<),-O0) $(FILE_FLAGS) \
	  $(PRECOMPILED_FLAGS) -MD -MP -c $< -o $@

$(BUILD)/objects/%.o: %.cu $(BUILD)/cuda-command
	@echo "compile $<"
	@mkdir -p $(@D)
	@$(CUDA_COMPILE) -MD -MP -c $< -o $@

$(BUILD)/emulator/objects/%.o: %.cu $(BUILD)/compile-command
	@echo "compile $< for the emulator"
	@mkdir -p $(@D)
	@$(COMPILE) $(EMULATOR_FLAGS) -MD -MP -x c++ -c $< -o $@

# Only the files that ask for the formats are rebuilt when those change.
FORMAT_OBJECTS := $(call objects,$(shell grep -l PATCHCRAFT_HAS_ $(SOURCES)))
$(FORMAT_OBJECTS): FILE_FLAGS := $(FORMAT_FLAGS)
$(FORMAT_OBJECTS): $(BUILD)/format-command

$(BUILD)/objects/tests/cuda/emulator_test.o: FILE_FLAGS := $(EMULATOR_FLAGS)
$(BUILD)/objects/tests/cuda/emulator/%.o: FILE_FLAGS := $(EMULATOR_FLAGS) -O1
$(BUILD)/objects/tests/cuda/emulator/matrices.o: FILE_FLAGS := $(EMULATOR_FLAGS) -O3 -fno-sanitize=all

$(BUILD)/objects/engine/distributed/mpi.o: FILE_FLAGS := $(MPI_FLAGS)
$(BUILD)/objects/engine/distributed/mpi.o: $(BUILD)/mpi-command

$(BUILD)/objects/patchcraft/models/built_in_model.o: patchcraft/built_in_model.safetensors

# To give the bytes of Pillow and SciPy, no multiplication may be fused with an addition.
$(BUILD)/objects/data/image/distortions.o: private COMPILE += -ffp-contract=off

# Each of these files is rewritten only when its text changes, and then what depends on it is rebuilt.
record = mkdir -p $(@D); printf '%s\n' $(1) | cmp -s - $@ || printf '%s\n' $(1) > $@

$(BUILD)/compile-command: always
	@echo "Image formats: JPEG PNG $(strip $(ENABLED_CODECS))$(if $(DISABLED_CODECS),; without $(DISABLED_CODECS))" >&2
	@echo "Devices: cpu$(if $(WITH_CUDA), cuda ($(CUDA_ARCHS)))$(if $(WITH_MPI),; with MPI)" >&2
	$(if $(CUDA_NOTE),@printf '%s\n' '$(subst ','\'',$(CUDA_NOTE))' >&2)
	@$(call record,$(COMPILE))

$(BUILD)/format-command: always
	@$(call record,$(FORMAT_FLAGS))

$(BUILD)/mpi-command: always
	@$(call record,$(MPI_FLAGS))

$(BUILD)/cuda-command: always
	@$(call record,$(CUDA_COMPILE))

$(BUILD)/link-command: always
	@$(call record,$(LINK) $(LIBRARIES) $(SOURCES) $(CUDA_OBJECTS))

-include $(patsubst %.o,%.d,$(call objects,$(SOURCES)) $(CUDA_OBJECTS) $(EMULATOR_KERNELS))

endif
