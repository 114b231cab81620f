#include "runtimes/stage/merge.h"

#include <errno.h>
#include <inttypes.h>

#include "runtimes/code_files/code_files.h"
#include "sampler/cgroup.h"

/* No architecture gives user space more: x86-64 has 56 bits with five levels, and arm64 52. */
#define USER_SPACE_END (UINT64_C(1) << 56)
#define USUAL_UNWIND_SIZE 4096
#define IDLE_TIME (2 * SECOND)

static void close_adapter(struct merged_process *process)
{
	struct runtime_process *base = &process->base;

	if (base->state && base->adapter->close)
		base->adapter->close(base);
	free(take(base->state));
	base->state_memory = 0;
	base->ignores_files = base->is_busy = false;
}

/* Consumes the result of one of the adapter's operations. */
static void check_adapter(struct merged_process *process, struct error *error)
{
	if (!error)
		return;
	runtime_fault(&process->base, target_error_from(error, "cannot follow its runtime"));
	close_adapter(process);
}

static void open_adapter(struct merged_process *process)
{
	struct runtime_process *base = &process->base;

	close_adapter(process);
	if (!base->adapter || !base->context->options.targets || process->is_abandoned)
		return;
	base->state = calloc(1, base->adapter->state_size ?: 1);
	if (!base->state)
		check_adapter(process, error_no_memory());
	else if (base->adapter->open)
		check_adapter(process, base->adapter->open(base));
}

static struct merged_process *owner_of(struct code_source *source)
{
	return container_of(source, struct merged_process, adapter_source);
}

static void poll_adapter(struct code_source *source)
{
	struct runtime_process *base = &owner_of(source)->base;

	base->full_queue_size = 0;
	if (base->state && base->adapter->poll)
		check_adapter(owner_of(source), base->adapter->poll(base));
}

static uint64_t peek_queue(struct code_source *source)
{
	struct runtime_process *base = &owner_of(source)->base;

	if (base->queue.bytes < base->full_queue_size / 2)
		poll_adapter(source);
	return event_queue_time(&base->queue);
}

static struct event *pop_queue(struct code_source *source)
{
	struct merged_process *process = owner_of(source);
	struct runtime_process *base = &process->base;

	free(process->popped);
	process->popped = event_queue_pop(&base->queue);

	struct event *event = &process->popped->event;

	if (event->kind == EVENT_CODE_LOAD && !event->code.bytes && base->state &&
	    base->adapter->read_code)
		event->code.bytes = base->adapter->read_code(base, &event->code);
	return event;
}

/* The adapter starts afresh, as if the process had been found running. */
static void restart_adapter(struct code_source *source, uint64_t time)
{
	struct merged_process *process = owner_of(source);

	(void)time;
	process->base.start_time = 0;
	process->has_sent_traits = false;
	/* One that is gone cannot be asked again, and its last words may be on their way. */
	if (!runtime_is_alive(&process->base))
		return;
	process->base.repeat_time = process->base.newest_event_time;
	open_adapter(process);
}

void merge_init(struct merged_process *process)
{
	static const struct code_source_operations operations = { poll_adapter, peek_queue,
								  pop_queue, restart_adapter };

	process->adapter_source.operations = &operations;
	process->sources[SOURCE_ADAPTER] = &process->adapter_source;
}

void merge_close(struct merged_process *process)
{
	close_adapter(process);
	code_files_destroy(take(process->files));
	process->sources[SOURCE_JITDUMP] = process->sources[SOURCE_PERF_MAP] = NULL;
	event_queue_deinit(&process->base.queue);
	free(take(process->popped));
	share_return_memory(process->base.share, process->unwind_memory);
	process->unwind_memory = 0;
	runtime_charge_memory(&process->base);
	assert(!process->base.charged_memory);
}

static bool is_in_user_space(uint64_t start, uint64_t size)
{
	return start < USER_SPACE_END && size <= USER_SPACE_END - start;
}

/*
 * The symbolizer keeps unwind data, in a budget that it needs for the names of all processes. So
 * unusually large data is charged until the process ends, and may fill a quarter of the allowance.
 */
static void charge_unwind_data(struct merged_process *process, struct code_info *code)
{
	struct share *share = process->base.share;

	if (code->unwind_size <= USUAL_UNWIND_SIZE || !share->allowance)
		return;
	if (share->allowance->memory_used < share->allowance->memory_limit / 4 &&
	    share_take_memory(share, code->unwind_size)) {
		process->unwind_memory += code->unwind_size;
		return;
	}
	code->unwind_data = NULL;
	code->unwind_size = code->unwind_header_size = 0;
	runtime_fault(&process->base,
		      target_error_create(ENOMEM,
					  "skipping its unwind records of over 4 KiB for lack of "
					  "memory, so some stacks may be truncated"));
}

