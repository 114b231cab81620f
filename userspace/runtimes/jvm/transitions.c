#include "runtimes/jvm/transitions.h"

#include "unwind/arch/architecture.h"
#include "unwind/register_rule.h"

#define SENDER_SP_SLOT (-8) /* from the frame pointer */
#define RETURN_SLOT 8
#define MAX_BRANCHES 16

static const struct unwind_rule interpreted_rule = {
	.kind = UNWIND_RULE_FP,
	.cfa_offset = SENDER_SP_SLOT,
	.return_offset = RETURN_SLOT,
	.flags = UNWIND_CFA_INDIRECT | UNWIND_RETURN_AT_FP | UNWIND_FP_SAVED | UNWIND_FP_AT_FP,
};

enum content_kind {
	HOLDS_UNKNOWN,
	HOLDS_CALLER_SP, /* plus the offset */
	HOLDS_RETURN,
};

struct content {
	uint8_t kind;
	int32_t offset;
};

enum phase {
	OUTSIDE_FRAME,
	HAS_RECORD, /* the frame pointer is set, but the caller's stack pointer is not stored */
	IN_FRAME,
};

struct state {
	struct content registers[DWARF_REGISTERS];
	enum phase phase;
	bool has_slot; /* the return address is at sp + `slot` */
	int32_t slot;
	bool is_return_at_top; /* it is still where the call has pushed it */
};

struct sweep {
	const struct architecture *architecture;
	uint8_t sender; /* the register in which an interpreted method gets its caller's sp */
	struct state state;
	struct state usual; /* for code that no known branch leads to */
	struct branch {
		uint64_t target;
		struct state state;
	} branches[MAX_BRANCHES];
	size_t branch_count;
};

static struct state first_state(const struct sweep *sweep, enum transition_kind kind)
{
	const struct architecture *architecture = sweep->architecture;
	int call_size = architecture_call_size(architecture);
	struct state state = { .has_slot = call_size };

	if (kind == TRANSITION_BYTECODES)
		return (struct state){ .phase = IN_FRAME };
	if (!call_size)
		state.registers[architecture->link].kind = HOLDS_RETURN;
	if (kind == TRANSITION_ENTRY) {
		state.registers[sweep->sender].kind = HOLDS_CALLER_SP;
	} else {
		state.registers[architecture->sp] = (struct content){ HOLDS_CALLER_SP, -call_size };
		state.is_return_at_top = call_size;
	}
	return state;
}

/* NO_REGISTER if there is none. The stack pointer comes first, as no call can change it. */
static uint8_t find_register(const struct sweep *sweep, enum content_kind kind)
{
	if (sweep->state.registers[sweep->architecture->sp].kind == kind)
		return sweep->architecture->sp;
	for (uint8_t i = 0; i < DWARF_REGISTERS; i++) {
		if (sweep->state.registers[i].kind == kind)
			return i;
	}
	return NO_REGISTER;
}

static struct content content_of(const struct state *state, uint8_t number)
{
	return number < DWARF_REGISTERS ? state->registers[number] : (struct content){};
}

static void apply_store(struct sweep *sweep, const struct effect *effect)
{
	struct state *state = &sweep->state;
	struct content stored = content_of(state, effect->subject);

	if (stored.kind == HOLDS_RETURN && effect->base == sweep->architecture->sp) {
		state->has_slot = true;
		state->slot = effect->offset;
	} else if (stored.kind == HOLDS_CALLER_SP && state->phase == HAS_RECORD) {
		sweep->usual = *state = (struct state){ .phase = IN_FRAME };
	}
}

static struct content apply_load(struct sweep *sweep, const struct effect *effect)
{
	struct state *state = &sweep->state;
	bool is_by_fp = effect->base == sweep->architecture->fp;
	bool is_by_sp = effect->base == sweep->architecture->sp && state->has_slot;

