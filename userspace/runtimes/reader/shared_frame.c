#include "runtimes/reader/shared_frame.h"

#include "common/cleanup.h"
#include "unwind/arch/architecture.h"

/* Decoding may start inside an instruction. It falls into step within this many bytes. */
#define LEAD_IN 128
#define LOOK_AHEAD 512
/* So many equal bytes in a row are space that the compiler has yet to fill. */
#define FILLER_RUN 32
/* Each carries what is known of a subroutine across one more backward jump. */
#define PASSES 3
#define MAX_STACK_MOVE 65536

/* A page of code, with as much of its neighbours as can be read. */
struct window {
	uint8_t bytes[LEAD_IN + UNWIND_PAGE_SIZE + LOOK_AHEAD];
	uint32_t start;
	uint32_t end;
};

struct step {
	uint32_t offset; /* in the window */
	struct instruction instruction;
	struct unwind_rule rule; /* before it runs */
	bool returns;            /* the rule follows from a return instruction */
};

typedef VECTOR(struct step) step_vector;

static bool read_window(struct memory *memory, uint64_t page, struct window *window)
{
	uint8_t *middle = window->bytes + LEAD_IN;

	window->start = memory_read(memory, page - LEAD_IN, window->bytes, LEAD_IN) ? 0 : LEAD_IN;
	window->end = LEAD_IN + UNWIND_PAGE_SIZE;
	if (memory_read(memory, page + UNWIND_PAGE_SIZE, middle + UNWIND_PAGE_SIZE, LOOK_AHEAD))
		window->end += LOOK_AHEAD;
	return memory_read(memory, page, middle, UNWIND_PAGE_SIZE);
}

/* Narrows the window to the code around `offset`. What is written later gets rules of its own. */
static void trim_filler(struct window *window, uint32_t offset)
{
	for (uint32_t run = window->start, at = run; run < window->end; run = at) {
		while (at < window->end && window->bytes[at] == window->bytes[run])
			at++;
		if (at - run < FILLER_RUN)
			continue;
		/* The last instruction may end in the filler's byte. */
		if (at <= offset)
			window->start = at;
		else
			window->end = min_u64(max_u64(run, offset) + sizeof(uint64_t), window->end);
	}
}

/* Bytes that are no instruction become traps. False if memory ran out. */
static bool decode_steps(const struct architecture *architecture, const struct window *window,
			 step_vector *steps)
{
	bool falls_through = false;

	for (uint32_t at = window->start; at < window->end;) {
		struct step step = { at };
		/* The last zero before an aligned block would decode together with its start. */
		bool is_padding = !falls_through && !window->bytes[at];

		if (is_padding ||
		    !architecture->decode(window->bytes + at, window->end - at, &step.instruction))
			step.instruction =
				(struct instruction){ .size = 1, .control = CONTROL_TRAP };
		if (!vector_push(steps, step))
			return false;
		at += step.instruction.size;
		falls_through = step.instruction.control == CONTROL_NEXT ||
				step.instruction.control == CONTROL_BRANCH ||
				step.instruction.control == CONTROL_CALL;
	}
	return true;
}

static int compare_steps(const void *a, const void *b)
{
	return compare_u64(((const struct step *)a)->offset, ((const struct step *)b)->offset);
}

/* Turns the rule after an instruction into the one before it. False if that cannot be known. */
static bool undo_effects(const struct architecture *architecture, struct step *step)
{
	struct unwind_rule *rule = &step->rule;

	for (int i = step->instruction.effect_count - 1; i >= 0; i--) {
		const struct effect *effect = &step->instruction.effects[i];
		bool is_near_sp =
			effect->base == architecture->sp && llabs(effect->offset) <= MAX_STACK_MOVE;

		if (effect->kind == EFFECT_STORE)
			continue;
		if (effect->subject == architecture->sp) {
			if (effect->kind != EFFECT_MOVE || !is_near_sp)
				return false;
			rule->cfa_offset += effect->offset;
		} else if (effect->subject == architecture->fp && effect->kind == EFFECT_LOAD &&
			   is_near_sp && step->returns) {
			rule->fp_offset = effect->offset - rule->cfa_offset;
			rule->flags |= UNWIND_FP_SAVED;
		}
	}
	/* A prologue has yet to save it. */
	if (!step->returns && rule->fp_offset < -rule->cfa_offset)
		rule->flags &= ~UNWIND_FP_SAVED;
	return rule->cfa_offset >= architecture_call_size(architecture);
}

