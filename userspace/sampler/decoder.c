#include "sampler/decoder.h"

#include <errno.h>

#include "common/cursor.h"

void decoder_init(struct decoder *decoder, const struct event_set *events)
{
	memset(decoder, 0, sizeof(*decoder));
	decoder->events = events;
	decoder->own_pid = getpid();
	decoder->blank_sample.kind = EVENT_SAMPLE;
	decoder->kernel.arch = ARCH_HOST;
	decoder->kernel.lacks_build_ids = true;
	decoder->kernel.has_mixed_registers = events->plan->has_ibs;
	decoder->side_band_attr = plan_side_band_attr(events->plan);
	for (uint32_t i = 0; i < events->plan->counters.requests.count; i++) {
		const struct counter_info *info = plan_counter(events->plan, i);

		decoder->attrs[i] = plan_counter_attr(events->plan, i);
		decoder->group_sizes[info->leader] += counter_is_read(info);
	}
}

void decoder_deinit(struct decoder *decoder)
{
	perf_record_decoder_deinit(&decoder->kernel);
	hash_map_deinit(&decoder->last_values);
}

/* Every event's records have their id and time in the same place, so any attr can find those. */
static const struct perf_event_attr *any_attr(const struct decoder *decoder,
					      const struct perf_event_header *header)
{
	return header->type == PERF_RECORD_SAMPLE ? &decoder->attrs[0] : &decoder->side_band_attr;
}

uint64_t decoder_time(const struct decoder *decoder, const struct batch_record *record)
{
	const void *body = record + 1;

	if (record->content != RING_BPF_SAMPLES)
		return perf_record_time(any_attr(decoder, body), body);
	return record->size < sizeof(struct record_header)
		       ? 0
		       : ((const struct record_header *)body)->time;
}

static void set_group(struct decoder *decoder, struct sample *sample, uint32_t size)
{
	sample->group_periods = decoder->group_periods;
	sample->group_size = size;
	sample->period = decoder->group_periods[0];
}

/* The kernel gives running totals: for each CPU, and for each thread where it was inherited. */
static struct error *read_kernel_group(struct decoder *decoder, struct event *event)
{
	const struct plan *plan = decoder->events->plan;
	uint32_t leader = event->sample.counter;
	uint32_t size = decoder->group_sizes[leader];

	memset(decoder->group_periods, 0, size * sizeof(*decoder->group_periods));
	for (size_t i = 0; i < decoder->kernel.read_ids.count; i++) {
		uint64_t id = decoder->kernel.read_ids.items[i];
		uint64_t value = decoder->kernel.read_values.items[i];
		const struct hash_entry *member =
			hash_map_find(&decoder->events->counter_by_id, id);
		uint64_t key[] = { id, plan->is_cpu_wide ? 0 : event->tid };
		struct hash_entry *last =
			hash_map_insert_bytes(&decoder->last_values, key, sizeof(key));

		TRY_ALLOC(last);
		/* A total below the last belongs to a new thread with the same id. */
		if (member && member->number - leader < size)
			decoder->group_periods[member->number - leader] =
				value - (value >= last->number ? last->number : 0);
		last->number = value;
	}
	set_group(decoder, &event->sample, size);
	return NULL;
}

/* A record that cannot be decoded costs only itself. */
static void count_as_lost(struct event *event, bool is_sample)
{
	*event = (struct event){
		.kind = EVENT_TALLY,
		.cpu = UNKNOWN_CPU,
		.tally = { is_sample ? TALLY_LOST_MALFORMED : TALLY_LOST_SIDE_BAND, 0, 1 },
	};
}