	if (effect->subject == sweep->architecture->fp &&
	    ((is_by_fp && !effect->offset) ||
	     (is_by_sp && effect->offset == state->slot - RETURN_SLOT)))
		state->phase = OUTSIDE_FRAME;
	if (is_by_sp && effect->offset == state->slot)
		return (struct content){ HOLDS_RETURN };
	if (is_by_fp && effect->offset == SENDER_SP_SLOT && state->phase == IN_FRAME)
		return (struct content){ HOLDS_CALLER_SP };
	return (struct content){};
}

static void move_sp(struct sweep *sweep, const struct effect *effect)
{
	struct state *state = &sweep->state;
	bool is_move = effect->kind == EFFECT_MOVE;
	struct content base = content_of(state, effect->base);

	if (is_move && effect->base == sweep->architecture->sp) {
		state->slot -= effect->offset;
	} else if (is_move && effect->base == sweep->architecture->fp) {
		state->has_slot = state->phase != OUTSIDE_FRAME;
		state->slot = RETURN_SLOT - effect->offset;
	} else {
		state->has_slot =
			is_move && base.kind == HOLDS_CALLER_SP && state->is_return_at_top;
		state->slot = -RETURN_SLOT - base.offset - effect->offset;
	}
}

static void apply_effect(struct sweep *sweep, struct effect effect)
{
	const struct architecture *architecture = sweep->architecture;
	struct state *state = &sweep->state;
	struct content result = {};

	/* This keeps every sum small. */
	if (effect.offset != (int16_t)effect.offset)
		effect = (struct effect){ EFFECT_CLOBBER, effect.subject };
	if (effect.kind == EFFECT_STORE) {
		apply_store(sweep, &effect);
		return;
	}
	if (effect.kind == EFFECT_LOAD)
		result = apply_load(sweep, &effect);
	if (effect.kind == EFFECT_MOVE) {
		result = content_of(state, effect.base);
		result.offset += effect.offset;
		if (effect.subject == architecture->fp && effect.base == architecture->sp &&
		    state->phase == OUTSIDE_FRAME)
			state->phase = HAS_RECORD;
	}
	if (effect.subject == architecture->sp)
		move_sp(sweep, &effect);
	if (result.offset != (int16_t)result.offset ||
	    (result.kind == HOLDS_RETURN && result.offset))
		result = (struct content){};
	if (effect.subject < DWARF_REGISTERS)
		state->registers[effect.subject] = result;
	state->has_slot &= state->slot == (int16_t)state->slot;
	state->slot *= state->has_slot;
}

static void apply_instruction(struct sweep *sweep, const struct instruction *instruction)
{
	struct state *state = &sweep->state;

	for (size_t i = 0; i < instruction->effect_count; i++)
		apply_effect(sweep, instruction->effects[i]);
	if (state->slot < 0)
		state->has_slot = state->is_return_at_top = false;
}

static void forget_volatile_registers(struct sweep *sweep)
{
	/* On x86-64 the sender's register is preserved, and on arm64 those from x19 to x28. */
	uint8_t first = ARCH_HOST == ARCH_X86_64 ? 12 : 19;
	uint8_t last = ARCH_HOST == ARCH_X86_64 ? 15 : 28;

	for (uint8_t i = 0; i < DWARF_REGISTERS; i++) {
		if (i != sweep->architecture->sp && (i < first || i > last))
			sweep->state.registers[i] = (struct content){};
	}
}

static struct unwind_rule current_rule(const struct sweep *sweep, bool is_call)
{
	const struct architecture *architecture = sweep->architecture;
	const struct state *state = &sweep->state;

	if (state->phase == IN_FRAME)
		return interpreted_rule;
	struct register_rule rule = { .caller_sp = find_register(sweep, HOLDS_CALLER_SP),
				      .return_address = find_register(sweep, HOLDS_RETURN),
				      .is_return_in_memory = true,
				      .is_fp_saved = state->phase == HAS_RECORD };

