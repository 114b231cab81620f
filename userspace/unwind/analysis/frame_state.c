#include "unwind/analysis/frame_state.h"

#define MAX_FRAME_SIZE (1 << 28)

static const struct value unknown = {};

static struct value value_at(enum value_base base, int64_t offset)
{
	if (base == BASE_UNKNOWN || offset < -MAX_FRAME_SIZE || offset > MAX_FRAME_SIZE)
		return unknown;
	return (struct value){ .base = base, .offset = offset };
}

static struct value value_plus(struct value value, int64_t amount)
{
	if (!amount)
		return value;
	return value.is_loaded ? unknown : value_at(value.base, value.offset + amount);
}

static bool value_equals(struct value a, struct value b)
{
	return a.base == b.base && a.offset == b.offset && a.is_loaded == b.is_loaded;
}

struct frame_state frame_state_for_trial(const struct architecture *architecture)
{
	return (struct frame_state){
		.sp = value_at(BASE_FRAME, 0),
		.fp.value = value_at(BASE_FP, 0),
		.link.value = architecture->link == NO_REGISTER ? unknown : value_at(BASE_LINK, 0),
	};
}

struct frame_state frame_state_at_entry(const struct architecture *architecture)
{
	struct frame_state state = frame_state_for_trial(architecture);

	if (architecture->link == NO_REGISTER)
		state.sp = state.link.home = value_at(BASE_FRAME, -8);
	return state;
}

/* NULL for a register that the state says nothing about. */
static struct value *find_register(const struct architecture *architecture,
				   struct frame_state *state, uint8_t number)
{
	if (number == NO_REGISTER)
		return NULL;
	if (number == architecture->sp)
		return &state->sp;
	if (number == architecture->fp)
		return &state->fp.value;
	if (number == architecture->link)
		return &state->link.value;
	for (size_t i = 0; i < ARRAY_SIZE(state->scratch); i++) {
		if (state->scratch_registers[i] == number && state->scratch[i].base)
			return &state->scratch[i];
	}
	return NULL;
}

static struct value get_register(const struct architecture *architecture, struct frame_state *state,
				 uint8_t number)
{
	struct value *value = find_register(architecture, state, number);

	return value ? *value : unknown;
}

static void set_register(const struct architecture *architecture, struct frame_state *state,
			 uint8_t number, struct value value)
{
	struct value *slot = find_register(architecture, state, number);

	if (slot) {
		*slot = value;
	} else if (value.base && !value.is_loaded) {
		if (state->scratch[0].base) {
			state->scratch[1] = state->scratch[0];
			state->scratch_registers[1] = state->scratch_registers[0];
		}
		state->scratch[0] = value;
		state->scratch_registers[0] = number;
	}
}

static struct value load(const struct frame_state *state, struct value address)
{
	if (!value_is(address, BASE_FRAME) && !value_is(address, BASE_FP))
		return unknown;
	if (value_equals(address, state->fp.home))
		return value_at(BASE_FP, 0);
	if (value_equals(address, state->link.home) || value_equals(address, state->link_copy))
		return value_at(BASE_LINK, 0);
	address.is_loaded = true;
	return address;
}

/* Only a register's first save counts. Wrappers save a second copy, and later change that. */
static void note_store(struct preserved *preserved, enum value_base base, struct value value,
		       struct value address)
{
	if (!preserved->home.base && value_equals(value, value_at(base, 0)) &&
	    value_is(address, BASE_FRAME))
		preserved->home = address;
}

/* A tail call with more arguments copies the return address down, and puts one in its place. */
static void follow_return_address(struct frame_state *state, struct value value,
				  struct value address)
{
	bool is_link = value_equals(value, value_at(BASE_LINK, 0));
	bool is_home = value_equals(address, state->link.home);

	if (!value_is(address, BASE_FRAME))
		return;
	if (is_link && !is_home)
		state->link_copy = address;
	else if (!is_link && is_home && state->link_copy.base)
		state->link.home = state->link_copy;
	else if (value_equals(address, state->link_copy))
		state->link_copy = unknown;
}

static void apply_effect(const struct architecture *architecture, struct frame_state *state,
			 const struct effect *effect)
{
	struct value base = get_register(architecture, state, effect->base);
	struct value result = unknown;
	struct value other;

	switch (effect->kind) {
	case EFFECT_STORE:
		other = get_register(architecture, state, effect->subject);
		note_store(&state->fp, BASE_FP, other, value_plus(base, effect->offset));
		note_store(&state->link, BASE_LINK, other, value_plus(base, effect->offset));
		follow_return_address(state, other, value_plus(base, effect->offset));
		return;
	case EFFECT_NUMBER:
		result = value_at(BASE_ZERO, effect->offset);
		if (effect->subject == architecture->fp && !effect->offset &&
		    !state->fp.home.base && value_is(state->fp.value, BASE_FP))
			state->has_lost_fp = true;
		break;
	case EFFECT_MOVE:
		result = value_plus(base, effect->offset);
		break;
	case EFFECT_ADD:
	case EFFECT_SUBTRACT:
		other = get_register(architecture, state, effect->offset);
		if (value_is(other, BASE_ZERO))
			result = value_plus(base, effect->kind == EFFECT_ADD ? other.offset
									     : -other.offset);
		break;
	case EFFECT_LOAD:
		result = load(state, value_plus(base, effect->offset));
		break;
	default:
		break;
	}
	set_register(architecture, state, effect->subject, result);
}