static struct error *decode_kernel_record(struct decoder *decoder,
					  const struct batch_record *record, struct event *event,
					  bool *is_event)
{
	const struct perf_event_header *header = (const void *)(record + 1);
	const struct hash_entry *owner = hash_map_find(
		&decoder->events->counter_by_id, perf_record_id(any_attr(decoder, header), header));
	uint32_t counter = owner ? owner->number : 0;
	const struct perf_event_attr *attr = header->type == PERF_RECORD_SAMPLE
						     ? &decoder->attrs[counter]
						     : &decoder->side_band_attr;
	OWNED(error) error = perf_record_decode(&decoder->kernel, attr, header, event, is_event);

	if (error && error->code == ENOMEM)
		return take(error);
	if (error) {
		count_as_lost(event, header->type == PERF_RECORD_SAMPLE);
		*is_event = true;
		return NULL;
	}
	if (*is_event && event->kind == EVENT_TALLY) {
		event->tally.counter = counter;
		if (header->type == PERF_RECORD_LOST && record->content == RING_SIDE_BAND)
			event->tally.kind = TALLY_LOST_SIDE_BAND;
	}
	if (!*is_event || event->kind != EVENT_SAMPLE)
		return NULL;

	struct sample *sample = &event->sample;

	/* All but the last of several PEBS records skip the program (intel/ds.c), and so its
	 * filter. */
	if (decoder->events->plan->uses_bpf) {
		*is_event = !decoder->events->program ||
			    program_selects(decoder->events->program, event->pid, event->tid);
		*event = (struct event){ EVENT_TALLY, .cpu = UNKNOWN_CPU,
					 .tally = { TALLY_LOST_BYPASSED, counter, 1 } };
		return NULL;
	}
	/* The idle task, or one outside our pid namespace. */
	*is_event = event->pid > 0 && !(sample->raw && event->pid == decoder->own_pid);
	sample->counter = counter;
	if (record->is_shortened)
		sample->truncation = TRUNCATION_OVERLOAD;
	if (!attr->sample_stack_user && sample->depth > sample->kernel_depth)
		sample->truncation = TRUNCATION_FRAME_POINTER;
	if (attr->precise_ip)
		sample->precise_address = decoder->kernel.address;
	return attr->sample_type & PERF_SAMPLE_READ ? read_kernel_group(decoder, event) : NULL;
}

static void set_registers(struct stack_copy *out, const __u64 *registers, bool has_all,
			  bool is_interrupted)
{
	static const uint8_t places[] = { REGISTERS_BY_DWARF_NUMBER };

	out->known_registers = 0;
	for (size_t number = 0; number < ARRAY_SIZE(places); number++) {
		uint8_t place = places[number];
		bool is_tracked = place == REGISTER_PC || place == REGISTER_SP ||
				  place == REGISTER_FP ||
				  (REGISTER_LINK && place == REGISTER_LINK && is_interrupted);

		out->registers[number] = registers[place];
		if (has_all || is_tracked)
			out->known_registers |= UINT64_C(1) << number;
	}
	out->is_interrupted = is_interrupted;
	out->start = registers[REGISTER_SP] - RED_ZONE_SIZE;
}

static void read_copy(struct cursor *cursor, struct stack_copy *out)
{
	const struct record_copy *copy = cursor_bytes(cursor, sizeof(*copy));

	if (!copy)
		return;
	set_registers(out, copy->registers, copy->has_all_registers, copy->is_interrupted);
	out->waiting = NULL;
	out->go_thread = copy->go_thread.system.top ? &copy->go_thread : NULL;
	out->other_start = copy->other_start;
	out->other_size = min_u64(copy->other_size, copy->size);
	out->size = copy->size - out->other_size;
	out->bytes = cursor_bytes(cursor, copy->size);
}

