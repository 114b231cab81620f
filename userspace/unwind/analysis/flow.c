#include "unwind/analysis/flow.h"

#include <stdlib.h>
#include <string.h>

#define STEPS_PER_BYTE 16
#define MAX_TRIAL_STEPS 20000
#define STACK_ALIGNMENT 16

bool flow_init(struct flow *flow, const struct architecture *architecture, const uint8_t *code,
	       uint32_t size, enum flow_reach reach)
{
	*flow = (struct flow){
		.architecture = architecture,
		.code = code,
		.size = size,
		.reach = reach,
		.marks = calloc(size + 1, sizeof(*flow->marks)),
		.node_numbers = calloc(size + 1, sizeof(*flow->node_numbers)),
		.budget = (int64_t)size * STEPS_PER_BYTE,
	};
	return flow->marks && flow->node_numbers;
}

void flow_deinit(struct flow *flow)
{
	free(flow->marks);
	free(flow->node_numbers);
	vector_deinit(&flow->nodes);
	vector_deinit(&flow->queue.certain);
	vector_deinit(&flow->queue.after_calls);
}

static bool is_inside(const struct flow *flow, int64_t offset)
{
	return offset >= 0 && offset < flow->size;
}

struct flow_node *flow_node_at(struct flow *flow, int64_t offset)
{
	if (!is_inside(flow, offset))
		return NULL;
	if (!flow->node_numbers[offset]) {
		struct flow_node node = {};

		if (!flow->architecture->decode(flow->code + offset, flow->size - offset,
						&node.instruction))
			return NULL;
		if (!vector_push(&flow->nodes, node)) {
			flow->failed = true;
			return NULL;
		}
		flow->node_numbers[offset] = flow->nodes.count;
	}
	return &flow->nodes.items[flow->node_numbers[offset] - 1];
}

const struct flow_node *flow_settled_at(const struct flow *flow, uint32_t offset)
{
	uint32_t number = flow->node_numbers[offset];

	return number && flow->nodes.items[number - 1].is_settled ? &flow->nodes.items[number - 1]
								  : NULL;
}

static void enqueue(struct flow *flow, flow_path_vector *paths, int64_t offset,
		    const struct frame_state *state)
{
	if (is_inside(flow, offset) && !vector_push(paths, (struct flow_path){ offset, *state }))
		flow->failed = true;
}

static void start_queue(struct flow *flow, uint32_t offset, const struct frame_state *state)
{
	struct flow_queue *queue = &flow->queue;

	queue->certain.count = queue->after_calls.count = queue->next_after_call = 0;
	enqueue(flow, &queue->certain, offset, state);
}

static bool dequeue(struct flow *flow, struct flow_path *path)
{
	struct flow_queue *queue = &flow->queue;

	if (flow->budget-- <= 0)
		return false;
	if (queue->certain.count)
		*path = queue->certain.items[--queue->certain.count];
	else if (queue->next_after_call < queue->after_calls.count)
		*path = queue->after_calls.items[queue->next_after_call++];
	else
		return false;
	return true;
}

/* Queues the instructions that may run after this one, with the state that it leaves. */
static void enqueue_successors(struct flow *flow, const struct instruction *instruction,
			       const struct flow_path *path)
{
	struct flow_queue *queue = &flow->queue;
	enum control control = instruction->control;
	uint32_t next = path->offset + instruction->size;

	if (control == CONTROL_BRANCH || control == CONTROL_JUMP)
		enqueue(flow, &queue->certain, (int64_t)path->offset + instruction->target,
			&path->state);
	if (flow->marks[next] & FLOW_ENTRY)
		return;
	if (control == CONTROL_NEXT || control == CONTROL_BRANCH)
		enqueue(flow, &queue->certain, next, &path->state);
	else if (control == CONTROL_CALL)
		enqueue(flow, &queue->after_calls, next, &path->state);
}

/* Records the state of a path at its instruction. False if that has nothing new to pass on. */
static bool arrive(struct flow *flow, struct flow_node *node, struct flow_path *path)
{
	uint8_t *marks = flow->marks + path->offset;

	if (node->is_settled) {
		if (!frame_state_merge(&node->state, &path->state))
			return false;
		path->state = node->state;
		return true;
	}
	for (size_t i = 0; i < node->instruction.size; i++) {
		if (marks[i] & FLOW_COVERED)
			return false;
	}
	for (size_t i = 0; i < node->instruction.size; i++)
		marks[i] |= FLOW_COVERED;
	node->state = path->state;
	node->is_settled = true;
	return true;
}

static void note_body(struct flow *flow, enum control control, const struct frame_state *state)
{
	bool is_switch = control == CONTROL_JUMP_COMPUTED;

	if ((!is_switch && (control != CONTROL_CALL || flow->has_switch)) || state->is_pinned)
		return;
	if (is_switch && value_is(state->sp, BASE_FRAME) && flow->has_body &&
	    state->sp.offset == -architecture_call_size(flow->architecture))
		return; /* a tail call */
	flow->body = *state;
	flow->has_body = true;
	flow->has_switch = is_switch;
}

