/* CRuby is only ever read from memory, so it has no settings and no files. */
#include "common/arch.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/reader/shared_frame.h"
#include "runtimes/ruby/discover.h"
#include "runtimes/ruby/frames.h"

/* The return address, and the three registers that YJIT keeps its state in. */
#define YJIT_FRAME_SIZE 32

static struct target_error *open_ruby(void *state, const struct runtime_image *image,
				      struct memory *memory, struct walker *walker)
{
	TRY_TARGET(ruby_discover(image, memory, state));
	return ruby_write_walker(state, image, memory, walker);
}

static void move(void *state, uint64_t distance)
{
	struct ruby_layout *layout = state;

	layout->image = extent_moved(layout->image, distance);
	layout->evaluator = extent_moved(layout->evaluator, distance);
	layout->symbols += distance;
	layout->machine += distance;
	layout->zjit_entry += layout->zjit_entry ? distance : 0;
}

static bool find_code(void *state, struct memory *memory, uint64_t address, uint64_t time,
		      struct runtime_code *code)
{
	const struct ruby_layout *layout = state;
	bool is_zjit = layout->zjit_entry && memory_u64(memory, layout->zjit_entry);
	struct unwind_rule rule = ARCH_HOST == ARCH_X86_64 && !is_zjit
					  ? SHARED_FRAME_RULE(YJIT_FRAME_SIZE)
					  : UNWIND_FRAME_POINTER_RULE;

	(void)time;
	return shared_frame_find_code(memory, address, rule, is_zjit ? "[zjit]" : "[yjit]", code);
}

static const struct stack_reader reader = {
	.markers = (const char *const[]){ "ruby_init", NULL },
	.state_size = sizeof(struct ruby_layout),
	.open = open_ruby,
	.move = move,
	.code = &(const struct code_reader){ .find = find_code },
	.place_calls = ruby_place_calls,
	.describe = ruby_describe,
};

static bool recognize(const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	return text_starts_with(file, "libruby") || text_starts_with(file, "ruby");
}

const struct adapter ruby_adapter = {
	.name = "ruby",
	.survives_fork = true,
	.may_be_replaced = true,
	.reader = &reader,
	.recognize = recognize,
};