static struct error *find_cgroup(struct merged_process *process)
{
	struct runtime_process *base = &process->base;
	char mount[PATH_MAX];
	char path[PATH_MAX];
	struct event event = { .kind = EVENT_CGROUP, .cpu = UNKNOWN_CPU, .time = base->time };

	base->has_sought_cgroup = true;
	cgroup_find_unified_mount(mount);
	if (!cgroup_of(mount, base->target->pid, &base->cgroup_id, path) || !base->cgroup_id)
		return NULL;
	event.cgroup.id = base->cgroup_id;
	event.cgroup.path = path;
	return sink_consume(process->stage->next, &event);
}

static bool is_selected(const struct runtime_process *base, const struct event *event)
{
	const struct runtimes_options *options = &base->context->options;

	return event->time >= base->session->start_time + options->delay &&
	       (!options->threads || !options->threads->count ||
		int_vector_has(options->threads, event->tid));
}

/* Makes a runtime's own sample look like the kernel's, which are never late. */
static struct error *complete_sample(struct merged_process *process, struct event *event)
{
	struct runtime_process *base = &process->base;

	if (!base->has_sought_cgroup)
		TRY(find_cgroup(process));
	event->time =
		max_u64(event->time, max_u64(base->delivered_time, base->context->round_time));
	event->sample.cgroup_id = base->cgroup_id;
	if (!base->is_sampled)
		base->first_sample_time = event->time;
	base->is_sampled = true;
	base->sample_time = base->delivered_time = event->time;
	return NULL;
}

/* The one way in which a source's event enters the stream. */
static struct error *send_event(struct merged_process *process, struct event *event)
{
	const struct code_info *code = &event->code;

	if (event->kind == EVENT_CODE_LOAD && !is_in_user_space(code->start, code->size)) {
		runtime_fault(
			&process->base,
			target_error_create(EFAULT,
					    "refusing '%.100s' at 0x%" PRIx64
					    ", and any other code that it lists outside user space",
					    code->name, code->start));
		return NULL;
	}
	if (event->kind == EVENT_CODE_UNLOAD &&
	    !is_in_user_space(event->unload.start, event->unload.size))
		return NULL;
	if (event->kind == EVENT_CODE_LOAD)
		charge_unwind_data(process, &event->code);
	if (event->kind == EVENT_SAMPLE && !is_selected(&process->base, event))
		return NULL;
	if (event->kind == EVENT_SAMPLE)
		TRY(complete_sample(process, event));
	event->pid = process->base.target->pid;
	event->tid = event->tid ?: event->pid;
	event->cpu = UNKNOWN_CPU;
	if (event->kind != EVENT_SAMPLE)
		return sink_consume(process->stage->next, event);
	/* Later stages charge the process for their own work on a sample. */
	share_end_work(process->base.share);
	struct error *error = sink_consume(process->stage->next, event);

	share_begin_work(process->base.share);
	return error;
}

/* Passes on what the adapter has noted in the process's fields. */
static struct error *send_notes(struct merged_process *process)
{
	struct runtime_process *base = &process->base;
	struct tally lost = { .kind = TALLY_LOST_RUNTIME, .amount = base->lost_count };

	base->lost_count = 0;
	if (lost.amount)
		TRY(send_event(process,
			       &(struct event){ EVENT_TALLY, .time = base->time, .tally = lost }));
	if (!base->adapter ||
	    (process->has_sent_traits && process->sent_frame_pointers == base->frame_pointers))
		return NULL;
	process->has_sent_traits = true;
	process->sent_frame_pointers = base->frame_pointers;
	return send_event(process, &(struct event){ .kind = EVENT_TRAITS,
						    .time = base->time,
						    .traits = { base->adapter->name,
								base->frame_pointers } });
}

static void end_work(struct merged_process **pointer)
{
	struct merged_process *process = *pointer;

	free(take(process->popped));
	if (!runtime_charge_memory(&process->base)) {
		runtime_fault(&process->base,
			      target_error_create(
				      ENOMEM,
				      "following its code takes more memory than is left for it, "
				      "so later methods have no names, or a former method's"));
		merge_close(process);
		process->is_abandoned = true;
	}
	share_end_work(process->base.share);
}

/* Charges the time and memory used up to the end of the scope. */
#define CHARGE_WORK(process)                                                                       \
	CLEANUP(end_work) struct merged_process *charged_ = (process);                             \
	share_begin_work((process)->base.share)

static struct error *need_files(struct merged_process *process)
{
	if (process->files)
		return NULL;
	TRY(code_files_create(&process->base, &process->files));
	process->sources[SOURCE_JITDUMP] = code_files_jitdump(process->files);
	process->sources[SOURCE_PERF_MAP] = code_files_perf_map(process->files);
	return NULL;
}