	rule.sp_offset = -content_of(state, rule.caller_sp).offset;
	if (rule.is_fp_saved || state->has_slot) {
		rule.return_address = rule.is_fp_saved ? architecture->fp : architecture->sp;
		rule.return_offset = rule.is_fp_saved ? RETURN_SLOT : state->slot;
	} else if (rule.return_address != NO_REGISTER) {
		rule.is_return_in_memory = false;
	} else if (state->is_return_at_top && rule.caller_sp != NO_REGISTER) {
		rule.return_address = rule.caller_sp;
		rule.return_offset = rule.sp_offset - RETURN_SLOT;
	} else {
		return (struct unwind_rule){ .kind = UNWIND_RULE_COMPLEX };
	}
	/*
	 * An interpreted caller needs no exact stack pointer. Only its calls lose that, or lead
	 * from here to a stub, which has no CFI to restore registers with.
	 */
	if (rule.caller_sp == NO_REGISTER ||
	    (is_call && state->has_slot && !state->is_return_at_top &&
	     rule.caller_sp != architecture->sp)) {
		rule.caller_sp = rule.is_return_in_memory ? rule.return_address : architecture->sp;
		rule.sp_offset = rule.is_return_in_memory ? rule.return_offset + RETURN_SLOT : 0;
	}
	return register_rule_pack(rule);
}

static void note_branch(struct sweep *sweep, uint64_t target)
{
	if (sweep->branch_count < MAX_BRANCHES &&
	    (sweep->state.phase != IN_FRAME ||
	     find_register(sweep, HOLDS_CALLER_SP) != NO_REGISTER))
		sweep->branches[sweep->branch_count++] = (struct branch){ target, sweep->state };
}

/* What falls into a branch's target may be a call that never returns, so the branch decides. */
static void arrive_at(struct sweep *sweep, uint64_t offset)
{
	for (size_t i = sweep->branch_count; i--;) {
		if (sweep->branches[i].target == offset)
			sweep->state = sweep->branches[i].state;
		if (sweep->branches[i].target <= offset)
			sweep->branches[i] = sweep->branches[--sweep->branch_count];
	}
}

static uint8_t sender_register(uint32_t version)
{
	/* r13, and on arm64 x13, until virtual threads needed a register that calls preserve. */
	return ARCH_HOST == ARCH_ARM64 && version >= 20 ? 19 : 13;
}

void transitions_add_rules(struct cursor code, uint64_t offset, enum transition_kind kind,
			   uint32_t version, struct span_list *list)
{
	struct sweep sweep = { architecture_for(ARCH_HOST), sender_register(version) };
	struct instruction instruction;

	span_list_add(list, 0, offset, interpreted_rule);
	sweep.state = sweep.usual = first_state(&sweep, kind);
	for (size_t at = 0; at < code.size; at += instruction.size) {
		arrive_at(&sweep, at);
		/* Zeros pad the code, and their count may be odd. */
		if ((ARCH_HOST == ARCH_X86_64 && !code.data[at]) ||
		    !sweep.architecture->decode(code.data + at, code.size - at, &instruction))
			instruction = (struct instruction){
				.size = sweep.architecture->instruction_alignment
			};
		enum control control = instruction.control;

		if (control == CONTROL_CALL)
			forget_volatile_registers(&sweep);
		span_list_add(list, offset + at, offset + at + instruction.size,
			      current_rule(&sweep, control == CONTROL_CALL));
		apply_instruction(&sweep, &instruction);
		if ((control == CONTROL_BRANCH || control == CONTROL_JUMP) &&
		    instruction.target > 0 && at + instruction.target < code.size)
			note_branch(&sweep, at + instruction.target);
		if (control != CONTROL_NEXT && control != CONTROL_BRANCH && control != CONTROL_CALL)
			sweep.state = sweep.usual;
	}
}
