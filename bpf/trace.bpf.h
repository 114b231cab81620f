/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Samples a tracepoint or a probe, with the raw bytes that the kernel would have written. */
#pragma once

#include "bpf/probe.bpf.h"

#define COMMON_FIELDS_SIZE 8
#define USER_STRING_LIMIT 256
#define EMPTY_LOCATION 2 /* no bytes, at the common flags, which are 0 */

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, TRACE_SITES);
	__type(key, __u32);
	__type(value, struct trace_site);
} trace_sites SEC(".maps");

static __always_inline __u8 *raw_of(struct workspace *work)
{
	return &work->record[sizeof(work->header) + sizeof(struct record_detail)];
}

/* A global function is verified once, however often it is called. Returns where the value ends. */
__noinline int check_variable_field(struct workspace *work, __u64 offset, __u32 base)
{
	if (!work)
		return 0;
	OPAQUE(offset);
	__u32 *location = (void *)raw_of(work) + offset % TRACE_RAW_LIMIT;
	__u32 end = base + (*location & 0xffff) + (*location >> 16);

	if (end < TRACE_RAW_LIMIT)
		return end;
	*location = base ? 0 : EMPTY_LOCATION;
	return 0;
}

/* Puts a system call's string at `end`, and returns the new end. Without one the field is empty. */
__noinline int append_user_string(struct workspace *work, __u64 offset, __u64 source, __u64 end)
{
	if (!work)
		return 0;
	OPAQUE(offset);
	OPAQUE(source);
	OPAQUE(end);
	void *raw = raw_of(work);
	void *text = *(void **)(raw + source % TRACE_RAW_LIMIT);
	long size = source ? bpf_probe_read_user_str(raw + end % TRACE_RAW_LIMIT, USER_STRING_LIMIT,
						     text)
			   : 0;

	*(__u32 *)(raw + offset % TRACE_RAW_LIMIT) = size > 0 ? size << 16 | end : EMPTY_LOCATION;
	return size > 0 ? end + size : end;
}

static __always_inline __u32 copy_tracepoint(void *context, const struct trace_site *site,
					     struct workspace *work)
{
	__u64 fixed_size = site->fixed_size;
	__u64 end = fixed_size;

	OPAQUE(fixed_size);
	fixed_size %= TRACE_RAW_LIMIT;
	bpf_probe_read_kernel(raw_of(work), fixed_size, context);
	for (__u32 i = 0; i < TRACE_VARIABLE_FIELDS && i < site->variable_count; i++) {
		const struct trace_variable_field *field = &site->variable_fields[i];
		__u32 field_end =
			site->is_system_call
				? append_user_string(work, field->offset, field->source, end)
				: check_variable_field(work, field->offset, field->base);

		end = field_end > end ? field_end : end;
	}
	if (end <= fixed_size || site->is_system_call)
		return end;
	__u64 rest = end - fixed_size;

	OPAQUE(rest);
	bpf_probe_read_kernel(raw_of(work) + fixed_size, rest % TRACE_RAW_LIMIT,
			      (void *)((__u64)context + fixed_size));
	return end;
}

/* Memory that is not paged in reads as 0. */
__noinline int read_argument(const struct trace_argument *argument, __u64 registers, __u64 *out)
{
	if (!argument || !out)
		return 0;
	__u64 size = argument->size < 0 ? -argument->size : argument->size;
	__u64 unused_bits = 64 - 8 * size;
	__u64 value = argument->value;

	if (argument->kind != ARGUMENT_CONSTANT)
		bpf_probe_read_kernel(&value, sizeof(value),
				      (void *)(registers + argument->word * sizeof(value)));
	OPAQUE(size);
	if (argument->kind == ARGUMENT_MEMORY && size <= sizeof(value))
		bpf_probe_read_user(&value, size, (void *)(value + argument->value));
	value <<= unused_bits;
	*out = argument->size < 0 ? (__u64)((__s64)value >> unused_bits) : value >> unused_bits;
	return 0;
}

static __always_inline __u32 copy_arguments(const __u64 *registers, const struct trace_site *site,
					    struct workspace *work)
{
	__u64 *words = (void *)raw_of(work) + COMMON_FIELDS_SIZE;
	__u64 address = 0;

	/* The verifier takes a pointer that has been through memory for a number. */
	bpf_probe_read_kernel(&address, sizeof(address), &registers);
	words[0] = registers[REGISTER_PC];
	for (__u32 i = 0; i < TRACE_ARGUMENTS && i < site->argument_count; i++)
		read_argument(&site->arguments[i], address, &words[i + 1]);
	return COMMON_FIELDS_SIZE + (1 + site->argument_count) * sizeof(*words);
}

static __always_inline void take_trace_sample(void *context, bool is_probe)
{
	__u64 cookie = bpf_get_attach_cookie(context);
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);
	__u32 cpu_number = bpf_get_smp_processor_id();
	struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &cpu_number);
	const struct trace_site *site = bpf_map_lookup_elem(&trace_sites, &(__u32){ cookie });

	/* The profiler's own reads and writes would each cause more of them. */
	if (!cpu || !site || (cookie >> 32 && cookie >> 32 != ids.pid) ||
	    ids.pid == config.profiler_pid || !is_wanted_now(cpu, task, ids))
		return;
	__u64 counter = site->counter;

	OPAQUE(counter);
	if (site->period > 1 && ++cpu->trace_hits[counter % SAMPLER_COUNTERS] % site->period)
		return;
	struct workspace *work = begin_claimed_record(cpu, cpu_number, ids, site->counter);

	if (!work)
		return;
	struct record_detail *detail = (void *)&work->record[sizeof(work->header)];
	__u32 size = is_probe ? copy_arguments(context, site, work)
			      : copy_tracepoint(context, site, work);

	*(__u64 *)raw_of(work) = (__u64)ids.tid << 32 | site->id;
	*detail = (struct record_detail){ .action = PROBE_TRACE, .text_size = size };
	work->size += sizeof(*detail) + ((size + 7) & ~7U);
	work->header.flags |= RECORD_HAS_DETAIL;
	__u64 weight_offset = site->weight_offset;

	OPAQUE(weight_offset);
	work->header.period =
		site->period *
		(weight_offset ? *(__u64 *)(raw_of(work) + weight_offset % TRACE_RAW_LIMIT) : 1);
	if (site->wants_kernel_stack)
		append_kernel_stack(context, work);
	finish_sample(context, work, cpu, task, site->has_returned);
	release_workspace(work);
}
