#include "profile/origin/origins.h"

#include <fnmatch.h>

#include "common/text.h"
#include "profile/view/labels.h"

/* An event loop lies this close to the root. Deeper down, a request waits in a loop of its own. */
#define MOST_FRAMES_OF_EVENT_LOOP 10
/* The own frames of a worker that takes its next task, and the managed ones that start a thread. */
#define MOST_FRAMES_OF_WORKER 3
#define MOST_FRAMES_OF_THREAD_START 4

/* Beside those of the rules: the user has said whose it is. */
#define TRAIT_CORRECTED (1 << 15)

static bool matches(const name_vector *patterns, const struct frame_facts *frame,
		    const char *module)
{
	const char *const texts[] = { frame->name, frame->file, text_base_name(frame->file), module,
				      text_base_name(module) };

	vector_for_each(pattern, patterns) {
		if (function_name_matches(frame->name, *pattern))
			return true;
		for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
			if (*texts[i] && fnmatch(*pattern, texts[i], FNM_NOESCAPE) == 0)
				return true;
		}
	}
	return false;
}

static struct frame_class correct(struct frame_class class, const struct own_code *own_code,
				  const struct frame_facts *frame, const char *module)
{
	bool is_excluded = matches(&own_code->excluded, frame, module);

	if (is_excluded ? class.origin > ORIGIN_LIBRARY
			: !matches(&own_code->included, frame, module))
		return class;
	class.origin = is_excluded ? ORIGIN_LIBRARY : ORIGIN_OWN;
	class.traits = (class.traits & ~TRAIT_PACKAGE) | TRAIT_CORRECTED;
	return class;
}

static struct error *classify_functions(struct origins *origins)
{
	const struct profile *profile = origins->view->profile;
	CLEANUP(vector_deinit) VECTOR(struct frame_class) modules = {};

	vector_for_each(module, &profile->modules)
		TRY_ALLOC(
			vector_push(&modules, classify_module(profile_string(profile, module->path),
							      module->kind, module->runtime)));
	for (size_t id = 0; id < profile->functions.values.count && modules.count; id++) {
		const struct profile_function *function = profile_function(profile, id);
		struct function_text text = profile_function_text(profile, id);
		struct frame_facts frame = { function->is_named ? text.name : "",
					     profile_string(profile, function->file), text.kind,
					     text.runtime, modules.items[function->module] };

		TRY_ALLOC(vector_push(&origins->functions,
				      correct(classify_frame(&frame), &origins->view->own_code,
					      &frame, text.module)));
	}
	return NULL;
}

/* Such as libsqlite3.so.0 for sqlite3. */
static bool is_named_after(const char *module, const char *program)
{
	const char *name = text_base_name(module);
	size_t length = strlen(program);

	return length && text_starts_with(name, "lib") && strncmp(name + 3, program, length) == 0 &&
	       name[3 + length] == '.';
}

static bool is_own(const struct origins *origins, const struct process_origin *process,
		   uint32_t function)
{
	const struct profile *profile = origins->view->profile;
	struct frame_class class = origins->functions.items[function];

	if (class.origin != ORIGIN_LIBRARY || class.traits & TRAIT_CORRECTED)
		return class.origin == ORIGIN_OWN;
	if (class.traits & TRAIT_PACKAGE)
		return process_has_stand_in(process);
	return class.traits & TRAIT_SHARED &&
	       is_named_after(profile_function_text(profile, function).module,
			      profile_string(profile, process->name));
}

uint32_t origins_find_own(const struct origins *origins, size_t entry, uint32_t position)
{
	const struct profile *profile = origins->view->profile;
	struct profile_stack stack = profile_stack(profile, profile->entries.items[entry].stack);
	const struct process_origin *process = origins_process_of(origins, entry);

	for (; position < stack.depth; position++) {
		uint32_t function = profile_stack_function(profile, stack, position);

		if (origins->functions.items[function].traits & TRAIT_HOST)
			break;
		if (is_own(origins, process, function))
			return position;
	}
	return NO_POSITION;
}

static struct frame_class class_at(const struct origins *origins, struct profile_stack stack,
				   size_t position)
{
	return origins->functions
		.items[profile_stack_function(origins->view->profile, stack, position)];
}

static struct error *find_processes(struct origins *origins)
{
	const struct profile *profile = origins->view->profile;
	CLEANUP(hash_map_deinit) struct hash_map known = {};

