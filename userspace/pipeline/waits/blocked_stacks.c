#include "pipeline/waits/blocked_stacks.h"

#include <errno.h>

#include "bpf/abi/sampler.h"
#include "bpf/unwind/go.h"
#include "target/memory.h"
#include "target/procfs.h"

#define LARGEST_STACK (8 << 20)
/* For a stack whose top is not known, such as a coroutine's. */
#define GUESSED_STACK (256 << 10)

struct blocked_stacks {
	struct sink sink;
	struct targets *targets;
};

static bool go_read(void *memory, __u64 address, void *out, __u32 size)
{
	return memory_read(memory, address, out, size);
}

static bool find_go_thread(struct memory *memory, const struct record_waiting *thread,
			   struct go_thread *out)
{
	uint64_t sp = thread->registers[REGISTER_SP];
	bool is_found = go_read_thread(memory, thread->registers[REGISTER_GOROUTINE], sp, out);

	for (int64_t word = 0; !is_found && word < GO_THREAD_LOCALS_TRIED; word++) {
		uint64_t address = thread->thread_pointer + THREAD_LOCAL_OFFSET(word);

		is_found = go_read_thread(memory, go_read_word(memory, address), sp, out);
	}
	return is_found;
}

/*
 * Appends memory up to `top`, and returns how many bytes. A large frame may hold pages that were
 * never touched, so those that cannot be read are zeros, or are left out at the end.
 */
static size_t append_stack(struct memory *memory, uint64_t start, uint64_t top, struct buffer *out)
{
	uint64_t end = start + (top - start <= LARGEST_STACK ? top - start : GUESSED_STACK);
	size_t first = out->size;
	size_t length = 0;

	for (uint64_t address = start, size; address < end; address += size) {
		size = min_u64(end - address, MEMORY_PAGE_SIZE - address % MEMORY_PAGE_SIZE);
		void *bytes = buffer_extend(out, size);

		if (!bytes)
			break;
		if (memory_read(memory, address, bytes, size))
			length = out->size - first;
	}
	length -= length % sizeof(uint64_t);
	out->size = first + length;
	return length;
}

static void copy_go_stacks(struct memory *memory, const struct go_thread *go,
			   struct stack_copy *copy, struct buffer *bytes)
{
	bool is_in_goroutine = go_stack_holds(&go->goroutine, copy->start + RED_ZONE_SIZE);
	const struct go_stack *other = is_in_goroutine ? &go->system : &go->goroutine;
	/* The runtime only estimates where the stack of a thread that C made ends. */
	uint64_t system_top = go->system.top + GUESSED_STACK;

	copy->go_thread = go;
	copy->size = append_stack(memory, copy->start,
				  is_in_goroutine ? go->goroutine.top : system_top, bytes);
	/* A call to the vDSO or a callback from C leaves a goroutine's saved sp stale. */
	copy->other_start = is_in_goroutine ? other->saved_sp : other->bottom;
	copy->other_size = append_stack(memory, copy->other_start,
					is_in_goroutine ? system_top : other->top, bytes);
}

static enum file_kind kind_of_polled_file(struct memory *memory, int tid, uint64_t entry)
{
	uint32_t fd;

	if (!memory_read(memory, entry, &fd, sizeof(fd)))
		return FILE_IS_UNKNOWN;
	if (procfs_fd_link_starts_with(tid, fd, "socket:"))
		return FILE_IS_SOCKET;
	return procfs_fd_link_starts_with(tid, fd, "pipe:") ? FILE_IS_PIPE : FILE_IS_UNKNOWN;
}

static void report_denial(struct target *target)
{
	int code = target_open_memory(target);

	if (code == EACCES || code == EPERM)
		target_report(
			target,
			target_error_create(
				code,
				"its memory cannot be read, so threads that were already waiting "
				"have truncated stacks; run as root or with CAP_SYS_PTRACE"));
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct blocked_stacks *stage = container_of(sink, struct blocked_stacks, sink);

	if (event->kind != EVENT_SAMPLE || !event->sample.copy || !event->sample.copy->waiting)
		return sink_consume(sink->next, event);
	struct stack_copy copy = *event->sample.copy;
	struct record_switch switch_out = copy.waiting->details;
	/* A process has mappings for each thread, so reading them for each would take quadratic
	 * time. */
	struct memory memory = { targets_acquire(stage->targets, event->pid, event->time),
				 .wants_only_used_pages = true };
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct go_thread go;

	TRY_ALLOC(memory.target);
	report_denial(memory.target);
	if (find_go_thread(&memory, copy.waiting, &go))
		copy_go_stacks(&memory, &go, &copy, &bytes);
	else
		copy.size = append_stack(&memory, copy.start, copy.waiting->stack_top, &bytes);
	if (copy.waiting->only_polled)
		switch_out.call.file_kind =
			kind_of_polled_file(&memory, event->tid, copy.waiting->only_polled);
	target_release(memory.target);
	TRY_ALLOC(!bytes.failed);
	copy.bytes = bytes.data;
	event->sample.copy = &copy;
	event->sample.switch_out = &switch_out;
	return sink_consume(sink->next, event);
}

struct error *blocked_stacks_create(struct targets *targets, struct sink *next, struct sink **out)
{
	struct blocked_stacks stage = { SINK(next, .consume = consume, .destroy = sink_free),
					targets };

	return sink_create(&stage, sizeof(stage), out);
}
