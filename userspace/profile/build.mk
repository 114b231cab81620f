# The report commands link only once there is a way to replay files.
ifeq ($(wildcard userspace/session/replay.c),)
CLI_OBJECTS := $(filter-out $(addprefix $(BUILD)/userspace/cli/,report% script.o diff.o),$(CLI_OBJECTS))
endif
