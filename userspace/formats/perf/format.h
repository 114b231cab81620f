/* The layout of perf.data beyond what the kernel's header gives. All of it is little-endian. */
#pragma once

#include <linux/perf_event.h>

#include "common/macros.h"

#define PERF_MAGIC "PERFILE2"
#define PERF_MAGIC_SIZE 8
#define PERF_PIPE_HEADER_SIZE 16 /* the magic and the size */
#define PERF_KERNEL_PATH "[kernel.kallsyms]"

struct perf_section {
	uint64_t offset;
	uint64_t size;
};

/* A table with a section for each bit set in `features` follows the data. */
struct perf_file_header {
	char magic[PERF_MAGIC_SIZE];
	uint64_t size;
	uint64_t attr_size; /* of an attr and the section of its ids */
	struct perf_section attrs;
	struct perf_section data;
	struct perf_section event_types;
	uint64_t features[4];
};

/* Records that tools write. Unlike the kernel's they have no sample id. */
enum perf_tool_record {
	PERF_TOOL_FIRST = 64,
	PERF_TOOL_ATTR = 64,
	PERF_TOOL_EVENT_TYPE = 65,
	PERF_TOOL_TRACING_DATA = 66,
	PERF_TOOL_BUILD_ID = 67,
	PERF_TOOL_FINISHED_ROUND = 68,
	PERF_TOOL_ID_INDEX = 69,
	PERF_TOOL_AUXTRACE = 71,
	PERF_TOOL_EVENT_UPDATE = 78,
	PERF_TOOL_FEATURE = 80,
	PERF_TOOL_COMPRESSED = 81,
	PERF_TOOL_COMPRESSED2 = 83,
};

#define PERF_UPDATE_NAME 2

enum perf_feature {
	PERF_FEATURE_TRACING_DATA = 1,
	PERF_FEATURE_BUILD_ID = 2,
	PERF_FEATURE_HOSTNAME = 3,
	PERF_FEATURE_OSRELEASE = 4,
	PERF_FEATURE_VERSION = 5,
	PERF_FEATURE_ARCH = 6,
	PERF_FEATURE_NRCPUS = 7,
	PERF_FEATURE_CMDLINE = 11,
	PERF_FEATURE_EVENT_DESC = 12,
	PERF_FEATURE_BRANCH_STACK = 15,
	PERF_FEATURE_GROUP_DESC = 17,
	PERF_FEATURE_DIR_FORMAT = 24,
	PERF_FEATURE_COMPRESSED = 27,
	PERF_FEATURE_CLOCK_DATA = 29,
};

/* In a build-id record: the byte after the id holds its size. */
#define PERF_MISC_BUILD_ID_SIZE (1 << 15)
