/*
 * The control flow of a piece of machine code, with a frame state for each instruction that has
 * been reached. Offsets count from the code's first byte. The work is capped in proportion to the
 * code's size, and past the cap instructions are left without a state.
 */
#pragma once

#include "common/vector.h"
#include "unwind/analysis/frame_state.h"

struct flow_node {
	struct instruction instruction;
	struct frame_state state;
	uint32_t last_trial;
	bool is_settled;
};

struct flow_path {
	uint32_t offset;
	struct frame_state state;
};

typedef VECTOR(struct flow_path) flow_path_vector;

/* Paths still to follow. Those after a call come last, since the call might never return. */
struct flow_queue {
	flow_path_vector certain;
	flow_path_vector after_calls;
	size_t next_after_call;
};

enum flow_reach {
	FLOW_METHOD,    /* one function, whose calls into itself are to its handlers */
	FLOW_FUNCTIONS, /* many, with nothing to say where each one ends */
	FLOW_FRAMELESS, /* follow only what runs before a frame is made or after it is gone */
};

enum flow_mark {
	FLOW_COVERED = 1 << 0, /* part of a settled instruction */
	FLOW_ENTRY = 1 << 1,   /* a call's target, so the code before it does not fall through */
};

struct flow {
	const struct architecture *architecture;
	const uint8_t *code;
	uint32_t size;
	enum flow_reach reach;
	bool finds_roots; /* code that zeroes an unsaved frame pointer is the outermost frame */

	uint8_t *marks;         /* for each byte */
	uint32_t *node_numbers; /* for each byte, counted from 1 */
	VECTOR(struct flow_node) nodes;
	struct flow_queue queue;
	uint32_t trial_count;
	int64_t budget;
	/* The state at the latest switch, or else at the latest call. */
	struct frame_state body;
	bool has_body;
	bool has_switch;
	bool failed; /* memory ran out */
};

/* Borrows `code`. False if memory ran out, and the flow must be released either way. */
bool flow_init(struct flow *flow, const struct architecture *architecture, const uint8_t *code,
	       uint32_t size, enum flow_reach reach);
void flow_deinit(struct flow *flow);

/* NULL outside the code and where there is no instruction. Valid until the next call. */
struct flow_node *flow_node_at(struct flow *flow, int64_t offset);
/* The same if the instruction is settled, else NULL. */
const struct flow_node *flow_settled_at(const struct flow *flow, uint32_t offset);
/* Gives the instruction at `offset` a state, and follows it as far as it leads. */
void flow_settle(struct flow *flow, uint32_t offset, const struct frame_state *state);

enum flow_evidence {
	EVIDENCE_NONE,
	EVIDENCE_COMPUTED_JUMP, /* the state holds if that is a tail call, and not a switch */
	EVIDENCE_TAIL_CALL,
	EVIDENCE_PROOF, /* a return, or settled code */
};

struct flow_trial {
	enum flow_evidence evidence;
	struct frame_state state;
	bool has_call;
	bool call_fits_entry; /* its first call has the frame that it would if this were an entry */
};

/* Works out the state at `offset` from the code that follows it. */
struct flow_trial flow_try(struct flow *flow, uint32_t offset);
