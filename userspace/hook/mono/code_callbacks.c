#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/text.h"
#include "hook/mono/callbacks.h"
#include "hook/mono/code_log.h"
#include "hook/mono/describe.h"
#include "hook/mono/event_ring.h"
#include "hook/mono/writer.h"
#include "stream/event.h"

#define MAX_NESTED_COMPILATIONS 32
#define TRAMPOLINE "(trampoline) "
#define CODE_ALIGNMENT 16
/* Mono reserves more than a trampoline needs, but never this much more. */
#define MAX_TRAMPOLINE_GAP 1024
#define MAX_TRAMPOLINE_SIZE 4096

struct compilation {
	MonoMethod *method;
	uint64_t start_time;
	uint64_t nested_time;
};

/* Compiling a method can run a class constructor, which compiles others. */
struct compiler_thread {
	struct compilation stack[MAX_NESTED_COMPILATIONS];
	size_t depth;
	const MonoJitInfo *last_done;
	struct method_text text;
};

static pthread_key_t thread_key;
static bool wants_lines;
static uint64_t load_time;
/* The first code announced in a chunk older than the hook. Code below it was never announced. */
static const uint8_t *_Atomic first_seen_code;

static void release_text(struct method_text *text)
{
	buffer_deinit(&text->name);
	buffer_deinit(&text->detail);
}

static void destroy_thread(void *pointer)
{
	struct compiler_thread *thread = pointer;

	release_text(&thread->text);
	free(thread);
}

static struct compiler_thread *this_thread(void)
{
	struct compiler_thread *thread = pthread_getspecific(thread_key);

	if (!thread && (thread = calloc(1, sizeof(*thread))) &&
	    pthread_setspecific(thread_key, thread) != 0)
		free(take(thread));
	return thread;
}

/* A method can be compiled between a P/Invoke and the read of its errno. */
static void restore_errno(const int *saved)
{
	errno = *saved;
}
#define KEEP_ERRNO CLEANUP(restore_errno) __attribute__((unused)) const int saved_errno = errno

static void on_jit_begin(void *profiler, MonoMethod *method)
{
	struct compiler_thread *thread = this_thread();

	(void)profiler;
	if (!thread)
		return;
	if (thread->depth == MAX_NESTED_COMPILATIONS)
		memmove(thread->stack, thread->stack + 1, --thread->depth * sizeof(*thread->stack));
	thread->stack[thread->depth++] = (struct compilation){ method, clock_now(), 0 };
}

/* False if the method was not being compiled. `duration` leaves out nested compilations. */
static bool end_compilation(struct compiler_thread *thread, MonoMethod *method, uint64_t now,
			    uint64_t *duration)
{
	for (size_t i = thread->depth; i-- > 0;) {
		const struct compilation *compilation = &thread->stack[i];

		if (compilation->method != method)
			continue;
		*duration = now - compilation->start_time - compilation->nested_time;
		if (i)
			thread->stack[i - 1].nested_time += now - compilation->start_time;
		thread->depth = i;
		return true;
	}
	return false;
}

static void on_jit_failed(void *profiler, MonoMethod *method)
{
	struct compiler_thread *thread = this_thread();
	uint64_t duration;

	(void)profiler;
	if (thread)
		end_compilation(thread, method, clock_now(), &duration);
}

static void announce_method(struct mono_record event, MonoJitInfo *info, struct method_text *text)
{
	CLEANUP(buffer_deinit) struct buffer lines = {};
	struct code code = {
		.start = mono.jit_info_get_code_start(info),
		.size = mono.jit_info_get_code_size(info),
		.name = (char *)text->name.data,
		.time = event.time,
		.lines = &lines,
		.is_method = true,
	};

	if (wants_lines)
		code.line_count =
			describe_lines(&lines, mono.jit_info_get_method(info), code.start);
	event.kind = code_log_add(&code) ? RUNTIME_JIT : RUNTIME_AOT_LOAD;
	event.value = code.size;
	event.detail_size = text->detail.size;
	report_event(event, code.name, text->detail.data);
}

static void on_jit_done(void *profiler, MonoMethod *method, MonoJitInfo *info)
{
	KEEP_ERRNO;
	struct compiler_thread *thread = this_thread();
	struct mono_record event = { .time = clock_now() };
	bool was_compiling = thread && end_compilation(thread, method, event.time, &event.extent);

	(void)profiler;
	if (!thread || !info || !writer_is_running())
		return;

	/*
	 * The code is named for its owner, which is a wrapper or a shared generic instance where
	 * one of those was compiled for `method`. Mono repeats this callback for each of its other
	 * names.
	 */
	MonoMethod *owner = mono.jit_info_get_method(info);

	if (!was_compiling && (owner != method || info == thread->last_done))
		return;
	thread->last_done = info;

	/* Mono may call us again while we ask it about the method. */
	struct method_text text = thread->text;

	thread->text = (struct method_text){};
	if (describe_method(&text, owner, method))
		announce_method(event, info, &text);
	release_text(&thread->text);
	thread->text = text;
}

