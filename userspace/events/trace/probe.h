/* Finds the places that a probe's name stands for, and describes its fields. */
#pragma once

#include "bpf/abi/trace.h"
#include "common/buffer.h"
#include "common/error.h"
#include "common/intern.h"

enum probe_kind {
	PROBE_KIND_NONE,
	PROBE_KIND_USER,
	PROBE_KIND_USER_RETURN,
	PROBE_KIND_MARKER, /* USDT */
	PROBE_KIND_KERNEL,
	PROBE_KIND_KERNEL_RETURN,
	PROBE_KIND_COUNT,
};

struct probe_place {
	const char *target; /* a file's path, or a function of the kernel */
	uint64_t offset;    /* in the file */
	uint32_t semaphore; /* the file offset of a marker's counter, or 0 */
	uint16_t known;     /* a bit for each argument that can be read */
	struct trace_argument arguments[TRACE_ARGUMENTS];
};

typedef VECTOR(struct probe_place) probe_place_vector;

/* By how an event's text starts: "uprobe:". */
enum probe_kind probe_kind_of(const char *text);
const char *probe_kind_name(enum probe_kind kind);
/* How much of an event's text is such a prefix and a path, whose slashes start no terms. */
size_t probe_prefix_length(const char *text);

static inline bool probe_is_in_kernel(enum probe_kind kind)
{
	return kind >= PROBE_KIND_KERNEL;
}

static inline bool probe_is_return(enum probe_kind kind)
{
	return kind == PROBE_KIND_USER_RETURN || kind == PROBE_KIND_KERNEL_RETURN;
}

/* Takes an event's name. Appends at least one place, whose target belongs to `strings`. */
struct error *probe_find_places(const char *name, struct intern_table *strings,
				probe_place_vector *places);
/* Appends a format as tracefs would give it, with the arguments that all the places have. */
void probe_write_format(const char *name, uint16_t id, const probe_place_vector *places,
			struct buffer *format);