static void derive_rule(const struct architecture *architecture, const step_vector *steps,
			struct step *step, struct unwind_rule at_jumps)
{
	struct step after = { .rule = at_jumps };
	const struct step *next = step + 1 < steps->items + steps->count ? step + 1 : &after;
	enum control control = step->instruction.control;

	if (control == CONTROL_RETURN) {
		after.rule = SHARED_FRAME_RULE(architecture_call_size(architecture));
		after.returns = true;
	} else if (control == CONTROL_NEXT || control == CONTROL_CALL ||
		   (control == CONTROL_BRANCH && next->returns)) {
		after = *next;
	} else if (control == CONTROL_BRANCH || control == CONTROL_JUMP) {
		struct step wanted = { step->offset + step->instruction.target };
		const struct step *target =
			bsearch(&wanted, steps->items, steps->count, sizeof(wanted), compare_steps);

		if (target && target->returns)
			after = *target;
	}
	step->rule = after.rule;
	step->returns = after.returns;
	if (!undo_effects(architecture, step)) {
		step->rule = at_jumps;
		step->returns = false;
	}
}

/* On x86-64 that takes two bytes and a word of stack, and stores no general register. */
static bool pushes_small_number(const struct architecture *architecture,
				const struct instruction *instruction)
{
	return instruction->size == 2 && instruction->effect_count == 1 &&
	       instruction->effects->kind == EFFECT_MOVE &&
	       instruction->effects->subject == architecture->sp;
}

/*
 * PHP leaves a trace by pushing the exit's number, perhaps adding to it, and jumping to code that
 * pops it.
 */
static void correct_numbered_exits(const struct architecture *architecture, step_vector *steps)
{
	vector_for_each(step, steps) {
		const struct step *end = steps->items + steps->count;
		struct step *jump = step + 1;

		if (jump < end && jump->instruction.control == CONTROL_NEXT &&
		    !jump->instruction.effect_count)
			jump++;
		if (jump == end || jump->instruction.control != CONTROL_JUMP || jump->returns ||
		    !pushes_small_number(architecture, &step->instruction))
			continue;
		for (struct step *inside = step; inside <= jump; inside++)
			inside->rule.cfa_offset += sizeof(uint64_t);
	}
}

bool shared_frame_find_within(struct memory *memory, uint64_t address, struct extent bounds,
			      struct unwind_rule at_jumps, const char *name,
			      struct runtime_code *code)
{
	const struct architecture *architecture = architecture_for(ARCH_HOST);
	uint64_t page = address & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);
	step_vector steps = {};
	struct window window;

	if (!architecture || !at_jumps.kind || !read_window(memory, page, &window))
		return false;
	if (bounds.start > page - LEAD_IN + window.start)
		window.start = bounds.start - (page - LEAD_IN);
	window.end = min_u64(window.end, bounds.end - (page - LEAD_IN));
	trim_filler(&window, LEAD_IN + address - page);

	uint32_t start = max_u64(window.start, LEAD_IN);
	uint32_t end = min_u64(window.end, LEAD_IN + UNWIND_PAGE_SIZE);

	code->start = page + start - LEAD_IN;
	code->size = end - start;
	buffer_printf(&code->name, "%s", name);
	if (at_jumps.kind != UNWIND_RULE_SP || !architecture_call_size(architecture) ||
	    !architecture->decode || !decode_steps(architecture, &window, &steps))
		steps.count = 0;
	for (int pass = 0; pass < PASSES; pass++) {
		for (size_t i = steps.count; i--;)
			derive_rule(architecture, &steps, &steps.items[i], at_jumps);
	}
	correct_numbered_exits(architecture, &steps);
	vector_for_each(step, &steps) {
		uint32_t step_end = min_u64(step->offset + step->instruction.size, end);

		if (step_end > start && step->offset < end)
			span_list_add(&code->rules, max_u64(step->offset, start) - start,
				      step_end - start, step->rule);
	}
	span_list_add(&code->rules, 0, code->size, at_jumps);
	vector_deinit(&steps);
	return true;
}

bool shared_frame_find_code(struct memory *memory, uint64_t address, struct unwind_rule at_jumps,
			    const char *name, struct runtime_code *code)
{
	code->is_permanent = true;
	return shared_frame_find_within(memory, address, (struct extent){ 0, UINT64_MAX }, at_jumps,
					name, code);
}
