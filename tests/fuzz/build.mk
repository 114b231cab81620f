# One libFuzzer program for each file here, bar the support. "make sanitize" builds them.
FUZZ_OBJECTS := $(call objects_in,tests/fuzz)
FUZZERS := $(filter-out %/support,$(FUZZ_OBJECTS:.o=))

.PHONY: fuzzers
fuzzers: $(FUZZERS)

$(BUILD)/tests/fuzz/procfs: LDFLAGS += -Wl,--wrap=open,--wrap=fopen
$(BUILD)/tests/fuzz/stack_readers: LDFLAGS += -Wl,--wrap=memory_read

$(FUZZERS): %: %.o $(BUILD)/tests/fuzz/support.o $(BUILD)/internal.a
	$(call announce,LINK)
	$(Q)$(LINK) -fsanitize=fuzzer -fuse-ld=lld $^ $(LIBRARIES) -o $@

-include $(FUZZ_OBJECTS:.o=.d)
