/*
 * Names the frames of an .mlpd file as mprof-report does, except that an address which was reused
 * gets the method of its time. A stack holds methods rather than addresses, so each name is given
 * an address of its own, far above any real one.
 */
#pragma once

#include "common/hash_map.h"
#include "formats/mlpd/log.h"

#define MLPD_METHOD_BASE (UINT64_C(1) << 56)

struct mlpd_names {
	const struct mlpd_log *log;
	struct hash_map by_pointer; /* -> an index into the log's methods */
	uint64_t largest_method;
};

/* Sorts the log's code, and gives its native functions sizes. */
struct error *mlpd_names_init(struct mlpd_names *names, struct mlpd_log *log);
void mlpd_names_deinit(struct mlpd_names *names);

/* Fills in the sample's frames, leaf first. A method is MLPD_METHOD_BASE plus its index. */
struct error *mlpd_names_stack(const struct mlpd_names *names, const struct mlpd_sample *sample,
			       u64_vector *addresses);
