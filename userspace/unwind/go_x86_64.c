/* Rules for Go code, from the frame sizes in its function table. */
#include "common/cleanup.h"
#include "unwind/rules.h"

/* The functions that switch stacks are short pieces of assembly. */
#define LARGEST_SWITCHING_FUNCTION 4096

/* With no CFI to fall back on, this ends the walk. */
#define NO_CALLER_RULE ((struct unwind_rule){ .kind = UNWIND_RULE_COMPLEX })

/* How a function of the runtime leads to its caller while it has left the caller's stack. */
enum role {
	ROLE_OTHER,      /* by its frame pointer, if it has one */
	ROLE_ROOT,       /* it does not: it starts a thread, or enters the scheduler for good */
	ROLE_SWITCH,     /* by the goroutine's saved sp */
	ROLE_GROWTH,     /* by that and the saved pc */
	ROLE_C_CALL,     /* by a goroutine and a depth that it stores on the system stack */
	ROLE_INTERRUPTS, /* it stays on the stack, where a signal handler made up a call to it */
};

static enum role role_of(const struct go_table *table, const struct go_function *function)
{
	static const struct {
		const char *name;
		enum role role;
	} roles[] = {
		{ "runtime.clone", ROLE_ROOT },         { "runtime.mcall", ROLE_ROOT },
		{ "runtime.systemstack", ROLE_SWITCH }, { "runtime.morestack", ROLE_GROWTH },
		{ "runtime.asmcgocall", ROLE_C_CALL },  { "runtime.asyncPreempt", ROLE_INTERRUPTS },
	};
	CLEANUP(buffer_deinit) struct buffer name = {};

	if (!function->is_assembly || !go_table_text(table, function->name, &name))
		return ROLE_OTHER;
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++) {
		if (strcmp((char *)name.data, roles[i].name) == 0)
			return roles[i].role;
	}
	return ROLE_OTHER;
}

/* A Go frame that is not empty holds the caller's frame pointer below the return address. */
static struct unwind_rule plain_rule(int32_t frame_size)
{
	struct unwind_rule rule = UNWIND_FRAME_POINTER_RULE;

	if (frame_size < 0 || frame_size > INT32_MAX - 8)
		return NO_CALLER_RULE;
	if (!frame_size)
		rule = (struct unwind_rule){ .return_offset = -8 };
	rule.kind = UNWIND_RULE_SP;
	rule.cfa_offset = frame_size + 8;
	return rule;
}

/* What the instructions of a function that switches stacks have done so far, read in order. */
struct progress {
	enum role role;
	bool has_left; /* the stack pointer is not where the table of frame sizes has it */
	uint32_t return_count;
	uint32_t store_count; /* to the new stack */
	int32_t first_store;
};

static struct unwind_rule rule_after_leaving(const struct progress *progress, int32_t frame_size)
{
	struct unwind_rule rule = plain_rule(frame_size);

	if (rule.kind != UNWIND_RULE_SP)
		return rule;
	rule = (struct unwind_rule){ .cfa_offset = rule.cfa_offset, .return_offset = -8 };
	switch (progress->role) {
	case ROLE_ROOT:
		return (struct unwind_rule){ .kind = UNWIND_RULE_ROOT };
	case ROLE_GROWTH:
		return (struct unwind_rule){ .kind = UNWIND_RULE_GO_GROWTH };
	case ROLE_C_CALL:
		if (progress->store_count >= 2) {
			rule.kind = UNWIND_RULE_GO_C_CALL;
			rule.fp_offset = progress->first_store;
			return rule;
		}
		/* Its second path is for callers that are on the system stack already. */
		if (progress->return_count)
			return NO_CALLER_RULE;
		__attribute__((fallthrough));
	case ROLE_SWITCH:
		rule.kind = UNWIND_RULE_GO_SWITCH;
		return rule;
	default:
		rule = UNWIND_FRAME_POINTER_RULE;
		rule.flags |= UNWIND_OTHER_STACK;
		return frame_size ? rule : NO_CALLER_RULE;
	}
}

/* `resizes_frame` is set if the table accounts for what the instruction does to the sp. */
static void follow(struct progress *progress, const struct instruction *instruction,
		   bool resizes_frame, uint8_t sp)
{
	for (size_t i = 0; i < instruction->effect_count && !resizes_frame; i++) {
		const struct effect *effect = &instruction->effects[i];
		bool replaces = effect->kind == EFFECT_LOAD ||
				(effect->kind == EFFECT_MOVE && effect->base != sp);

		if (effect->kind != EFFECT_STORE && effect->subject == sp) {
			progress->has_left = !progress->has_left || !replaces;
			progress->store_count = 0;
		} else if (effect->kind == EFFECT_STORE && effect->base == sp) {
			/* The second path stores no register for the goroutine, only the sp. */
			if (!progress->store_count)
				progress->first_store =
					effect->offset + (progress->return_count ? 8 : 0);
			progress->store_count += progress->return_count ? 2 : 1;
		}
	}
	if (instruction->control == CONTROL_RETURN) {
		progress->return_count++;
		/* What follows may be reached from anywhere, and a frame pointer holds there. */
		progress->has_left = progress->role == ROLE_OTHER;
	}
}

static void add_switching_rules(const struct code_view *view, const struct go_table *table,
				const struct go_function *function, uint64_t bias, uint64_t start,
				uint64_t end, struct span_list *list)
{
	const struct architecture *architecture = view->architecture;
	struct go_values sizes = go_values_of(table, function, function->frame_sizes);
	struct progress progress = { role_of(table, function) };
	uint8_t code[LARGEST_SWITCHING_FUNCTION];
	size_t size = min_u64(function->end - function->start, sizeof(code));
	struct instruction instruction;
	bool has_sizes = go_values_next(&sizes);

	if (!architecture->decode || !view_read(view, function->start + bias, code, size))
		size = 0;
	for (size_t at = 0; has_sizes && at < size; at += instruction.size) {
		uint64_t address = function->start + at;
		int32_t frame_size = sizes.value;

		if (!architecture->decode(code + at, size - at, &instruction))
			break;
		span_list_add(list, max_u64(address + bias, start),
			      min_u64(address + instruction.size + bias, end),
			      progress.has_left ? rule_after_leaving(&progress, frame_size)
						: plain_rule(frame_size));
		while (has_sizes && sizes.end <= address + instruction.size)
			has_sizes = go_values_next(&sizes);
		follow(&progress, &instruction, sizes.value != frame_size, architecture->sp);
	}
	span_list_add(list, start, end, NO_CALLER_RULE);
}

void go_add_rules(const struct code_view *view, const struct go_table *table,
		  const struct go_function *function, uint64_t bias, uint64_t start, uint64_t end,
		  struct span_list *list)
{
	if (function->is_outermost) {
		span_list_add(list, start, end, (struct unwind_rule){ .kind = UNWIND_RULE_ROOT });
		return;
	}
	if (function->switches_stacks) {
		add_switching_rules(view, table, function, bias, start, end, list);
		return;
	}
	struct go_values sizes = go_values_of(table, function, function->frame_sizes);
	uint16_t flags = role_of(table, function) == ROLE_INTERRUPTS ? UNWIND_INTERRUPTS : 0;

	while (sizes.end + bias < end && go_values_next(&sizes)) {
		struct unwind_rule rule = plain_rule(sizes.value);

		rule.flags |= flags;
		span_list_add(list, max_u64(sizes.start + bias, start),
			      min_u64(sizes.end + bias, end), rule);
	}
}