	vector_for_each(entry, &profile->entries) {
		const struct profile_context *context = profile_context(profile, entry->context);
		struct profile_stack stack = profile_stack(profile, entry->stack);
		struct hash_entry *found = hash_map_insert(
			&known, (uint64_t)context->process_name << 32 | (uint32_t)context->pid);

		TRY_ALLOC(found);
		if (!found->number) {
			TRY_ALLOC(vector_push(
				&origins->processes,
				(struct process_origin){ context->pid, context->process_name }));
			found->number = origins->processes.count;
		}
		struct process_origin *process = &origins->processes.items[found->number - 1];

		TRY_ALLOC(vector_push(&origins->entries,
				      (struct entry_origin){ .process = found->number - 1 }));
		for (size_t i = 0; i < stack.depth && !process->has_own_code; i++) {
			struct frame_class class = class_at(origins, stack, i);

			if (class.traits & TRAIT_HOST)
				break;
			process->has_own_code |= class.origin == ORIGIN_OWN;
			process->has_packages |= class.traits & TRAIT_PACKAGE;
		}
	}
	return NULL;
}

/* Kernel and library code that a collector, a compiler or mixprof has called is theirs. */
static void judge_origin(struct origins *origins, size_t index)
{
	const struct profile *profile = origins->view->profile;
	const struct profile_entry *entry = &profile->entries.items[index];
	struct entry_origin *judged = &origins->entries.items[index];
	struct process_origin *process = &origins->processes.items[judged->process];
	struct profile_stack stack = profile_stack(profile, entry->stack);
	bool has_session = paused_samples_has_session(&profile->paused, process->pid);
	enum origin thread = classify_thread(
		profile_string(profile, profile_context(profile, entry->context)->thread_name),
		has_session);
	bool is_innermost = true;

	judged->own_position = thread ? NO_POSITION : origins_find_own(origins, index, 0);
	judged->origin = thread
				 ?: judged->own_position ? class_at(origins, stack, 0).origin
							 : ORIGIN_OWN;
	/* A launcher's frame is no own code. */
	if (judged->origin == ORIGIN_OWN && judged->own_position)
		judged->origin = ORIGIN_LIBRARY;
	for (size_t i = 0; i < min_u64(stack.depth, judged->own_position); i++) {
		struct frame_class class = class_at(origins, stack, i);

		if (class.origin == ORIGIN_KERNEL)
			continue;
		if (class.origin > ORIGIN_LIBRARY && !thread && judged->origin != ORIGIN_MIXPROF &&
		    (is_innermost || !(class.traits & TRAIT_FORWARDS)))
			judged->origin = class.origin;
		judged->may_be_gc |= class.traits & TRAIT_HIDES_GC;
		is_innermost = false;
	}
	judged->may_be_gc &= judged->origin == ORIGIN_LIBRARY || judged->origin == ORIGIN_KERNEL;
	process->has_unseen_gc |= (judged->may_be_gc && !has_session) ||
				  paused_samples_is_stripped(&profile->paused, process->pid);
}

/* What a blocked thread's stack says about its work. */
struct wait_shape {
	uint16_t inner_traits; /* of the frames that own code has called */
	uint16_t own_traits;   /* of the innermost own frame */
	size_t own_frames;
	size_t starting_frames; /* the managed ones that lead to the outermost own frame */
};

static struct wait_shape shape_of(const struct origins *origins, size_t entry)
{
	const struct profile *profile = origins->view->profile;
	struct profile_stack stack = profile_stack(profile, profile->entries.items[entry].stack);
	uint32_t position = origins->entries.items[entry].own_position;
	struct wait_shape shape = {};
	size_t outermost = stack.depth;

	for (size_t i = 0; i < min_u64(stack.depth, position); i++)
		shape.inner_traits |= class_at(origins, stack, i).traits;
	for (; position != NO_POSITION; position = origins_find_own(origins, entry, position + 1)) {
		uint16_t traits = class_at(origins, stack, position).traits;

		if (!shape.own_frames)
			shape.own_traits = traits;
		shape.own_frames += !shape.own_frames || !(traits & TRAIT_WRAPPER);
		outermost = position;
	}
	for (size_t i = outermost + 1; i < stack.depth; i++)
		shape.starting_frames +=
			profile_function_text(profile, profile_stack_function(profile, stack, i))
				.kind == MODULE_JIT;
	return shape;
}

