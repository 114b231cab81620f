/*
 * The offsets of one module that were sampled without a name, and so wait for a late one. A
 * recording gives each offset of a module one name, so an offset is settled once and never waits
 * again.
 */
#pragma once

#include "common/range_map.h"

/* A zeroed struct has seen nothing. */
struct unnamed_sites {
	struct range_map waiting; /* a bit for each offset, in blocks */
	struct range_map settled;
};

void unnamed_sites_deinit(struct unnamed_sites *sites);

/* False if the offset is settled, or there is no room for it. Then it needs another module. */
bool unnamed_sites_add(struct unnamed_sites *sites, uint64_t offset);
/* The first waiting offset in [start, end), or `end`. */
uint64_t unnamed_sites_next(const struct unnamed_sites *sites, uint64_t start, uint64_t end);
/*
 * Narrows the range to its first unsettled part in which something waits, and settles that.
 * False if there is no such part.
 */
bool unnamed_sites_settle(struct unnamed_sites *sites, uint64_t *start, uint64_t *end);
