# make fuzz, and make fuzz-csv and so on for one target. docs/verification.md describes them.
#
# clang compiles only the parsers, with the fuzzer's counters and the sanitizers. They are linked
# ahead of the ordinary library, so they replace its objects.

FUZZ_SECONDS ?= 600
FUZZ := $(BUILD)/fuzz
FUZZ_TARGETS := pickle safetensors csv scores image_header metadata

FUZZ.pickle := engine/tensor engine/memory_pool patchcraft/models/model_import \
  $(addprefix engine/weights/,pickle state_dict_search stored_type torch_checkpoint weight_file)
FUZZ.safetensors := layers/module $(addprefix patchcraft/models/,model model_import registry) \
  $(addprefix engine/weights/,safetensors state_dict_search stored_json stored_type) \
  $(addprefix patchcraft/training/,checkpoint recipes/recipe recipes/registry schedule)
FUZZ.csv := $(addprefix base/,csv error_message files text) data/image/signatures \
  $(addprefix data/dataset/,dataset image_list label_names labels path_index path_list split_record version1)
FUZZ.scores := $(FUZZ.csv) $(addprefix patchcraft/evaluation/,score_columns score_files test_sets)
FUZZ.image_header := $(addprefix data/image/,containers file_header signatures) \
  $(addprefix data/image/codecs/,bmp codecs gif jpeg png png_rows)
FUZZ.metadata := data/image/containers \
  $(addprefix data/image/metadata/,c2pa declared_source generation_parameters metadata xmp)

FUZZ_SANITIZERS := address,undefined
FUZZ_COMPILE = $(CLANG_COMMAND) $(filter-out -fopenmp,$(SOURCE_FLAGS)) -O1 -gline-tables-only \
  -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,$(FUZZ_SANITIZERS) -fno-sanitize-recover=all
fuzz_objects = $(patsubst %,$(FUZZ)/objects/%.o,tests/fuzz/$(1)_fuzz $(FUZZ.$(1)))

.PHONY: fuzz $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%)

# An input fails if it crashes, leaks, takes 10 s or asks for 512 MB at once. It is then saved.
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: $(FUZZ)/fuzz_% $(FUZZ)/corpus/%
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=512 -max_len=8192 \
	  -print_final_stats=1 -dict=tests/fuzz/words.dict -artifact_prefix=$(FUZZ)/$*- \
	  $(FUZZ)/corpus/$* $(wildcard tests/fuzz/seeds/$*)

# A corpus grows from run to run.
$(addprefix $(FUZZ)/corpus/,safetensors csv scores):
	mkdir -p $@

$(FUZZ)/corpus/image_header:
	mkdir -p $@ && cp tests/fixtures/images/* $@

$(FUZZ)/corpus/metadata:
	mkdir -p $@ && cp tests/fixtures/metadata/* $@

$(FUZZ)/corpus/pickle:
	mkdir -p $@ && cp tests/fixtures/checkpoints/* $@
	for file in $@/*.pth; do unzip -p $$file '*/data.pkl' > $$file.pkl; done

$(foreach target,$(FUZZ_TARGETS),$(eval $(FUZZ)/fuzz_$(target): $(call fuzz_objects,$(target))))
$(FUZZ_TARGETS:%=$(FUZZ)/fuzz_%): $(BUILD)/libpatchcraft.a
	@echo "link    $@"
	@$(CLANG_COMMAND) -static-libstdc++ -fsanitize=fuzzer,$(FUZZ_SANITIZERS) $(filter %.o,$^) $(filter %.a,$^) \
	  $(LIBRARIES) -l:libgomp.so.1 -o $@

$(FUZZ)/objects/%.o: %.cc $(FUZZ)/compile-command
	@echo "compile $< for fuzzing"
	@mkdir -p $(@D)
	@$(FUZZ_COMPILE) -MD -MP -c $< -o $@

$(FUZZ)/compile-command: always
	@$(call record,$(FUZZ_COMPILE))

-include $(patsubst %.o,%.d,$(foreach target,$(FUZZ_TARGETS),$(call fuzz_objects,$(target))))