struct error *merge_adopt(struct merged_process *process, const struct adapter *adapter,
			  struct adapter_session *session)
{
	CHARGE_WORK(process);
	close_adapter(process);
	process->base.adapter = adapter;
	process->base.session = session;
	process->base.frame_pointers = adapter->frame_pointers;
	process->has_sent_traits = false;
	open_adapter(process);
	return send_notes(process);
}

struct error *merge_observe(struct merged_process *process, const struct event *mapping)
{
	struct runtime_process *base = &process->base;

	CHARGE_WORK(process);
	if (mapping_is_jitdump_marker(&mapping->mapping) && !process->is_abandoned) {
		TRY(need_files(process));
		code_files_take_marker(process->files, mapping);
		process->round = 0;
	}
	if (base->state && base->adapter->observe)
		check_adapter(process, base->adapter->observe(base, &mapping->mapping));
	return NULL;
}

static struct error *refresh_files(struct merged_process *process)
{
	const struct runtime_process *base = &process->base;
	bool is_idle = process->files && base->time > base->sample_time + IDLE_TIME &&
		       !base->is_stopping && !base->is_busy && !base->queue.heap.count;

	if (base->ignores_files || is_idle || process->is_abandoned)
		return NULL;
	TRY(need_files(process));
	for (int i = 0; i < SOURCE_ADAPTER; i++)
		process->sources[i]->operations->refresh(process->sources[i]);
	return NULL;
}

static struct error *refresh(struct merged_process *process)
{
	struct runtime_process *base = &process->base;
	bool needs_files = base->is_sampled || base->queue.heap.count;
	bool ignored_files = base->ignores_files;

	base->is_behind = false;
	if (needs_files)
		TRY(refresh_files(process));
	poll_adapter(&process->adapter_source);
	/* An unload that was just queued must not overtake its load, which may be just as fresh. */
	if ((base->queue.heap.count && (!needs_files || base->full_queue_size)) ||
	    (ignored_files && needs_files))
		TRY(refresh_files(process));
	return send_notes(process);
}

static struct error *deliver(struct merged_process *process, uint64_t time)
{
	struct runtime_process *base = &process->base;

	for (;;) {
		struct code_source *first = NULL;

		process->quiet_until = UINT64_MAX;
		for (int i = base->ignores_files ? SOURCE_ADAPTER : 0; i < SOURCE_COUNT; i++) {
			struct code_source *source = process->sources[i];
			uint64_t next_time = source ? source->operations->peek(source) : UINT64_MAX;

			if (next_time < process->quiet_until) {
				process->quiet_until = next_time;
				first = source;
			}
		}
		if (!first || process->quiet_until > time || !runtime_may_work(base))
			return send_notes(process);

		struct event *event = first->operations->pop(first);

		if (event)
			TRY(send_event(process, event));
	}
}

struct error *merge_advance(struct merged_process *process, uint64_t round, uint64_t time)
{
	struct runtime_process *base = &process->base;

	base->time = max_u64(base->time, time);
	if (process->round == round &&
	    (base->is_behind ||
	     time < min_u64(process->quiet_until, event_queue_time(&base->queue))))
		return NULL;
	CHARGE_WORK(process);
	if (process->round != round)
		TRY(refresh(process));
	process->round = round;
	return deliver(process, time);
}

struct error *merge_drain(struct merged_process *process)
{
	CHARGE_WORK(process);
	TRY(refresh(process));
	return deliver(process, UINT64_MAX);
}

void merge_restart(struct merged_process *process, uint64_t time)
{
	CHARGE_WORK(process);
	for (int i = 0; i < SOURCE_COUNT; i++) {
		if (process->sources[i])
			process->sources[i]->operations->restart(process->sources[i], time);
	}
	process->round = 0;
}

struct error *merge_stop(struct merged_process *process)
{
	struct runtime_process *base = &process->base;

	if (base->is_stopping)
		return NULL;
	CHARGE_WORK(process);
	base->is_stopping = true;
	process->round = 0;
	if (base->is_sampled)
		TRY(refresh_files(process));
	if (base->state && base->adapter->stop)
		check_adapter(process, base->adapter->stop(base));
	return NULL;
}

void merge_report_delay(struct merged_process *process)
{
	if (process->base.is_behind && !process->base.has_fault)
		runtime_fault(
			&process->base,
			target_error_create(
				0, "it lists methods faster than they can be read, so some samples "
				   "may be truncated, or have no name or a former method's"));
}

void merge_report(struct merged_process *process)
{
	const struct runtime_process *base = &process->base;

	if (base->is_sampled)
		merge_report_delay(process);
	if (base->is_sampled && process->files && !base->ignores_files && !base->has_fault)
		code_files_report(process->files);
}
