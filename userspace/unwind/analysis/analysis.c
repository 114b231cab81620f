#include "unwind/analysis/analysis.h"

#include <string.h>

#include "common/cleanup.h"
#include "unwind/analysis/flow.h"

/* Decoding x86-64 from a wrong byte falls into step well within this many. */
#define SYNCHRONIZING_BYTES 64

static bool has_frame(const struct flow *flow, const struct frame_state *state)
{
	return !value_is(state->sp, BASE_FRAME) ||
	       state->sp.offset != -architecture_call_size(flow->architecture);
}

/* The next offset of a linear sweep. It never steps over the start of a settled instruction. */
static uint32_t sweep_on(struct flow *flow, uint32_t offset)
{
	const struct flow_node *node = flow_node_at(flow, offset);
	uint32_t end = offset + flow->architecture->instruction_alignment;

	if (!node || (!node->is_settled && (flow->marks[offset] & FLOW_COVERED)))
		return end;
	while (end < offset + node->instruction.size && !flow_settled_at(flow, end))
		end++;
	return end;
}

static bool needs_state(struct flow *flow, uint32_t offset)
{
	if (flow->marks[offset] & FLOW_COVERED)
		return false;

	const struct flow_node *node = flow_node_at(flow, offset);

	return node && node->instruction.control != CONTROL_TRAP;
}

/*
 * A method usually starts with an empty frame. One that replaces another on the stack starts inside
 * that one's frame, and some trampolines start with an extra word. So prefer what its exits imply.
 */
static void settle_entry(struct flow *flow, uint32_t offset)
{
	struct flow_trial trial = flow_try(flow, offset);

	if (trial.evidence == EVIDENCE_NONE || !value_is(trial.state.sp, BASE_FRAME))
		trial.state = frame_state_at_entry(flow->architecture);
	flow_settle(flow, offset, &trial.state);
}

/* Code that only a jump table or an exception leads to. */
static void settle_unreached(struct flow *flow, uint32_t offset)
{
	struct flow_trial trial = flow_try(flow, offset);
	bool is_solved = trial.evidence == EVIDENCE_PROOF ||
			 (trial.evidence != EVIDENCE_NONE && has_frame(flow, &trial.state));

	if (!is_solved)
		trial.state = trial.call_fits_entry || !flow->has_body
				      ? frame_state_at_entry(flow->architecture)
				      : flow->body;
	flow_settle(flow, offset, &trial.state);
}

static void analyze_method(struct flow *flow)
{
	settle_entry(flow, 0);
	for (uint32_t at = 0; at < flow->size; at = sweep_on(flow, at)) {
		if (needs_state(flow, at))
			settle_unreached(flow, at);
	}
}

static struct frame_state fixed_frame(const struct code_piece *piece)
{
	return (struct frame_state){ .sp = { -(int32_t)piece->frame_size, BASE_FRAME },
				     .fp.home = { -16, BASE_FRAME },
				     .link.home = { -8, BASE_FRAME } };
}

static void analyze_fixed_frame(struct flow *flow, const struct code_piece *piece)
{
	const struct frame_state entry = frame_state_at_entry(flow->architecture);
	const struct frame_state body = fixed_frame(piece);

	for (uint32_t i = 0; i < piece->entry_count; i++) {
		if (piece->entries[i] < flow->size && needs_state(flow, piece->entries[i]))
			flow_settle(flow, piece->entries[i], &entry);
	}
	/* The runtime may have patched the entry with a jump, which leaves the body unreached. */
	if (piece->body < flow->size && needs_state(flow, piece->body))
		flow_settle(flow, piece->body, &body);
	for (uint32_t at = 0; at < flow->size; at = sweep_on(flow, at)) {
		if (needs_state(flow, at))
			flow_settle(flow, at, &body);
	}
}

static void analyze_stubs(struct flow *flow, const struct code_piece *piece)
{
	const char *opcode = flow->architecture->stub_opcode;

	/* Data between stubs would misalign a sweep, so first find one-jump stubs by opcode. */
	for (uint32_t at = piece->start; opcode && at + strlen(opcode) < piece->end; at++) {
		if (memcmp(flow->code + at, opcode, strlen(opcode)) == 0 && needs_state(flow, at))
			settle_entry(flow, at);
	}
	for (uint32_t at = piece->start; at < piece->end; at = sweep_on(flow, at)) {
		if (needs_state(flow, at))
			settle_entry(flow, at);
	}
}

static uint32_t first_boundary(struct flow *flow, const struct code_piece *piece)
{
	uint32_t at = piece->start;

	while (piece->starts_anywhere && at < piece->start + SYNCHRONIZING_BYTES && at < piece->end)
		at = sweep_on(flow, at);
	return at;
}

