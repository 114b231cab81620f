/* Drives one process's adapter, and merges its sources into the stream. */
#include "runtimes/stage/jit_process.h"

#include <stdarg.h>
#include <sys/uio.h>

#include "common/hash.h"
#include "runtimes/code_files/code_files.h"
#include "runtimes/stage/attach_limit.h"

#define QUEUE_ROOM (4 << 20)
#define QUEUE_CAP (64 << 20)
#define MAX_POLLS 16 /* in one call of jit_process_advance() */
#define MAX_TARGETS_HEARD 3
#define MAX_COPIED_SIZE (16 << 10)
#define MAX_COPIED_A_ROUND 256
#define FILES_GRACE (2 * SECOND)

static struct error *jit_process_send(struct jit_process *process, struct event *event)
{
	event->pid = process->target.pid;
	event->tid = event->tid ?: event->pid;
	event->cpu = UNKNOWN_CPU;
	return sink_consume(process->runtimes->stage.next, event);
}

struct error *runtime_emit(struct runtime_process *target, const struct event *event)
{
	struct jit_process *process = jit_process_of(target);

	if (process->queue.bytes >= QUEUE_CAP)
		return runtime_count_lost(target, 1);
	TRY_ALLOC(event_queue_push(&process->queue, event));
	return NULL;
}

bool runtime_has_room(struct runtime_process *target)
{
	struct jit_process *process = jit_process_of(target);

	if (process->queue.bytes < QUEUE_ROOM)
		return true;
	process->was_refused_room = true;
	return false;
}

struct error *runtime_set_frame_pointers(struct runtime_process *target, enum frame_pointer_use use)
{
	struct jit_process *process = jit_process_of(target);
	struct event event = {
		.kind = EVENT_TRAITS,
		.time = target->time,
		.traits = { process->adapter->name, use },
	};

	return jit_process_send(process, &event);
}

struct error *runtime_count_lost(struct runtime_process *target, uint64_t amount)
{
	return sink_tally(jit_process_of(target)->runtimes->stage.next, target->time,
			  (struct tally){ .kind = TALLY_LOST_RUNTIME, .amount = amount });
}

struct error *runtime_notice(struct runtime_process *target, const char *format, ...)
{
	struct jit_process *process = jit_process_of(target);
	struct runtimes *runtimes = process->runtimes;
	char text[960];
	va_list arguments;

	vector_for_each(sent, &process->sent_notices) {
		if (*sent == format)
			return NULL;
	}
	TRY_ALLOC(vector_push(&process->sent_notices, format));
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	/* The workers of one service all have the same to say. */
	uint64_t words = hash_combine(hash_bytes(text, strlen(text)),
				      hash_bytes(target->name, strlen(target->name)));
	struct hash_entry *count = hash_map_insert(&runtimes->notice_counts, (uintptr_t)format);

	TRY_ALLOC(count);
	if (count->number >= MAX_TARGETS_HEARD || hash_map_find(&runtimes->notice_counts, words))
		return NULL;
	count->number++;
	TRY_ALLOC(hash_map_insert(&runtimes->notice_counts, words));
	return sink_notice(runtimes->stage.next, target->time, target->pid, "%s (pid %d): %s",
			   target->name[0] ? target->name : "process", target->pid, text);
}

bool runtime_lacks_files(struct runtime_process *target)
{
	return target->is_sampled && !target->has_perf_map && !target->jitdump_path &&
	       (target->is_stopping ||
		target->time > jit_process_of(target)->first_sample_time + FILES_GRACE);
}

static void close_adapter(struct jit_process *process)
{
	if (process->is_adapter_open && process->adapter->close)
		process->adapter->close(&process->target);
	process->is_adapter_open = false;
	free(take(process->target.state));
}

struct error *jit_process_adopt(struct jit_process *process, const struct adapter *adapter)
{
	struct runtimes *runtimes = process->runtimes;

	close_adapter(process);
	process->adapter = adapter;
	for (size_t i = 0; i < adapter_count; i++) {
		if (adapters[i] == adapter)
			process->target.session = &runtimes->sessions[i];
	}
	TRY(jit_process_identify(process));
	TRY(runtime_set_frame_pointers(&process->target, adapter->frame_pointers));
	process->target.may_attach = runtimes->options.may_attach &&
				     attach_limit_allows(runtimes->options.attach_limit,
							 process->target.pid, process->target.name);
	if (runtimes->options.is_live)
		TRY_ALLOC(process->target.state = calloc(1, adapter->state_size));
	process->is_adapter_open = runtimes->options.is_live;
	return process->is_adapter_open && adapter->open ? adapter->open(&process->target) : NULL;
}

static struct error *poll_adapter(struct jit_process *process)
{
	process->was_refused_room = false;
	if (!process->is_adapter_open || !process->adapter->poll)
		return NULL;
	return process->adapter->poll(&process->target);
}

static struct error *refresh(struct jit_process *process)
{
	bool needs_files = process->target.is_sampled || process->queue.heap.count;
	bool ignored_files = process->target.ignores_files;

	process->polled_round = process->runtimes->round;
	process->copied_count = 0;
	if (needs_files)
		TRY(code_files_refresh(process));
	TRY(poll_adapter(process));
	/* An unload must not overtake the load that it refers to, which may be just as fresh. */
	if (process->queue.heap.count && (!needs_files || process->was_refused_room))
		return code_files_refresh(process);
	return ignored_files && needs_files ? code_files_refresh(process) : NULL;
}

