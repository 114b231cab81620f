/*
 * The file of Mono's log profiler: a header, then buffers of events, each from one thread. An event
 * is a type byte, the time since the one before, and fields. It has no length, so a reader must
 * know every type. Pointers are differences from the buffer's base, and methods from the last one.
 */
#pragma once

#include <stdint.h>

#define MLPD_MAGIC 0x4d505a01
#define MLPD_BUFFER_MAGIC 0x4d504c01
#define MLPD_OLDEST_VERSION 13
#define MLPD_NEWEST_VERSION 17
/* The last in which a sample says what was counted. */
#define MLPD_TYPED_VERSION 13

/* The profiler arguments of the files that we write, and the root of their cut stacks. */
#define MLPD_OUR_ARGUMENTS "mixprof"
#define MLPD_TRUNCATED "[truncated]"

struct mlpd_buffer_header {
	uint32_t magic;
	uint32_t size; /* of the events that follow */
	uint64_t time;
	uint64_t pointer_base;
	uint64_t object_base;
	uint64_t thread;
	uint64_t method_base;
};

enum mlpd_event {
	MLPD_METADATA_NAME = 0x02,
	MLPD_SAMPLE = 0x07,
	MLPD_GC = 0x11,
	MLPD_NATIVE_SYMBOL = 0x17,
	MLPD_HELPER_CODE = 0x18,
	MLPD_HEAP_SIZE = 0x21,
	MLPD_METADATA_LOAD = 0x22,
	MLPD_COUNTER_NAMES = 0x37,
	MLPD_METADATA_UNLOAD = 0x42,
	MLPD_METHOD = 0x43,
	MLPD_COUNTER_VALUES = 0x47,
};

enum mlpd_metadata {
	MLPD_CLASS = 1,
	MLPD_IMAGE,
	MLPD_ASSEMBLY,
	MLPD_DOMAIN,
	MLPD_THREAD,
	MLPD_CONTEXT,
	MLPD_VTABLE,
};

enum mlpd_gc_step {
	MLPD_GC_START = 0,
	MLPD_GC_END = 5,
	MLPD_GC_WORLD_RUNS = 9,
	MLPD_GC_WORLD_STOPS = 10,
};

enum mlpd_sample_type {
	MLPD_UNKNOWN_TYPE,
	MLPD_CYCLES,
	MLPD_INSTRUCTIONS,
	MLPD_CACHE_MISSES,
	MLPD_CACHE_REFERENCES,
	MLPD_BRANCHES,
	MLPD_BRANCH_MISSES,
};