static void mark_call_targets(struct flow *flow, uint32_t start, uint32_t end)
{
	for (uint32_t at = start; at < end; at = sweep_on(flow, at)) {
		const struct flow_node *node = flow_node_at(flow, at);

		if (node && node->instruction.control == CONTROL_CALL && node->instruction.target) {
			int64_t target = (int64_t)at + node->instruction.target;

			if (target >= 0 && target < flow->size)
				flow->marks[target] |= FLOW_ENTRY;
		}
	}
}

/* Linkers give a library an entry point too, but that is an ordinary function, which returns. */
static void settle_entry_point(struct flow *flow, uint32_t offset)
{
	if (flow_try(flow, offset).evidence != EVIDENCE_PROOF)
		flow_settle(flow, offset, &(struct frame_state){ .is_root = true });
}

/* `call` is the state at a call that comes just before, or NULL. */
static void settle_function_part(struct flow *flow, uint32_t offset, const struct frame_state *call)
{
	struct flow_trial trial = flow_try(flow, offset);
	struct frame_state state = frame_state_at_entry(flow->architecture);

	if (trial.evidence == EVIDENCE_PROOF || (flow->marks[offset] & FLOW_ENTRY)) {
		flow_settle(flow, offset, trial.evidence == EVIDENCE_PROOF ? &trial.state : &state);
		return;
	}
	if (trial.call_fits_entry) {
		state.is_guessed = true;
	} else if (call && has_frame(flow, call) && trial.evidence != EVIDENCE_TAIL_CALL) {
		state = *call;
	} else if (trial.evidence != EVIDENCE_NONE) {
		state = trial.state;
		state.is_guessed |= trial.evidence == EVIDENCE_COMPUTED_JUMP;
	} else {
		return;
	}
	flow_settle(flow, offset, &state);
}

static void analyze_functions(struct flow *flow, const struct code_piece *piece)
{
	uint32_t start = first_boundary(flow, piece);
	struct frame_state call;
	bool is_after_call = false;
	bool has_given_up = false;

	flow->finds_roots = true;
	mark_call_targets(flow, start, piece->end);
	if (piece->has_entry_point)
		settle_entry_point(flow, piece->entry_point);
	for (uint32_t at = start; at < piece->end; at = sweep_on(flow, at)) {
		if (needs_state(flow, at) && (!has_given_up || (flow->marks[at] & FLOW_ENTRY)))
			settle_function_part(flow, at, is_after_call ? &call : NULL);

		const struct flow_node *node = flow_node_at(flow, at);

		/* If the trial at a block's start failed, those further into it would too. */
		has_given_up = node && !node->is_settled &&
			       node->instruction.control == CONTROL_NEXT &&
			       !node->instruction.is_padding;
		is_after_call =
			node && node->is_settled && node->instruction.control == CONTROL_CALL;
		if (is_after_call)
			call = node->state;
	}
}

static bool has_effect(const struct instruction *instruction, enum effect_kind kind,
		       uint8_t subject, uint8_t base)
{
	for (size_t i = 0; i < instruction->effect_count; i++) {
		const struct effect *effect = &instruction->effects[i];

		if (effect->kind == kind && effect->subject == subject && effect->base == base)
			return true;
	}
	return false;
}

/* Settles what runs without the frame record, and leaves the rest to the frame pointer. */
static void analyze_frame_edges(struct flow *flow, const struct code_piece *piece)
{
	const struct frame_state entry = frame_state_at_entry(flow->architecture);
	uint8_t sp = flow->architecture->sp;
	uint8_t fp = flow->architecture->fp;

	if (!piece->starts_anywhere)
		flow_settle(flow, piece->start, &entry);
	for (uint32_t at = first_boundary(flow, piece); at < piece->end; at = sweep_on(flow, at)) {
		if (!needs_state(flow, at))
			continue;

		struct instruction instruction = flow_node_at(flow, at)->instruction;
		uint32_t next = at + instruction.size;
		const struct flow_node *following = flow_node_at(flow, next);
		bool moves_sp = has_effect(&instruction, EFFECT_MOVE, sp, sp) ||
				has_effect(&instruction, EFFECT_MOVE, sp, fp);
		bool follows_link = has_effect(&instruction, EFFECT_LOAD, fp, fp);

		if (instruction.control == CONTROL_RETURN ||
		    (moves_sp && has_effect(&instruction, EFFECT_STORE, fp, sp) && following &&
		     has_effect(&following->instruction, EFFECT_MOVE, fp, sp))) {
			flow_settle(flow, at, &entry);
		} else if (follows_link || has_effect(&instruction, EFFECT_LOAD, fp, sp)) {
			struct flow_trial trial = flow_try(flow, next);
			/* Before a tail call, V8 restores the frame pointer first and the stack
			 * last. */
			bool is_tail_call = follows_link && trial.evidence && !trial.has_call;

			if (moves_sp || is_tail_call || trial.evidence == EVIDENCE_PROOF)
				flow_settle(flow, next, moves_sp ? &entry : &trial.state);
		}
	}
}

