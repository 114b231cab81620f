/*
 * Names a function that has several symbols. A library's internal aliases give way to the public
 * name. Unrelated functions that were folded into one are all shown, since any of them may have
 * run.
 */
#pragma once

#include "common/buffer.h"
#include "common/vector.h"

struct alias_traits {
	uint8_t binding; /* an STB_ value */
	bool is_label;
	/* By .gnu.version. Other tables put the version in the name. */
	bool has_old_version;
	bool has_default_version;
};

/* A zeroed struct is empty. */
struct aliases {
	VECTOR(struct alias) list;
};

void aliases_deinit(struct aliases *aliases);
/* `symbol` is as the table has it, and is changed. False if memory ran out. */
bool aliases_add(struct aliases *aliases, char *symbol, struct alias_traits traits);
/* Appends the demangled name, less any "@VERSION". False if there is none. */
bool aliases_name(struct aliases *aliases, struct buffer *name);
