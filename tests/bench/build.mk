# The programs that scripts/bench runs.
.PHONY: bench-programs
bench-programs: $(BUILD)/bench/ring_replay

$(BUILD)/bench/ring_replay: LDFLAGS += -Wl,--wrap=event_set_connect

$(BUILD)/bench/%: $(BUILD)/tests/bench/%.o $(BUILD)/internal.a
	$(call announce,LINK)
	$(Q)$(LINK) $^ $(LIBRARIES) -o $@

BENCH_OBJECTS := $(call objects_in,tests/bench)
.SECONDARY: $(BENCH_OBJECTS)
-include $(BENCH_OBJECTS:.o=.d)