static void read_frames(struct decoder *decoder, struct cursor *cursor,
			const struct record_header *header, struct sample *sample)
{
	const uint64_t *kernel = cursor_array(cursor, header->kernel_depth, sizeof(*kernel));
	const uint64_t *user = cursor_array(cursor, header->user_depth, sizeof(*user));
	uint32_t depth = 0;

	cursor->failed |= header->kernel_depth > SAMPLER_KERNEL_FRAMES ||
			  header->user_depth > SAMPLER_USER_FRAMES;
	if (cursor->failed)
		return;
	for (uint32_t i = 0; i < header->kernel_depth; i++) {
		/* A precise event's stack comes with the callchain's context markers. */
		if (kernel[i] < PERF_CONTEXT_MAX) {
			decoder->addresses[depth] = kernel[i] - (depth > 0);
			depth++;
		}
	}
	if (depth)
		memcpy(decoder->addresses + depth, user, header->user_depth * sizeof(*user));
	sample->addresses = depth ? decoder->addresses : user;
	sample->kernel_depth = depth;
	sample->depth = sample->cached_depth = depth + header->user_depth;
}

static const struct managed_stack *read_walk(struct decoder *decoder, struct cursor *cursor,
					     struct sample *sample, struct managed_stack *out)
{
	const struct record_managed *head = cursor_bytes(cursor, sizeof(*head));

	if (!head)
		return NULL;
	const struct record_position *positions =
		cursor_array(cursor, head->native_count, sizeof(*positions));
	const struct managed_frame *frames =
		cursor_array(cursor, head->frame_count, sizeof(*frames));
	const void *kept = cursor_bytes(cursor, head->kept_size);

	cursor->failed |= head->native_count >
			  min_u64(WALKER_NATIVE_FRAMES, sample->depth - sample->kernel_depth);
	for (uint32_t i = 0; !cursor->failed && i < head->native_count; i++)
		decoder->positions[i] = (struct frame_position){ head->first_sp + positions[i].sp,
								 head->first_sp + positions[i].fp };
	*out = (struct managed_stack){
		.frames = frames,
		.count = head->frame_count,
		.serial = head->serial,
		.is_whole = head->is_done,
		.kept = kept,
		.kept_size = head->kept_size,
		.executable = head->executable,
		.code_start = head->code_start,
		.bias = head->bias,
	};
	sample->positions = decoder->positions;
	sample->position_count = head->native_count;
	return out;
}

static void read_detail(struct cursor *cursor, struct sample *sample)
{
	const struct record_detail *detail = cursor_bytes(cursor, sizeof(*detail));
	const char *text = detail ? cursor_bytes(cursor, align_up(detail->text_size, 8)) : NULL;

	if (text && detail->action == PROBE_TRACE) {
		sample->raw = text;
		sample->raw_size = detail->text_size;
		return;
	}
	cursor->failed |= text && detail->text_size && text[detail->text_size - 1];
	sample->detail = detail;
}

static enum truncation truncation_of(const struct record_header *header)
{
	static const enum truncation causes[END_COUNT] = {
		[END_DEPTH] = TRUNCATION_DEPTH,
		[END_BAD_FRAME] = TRUNCATION_BAD_FRAME,
		[END_FRAME_POINTER] = TRUNCATION_FRAME_POINTER,
		[END_ABI] = TRUNCATION_ABI,
		[END_IN_ENTRY] = TRUNCATION_ENTRY,
	};

	return header->flags & RECORD_SHORTENED ? TRUNCATION_OVERLOAD : causes[header->end];
}

static uint32_t flags_of(const struct record_header *header)
{
	bool is_in_kernel = (int64_t)header->address < 0 || header->kernel_depth;

	return (is_in_kernel ? SAMPLE_IN_KERNEL_MODE : 0) |
	       (header->flags & RECORD_GUESSED ? SAMPLE_GUESSED : 0) |
	       (header->flags & RECORD_IN_EXEC_OR_EXIT ? SAMPLE_IN_EXEC_OR_EXIT : 0) |
	       (header->end == END_COPY ? 0 : SAMPLE_UNWOUND_IN_KERNEL);
}

