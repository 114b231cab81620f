#include "pipeline/unwind.h"

#include "bpf/unwind/step.h"
#include "unwind/register_rule.h"

_Static_assert(DWARF_REGISTERS == STACK_COPY_REGISTERS, "a copy holds every register");

struct unwind_stage {
	struct sink sink;
	struct unwinder *unwinder;
	uint32_t max_stack;
	u64_vector addresses;
	VECTOR(struct frame_position) positions; /* for each address */
};

struct walk {
	struct unwinder *unwinder;
	struct code_view view;
	uint64_t generation;
	struct unwind_memory stack;
	struct unwind_state state;
	/* All the registers, kept up only in a walk that has met a COMPLEX rule. Else NULL. */
	struct registers *registers;
	uint64_t *addresses;
	struct frame_position *positions;
	uint32_t depth;
	uint32_t max_depth;
	bool has_leaf; /* a precise event has given a better address for the first frame */
	bool is_guessed;
	bool needs_registers;
	struct error *error;
	bool is_at_root;
};

static bool unwind_read(struct unwind_memory *memory, __u64 address, __u64 *value)
{
	return stack_read(memory, address, value);
}

static const struct go_thread *unwind_go_thread(struct unwind_memory *memory, __u64 goroutine)
{
	(void)goroutine;
	return memory->go_thread;
}

static uint64_t bit(uint8_t number)
{
	return number == NO_REGISTER ? 0 : UINT64_C(1) << number;
}

static void state_from_registers(struct walk *walk, const uint64_t *values, uint64_t known)
{
	const struct architecture *architecture = walk->view.architecture;

	walk->state.pc = values[architecture->pc];
	walk->state.sp = values[architecture->sp];
	walk->state.fp = known & bit(architecture->fp) ? values[architecture->fp] : 0;
	walk->state.link = known & bit(architecture->link) ? values[architecture->link] : 0;
}

static void registers_from_state(struct walk *walk)
{
	const struct architecture *architecture = walk->view.architecture;
	struct registers *registers = walk->registers;

	registers->values[architecture->pc] = walk->state.pc;
	registers->values[architecture->sp] = walk->state.sp;
	registers->values[architecture->fp] = walk->state.fp;
	registers->known = bit(architecture->pc) | bit(architecture->sp) | bit(architecture->fp);
	if (walk->state.is_interrupted && architecture->link != NO_REGISTER) {
		registers->values[architecture->link] = walk->state.link;
		registers->known |= bit(architecture->link);
	}
}

static enum truncation step_by_rule(struct walk *walk, const struct unwind_rule *rule)
{
	enum unwind_result result = unwind_step(&walk->state, rule, &walk->stack);

	walk->is_at_root = result == UNWIND_AT_ROOT;
	if (result == UNWIND_STEPPED || result == UNWIND_AT_ROOT)
		return TRUNCATION_NONE;
	if (rule->flags & UNWIND_GUESSED)
		return TRUNCATION_FRAME_POINTER;
	return result == UNWIND_UNREADABLE ? TRUNCATION_COPY : TRUNCATION_BAD_FRAME;
}

/*
 * OpenSSL's SHA-2 keeps the caller's stack pointer in the red zone, which BPF copies but the
 * kernel's own samples leave out. Its frame holds a duplicate, so guess that: the first word that
 * points a little way up the stack, at a return address.
 */
static uint64_t guess_first_sp(const struct walk *walk)
{
	uint64_t word;
	uint64_t pointee;

	for (uint64_t at = walk->state.sp;
	     at < walk->state.sp + UNWIND_PAGE_SIZE && stack_read(&walk->stack, at, &word);
	     at += 8) {
		if (word - at < UNWIND_PAGE_SIZE && stack_read(&walk->stack, word, &pointee) &&
		    view_mapping(&walk->view, pointee))
			return word;
	}
	return 0;
}

