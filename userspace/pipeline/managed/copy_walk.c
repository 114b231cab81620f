#include "pipeline/managed/copy_walk.h"

#include "bpf/abi/sampler.h"
#include "bpf/interpreters/step.h"

struct copy_walk {
	struct walker_machine machine;
	const struct sample *sample;
	struct memory *memory;
	managed_frame_vector *frames;
};

static struct copy_walk *walk_of(struct walker_machine *machine)
{
	return container_of(machine, struct copy_walk, machine);
}

/* The stack must be read as it was. The heap can only be read as it is now. */
static bool walker_read(struct walker_machine *machine, __u64 address, __u32 size, __u64 *value)
{
	const struct stack_copy *copy = walk_of(machine)->sample->copy;

	if (address - copy->start >= copy->size)
		return memory_read(walk_of(machine)->memory, address, value, size);
	return size <= copy->start + copy->size - address &&
	       memcpy(value, copy->bytes + (address - copy->start), size);
}

static bool walker_native_frame(struct walker_machine *machine, __u64 index)
{
	const struct sample *sample = walk_of(machine)->sample;

	if (index >= min_u64(sample->position_count, sample->depth - sample->kernel_depth))
		return false;
	machine->registers[WALKER_PC] = sample->addresses[sample->kernel_depth + index];
	machine->registers[WALKER_SP] = sample->positions[index].sp;
	machine->registers[WALKER_FP] = sample->positions[index].fp;
	return true;
}

static __u64 walker_thread_register(struct walker_machine *machine, __u64 index)
{
	static const uint8_t places[] = { REGISTERS_BY_DWARF_NUMBER };
	const struct stack_copy *copy = walk_of(machine)->sample->copy;
	const uint8_t *place = memchr(places, (int)index, sizeof(places));

	return place && copy->known_registers >> (place - places) & 1
		       ? copy->registers[place - places]
		       : 0;
}

static struct managed_frame *walker_add_frame(struct walker_machine *machine)
{
	managed_frame_vector *frames = walk_of(machine)->frames;

	if (frames->count >= WALKER_FRAMES || !vector_reserve(frames, frames->count + 1))
		return NULL;
	return &frames->items[frames->count++];
}

/* Nothing needs keeping, as the frames are named at once. */
static bool walker_has_seen(struct walker_machine *machine)
{
	(void)machine;
	return true;
}

static void walker_keep(struct walker_machine *machine, __u64 address, __u64 size)
{
	(void)machine, (void)address, (void)size;
}

bool walk_stack_copy(const struct walker *walker, const struct sample *sample,
		     struct memory *memory, managed_frame_vector *frames)
{
	struct copy_walk walk = { {}, sample, memory, frames };
	__u64 *registers = walk.machine.registers;

	registers[WALKER_NATIVE_COUNT] =
		sample->cached_depth - min_u64(sample->cached_depth, sample->kernel_depth);
	registers[WALKER_BIAS] = walker->bias;
	if (sample->copy->waiting) {
		const struct record_waiting *thread = sample->copy->waiting;

		registers[WALKER_THREAD_POINTER] = thread->thread_pointer;
		registers[WALKER_PC] = thread->registers[REGISTER_PC];
		registers[WALKER_SP] = thread->registers[REGISTER_SP];
		registers[WALKER_FP] = thread->registers[REGISTER_FP];
	}
	/* The kernel may have gone on past the frames that it unwound. */
	registers[WALKER_ANCHOR] = frames->count ? frames->items[frames->count - 1].anchor : 0;
	memcpy(&registers[WALKER_FIRST_PARAMETER], walker->parameters, sizeof(walker->parameters));
	for (int step = 0; step < WALKER_STEPS && walker_step(&walk.machine, walker->operations);)
		step++;
	return walk.machine.is_done;
}

bool walk_memory(const struct walker *walker, struct memory *memory, managed_frame_vector *frames)
{
	return walk_stack_copy(walker, &(struct sample){ .copy = &(struct stack_copy){} }, memory,
			       frames);
}
