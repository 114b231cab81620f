/* Rules for Go code, from the frame sizes in its function table. */
#include "common/cleanup.h"
#include "unwind/rules.h"

/* These move to the scheduler's stack and never come back. */
static bool enters_scheduler(const struct go_table *table, const struct go_function *function)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	return function->switches_stacks && go_function_name(table, function, &name) &&
	       (strcmp((char *)name.data, "runtime.mcall") == 0 ||
		strcmp((char *)name.data, "runtime.morestack") == 0);
}

/* A Go frame that is not empty holds the caller's frame pointer below the return address. */
static struct unwind_rule rule_for(const struct go_function *function, int32_t frame_size)
{
	struct unwind_rule rule = UNWIND_FRAME_POINTER_RULE;

	/* With no CFI to fall back on, this ends the walk. */
	if (frame_size < 0 || frame_size > INT32_MAX - 8 ||
	    (function->switches_stacks && !frame_size))
		return (struct unwind_rule){ .kind = UNWIND_RULE_COMPLEX };
	if (function->switches_stacks) {
		rule.flags |= UNWIND_OTHER_STACK;
		return rule;
	}
	if (!frame_size)
		rule = (struct unwind_rule){ .return_offset = -8 };
	rule.kind = UNWIND_RULE_SP;
	rule.cfa_offset = frame_size + 8;
	return rule;
}

void go_add_rules(const struct go_table *table, const struct go_function *function, uint64_t bias,
		  uint64_t start, uint64_t end, struct span_list *list)
{
	struct go_frame_sizes sizes = go_frame_sizes_of(table, function);

	if (function->is_outermost || enters_scheduler(table, function)) {
		span_list_add(list, start, end, (struct unwind_rule){ .kind = UNWIND_RULE_ROOT });
		return;
	}
	while (sizes.end + bias < end && go_frame_sizes_next(&sizes))
		span_list_add(list, max_u64(sizes.start + bias, start),
			      min_u64(sizes.end + bias, end), rule_for(function, sizes.size));
}