static enum cfi_outcome step_by_cfi(struct walk *walk, const struct native_place *place)
{
	const struct architecture *architecture = walk->view.architecture;
	uint64_t address = unwind_lookup_address(&walk->state) - place->bias;
	struct unwind_memory stack = walk->stack;
	enum cfi_outcome outcome =
		cfi_step(architecture, &place->function, address, &stack, walk->registers);

	if (outcome != CFI_IN_RED_ZONE)
		return outcome;
	stack.red_zone_word = guess_first_sp(walk);
	outcome = cfi_step(architecture, &place->function, address, &stack, walk->registers);
	walk->is_guessed |= outcome == CFI_DONE;
	return outcome;
}

static enum truncation step_with_registers(struct walk *walk, const struct unwind_rule *rule)
{
	uint64_t address = unwind_lookup_address(&walk->state);
	const struct mapping *mapping = view_mapping(&walk->view, address);
	enum cfi_outcome outcome = CFI_UNUSABLE;
	struct native_place place;

	/* No cache holds whole rows of CFI, so each of these steps has to be paid for. */
	if (!unwinder_may_work(walk->unwinder, &walk->view))
		return TRUNCATION_OVERLOAD;
	if (mapping && native_locate(&walk->view, mapping, address, &place) && place.has_function &&
	    (rule->kind != UNWIND_RULE_SIGNAL ||
	     place.function.return_column == walk->view.architecture->pc))
		outcome = step_by_cfi(walk, &place);
	if (outcome == CFI_DONE) {
		struct unwind_state callee = walk->state;

		state_from_registers(walk, walk->registers->values, walk->registers->known);
		walk->state.pc &= walk->state.address_mask;
		walk->state.is_interrupted = place.function.is_signal_frame;
		if (walk->state.sp == callee.sp && !callee.is_interrupted)
			return TRUNCATION_BAD_FRAME;
		return TRUNCATION_NONE;
	}
	if (rule->kind == UNWIND_RULE_COMPLEX)
		return outcome == CFI_UNUSABLE ? TRUNCATION_NO_RULE : TRUNCATION_COPY;

	enum truncation truncation = step_by_rule(walk, rule);

	registers_from_state(walk);
	return truncation;
}

static bool step_by_register_rule(struct walk *walk, struct register_rule rule)
{
	const uint64_t *values = walk->registers->values;
	uint64_t needed = bit(rule.caller_sp) | bit(rule.return_address);
	uint64_t pc = values[rule.return_address];
	uint64_t sp = values[rule.caller_sp] + rule.sp_offset;
	uint64_t fp = walk->state.fp;

	/* The step adds no frame, so only a rising stack pointer keeps the walk from looping. */
	if ((walk->registers->known & needed) != needed ||
	    (!walk->state.is_interrupted && sp <= walk->state.sp) ||
	    (rule.is_return_in_memory && !stack_read(&walk->stack, pc + rule.return_offset, &pc)) ||
	    (rule.is_fp_saved && !stack_read(&walk->stack, fp, &fp)))
		return false;
	walk->state = (struct unwind_state){ .pc = pc & walk->state.address_mask,
					     .sp = sp,
					     .fp = fp,
					     .address_mask = walk->state.address_mask };
	registers_from_state(walk);
	return true;
}

static uint64_t mask_of(uint8_t bits)
{
	return UINT64_MAX >> (64 - bits);
}

/*
 * On arm64, pointer authentication puts a signature in the unused top bits of a return address. A
 * recording does not say how wide addresses are, so try each narrower width.
 */
static struct unwind_rule retry_narrower(struct walk *walk, struct unwind_rule rule)
{
	for (const uint8_t *bits = walk->view.architecture->address_bits + 1; *bits; bits++) {
		if (!view_mapping(&walk->view, walk->state.pc & mask_of(*bits)))
			continue;
		walk->state.address_mask = mask_of(*bits);
		walk->state.pc &= walk->state.address_mask;
		return unwinder_frame_rule(walk->unwinder, &walk->view, walk->generation,
					   &walk->state);
	}
	return rule;
}

