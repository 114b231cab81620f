/*
 * Follows the entries and exits of methods in a log, and sums up the time that each stack was on
 * top. A browser has no timer signal, so its logs have only these. A zeroed one is empty.
 */
#pragma once

#include "common/error.h"
#include "common/hash_map.h"
#include "common/intern.h"

struct mlpd_calls {
	struct intern_table stacks; /* each is a method, and its caller's stack */
	u64_vector times;           /* by stack */
	u32_vector timed;           /* the stacks that have some */
	struct hash_map threads;
};

void mlpd_calls_deinit(struct mlpd_calls *calls);

/* `id` is a thread's, and its events come in order. */
struct error *mlpd_calls_add(struct mlpd_calls *calls, uint64_t id, uint64_t time, uint64_t method,
			     bool enters);

/* These two replace `frames` with method pointers, leaf first. */

/* Takes one of the `timed` stacks, with its time since it was last taken. */
struct error *mlpd_calls_take(struct mlpd_calls *calls, u64_vector *frames, uint64_t *time);
/* Where a thread is now. */
struct error *mlpd_calls_stack(const struct mlpd_calls *calls, uint64_t id, u64_vector *frames);