static struct unwind_rule node_rule(const struct flow *flow, const struct flow_node *node,
				    enum code_shape shape)
{
	struct frame_state state = node->state;

	/*
	 * On-stack replacement code runs as if this method had called it, but need not save the
	 * frame pointer. So rely on the stack pointer alone.
	 */
	if (shape == SHAPE_REPLACEABLE && value_is(state.sp, BASE_FRAME))
		state.fp.value = (struct value){};

	struct unwind_rule rule = frame_state_rule(&state);

	if (rule.kind == UNWIND_RULE_NONE && node->instruction.control == CONTROL_RETURN) {
		struct frame_state entry = frame_state_at_entry(flow->architecture);

		return frame_state_rule(&entry);
	}
	return rule;
}

static void add_rules(const struct flow *flow, const struct code_piece *piece,
		      struct span_list *list)
{
	struct unwind_rule guess = UNWIND_FRAME_POINTER_RULE;
	struct unwind_rule filling = {};
	struct frame_state body = fixed_frame(piece);

	guess.flags |= UNWIND_GUESSED;
	if (piece->shape == SHAPE_FRAME_POINTER)
		filling = UNWIND_FRAME_POINTER_RULE;
	else if (piece->shape == SHAPE_FUNCTIONS)
		filling = guess;
	else if (piece->shape == SHAPE_FIXED_FRAME)
		filling = guess = frame_state_rule(&body);

	for (uint32_t at = 0; at < piece->end;) {
		const struct flow_node *node = flow_settled_at(flow, at);
		struct unwind_rule rule = node ? node_rule(flow, node, piece->shape) : filling;
		uint32_t size = node ? node->instruction.size : 1;

		if (rule.kind == UNWIND_RULE_NONE && filling.kind != UNWIND_RULE_NONE)
			rule = guess;
		span_list_add(list, at, at + size, rule);
		at += size;
	}
}

void analyze_code(const struct architecture *architecture, const struct code_piece *piece,
		  struct span_list *list)
{
	static const enum flow_reach reaches[] = {
		[SHAPE_METHOD] = FLOW_METHOD,       [SHAPE_FRAME_POINTER] = FLOW_FRAMELESS,
		[SHAPE_REPLACEABLE] = FLOW_METHOD,  [SHAPE_STUBS] = FLOW_FUNCTIONS,
		[SHAPE_FUNCTIONS] = FLOW_FUNCTIONS, [SHAPE_FIXED_FRAME] = FLOW_METHOD,
	};
	CLEANUP(flow_deinit) struct flow flow = {};

	if (!flow_init(&flow, architecture, piece->bytes, piece->size, reaches[piece->shape])) {
		list->failed = true;
		return;
	}
	if (piece->shape == SHAPE_METHOD || piece->shape == SHAPE_REPLACEABLE)
		analyze_method(&flow);
	else if (piece->shape == SHAPE_FRAME_POINTER)
		analyze_frame_edges(&flow, piece);
	else if (piece->shape == SHAPE_FIXED_FRAME)
		analyze_fixed_frame(&flow, piece);
	else if (piece->shape == SHAPE_STUBS)
		analyze_stubs(&flow, piece);
	else
		analyze_functions(&flow, piece);
	add_rules(&flow, piece, list);
	list->failed |= flow.failed;
}

struct unwind_rule analyze_forward(const struct architecture *architecture, const uint8_t *bytes,
				   uint32_t size, uint32_t offset, bool is_interrupted)
{
	CLEANUP(flow_deinit) struct flow flow = {};

	if (!flow_init(&flow, architecture, bytes, size, FLOW_FUNCTIONS))
		return (struct unwind_rule){};

	struct flow_trial trial = flow_try(&flow, offset);

	if (trial.evidence == EVIDENCE_NONE)
		return (struct unwind_rule){};
	/* Whatever made a call has a frame. If none shows, the call was the end of its function. */
	if (!has_frame(&flow, &trial.state) && !is_interrupted)
		return (struct unwind_rule){};
	trial.state.is_guessed = trial.evidence == EVIDENCE_COMPUTED_JUMP;
	return frame_state_rule(&trial.state);
}