static void find_code(struct walk *walk)
{
	struct code_finder *finder = walk->unwinder->finder;

	if (!finder || walk->error)
		return;
	walk->error = finder->find(finder, unwind_lookup_address(&walk->state));
	walk->generation = symbolizer_change_id(walk->view.symbolizer, walk->view.pid);
}

static enum truncation walk_frames(struct walk *walk)
{
	bool was_guessed = false;

	for (;;) {
		find_code(walk);

		struct unwind_rule rule = unwinder_frame_rule(walk->unwinder, &walk->view,
							      walk->generation, &walk->state);

		if ((rule.flags & UNWIND_GUESSED) && walk->state.is_interrupted)
			rule = jit_improve_guess(&walk->view, &walk->state, &walk->stack, rule);
		if ((rule.flags & UNWIND_NOT_CODE) && !walk->state.is_interrupted) {
			rule = retry_narrower(walk, rule);
			if (rule.flags & UNWIND_NOT_CODE)
				return was_guessed ? TRUNCATION_FRAME_POINTER
						   : TRUNCATION_BAD_FRAME;
		}
		if (rule.flags & UNWIND_IN_REGISTERS && walk->registers &&
		    step_by_register_rule(walk, register_rule_unpack(&rule))) {
			walk->depth -= walk->has_leaf;
			walk->has_leaf = false;
			continue;
		}
		if (walk->depth >= walk->max_depth && !walk->has_leaf)
			return TRUNCATION_DEPTH;
		walk->is_guessed |= was_guessed;
		if (!walk->has_leaf)
			walk->addresses[walk->depth++] = unwind_frame_address(&walk->state, &rule);
		walk->positions[walk->depth - 1] =
			(struct frame_position){ walk->state.sp, walk->state.fp };
		walk->has_leaf = false;
		if (rule.kind == UNWIND_RULE_ROOT)
			return TRUNCATION_NONE;
		if (rule.kind == UNWIND_RULE_NONE)
			return rule.flags & UNWIND_OUT_OF_TIME ? TRUNCATION_OVERLOAD
							       : TRUNCATION_NO_RULE;
		if (rule.kind == UNWIND_RULE_COMPLEX && !walk->registers) {
			walk->needs_registers = true;
			return TRUNCATION_NO_RULE;
		}

		enum truncation truncation = walk->registers ? step_with_registers(walk, &rule)
							     : step_by_rule(walk, &rule);

		if (truncation != TRUNCATION_NONE || walk->is_at_root)
			return truncation;
		was_guessed = rule.flags & UNWIND_GUESSED;
	}
}

/* A new thread starts inside clone(), whose CFI describes the creator's stack and not its own. */
static bool is_new_thread(const struct walk *walk, const struct stack_copy *copy)
{
	const struct architecture *architecture = walk->view.architecture;
	uint8_t code[32];

	return copy->is_interrupted && (copy->known_registers & bit(architecture->result)) &&
	       copy->registers[architecture->result] == 0 &&
	       view_read(&walk->view, copy->registers[architecture->pc] - sizeof(code), code,
			 sizeof(code)) &&
	       architecture->ends_in_clone(code, sizeof(code));
}

static enum truncation walk_copy(struct walk *walk, const struct stack_copy *copy)
{
	const struct architecture *architecture = walk->view.architecture;
	uint64_t needed = bit(architecture->pc) | bit(architecture->sp);

	if ((copy->known_registers & needed) != needed)
		return TRUNCATION_NO_RULE;
	walk->stack = (struct unwind_memory){ .start = copy->start,
					      .bytes = copy->bytes,
					      .size = copy->size,
					      .go_thread = copy->go_thread,
					      .other_start = copy->other_start,
					      .other_size = copy->other_size };
	walk->state.address_mask = mask_of(architecture->address_bits[0]);
	walk->state.is_interrupted = copy->is_interrupted;
	state_from_registers(walk, copy->registers, copy->known_registers);

