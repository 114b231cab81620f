/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the BPF program stores when a tracepoint, or a probe that the user chose, is hit. */
#pragma once

#include <linux/types.h>

#define TRACE_SITES 1024
#define TRACE_ARGUMENTS 12
#define TRACE_VARIABLE_FIELDS 8
#define TRACE_RAW_LIMIT 4096

enum trace_argument_kind {
	ARGUMENT_REGISTER,
	ARGUMENT_MEMORY, /* at `value` from the register */
	ARGUMENT_CONSTANT,
};

struct trace_argument {
	__s64 value;
	__u8 kind;
	__u8 word; /* the register's place in struct pt_regs */
	__s8 size; /* in bytes, and negative if it is signed */
};

/* A probe's raw bytes are the common fields, its address and its arguments, in a word each. */
struct trace_site {
	__u64 period;
	__u16 id; /* of the event's format */
	__u8 counter;
	__u8 has_returned;
	__u8 wants_kernel_stack;
	__u8 argument_count;
	struct trace_argument arguments[TRACE_ARGUMENTS];

	/* For a tracepoint. */
	__u16 fixed_size;
	__u16 weight_offset; /* of a field that says how much a hit counts, or 0 */
	__u8 is_system_call; /* whose variable fields the kernel fills in only after BPF has run */
	__u8 variable_count;
	struct trace_variable_field {
		__u16 offset;
		__u16 base;   /* what the offset that it holds is from */
		__u16 source; /* for a system call's string, the offset of its pointer; else 0 */
	} variable_fields[TRACE_VARIABLE_FIELDS];
};

/* `pid` is the only process to report, or 0. */
static inline __u64 trace_cookie(__u32 site, __u32 pid)
{
	return (__u64)pid << 32 | site;
}