static void forget_if_popped(struct value *slot, struct value sp)
{
	if (value_is(sp, BASE_FRAME) && slot->offset < sp.offset)
		*slot = unknown;
}

void frame_state_apply(const struct architecture *architecture, struct frame_state *state,
		       const struct instruction *instruction)
{
	if (state->is_pinned)
		return;
	for (size_t i = 0; i < instruction->effect_count; i++)
		apply_effect(architecture, state, &instruction->effects[i]);
	forget_if_popped(&state->fp.home, state->sp);
	forget_if_popped(&state->link.home, state->sp);
	forget_if_popped(&state->link_copy, state->sp);
	if (instruction->control != CONTROL_CALL)
		return;
	state->link.value = unknown;
	state->has_called = true;
	if (value_is(state->sp, BASE_FRAME) &&
	    (!state->call_sp.base || state->sp.offset > state->call_sp.offset))
		state->call_sp = state->sp;
}

bool frame_state_merge(struct frame_state *state, const struct frame_state *other)
{
	bool has_sp = value_is(state->sp, BASE_FRAME);
	bool has_fp = value_is(state->fp.value, BASE_FRAME);
	bool same_sp = value_equals(state->sp, other->sp);

	/* If neither agrees, one path is not real: it runs on from a call that never returns. */
	if (!has_sp || !has_fp || same_sp == value_equals(state->fp.value, other->fp.value))
		return false;
	*(same_sp ? &state->fp.value : &state->sp) = unknown;
	return true;
}

/* The settled values of a trial's first stack and frame pointers. */
struct origins {
	struct value sp;
	struct value fp;
};

static void learn_origin(struct origins *origins, struct value trial, struct value known)
{
	if (!value_is(known, BASE_FRAME))
		return;
	if (value_is(trial, BASE_FRAME))
		origins->sp = value_plus(known, -trial.offset);
	else if (value_is(trial, BASE_FP))
		origins->fp = value_plus(known, -trial.offset);
}

/* Ignores `is_loaded`, so it gives the address that a value was loaded from. */
static struct value settle(const struct origins *origins, struct value trial)
{
	if (trial.base != BASE_FRAME && trial.base != BASE_FP)
		return unknown;
	return value_plus(trial.base == BASE_FRAME ? origins->sp : origins->fp, trial.offset);
}

static bool solve_preserved(const struct origins *origins, enum value_base base,
			    const struct preserved *trial, const struct preserved *known,
			    struct preserved *out)
{
	if (known->home.base) {
		if (!value_equals(settle(origins, trial->home), known->home))
			out->home = known->home;
	} else if (trial->value.is_loaded) {
		out->home = settle(origins, trial->value);
		if (!out->home.base)
			return false;
		forget_if_popped(&out->home, origins->sp);
	} else if (!value_equals(trial->value, value_at(base, 0))) {
		return false;
	}
	if (!out->home.base)
		out->value = value_at(base, 0);
	return true;
}

bool frame_state_solve(const struct architecture *architecture, const struct frame_state *trial,
		       const struct frame_state *known, struct frame_state *out)
{
	int entry_sp = -architecture_call_size(architecture);
	struct origins origins = {};

	learn_origin(&origins, trial->sp, known->sp);
	learn_origin(&origins, trial->fp.value, known->fp.value);
	*out = (struct frame_state){ .sp = origins.sp,
				     .fp.value = origins.fp,
				     .is_pinned = known->is_pinned,
				     .is_guessed = known->is_guessed };
	if (known->is_root ||
	    !solve_preserved(&origins, BASE_FP, &trial->fp, &known->fp, &out->fp) ||
	    !solve_preserved(&origins, BASE_LINK, &trial->link, &known->link, &out->link))
		return false;

	/* A call with no frame means that the trial ran through it into the next function. */
	struct value call_sp = settle(&origins, trial->call_sp);

	if (call_sp.base && call_sp.offset >= entry_sp)
		return false;
	return frame_state_rule(out).kind != UNWIND_RULE_NONE;
}

struct unwind_rule frame_state_rule(const struct frame_state *state)
{
	struct unwind_rule rule = { .flags = state->is_guessed ? UNWIND_GUESSED : 0 };
	const struct unwind_rule none = {};
	bool has_sp = value_is(state->sp, BASE_FRAME);

	if (state->is_root)
		return (struct unwind_rule){ .kind = UNWIND_RULE_ROOT };
	/* Prefer the frame pointer: sp can move unseen, as when a callee pops its arguments. */
	if (value_is(state->fp.value, BASE_FRAME) && state->fp.home.base &&
	    (!has_sp || value_equals(state->fp.value, state->fp.home))) {
		rule.kind = UNWIND_RULE_FP;
		rule.cfa_offset = -state->fp.value.offset;
	} else if (has_sp) {
		rule.kind = UNWIND_RULE_SP;
		rule.cfa_offset = -state->sp.offset;
	} else {
		return none;
	}

	if (state->fp.home.base) {
		rule.flags |= UNWIND_FP_SAVED;
		rule.fp_offset = state->fp.home.offset;
	}
	if (state->link.home.base)
		rule.return_offset = state->link.home.offset;
	else if (value_equals(state->link.value, value_at(BASE_LINK, 0)))
		rule.flags |= UNWIND_RETURN_IN_LINK;
	else
		return none;
	if (rule.cfa_offset < 0 ||
	    (has_sp && state->link.home.base && state->link.home.offset < state->sp.offset))
		return none;
	return rule;
}