	uint32_t leaf_depth = walk->depth + !walk->has_leaf;
	struct walk again = *walk;
	enum truncation truncation = walk_frames(walk);

	/* The registers that a COMPLEX rule needs were saved by the frames below it. */
	if (walk->needs_registers) {
		struct registers registers = { .known = copy->known_registers };

		memcpy(registers.values, copy->registers, sizeof(registers.values));
		again.registers = &registers;
		again.error = walk->error;
		truncation = walk_frames(&again);
		walk->depth = again.depth;
		walk->error = again.error;
		walk->is_guessed = again.is_guessed;
	}
	if (truncation == TRUNCATION_NONE || walk->depth < leaf_depth || !is_new_thread(walk, copy))
		return truncation;
	walk->depth = leaf_depth;
	return TRUNCATION_NONE;
}

static struct error *unwind_sample(struct unwind_stage *stage, struct event *event)
{
	struct unwinder *unwinder = stage->unwinder;
	struct sample *sample = &event->sample;
	const struct stack_copy *copy = sample->copy;

	if (!unwinder->architecture) {
		sample->truncation = TRUNCATION_ABI;
		return NULL;
	}
	TRY_ALLOC(vector_reserve(&stage->addresses, (size_t)sample->depth + stage->max_stack + 1));
	TRY_ALLOC(vector_reserve(&stage->positions, stage->addresses.capacity));
	if (sample->position_count)
		memcpy(stage->positions.items + sample->kernel_depth, sample->positions,
		       sample->position_count * sizeof(*sample->positions));
	if (sample->depth)
		memcpy(stage->addresses.items, sample->addresses, sample->depth * sizeof(uint64_t));

	struct walk walk = {
		.unwinder = unwinder,
		.view = { unwinder->symbolizer, unwinder->architecture, event->pid, event->time },
		.generation = symbolizer_change_id(unwinder->symbolizer, event->pid),
		.addresses = stage->addresses.items,
		.positions = stage->positions.items,
		.has_leaf = (sample->flags & SAMPLE_EXACT_ADDRESS) && copy->is_interrupted &&
			    sample->depth == 1 && !sample->kernel_depth,
		.depth = sample->depth,
		.max_depth = min_u64(sample->kernel_depth, sample->depth) + stage->max_stack,
	};
	enum truncation truncation = walk_copy(&walk, copy);

	unwinder_end_work(unwinder);
	TRY(walk.error);
	if (truncation != TRUNCATION_COPY || sample->truncation != TRUNCATION_OVERLOAD)
		sample->truncation = truncation;
	if (walk.is_guessed)
		sample->flags |= SAMPLE_GUESSED;
	if (sample->kernel_depth + sample->position_count == sample->depth) {
		sample->positions = walk.positions + sample->kernel_depth;
		sample->position_count = walk.depth - sample->kernel_depth;
	}
	sample->addresses = walk.addresses;
	sample->depth = walk.depth;
	return NULL;
}

static struct error *stage_begin(struct sink *sink, const struct stream_info *info)
{
	unwinder_set_arch(container_of(sink, struct unwind_stage, sink)->unwinder, info->arch);
	return NULL;
}

static struct error *stage_consume(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_SAMPLE && event->sample.copy)
		TRY(unwind_sample(container_of(sink, struct unwind_stage, sink), event));
	return sink_consume(sink->next, event);
}

static void stage_destroy(struct sink *sink)
{
	struct unwind_stage *stage = container_of(sink, struct unwind_stage, sink);

	vector_deinit(&stage->addresses);
	vector_deinit(&stage->positions);
	free(stage);
}

struct error *unwinder_stage_create(struct unwinder *unwinder, uint32_t max_stack,
				    struct sink *next, struct sink **out)
{
	struct unwind_stage stage = {
		.sink = SINK(next, .begin = stage_begin, .consume = stage_consume,
			     .destroy = stage_destroy),
		.unwinder = unwinder,
		.max_stack = max_stack,
	};

	return sink_create(&stage, sizeof(stage), out);
}
