/*
 * Announced code that covers frames which went unnamed, in the order in which it gets to name them:
 * as announced, except that code inside other code goes before it.
 */
#pragma once

#include "symbolizer/module/store.h"
#include "symbolizer/symbolizer.h"

struct late_claim {
	struct module_entry *entry; /* referenced */
	struct stored_symbol *code;
	bool is_late; /* else it only keeps later code from naming the frames */
};

/* A zeroed struct is empty. */
struct late_claims {
	VECTOR(struct late_claim) queue;
	size_t next;
	struct symbol piece; /* the one last taken */
};

void late_claims_deinit(struct late_claims *claims);
/* `offset` is where the code starts in the module. Running out of memory leaves frames unnamed. */
void late_claims_add(struct late_claims *claims, struct module_table *modules,
		     struct module_entry *entry, uint64_t offset, const struct code_info *code);
/* False when there is none left. The name holds until the next call. */
bool late_claims_take(struct late_claims *claims, uint64_t *last_id, struct late_name *out);
