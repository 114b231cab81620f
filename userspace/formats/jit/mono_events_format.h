/*
 * The Mono hook's second stream, which says what a jitdump cannot: unloads and runtime events. It
 * is a header and then records, little-endian, in a file beside the jitdump.
 */
#pragma once

#include <stdint.h>

#define MONO_EVENTS_FILE "mixprof-%d.events"
/* Beside it, `mixprof heap` listens for the hook to send a heap shot. */
#define MONO_HEAP_SOCKET "mixprof-%d.heap"
#define MONO_EVENTS_MAGIC "MIXPROFM"
#define MONO_EVENTS_VERSION 1
#define MONO_EVENTS_MAX_RECORD 32768
/* How long, in nanoseconds, the hook gathers events and AOT methods before it writes them. */
#define MONO_HOOK_BATCH_TIME UINT64_C(15000000)

/* The hook rewrites the last three fields in place, which works on a full disk too. */
struct mono_events_header {
	char magic[8];
	uint32_t version;
	uint32_t size; /* records start here */
	uint32_t pid;
	uint32_t generation; /* how many files of this process came before */
	uint64_t start_time;
	uint64_t dropped;          /* events and methods, since the process started */
	uint32_t write_error;      /* why events are being held back: an errno value, or 0 */
	uint32_t dump_write_error; /* the same for the jitdump */
};

/* Readers skip other types. */
enum mono_record_type {
	MONO_RECORD_RUNTIME = 1, /* a struct runtime_event */
	MONO_RECORD_UNLOAD = 2,  /* the `extent` bytes of code at `value` are gone */
	MONO_RECORD_NEXT = 3,    /* the stream goes on in a new file of the same name */
};

/* Followed by a name that ends in NUL, the detail, and zeros up to a multiple of 8 bytes. */
struct mono_record {
	uint32_t size; /* of all that */
	uint16_t type;
	uint16_t kind; /* an enum runtime_event_kind */
	uint32_t tid;
	uint32_t detail_size;
	uint64_t time;   /* CLOCK_MONOTONIC */
	uint64_t extent; /* a runtime event's duration */
	uint64_t value;
};