static void read_header(const struct decoder *decoder, const struct record_header *header,
			struct event *event)
{
	*event = decoder->blank_sample;
	event->pid = header->pid;
	event->tid = header->tid;
	event->cpu = header->cpu;
	event->time = header->time;
	event->sample.counter = header->counter;
	event->sample.flags = flags_of(header);
	event->sample.period = header->period;
	event->sample.cgroup_id = header->cgroup_id;
	event->sample.address_space = header->address_space;
	event->sample.truncation = truncation_of(header);
}

/* False if the record is malformed. */
static bool decode_bpf_record(struct decoder *decoder, const struct batch_record *record,
			      struct event *event)
{
	const struct plan *plan = decoder->events->plan;
	struct cursor cursor = cursor_over(record + 1, record->size);
	const struct record_header *header = cursor_bytes(&cursor, sizeof(*header));
	struct sample *sample = &event->sample;

	if (!header || header->end >= END_COUNT ||
	    header->counter >= plan->counters.requests.count + plan->options->wants_off_cpu)
		return false;
	const struct perf_event_attr *attr = &decoder->attrs[header->counter];
	uint32_t members = decoder->group_sizes[header->counter];

	read_header(decoder, header, event);
	if (header->flags & RECORD_FREE) {
		event->kind = EVENT_FREE;
		event->freed_address = header->data_address;
		return true;
	}
	if (header->flags & RECORD_SWITCH) {
		const struct record_switch *step = cursor_bytes(&cursor, sizeof(*step));

		if (!step || step->cause >= WAKE_CAUSE_COUNT)
			return false;
		if (step->step != SWITCH_OUT) {
			event->kind = EVENT_SWITCH;
			event->switch_step = step;
			return true;
		}
		sample->switch_out = step;
	}
	if (attr->precise_ip)
		sample->precise_address = header->address;
	if (attr->sample_type & PERF_SAMPLE_ADDR ||
	    header->flags & (RECORD_SWITCH | RECORD_HAS_DETAIL))
		sample->data_address = header->data_address;
	if (header->flags & RECORD_HAS_DETAIL)
		read_detail(&cursor, sample);
	if (members) {
		cursor_copy(&cursor, decoder->group_periods, members * sizeof(uint64_t));
		set_group(decoder, sample, members);
	}
	read_frames(decoder, &cursor, header, sample);
	if (header->flags & RECORD_HAS_LABELS)
		sample->thread_labels =
			read_walk(decoder, &cursor, sample, &decoder->thread_labels);
	if (header->flags & RECORD_HAS_MANAGED)
		sample->managed = read_walk(decoder, &cursor, sample, &decoder->managed);
	if (header->end == END_COPY) {
		read_copy(&cursor, &decoder->copy);
		sample->copy = &decoder->copy;
	}
	return !cursor.failed;
}

struct error *decoder_decode(struct decoder *decoder, const struct batch_record *record,
			     struct event *event, bool *is_event)
{
	if (record->content != RING_BPF_SAMPLES)
		return decode_kernel_record(decoder, record, event, is_event);
	*is_event = true;
	if (!decode_bpf_record(decoder, record, event))
		count_as_lost(event, true);
	return NULL;
}

void decoder_decode_waiting(struct decoder *decoder, const struct record_waiting *thread,
			    struct event *event)
{
	struct sample *sample = &event->sample;

	read_header(decoder, &thread->header, event);
	sample->switch_out = &thread->details;
	sample->data_address = thread->header.data_address;
	sample->addresses = decoder->addresses;
	for (uint32_t i = 0; i < thread->header.kernel_depth; i++)
		decoder->addresses[i] = thread->kernel_frames[i] - 1;
	sample->depth = sample->kernel_depth = sample->cached_depth = thread->header.kernel_depth;
	if (thread->header.end == END_ABI)
		decoder->addresses[sample->depth++] = thread->registers[REGISTER_PC];
	if (thread->header.end != END_COPY)
		return;
	decoder->copy = (struct stack_copy){ .waiting = thread };
	set_registers(&decoder->copy, thread->registers, true, true);
	sample->copy = &decoder->copy;
}
