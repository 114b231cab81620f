/*
 * Code that was announced after samples had found it without a name. It names those sites in the
 * order of its announcement, except that code inside other code goes first.
 */
#pragma once

#include "common/error.h"
#include "symbolizer/module/store.h"

struct late_code {
	struct module_entry *entry; /* referenced */
	struct stored_symbol *code;
	bool is_late; /* else it only keeps later code from naming the sites */
};

/* A zeroed queue is empty. */
typedef VECTOR(struct late_code) late_code_queue;

/* Queues `code` if it covers sites that wait in `entry`. Without memory, they stay unnamed. */
void late_names_add(late_code_queue *queue, struct module_table *modules,
		    struct module_entry *entry, const struct symbol *code, bool is_late);
/* Gives `receiver`, which may be NULL, each site that gets a name. Empties the queue. */
struct error *late_names_deliver(late_code_queue *queue, struct module_table *modules,
				 const struct site_receiver *receiver);