/*
 * A map has no machine code, and the process may be gone by the time that a sample needs it. A
 * flood of lines is left alone: it lists old code, which is read if it is ever sampled.
 */
static const void *copy_code(struct jit_process *process, const struct code_info *code,
			     uint8_t bytes[static MAX_COPIED_SIZE])
{
	struct iovec remote = { (void *)code->start, code->size };
	struct iovec local = { bytes, code->size };

	if (!process->runtimes->options.is_live || process->target.has_exited ||
	    code->size > MAX_COPIED_SIZE || process->copied_count++ >= MAX_COPIED_A_ROUND ||
	    process_vm_readv(process->target.pid, &local, 1, &remote, 1, 0) != (ssize_t)code->size)
		return NULL;
	/* Zeros mean that the line came before the code. */
	return code->size > 1 && (bytes[0] || bytes[1]) ? bytes : NULL;
}

static struct error *send_from_file(struct jit_process *process, struct code_file *file)
{
	struct event unload = {
		.kind = EVENT_CODE_UNLOAD,
		.time = file->next_time,
		.unload = { file->retired_start, file->retired_size },
	};
	struct event load = { .kind = EVENT_CODE_LOAD,
			      .time = file->next_time,
			      .code = file->next };
	uint8_t bytes[MAX_COPIED_SIZE];

	if (!load.code.bytes)
		load.code.bytes = copy_code(process, &load.code, bytes);
	file->has_next = false;
	load.code.is_late |= load.time < process->delivered_time;
	if (file->retired_start)
		TRY(jit_process_send(process, &unload));
	return jit_process_send(process, &load);
}

static struct error *send_from_queue(struct jit_process *process)
{
	cleanup_free struct queued_event *queued = event_queue_pop(&process->queue);
	struct event *event = &queued->event;

	if (event->kind == EVENT_CODE_LOAD && !event->code.bytes && process->is_adapter_open &&
	    process->adapter->read_code)
		event->code.bytes = process->adapter->read_code(&process->target, &event->code);
	return jit_process_send(process, event);
}

static struct error *merge(struct jit_process *process, uint64_t time)
{
	for (int polls = 0;;) {
		struct code_file *file;

		if (process->was_refused_room && process->queue.bytes < QUEUE_ROOM / 2) {
			if (polls++ == MAX_POLLS)
				return NULL;
			TRY(poll_adapter(process));
		}
		TRY(code_files_peek(process, &file));
		if (code_files_are_behind(process->files))
			return runtime_notice(
				&process->target,
				"it lists methods faster than they can be read, so some "
				"samples may have a former method's name");

		uint64_t queued_time = event_queue_time(&process->queue);

		if (file && file->next_time <= min_u64(time, queued_time))
			TRY(send_from_file(process, file));
		else if (process->queue.heap.count && queued_time <= time)
			TRY(send_from_queue(process));
		else
			return NULL;
	}
}

struct error *jit_process_advance(struct jit_process *process, uint64_t time)
{
	process->target.time = max_u64(process->target.time, time);
	if (process->polled_round != process->runtimes->round)
		TRY(refresh(process));
	else if (time < process->quiet_until && !process->queue.heap.count)
		return NULL;
	TRY(merge(process, time));

	/* Spare the round's other samples the search for something to deliver. */
	struct code_file *file;

	TRY(code_files_peek(process, &file));
	process->quiet_until = file ? file->next_time : UINT64_MAX;
	return NULL;
}

struct error *jit_process_stop(struct jit_process *process)
{
	struct runtime_process *target = &process->target;

	if (target->is_stopping || !process->has_jit)
		return NULL;
	target->is_stopping = true;
	if (target->is_sampled)
		TRY(code_files_refresh(process));
	if (process->is_adapter_open && process->adapter->stop)
		TRY(process->adapter->stop(target));
	process->polled_round = 0;
	return jit_process_advance(process, target->time);
}

/* Code from after the last sample names nothing, unless it is late. */
static struct error *drain_late_names(struct jit_process *process)
{
	for (struct code_file *file;;) {
		TRY(code_files_peek(process, &file));
		if (!file)
			return NULL;
		file->next_time = min_u64(file->next_time, process->target.time);
		if (file->next.is_late)
			TRY(send_from_file(process, file));
		file->has_next = false;
	}
}

struct error *jit_process_drain(struct jit_process *process)
{
	if (!process->has_jit)
		return NULL;
	process->polled_round = 0;
	TRY(jit_process_advance(process, process->target.time));
	TRY(drain_late_names(process));
	for (int polls = 0; polls < MAX_POLLS * MAX_POLLS; polls++) {
		while (process->queue.heap.count)
			TRY(send_from_queue(process));
		if (!process->was_refused_room)
			break;
		TRY(poll_adapter(process));
	}
	return code_files_report(process);
}

void jit_process_destroy(struct jit_process *process)
{
	if (!process)
		return;
	close_adapter(process);
	jit_process_remove_leftovers(process);
	code_files_destroy(process->files);
	event_queue_deinit(&process->queue);
	vector_deinit(&process->sent_notices);
	held_root_release(process->runtimes, process->root);
	free(process->target.working_folder);
	free(process);
}