static void on_code_buffer(void *profiler, const uint8_t *start, uint64_t size,
			   enum mono_code_buffer type, const void *data)
{
	static const char *const names[] = {
		[MONO_CODE_METHOD_TRAMPOLINE] = TRAMPOLINE "method",
		[MONO_CODE_UNBOX] = TRAMPOLINE "unbox",
		[MONO_CODE_IMT] = TRAMPOLINE "interface dispatch",
		[MONO_CODE_GENERICS] = TRAMPOLINE "generics",
		[MONO_CODE_SPECIFIC] = TRAMPOLINE "call stub",
		[MONO_CODE_HELPER] = TRAMPOLINE "helper",
		[MONO_CODE_MONITOR] = TRAMPOLINE "monitor",
		[MONO_CODE_DELEGATE_INVOKE] = TRAMPOLINE "delegate invoke",
		[MONO_CODE_EXCEPTION_HANDLING] = TRAMPOLINE "exception handling",
	};
	KEEP_ERRNO;
	struct code code = {
		.start = start,
		.size = size,
		.name = names[type < ARRAY_SIZE(names) ? type : MONO_CODE_HELPER],
		/* The other kinds are only ever a leaf, and seldom sampled. */
		.may_wait = type != MONO_CODE_HELPER && type != MONO_CODE_EXCEPTION_HANDLING,
	};

	(void)profiler;
	(void)data;
	if (type == MONO_CODE_METHOD || !writer_is_running())
		return;
	if (!code_log_add(&code) && !first_seen_code)
		first_seen_code = start;
	event_ring_wake();
}

static void on_chunk_created(void *profiler, const uint8_t *start, uintptr_t size)
{
	(void)profiler;
	code_log_add_chunk(start, size);
}

static void on_chunk_destroyed(void *profiler, const uint8_t *start)
{
	struct mono_record record = {
		.type = MONO_RECORD_UNLOAD,
		.extent = code_log_remove_chunk(start),
		.value = (uintptr_t)start,
	};

	(void)profiler;
	if (record.extent)
		event_ring_add(record, NULL, NULL);
}

/* mono_pmip() is the only exported way to these: it says "<0x1234 - NAME trampoline>". */
static bool find_trampoline(const uint8_t *address, char *name, size_t size)
{
	char *text = mono.pmip(address);
	const char *start = text ? strstr(text, " - ") : NULL;
	bool is_found = start && text_ends_with(start + 3, " trampoline>");

	if (is_found)
		snprintf(name, size, TRAMPOLINE "%.*s", (int)(strrchr(text, ' ') - start - 3),
			 start + 3);
	mono.free(text);
	return is_found;
}

/* The last address on the way from `inside` to `outside` that belongs to the trampoline. */
static const uint8_t *find_edge(const char *name, const uint8_t *inside, const uint8_t *outside)
{
	char other[128];

	while ((outside - inside) / 2) {
		const uint8_t *middle = inside + (outside - inside) / 2;

		if (find_trampoline(middle, other, sizeof(other)) && strcmp(name, other) == 0)
			inside = middle;
		else
			outside = middle;
	}
	return inside;
}

void announce_early_trampolines(void)
{
	static atomic_flag is_done = ATOMIC_FLAG_INIT;
	const uint8_t *limit = first_seen_code;
	char name[128];

	if (!limit || atomic_flag_test_and_set(&is_done))
		return;
	for (const uint8_t *at = limit - CODE_ALIGNMENT; limit - at <= MAX_TRAMPOLINE_GAP;
	     at -= CODE_ALIGNMENT) {
		if (!find_trampoline(at, name, sizeof(name)))
			continue;

		const uint8_t *start = find_edge(name, at, at - MAX_TRAMPOLINE_SIZE);
		struct code code = {
			.start = start,
			.size = find_edge(name, at, limit) + 1 - start,
			.name = name,
			.time = load_time,
		};

		code_log_add(&code);
		at = limit = start;
	}
}

void code_callbacks_subscribe(void *profiler, const struct options *options)
{
	if (pthread_key_create(&thread_key, destroy_thread) != 0)
		return;
	load_time = clock_now();
	wants_lines = options->wants_lines;
	if (wants_lines && !mono.debug_enabled())
		mono.debug_init(MONO_DEBUG_FORMAT_MONO);
	mono_api_subscribe(profiler, "jit_begin", on_jit_begin);
	mono_api_subscribe(profiler, "jit_failed", on_jit_failed);
	mono_api_subscribe(profiler, "jit_done", on_jit_done);
	mono_api_subscribe(profiler, "jit_code_buffer", on_code_buffer);
	mono_api_subscribe(profiler, "jit_chunk_created", on_chunk_created);
	mono_api_subscribe(profiler, "jit_chunk_destroyed", on_chunk_destroyed);
}
