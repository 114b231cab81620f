/* The static probes (USDT) that a file lists in its .note.stapsdt. */
#pragma once

#include "bpf/abi/trace.h"
#include "common/error.h"
#include "symbolizer/elf/file.h"

struct marker {
	const char *name;   /* "PROVIDER:NAME" */
	uint64_t offset;    /* in the file */
	uint32_t semaphore; /* the file offset of its counter, or 0 */
	uint16_t known;     /* a bit for each argument that can be read */
	struct trace_argument arguments[TRACE_ARGUMENTS];
};

typedef struct error *marker_visitor(const struct marker *marker, void *context);

struct error *markers_visit(const struct elf_file *file, marker_visitor *visit, void *context);
