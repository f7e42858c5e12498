# make test-races: the threaded code under ThreadSanitizer. docs/verification.md describes it.
#
# The sanitizer cannot see into GCC's OpenMP. With clang's, Archer tells it of each fork and join.

.PHONY: test-races run-race-tests

test-races:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/races CXX='$(CLANG_COMMAND)' CXXFLAGS=-O1 SANITIZE=thread \
	  CUDA=0 run-race-tests

run-race-tests: $(addprefix $(BUILD)/,patchcraft race-tests race-canary)
	tests/races/run.sh $(BUILD) "$$($(CXX) -print-resource-dir)/../../libarcher.so"

$(BUILD)/race-tests: $(BUILD)/libpatchcraft.a $(call objects,tests/main.cc tests/support.cc \
  tests/base/concurrency_test.cc tests/patchcraft/library_test.cc)
$(BUILD)/race-canary: $(call objects,tests/races/canary.cc) $(BUILD)/libpatchcraft.a
