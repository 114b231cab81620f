/* Rules for generated code. A method's are worked out at first need and kept with it. */
#include "unwind/analysis/analysis.h"
#include "unwind/rules.h"

/*
 * A jitdump's CFI is addressed as if it lay right after the code, but runtimes differ in the
 * padding that they assume. The first FDE is for the start of the code in all of them.
 */
static void add_announced_cfi(const struct code_view *view, const struct code_info *code,
			      struct span_list *list)
{
	CLEANUP(cfi_table_deinit) struct cfi_table table = {};
	struct cfi_function function;

	if (!code->unwind_data || code->unwind_header_size >= code->unwind_size)
		return;

	struct cfi_section frames = { .data = code->unwind_data,
				      .size = code->unwind_size - code->unwind_header_size,
				      .address = code->start + align_up(code->size, 8) };

	if (!cfi_table_init(&table, frames, (struct cfi_section){}, false) ||
	    !cfi_table_get(&table, 0, &function))
		return;

	uint64_t bias = -function.start;

	for (size_t rank = 0; cfi_table_get(&table, rank, &function); rank++)
		cfi_add_rules(view->architecture, &function, bias, 0, code->size, list);
	vector_for_each(span, &list->spans) {
		if (span->rule.kind == UNWIND_RULE_COMPLEX) {
			list->spans.count = 0;
			return;
		}
	}
}

bool jit_analyze(const struct code_view *view, uint64_t start, uint64_t size, enum code_frame frame,
		 struct span_list *list)
{
	static const enum code_shape shapes[] = {
		[CODE_FRAME_ANALYZE] = SHAPE_METHOD,
		[CODE_FRAME_POINTER] = SHAPE_FRAME_POINTER,
		[CODE_FRAME_STUBS] = SHAPE_STUBS,
		[CODE_FRAME_REPLACEABLE] = SHAPE_REPLACEABLE,
	};

	if (!view->architecture->decode || size > MAX_ANALYZED_SIZE || frame >= ARRAY_SIZE(shapes))
		return false;

	cleanup_free uint8_t *bytes = malloc(size);
	struct code_piece piece = {
		.bytes = bytes, .size = size, .shape = shapes[frame], .end = size
	};

	if (!bytes || !view_read(view, start, bytes, size))
		return false;
	analyze_code(view->architecture, &piece, list);
	return true;
}

static struct unwind_rule assumed_rule(const struct code_view *view, bool is_announced)
{
	enum frame_pointer_use use = symbolizer_traits(view->symbolizer, view->pid).frame_pointers;
	struct unwind_rule rule = UNWIND_FRAME_POINTER_RULE;

	if (use == FRAME_POINTERS_OMITTED || (use == FRAME_POINTERS_IN_METHODS && !is_announced))
		return (struct unwind_rule){};
	if (use != FRAME_POINTERS_KEPT)
		rule.flags |= UNWIND_GUESSED;
	return rule;
}

/* The code's rules by offset, or NULL if memory ran out. */
static const span_vector *code_spans(const struct code_view *view, const struct loaded_code *code)
{
	CLEANUP(span_list_deinit) struct span_list list = { .end = code->info.size };

	if (code->unwind->data)
		return code->unwind->data;
	add_announced_cfi(view, &code->info, &list);
	if (!list.spans.count &&
	    !jit_analyze(view, code->info.start, code->info.size, code->info.frame, &list))
		span_list_add(&list, 0, code->info.size,
			      code->info.frame == CODE_FRAME_POINTER ? UNWIND_FRAME_POINTER_RULE
								     : assumed_rule(view, true));
	*code->unwind = (struct attachment){ span_list_freeze(&list), free };
	return code->unwind->data;
}

void jit_add_rules(const struct code_view *view, const struct loaded_code *code, uint64_t start,
		   uint64_t end, struct span_list *list)
{
	if (!code->unwind->data && !span_list_needs(list, start, end))
		return;
	const span_vector *spans = code_spans(view, code);

	if (spans)
		span_list_copy(list, spans, code->info.start, start, end);
	else
		list->failed = true;
}

struct unwind_rule jit_unannounced_rule(const struct code_view *view)
{
	return assumed_rule(view, false);
}

struct unwind_rule jit_prove_rule(const struct code_view *view, uint64_t pc, bool is_interrupted)
{
	const struct mapping *mapping = view_mapping(view, pc);
	uint8_t bytes[2 * UNWIND_PAGE_SIZE];

	if (!mapping || !view->architecture->decode)
		return (struct unwind_rule){};

	/* Read mostly ahead, where the return is, and a little behind for loops. */
	uint64_t start = pc - min_u64(pc - mapping->start, sizeof(bytes) / 4);
	uint64_t size = min_u64(mapping->end - start, sizeof(bytes));

	if (!view_read(view, start, bytes, size)) {
		start = pc & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);
		size = UNWIND_PAGE_SIZE;
		if (!view_read(view, start, bytes, size))
			return (struct unwind_rule){};
	}

	struct unwind_rule rule =
		analyze_forward(view->architecture, bytes, size, pc - start, is_interrupted);

	/* This runtime announces all its methods, so this is a stub, and its jump a tail call. */
	if (symbolizer_traits(view->symbolizer, view->pid).frame_pointers ==
		    FRAME_POINTERS_IN_METHODS &&
	    mapping->module->kind == MODULE_JIT && !view_code(view, pc - 1, pc + 1))
		rule.flags &= ~UNWIND_GUESSED;
	return rule;
}

/* Native code can reach generated code only through a pointer. */
static bool follows_indirect_call(const struct code_view *view, uint64_t address)
{
	uint8_t bytes[8];
	struct instruction call;

	if (!view_mapping(view, address) ||
	    !view_read(view, address - sizeof(bytes), bytes, sizeof(bytes)))
		return false;
	for (size_t size = 2; size <= sizeof(bytes); size++) {
		if (view->architecture->decode(bytes + sizeof(bytes) - size, size, &call) &&
		    call.size == size && call.control == CONTROL_CALL && !call.target)
			return true;
	}
	return false;
}

struct unwind_rule jit_improve_guess(const struct code_view *view, const struct unwind_state *state,
				     const struct unwind_memory *stack, struct unwind_rule guess)
{
	const struct mapping *mapping = view_mapping(view, state->pc);
	int call_size = architecture_call_size(view->architecture);
	uint64_t top;
	uint8_t code;

	if (!call_size || !view->architecture->decode || !mapping ||
	    mapping->module->kind != MODULE_JIT ||
	    symbolizer_traits(view->symbolizer, view->pid).runtime ||
	    !stack_read(stack, state->sp, &top) || !follows_indirect_call(view, top) ||
	    view_read(view, state->pc, &code, sizeof(code)))
		return guess;
	/* A return address on top of the stack: the code has no frame. */
	return (struct unwind_rule){ .kind = UNWIND_RULE_SP,
				     .cfa_offset = call_size,
				     .return_offset = -call_size,
				     .flags = UNWIND_GUESSED };
}
