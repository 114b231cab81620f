/* Perl 5, whose stacks are read from its memory. It needs no settings. */
#include <errno.h>

#include "common/cleanup.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/perl/names.h"
#include "runtimes/perl/walker.h"
#include "runtimes/reader/image_frames.h"

#define OLDEST_VERSION 32
#define NEWEST_VERSION 44
#define SEARCHED_WORDS 64 /* at the start of an interpreter */
#define MAX_STACKS 4096
#define MAIN_STACK 1
#define MAX_OPERATIONS 512

enum {
	STANDARD_LOOP,
	DEBUGGING_LOOP,
	LOOP_COUNT,
};

/* In a call from C, the first of these starts another loop, which can catch errors. */
static const char *const catching_operations[] = { "require", "entereval", "entertry",
						   "entertrycatch" };

struct perl {
	struct perl_layout layout;
	struct extent loops[LOOP_COUNT];
	struct extent catchers[ARRAY_SIZE(catching_operations)];
};

static struct target_error *unknown_build(void)
{
	return target_error_create(0,
				   "its Perl functions are not shown, as this is not a known "
				   "build of Perl 5.%d to 5.%d",
				   OLDEST_VERSION, NEWEST_VERSION);
}

static uint8_t exported_byte(const struct runtime_image *image, const char *name)
{
	uint8_t value = 0;

	image_read(image, image_export(image, name).start, &value, sizeof(value));
	return value;
}

/* The values of the main stack, if `stack` leads down to one. Else 0. */
static uint64_t find_main_values(struct memory *memory, uint64_t stack)
{
	for (int i = 0; stack && i < MAX_STACKS; i++) {
		uint64_t previous;

		if (!memory_read(memory, stack + PERL_STACK_PREVIOUS, &previous, sizeof(previous)))
			break;
		if (!previous && memory_u32(memory, stack + PERL_STACK_TYPE) == MAIN_STACK)
			return memory_u64(memory, stack + PERL_STACK_VALUES);
		if (previous == stack)
			break;
		stack = previous;
	}
	return 0;
}

/* An interpreter's layout depends on many options, but the main stack follows the current one. */
static struct target_error *find_stack_offset(const struct runtime_image *image,
					      struct memory *memory, uint16_t *offset)
{
	uint64_t slot = image_export_slot(image, "PL_curinterp");
	uint64_t variable =
		slot ? memory_u64(memory, slot) : image_export(image, "PL_curinterp").start;
	uint64_t words[SEARCHED_WORDS];

	/* The first word is set once the stacks are. */
	if (!memory_read(memory, memory_u64(memory, variable), words, sizeof(words)) || !words[0])
		return target_error_create(EAGAIN, "Perl is starting");
	for (size_t i = 2; i + 1 < SEARCHED_WORDS; i++) {
		*offset = i * sizeof(*words);
		if (words[i + 1] && find_main_values(memory, words[i]) == words[i + 1])
			return NULL;
	}
	return unknown_build();
}

static void find_catchers(struct perl *perl, const struct runtime_image *image,
			  struct target *target)
{
	CLEANUP(memory_stop_caching) struct memory memory = { target };
	struct extent names = image_export(image, "PL_op_name");
	uint64_t functions = image_export(image, "PL_ppaddr").start;
	uint64_t count = min_u64((names.end - names.start) / sizeof(uint64_t), MAX_OPERATIONS);

	memory_start_caching(&memory);
	for (uint64_t at = 0; at < count * sizeof(uint64_t); at += sizeof(uint64_t)) {
		uint64_t name = memory_u64(&memory, names.start + at);

		for (size_t i = 0; i < ARRAY_SIZE(catching_operations); i++) {
			if (memory_string_equals(&memory, name, catching_operations[i]))
				perl->catchers[i] = image_function_at(
					image, memory_u64(&memory, functions + at));
		}
	}
}

static struct target_error *open_perl(void *state, const struct runtime_image *image,
				      struct memory *memory, struct walker *walker)
{
	struct perl *perl = state;
	int version = exported_byte(image, "PL_version");

	/* Odd versions are steps between releases, with the layout of either. */
	if (exported_byte(image, "PL_revision") != 5 || version < OLDEST_VERSION ||
	    version > NEWEST_VERSION || version % 2)
		return unknown_build();
	perl->layout = (struct perl_layout){
		.is_threaded = !image_export(image, "PL_curstackinfo").end,
		.has_extra_in_body = version >= 36,
	};
	/* A build for several interpreters but no threads has neither. */
	if (!image_export(image, perl->layout.is_threaded ? "PL_thr_key" : "PL_curcop").end)
		return unknown_build();
	if (perl->layout.is_threaded)
		TRY_TARGET(find_stack_offset(image, memory, &perl->layout.stack));
	perl->loops[STANDARD_LOOP] = image_export(image, "Perl_runops_standard");
	perl->loops[DEBUGGING_LOOP] = image_export(image, "Perl_runops_debug");
	find_catchers(perl, image, memory->target);
	return perl_write_walker(&perl->layout, image, memory, walker);
}

static void move(void *state, uint64_t distance)
{
	struct perl *perl = state;

	for (int i = 0; i < LOOP_COUNT; i++)
		perl->loops[i] = extent_moved(perl->loops[i], distance);
	for (size_t i = 0; i < ARRAY_SIZE(perl->catchers); i++)
		perl->catchers[i] = extent_moved(perl->catchers[i], distance);
}

static bool is_evaluator(const void *state, uint64_t address)
{
	const struct perl *perl = state;

	return extent_holds(perl->loops[STANDARD_LOOP], address) ||
	       extent_holds(perl->loops[DEBUGGING_LOOP], address);
}

/*
 * A loop that catches errors runs the rest of its call. The function that starts it is called by
 * the operation, or jumped to, and then only one frame lies between two loops. A real call has
 * more.
 */
static bool resumes_call(const void *state, const uint64_t *callers, uint32_t count)
{
	const struct perl *perl = state;

	if (count < 2)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(perl->catchers); i++) {
		if (extent_holds(perl->catchers[i], callers[1]))
			return true;
	}
	return is_evaluator(state, callers[1]);
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	return perl_describe(&((const struct perl *)state)->layout, memory, frame, names);
}

static bool recognize(const struct mapping_info *mapping)
{
	const char *name = text_base_name(mapping->path);

	return text_starts_with(name, "perl") || text_starts_with(name, "libperl.");
}

static const struct stack_reader reader = {
	.markers = (const char *const[]){ "Perl_runops_standard", NULL },
	.state_size = sizeof(struct perl),
	.open = open_perl,
	.move = move,
	.is_evaluator = is_evaluator,
	.resumes_call = resumes_call,
	.describe = describe,
};

const struct adapter perl_adapter = {
	.name = "perl",
	.survives_fork = true,
	.may_be_replaced = true,
	.reader = &reader,
	.recognize = recognize,
};
