# Installing, and Debian packages. docs/library.md says what goes where.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
MAINTAINER ?= The patchcraft authors

# test-install builds its programs with the distribution's compiler: GCC 12 on Debian 12.
CONSUMER_CXX ?= /usr/bin/g++

# These are installed with what they include: the detector, its thread count, and the engine.
PUBLIC_HEADERS := patchcraft/patchcraft.h patchcraft/detection/detector.h kernels/threads.h \
  $(wildcard patchcraft/models/paper/*.h) data/dataset/dataset.h base/files.h base/text.h \
  layers/layers.h layers/sequential.h layers/gradients.h layers/residual.h layers/summary.h \
  layers/verification.h engine/gradient_check.h $(addprefix engine/optimizers/,adam.h muon.h sgd.h)

.PHONY: install uninstall deb test-install

# What a program needs besides libpatchcraft.a, if it links that and not the shared library.
STATIC_LIBRARIES = $(filter -L%,$(LDFLAGS)) $(LIBRARIES) $(if $(IS_CLANG),-fopenmp,-lgomp) -pthread \
  $(SANITIZE:%=-fsanitize=%)
INSTALLED_FILES := $(addprefix $(BUILD)/,patchcraft libpatchcraft.a libpatchcraft.so)

# The scripts take their settings from the environment, where a path may hold spaces and quotes.
export PREFIX LIBDIR DESTDIR MAINTAINER
BUILD_FACTS = VERSION=$(VERSION) SONAME=$(SONAME) LIBRARIES='$(strip $(STATIC_LIBRARIES))' \
  HEADERS='$(sort $(filter %.h,$(shell $(CXX) -std=c++23 -I. -MM -x c++ $(PUBLIC_HEADERS))))'

install: $(INSTALLED_FILES)
	@$(BUILD_FACTS) tools/packaging/install.sh install $(BUILD)

uninstall:
	@tools/packaging/install.sh uninstall

deb: $(INSTALLED_FILES)
	@$(BUILD_FACTS) tools/packaging/deb.sh $(BUILD)

test-install: $(INSTALLED_FILES) $(BUILD)/examples/resnet_digits
	@MAKE='$(MAKE)' CXX='$(CXX)' CONSUMER_CXX='$(CONSUMER_CXX)' tests/packaging/install_test.sh $(BUILD)
