/*
 * Turns the events of "Universal.System" (UniversalProviders.md in microsoft/perfview), with which
 * `dotnet-trace collect-linux` describes a machine, into processes' names, mappings and code.
 */
#pragma once

#include "common/hash_map.h"
#include "formats/nettrace/event.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

/* Set the first two fields, and zero the rest. Events go to the sink without a pid, bar the
 * kernel's. */
struct universal {
	struct sink *sink;
	struct symbolizer *symbolizer; /* gets the symbols of files */

	struct hash_map build_ids; /* by the id of a mapping's metadata */
	struct hash_map modules;   /* by build-id and path */
	struct hash_map mappings;  /* by pid and id */
	struct module *kernel;
	struct buffer text;
	struct buffer name;
};

void universal_deinit(struct universal *universal);
struct error *universal_add(struct universal *universal, struct nettrace_event *event);

static inline bool universal_is_in_kernel(uint64_t address)
{
	return address > INT64_MAX;
}
