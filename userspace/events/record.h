/* Decodes the records that the kernel writes to a perf ring, which perf.data also holds. */
#pragma once

#include "common/error.h"
#include "common/vector.h"
#include "stream/event.h"

/* Holds what the last decoded event points at, other than the record. Zero it, then set `arch`. */
struct perf_record_decoder {
	enum arch arch;
	/* Callchains already have 1 subtracted, as mixprof writes them. */
	bool addresses_are_adjusted;
	/* None were asked for, so a record's flag is another profiler's: see plan.c. */
	bool lacks_build_ids;
	/* Precise samples have the pc of one instruction with the other registers of a later one.
	 */
	bool has_mixed_registers;
	u64_vector addresses;
	struct stack_copy copy;

	/* Of the last record. */
	uint64_t id;        /* its sample id, or 0 */
	uint64_t address;   /* PERF_SAMPLE_IP, which for a precise event may not be the copy's pc */
	uint32_t cpu_spare; /* the reserved half of PERF_SAMPLE_CPU */
	uint32_t after_cgroup; /* the 32 bits that follow PERF_SAMPLE_CGROUP, or 0 */
	u64_vector read_ids;   /* with PERF_SAMPLE_READ: the id and running total of each counter */
	u64_vector read_values;
	uint64_t time_enabled;
	uint64_t time_running;
};

void perf_record_decoder_deinit(struct perf_record_decoder *decoder);

/* The time of a record that an event with `attr` wrote, or 0 if it has none. */
uint64_t perf_record_time(const struct perf_event_attr *attr,
			  const struct perf_event_header *record);

/* The same for its sample id. */
uint64_t perf_record_id(const struct perf_event_attr *attr, const struct perf_event_header *record);

/*
 * Decodes an 8-byte-aligned record that an event with `attr` wrote. Clears `is_event` for a record
 * that the stream has no use for. A sample's `counter` and a tally's are left 0, and group periods
 * are left to the caller. LOST records become TALLY_LOST_IN_RING, and KSYMBOL records become code
 * events of KERNEL_PID. A sample with a stack copy has only its kernel frames among its addresses.
 */
struct error *perf_record_decode(struct perf_record_decoder *decoder,
				 const struct perf_event_attr *attr,
				 const struct perf_event_header *record, struct event *event,
				 bool *is_event);

/* The `sample_regs_user` mask that unwinding needs. */
uint64_t perf_record_register_mask(enum arch arch);
