/* Tracks which offsets of a module went unnamed, so that a name that comes late can claim them. */
#pragma once

#include "common/range_map.h"

/* A zeroed struct has seen nothing. */
struct late_names {
	struct range_map waiting; /* may hold more than went unnamed, to stay small */
	struct range_map settled; /* code has since been announced here */
};

void late_names_deinit(struct late_names *names);
/* Whether code has settled `offset`, so that a frame there could be mistaken for that code's. */
bool late_names_is_settled(const struct late_names *names, uint64_t offset);
void late_names_wait(struct late_names *names, uint64_t offset);
/* Narrows the range to its first unsettled part that has something waiting, if there is one. */
bool late_names_find_gap(const struct late_names *names, uint64_t *start, uint64_t *end);
/* False if it cannot be remembered, and then the range must not be named. */
bool late_names_settle(struct late_names *names, uint64_t start, uint64_t end);