/*
 * Mono and CoreCLR call a `finally` block as a subroutine, both from its method and from their
 * exception handling. Either way the frame pointer is the method's, so it counts as the method.
 */
static void enqueue_handler(struct flow *flow, int64_t offset, const struct frame_state *caller)
{
	struct frame_state state = frame_state_at_entry(flow->architecture);

	if (offset <= 0 || offset >= flow->size)
		return;
	if (value_is(caller->fp.value, BASE_FRAME)) {
		state = *caller;
		state.sp = (struct value){};
		state.is_pinned = true;
	}
	flow->marks[offset] |= FLOW_ENTRY;
	enqueue(flow, &flow->queue.certain, offset, &state);
}

void flow_settle(struct flow *flow, uint32_t offset, const struct frame_state *state)
{
	struct flow_path path;

	start_queue(flow, offset, state);
	while (dequeue(flow, &path)) {
		struct flow_node *node = flow_node_at(flow, path.offset);

		if (!node)
			continue;

		struct instruction instruction = node->instruction;
		bool is_call = instruction.control == CONTROL_CALL;

		if (flow->reach == FLOW_FRAMELESS &&
		    (is_call || frame_state_rule(&path.state).kind == UNWIND_RULE_FP))
			continue;
		if (!arrive(flow, node, &path))
			continue;
		note_body(flow, instruction.control, &path.state);
		frame_state_apply(flow->architecture, &path.state, &instruction);
		path.state.is_root |= flow->finds_roots && path.state.has_lost_fp;

		if (is_call && flow->reach == FLOW_METHOD && instruction.target)
			enqueue_handler(flow, (int64_t)path.offset + instruction.target,
					&path.state);
		/* The code after a call may be the next function, so leave it to a trial. */
		if (!is_call || flow->reach == FLOW_METHOD || path.state.is_root)
			enqueue_successors(flow, &instruction, &path);
	}
}

static bool call_fits_entry(const struct flow *flow, const struct frame_state *trial)
{
	int call_size = architecture_call_size(flow->architecture);

	if (!call_size)
		return trial->link.home.base;
	if (value_is(trial->fp.value, BASE_FRAME) && trial->fp.home.base)
		return true;
	return value_is(trial->sp, BASE_FRAME) &&
	       (trial->sp.offset - call_size) % STACK_ALIGNMENT == 0;
}

/* How strongly an instruction shows that the frame is gone, as it is at a return. */
static enum flow_evidence exit_evidence(const struct flow *flow, uint32_t offset,
					const struct instruction *instruction)
{
	switch (instruction->control) {
	case CONTROL_RETURN:
		return EVIDENCE_PROOF;
	case CONTROL_JUMP:
		return is_inside(flow, (int64_t)offset + instruction->target) ? EVIDENCE_NONE
									      : EVIDENCE_TAIL_CALL;
	case CONTROL_JUMP_AWAY:
		return EVIDENCE_TAIL_CALL;
	case CONTROL_JUMP_COMPUTED:
		return EVIDENCE_COMPUTED_JUMP;
	default:
		return EVIDENCE_NONE;
	}
}

struct flow_trial flow_try(struct flow *flow, uint32_t offset)
{
	const struct architecture *architecture = flow->architecture;
	const struct frame_state gone = frame_state_at_entry(architecture);
	struct frame_state state = frame_state_for_trial(architecture);
	struct flow_trial trial = {};
	struct flow_path path;

	flow->trial_count++;
	start_queue(flow, offset, &state);
	for (int i = 0; i < MAX_TRIAL_STEPS && dequeue(flow, &path); i++) {
		struct flow_node *node = flow_node_at(flow, path.offset);

		if (!node || node->last_trial == flow->trial_count)
			continue;
		node->last_trial = flow->trial_count;

		enum flow_evidence evidence =
			node->is_settled ? EVIDENCE_PROOF
					 : exit_evidence(flow, path.offset, &node->instruction);

		if (evidence > trial.evidence &&
		    frame_state_solve(architecture, &path.state,
				      node->is_settled ? &node->state : &gone, &state)) {
			trial.evidence = evidence;
			trial.state = state;
			if (evidence == EVIDENCE_PROOF)
				break;
		}
		if (node->instruction.control == CONTROL_CALL && !trial.has_call) {
			trial.has_call = true;
			trial.call_fits_entry = call_fits_entry(flow, &path.state);
		}
		frame_state_apply(architecture, &path.state, &node->instruction);
		if (!node->is_settled)
			enqueue_successors(flow, &node->instruction, &path);
	}
	return trial;
}
