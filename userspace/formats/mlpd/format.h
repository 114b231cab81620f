/*
 * The file of Mono's log profiler: a header, then buffers of events, each from one thread. An event
 * is a type byte, the time since the one before, and fields. It has no length, so a reader must
 * know every type. Pointers are differences from the buffer's base, and methods from the last one.
 */
#pragma once

#include "common/buffer.h"
#include "common/clock.h"
#include "common/cursor.h"

#define MLPD_MAGIC 0x4d505a01
#define MLPD_BUFFER_MAGIC 0x4d504c01
#define MLPD_OLDEST_VERSION 13
#define MLPD_NEWEST_VERSION 17
/* The last in which a sample says what was counted. */
#define MLPD_TYPED_VERSION 13
/* The first with vtables and with the addresses of roots. */
#define MLPD_VTABLE_VERSION 15
#define MLPD_OBJECT_SHIFT 3 /* an object's address is stored without its lowest bits */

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

static inline uint64_t mlpd_read_object(const struct mlpd_buffer_header *header,
					struct cursor *fields)
{
	return (header->object_base + cursor_sleb128(fields)) << MLPD_OBJECT_SHIFT;
}

enum mlpd_event {
	MLPD_ALLOCATION = 0x00,
	MLPD_METADATA_NAME = 0x02,
	MLPD_THROW = 0x04,
	MLPD_MONITOR = 0x05,
	MLPD_HEAP_START = 0x06,
	MLPD_SAMPLE = 0x07,
	MLPD_ALLOCATION_WITH_STACK = 0x10,
	MLPD_GC = 0x11,
	MLPD_LEAVE = 0x13,
	MLPD_HEAP_END = 0x16,
	MLPD_NATIVE_SYMBOL = 0x17,
	MLPD_HELPER_CODE = 0x18,
	MLPD_HEAP_SIZE = 0x21,
	MLPD_METADATA_LOAD = 0x22,
	MLPD_ENTER = 0x23,
	MLPD_HEAP_OBJECT = 0x26,
	MLPD_LEAVE_BY_THROW = 0x33,
	MLPD_HEAP_ROOTS = 0x36,
	MLPD_COUNTER_NAMES = 0x37,
	MLPD_METADATA_UNLOAD = 0x42,
	MLPD_METHOD = 0x43,
	MLPD_HEAP_ROOT_RANGE = 0x46,
	MLPD_COUNTER_VALUES = 0x47,
	MLPD_HEAP_ROOT_RANGE_END = 0x56,
	MLPD_THROW_WITH_STACK = 0x84,
	MLPD_MONITOR_WITH_STACK = 0x85,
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

enum mlpd_monitor_step {
	MLPD_MONITOR_CONTENDED = 1,
	MLPD_MONITOR_ACQUIRED,
	MLPD_MONITOR_FAILED,
};

/* Mono's own number for the roots that are a class's static fields. */
#define MONO_ROOT_STATIC 3

/* The flags of a counter, as in Mono. The detail of a RUNTIME_COUNTER holds them, in 32 bits. */
#define MLPD_COUNTER_TYPE_MASK 0xf
#define MLPD_COUNTER_SECTION_MASK 0x00ffff00
#define MLPD_SECTION_WITH_NAME (1 << 15)

enum mlpd_counter_type {
	MLPD_COUNTER_INT,
	MLPD_COUNTER_UNSIGNED,
	MLPD_COUNTER_WORD,
	MLPD_COUNTER_LONG,
	MLPD_COUNTER_UNSIGNED_LONG,
	MLPD_COUNTER_DOUBLE,
	MLPD_COUNTER_STRING,
	MLPD_COUNTER_INTERVAL,
};

static inline void mlpd_write_header_string(struct buffer *out, const char *text)
{
	buffer_u32(out, strlen(text) + 1);
	buffer_string(out, text);
}

/* Inline, as the hook has it too. `wall_time` may be 0. */
static inline void mlpd_write_header(struct buffer *out, uint8_t version, uint64_t wall_time,
				     int pid, const char *machine)
{
	buffer_u32(out, MLPD_MAGIC);
	buffer_append(out, (uint8_t[]){ 1, 1, version, sizeof(uint64_t) }, 4);
	buffer_u64(out, wall_time / MILLISECOND);
	buffer_u64(out, 0); /* the timer's cost, and flags */
	buffer_u32(out, pid);
	buffer_u16(out, 0); /* a port */
	mlpd_write_header_string(out, MLPD_OUR_ARGUMENTS);
	mlpd_write_header_string(out, machine);
	mlpd_write_header_string(out, "linux");
}