static bool is_idle(const struct origins *origins, size_t entry, bool has_several_threads)
{
	const struct entry_origin *judged = &origins->entries.items[entry];
	struct wait_shape shape = shape_of(origins, entry);

	if (judged->wait == WAIT_DISK || judged->wait == WAIT_STOPPED)
		return false;
	if ((shape.inner_traits | shape.own_traits) & TRAIT_IDLES)
		return true;
	if (!shape.own_frames)
		return judged->wait != WAIT_LOCK || judged->origin == ORIGIN_MIXPROF;
	if (shape.inner_traits & TRAIT_POLLS)
		return shape.own_frames <= MOST_FRAMES_OF_EVENT_LOOP;
	if (shape.own_frames > MOST_FRAMES_OF_WORKER ||
	    shape.starting_frames > MOST_FRAMES_OF_THREAD_START)
		return false;
	if (shape.inner_traits & TRAIT_TAKES)
		return true;
	/* An interpreter's locks are made of conditions and semaphores too. */
	if (!(shape.inner_traits & TRAIT_AWAITS) ||
	    profile_function_text(
		    origins->view->profile,
		    entry_function(origins->view->profile, entry, judged->own_position))
			    .kind != MODULE_NATIVE)
		return false;
	return has_several_threads &&
	       (shape.own_frames == 1 || shape.own_traits & TRAIT_NAMED_WORKER);
}

static uint64_t place_of(const struct origins *origins, size_t entry)
{
	return (uint64_t)origins->entries.items[entry].process << 32 |
	       origins->view->profile->entries.items[entry].stack;
}

static struct error *judge_waits(struct origins *origins, uint64_t off_cpu)
{
	const struct profile *profile = origins->view->profile;
	CLEANUP(hash_map_deinit) struct hash_map places = {}; /* a tid, or UINT64_MAX for several */

	TRY(waits_by_entry(&profile->waits, profile->entries.count, &origins->waits));
	vector_for_each(waits, &origins->waits) {
		if (!waits->count)
			continue;
		struct hash_entry *place =
			hash_map_insert(&places, place_of(origins, waits - origins->waits.items));
		uint64_t tid = waits->has_several_threads ? UINT64_MAX : (uint32_t)waits->tid;

		TRY_ALLOC(place);
		place->number = place->number && place->number != tid ? UINT64_MAX : tid;
	}
	for (size_t i = 0; i < profile->entries.count; i++) {
		const struct profile_entry *entry = &profile->entries.items[i];
		struct entry_origin *judged = &origins->entries.items[i];

		if (!(off_cpu >> entry->event & 1))
			continue;
		const struct hash_entry *place = hash_map_find(&places, place_of(origins, i));

		judged->wait = wait_kind_of(profile_label_set(
			profile, profile_context(profile, entry->context)->labels));
		if (wait_kind_is_runnable(judged->wait))
			judged->state = STATE_RUNNABLE;
		else if (is_idle(origins, i, place && place->number == UINT64_MAX))
			judged->state = STATE_IDLE;
		else
			judged->state = STATE_BLOCKED;
	}
	return NULL;
}

struct error *origins_init(struct origins *origins, const struct view *view)
{
	uint64_t off_cpu = events_of_kind(view->profile, COUNTER_OFF_CPU);

	assert(view->profile->options.detail & DETAIL_ORIGINS);
	*origins = (struct origins){ .view = view };
	TRY(classify_functions(origins));
	TRY(find_processes(origins));
	for (size_t i = 0; i < origins->entries.count; i++)
		judge_origin(origins, i);
	return off_cpu ? judge_waits(origins, off_cpu) : NULL;
}

void origins_deinit(struct origins *origins)
{
	vector_deinit(&origins->functions);
	vector_deinit(&origins->processes);
	vector_deinit(&origins->entries);
	vector_deinit(&origins->waits);
}

const char *origin_name(enum origin origin)
{
	static const char *const names[] = { "own", "library", "gc", "jit", "kernel", "mixprof" };

	return names[origin];
}

const char *thread_state_name(enum thread_state state)
{
	static const char *const names[] = { "running", "runnable", "blocked", "idle" };

	return names[state];
}
