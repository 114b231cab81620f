# hardware_test.c answers in the kernel's place.
$(BUILD)/unit-tests: LDFLAGS += -Wl,--wrap=kernel_open_event,--wrap=kernel_highest_rate \
	-Wl,--wrap=kernel_pmu_folder
