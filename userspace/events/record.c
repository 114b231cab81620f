#include "events/record.h"

#include "common/cursor.h"
#include "symbolizer/symbolizer.h"
#include <sys/mman.h>

/* Newer than the headers that we build with. */
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define BRANCH_COUNTERS (UINT64_C(1) << 19)

#define ENTRY_CODE_DEPTH 2
#define TRAILER_FIELDS                                                                             \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |             \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

void perf_record_decoder_deinit(struct perf_record_decoder *decoder)
{
	vector_deinit(&decoder->addresses);
	vector_deinit(&decoder->read_ids);
	vector_deinit(&decoder->read_values);
}

/* Where an architecture's registers sit in PERF_SAMPLE_REGS_USER. */
struct perf_registers {
	uint8_t bits[STACK_COPY_REGISTERS]; /* by DWARF number: the bit in `sample_regs_user` */
	unsigned int stack_pointer;         /* DWARF numbers */
	unsigned int pc;                    /* the highest */
};

static const struct perf_registers *registers_of(enum arch arch)
{
	/* rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip. */
	static const struct perf_registers x86_64 = {
		{ 0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8 }, 7, 16
	};
	/* x0 to x30, sp, pc. */
	static const struct perf_registers arm64 = { { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
						       11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
						       22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32 },
						     31,
						     32 };

	return arch == ARCH_X86_64 ? &x86_64 : arch == ARCH_ARM64 ? &arm64 : NULL;
}

uint64_t perf_record_register_mask(enum arch arch)
{
	const struct perf_registers *registers = registers_of(arch);
	uint64_t mask = 0;

	for (unsigned int i = 0; registers && i <= registers->pc; i++)
		mask |= UINT64_C(1) << registers->bits[i];
	return mask;
}

static size_t count_bits(uint64_t mask)
{
	size_t count = 0;

	for (; mask; mask &= mask - 1)
		count++;
	return count;
}

static struct cursor body_of(const struct perf_event_header *record)
{
	return cursor_over(record + 1, max_u64(record->size, sizeof(*record)) - sizeof(*record));
}

/* The word of a sample that follows the fields `before`. */
static uint64_t sample_word(const struct perf_event_header *record, uint64_t before)
{
	struct cursor body = body_of(record);

	cursor_array(&body, count_bits(before), sizeof(uint64_t));
	return cursor_u64(&body);
}

/* The word of another record's trailer that precedes the fields `after`. */
static uint64_t trailer_word(const struct perf_event_attr *attr,
			     const struct perf_event_header *record, uint64_t after)
{
	struct cursor body = body_of(record);

	if (!attr->sample_id_all)
		return 0;
	cursor_seek(&body, body.size - (count_bits(after) + 1) * sizeof(uint64_t));
	return cursor_u64(&body);
}

uint64_t perf_record_time(const struct perf_event_attr *attr,
			  const struct perf_event_header *record)
{
	uint64_t type = attr->sample_type;

	if (!(type & PERF_SAMPLE_TIME))
		return 0;
	if (record->type == PERF_RECORD_SAMPLE)
		return sample_word(
			record, type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID));
	return trailer_word(attr, record,
			    type & TRAILER_FIELDS & ~(PERF_SAMPLE_TID | PERF_SAMPLE_TIME));
}

uint64_t perf_record_id(const struct perf_event_attr *attr, const struct perf_event_header *record)
{
	uint64_t type = attr->sample_type;
	bool is_sample = record->type == PERF_RECORD_SAMPLE;

	if (type & PERF_SAMPLE_IDENTIFIER)
		return is_sample ? sample_word(record, 0) : trailer_word(attr, record, 0);
	if (!(type & PERF_SAMPLE_ID))
		return 0;
	if (is_sample)
		return sample_word(record, type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID |
						   PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR));
	return trailer_word(attr, record, type & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
}

static uint64_t optional_u64(struct cursor *body, uint64_t is_present)
{
	return is_present ? cursor_u64(body) : 0;
}

static void read_task(struct cursor *body, struct event *event)
{
	event->pid = (int)cursor_u32(body);
	event->tid = (int)cursor_u32(body);
}

static void read_cpu(struct perf_record_decoder *decoder, struct cursor *body, struct event *event)
{
	event->cpu = (int)cursor_u32(body);
	decoder->cpu_spare = cursor_u32(body);
}

static struct error *read_counters(struct perf_record_decoder *decoder, uint64_t format,
				   struct cursor *body)
{
	bool is_group = format & PERF_FORMAT_GROUP;
	uint64_t first = cursor_u64(body);
	uint64_t count = is_group ? first : 1;

	decoder->time_enabled = optional_u64(body, format & PERF_FORMAT_TOTAL_TIME_ENABLED);
	decoder->time_running = optional_u64(body, format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	for (uint64_t i = 0; i < count && !body->failed; i++) {
		TRY_ALLOC(vector_push(&decoder->read_values, is_group ? cursor_u64(body) : first));
		TRY_ALLOC(vector_push(&decoder->read_ids,
				      optional_u64(body, format & PERF_FORMAT_ID)));
		optional_u64(body, format & PERF_FORMAT_LOST);
	}
	return NULL;
}

/* Drops the context markers. The first address after each is where the CPU was interrupted. */
static void read_callchain(struct perf_record_decoder *decoder, const uint8_t *chain, size_t length,
			   struct sample *sample)
{
	uint64_t context =
		sample->flags & SAMPLE_IN_KERNEL_MODE ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
	uint64_t *addresses = decoder->addresses.items;
	uint64_t caller_adjustment = !decoder->addresses_are_adjusted;
	uint64_t adjustment = 0;
	uint32_t depth = 0;
	uint32_t kernel_depth = 0;

	for (size_t i = 0; i < length; i++) {
		uint64_t address;

		memcpy(&address, chain + i * sizeof(address), sizeof(address));
		if (address >= PERF_CONTEXT_MAX) {
			if (address == CONTEXT_USER_DEFERRED)
				break;
			context = address;
			adjustment = 0;
			continue;
		}
		if (context == PERF_CONTEXT_KERNEL && kernel_depth == depth)
			kernel_depth++;
		else if (context != PERF_CONTEXT_USER)
			continue;
		addresses[depth++] = address ? address - adjustment : 0;
		adjustment = caller_adjustment;
	}
	sample->depth = depth;
	sample->kernel_depth = kernel_depth;
}

static void read_branches(const struct perf_event_attr *attr, struct cursor *body,
			  struct sample *sample)
{
	uint64_t count = cursor_u64(body);

	optional_u64(body, attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX);
	body->failed |= body->position % sizeof(uint64_t) != 0;
	sample->branches = cursor_array(body, count, sizeof(*sample->branches));
	sample->branch_count = body->failed ? 0 : count;
	if (attr->branch_sample_type & BRANCH_COUNTERS)
		cursor_array(body, count, sizeof(uint64_t));
}

/* Returns the ABI of the registers, and steps over them. */
static uint64_t read_registers(struct cursor *body, uint64_t mask, struct cursor *values)
{
	uint64_t abi = cursor_u64(body);

	*values = cursor_slice(body, abi ? count_bits(mask) * sizeof(uint64_t) : 0);
	return abi;
}

static struct cursor read_stack(struct cursor *body)
{
	uint64_t size = cursor_u64(body);
	struct cursor stack = cursor_slice(body, size);

	return cursor_slice(&stack, min_u64(size, optional_u64(body, size)));
}

/* False if the registers are not enough to start from. */
static bool fill_copy(struct perf_record_decoder *decoder, uint64_t mask, struct cursor values,
		      struct cursor stack)
{
	const struct perf_registers *registers = registers_of(decoder->arch);
	struct stack_copy *copy = &decoder->copy;
	uint64_t by_bit[64];

	if (!registers)
		return false;
	for (uint64_t rest = mask; rest; rest &= rest - 1)
		by_bit[__builtin_ctzll(rest)] = cursor_u64(&values);
	*copy = (struct stack_copy){ .is_interrupted = true,
				     .bytes = stack.data,
				     .size = stack.size };
	for (unsigned int i = 0; i <= registers->pc; i++) {
		if (mask >> registers->bits[i] & 1) {
			copy->registers[i] = by_bit[registers->bits[i]];
			copy->known_registers |= UINT64_C(1) << i;
		}
	}
	copy->start = copy->registers[registers->stack_pointer];
	return copy->known_registers >> registers->pc &
	       copy->known_registers >> registers->stack_pointer & 1;
}

/* Makes the sampled address the leaf, whatever the callchain starts with. */
static void place_leaf(struct perf_record_decoder *decoder, struct sample *sample)
{
	uint64_t *addresses = decoder->addresses.items;
	bool is_kernel = sample->flags & SAMPLE_IN_KERNEL_MODE;

	if (!is_kernel && sample->kernel_depth) {
		/* A precise event's interrupt skidded into the kernel. */
		sample->depth -= sample->kernel_depth;
		memmove(addresses, addresses + sample->kernel_depth,
			sample->depth * sizeof(*addresses));
		sample->kernel_depth = 0;
	}
	if (!is_kernel && sample->copy)
		return;
	if (is_kernel ? !sample->kernel_depth : !sample->depth) {
		memmove(addresses + 1, addresses, sample->depth++ * sizeof(*addresses));
		sample->kernel_depth += is_kernel;
	}
	addresses[0] = decoder->address;
}

/* In an NMI in the kernel, perf_get_regs_user() gives -1 for those that a call preserves. */
static void forget_unsaved_registers(struct stack_copy *copy)
{
	const uint64_t unsaved = 1 << 3 | 0xf << 12; /* rbx, and r12 to r15 */

	for (uint64_t rest = unsaved; rest; rest &= rest - 1) {
		if (copy->registers[__builtin_ctzll(rest)] != UINT64_MAX)
			return;
	}
	copy->known_registers &= ~unsaved;
}

static void read_user_state(struct perf_record_decoder *decoder, const struct perf_event_attr *attr,
			    struct cursor *body, struct sample *sample)
{
	struct cursor values = {};
	uint64_t abi = attr->sample_type & PERF_SAMPLE_REGS_USER
			       ? read_registers(body, attr->sample_regs_user, &values)
			       : PERF_SAMPLE_REGS_ABI_NONE;

	if (!(attr->sample_type & PERF_SAMPLE_STACK_USER))
		return;
	struct cursor stack = read_stack(body);

	/* The kernel withholds them in its entry code. Its own threads have deeper stacks. */
	if (abi == PERF_SAMPLE_REGS_ABI_NONE && decoder->arch == ARCH_X86_64 &&
	    sample->flags & SAMPLE_IN_KERNEL_MODE && sample->depth == sample->kernel_depth &&
	    sample->depth <= ENTRY_CODE_DEPTH && attr->type != PERF_TYPE_SOFTWARE &&
	    attr->type != PERF_TYPE_TRACEPOINT)
		sample->truncation = TRUNCATION_ENTRY;
	/* Keep user frames that the kernel, or the tool that wrote the file, has already found. */
	if (abi == PERF_SAMPLE_REGS_ABI_NONE ||
	    (!stack.size && sample->depth > sample->kernel_depth) ||
	    !fill_copy(decoder, attr->sample_regs_user, values, stack))
		return;
	if (decoder->arch == ARCH_X86_64)
		forget_unsaved_registers(&decoder->copy);
	/* The callchain starts at the pc that goes with them (arch/x86/events/amd/ibs.c). */
	if (decoder->has_mixed_registers && attr->precise_ip &&
	    sample->depth > sample->kernel_depth)
		decoder->copy.registers[registers_of(decoder->arch)->pc] =
			decoder->addresses.items[sample->kernel_depth];
	if (abi == PERF_SAMPLE_REGS_ABI_64) {
		sample->depth = sample->kernel_depth;
		sample->copy = &decoder->copy;
	} else if (sample->depth == sample->kernel_depth) {
		decoder->addresses.items[sample->depth++] =
			decoder->copy.registers[registers_of(decoder->arch)->pc];
		sample->truncation = TRUNCATION_ABI;
	}
}

static uint64_t read_cgroup(const struct perf_event_attr *attr, struct cursor *body)
{
	uint64_t type = attr->sample_type;
	struct cursor ignored;

	optional_u64(body, type & PERF_SAMPLE_TRANSACTION);
	if (type & PERF_SAMPLE_REGS_INTR)
		read_registers(body, attr->sample_regs_intr, &ignored);
	optional_u64(body, type & PERF_SAMPLE_PHYS_ADDR);
	return cursor_u64(body);
}

static struct error *decode_sample(struct perf_record_decoder *decoder,
				   const struct perf_event_attr *attr, uint16_t misc,
				   struct cursor *body, struct event *event)
{
	struct sample *sample = &event->sample;
	uint64_t type = attr->sample_type;
	unsigned int mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;

	event->kind = EVENT_SAMPLE;
	if (mode == PERF_RECORD_MISC_KERNEL)
		sample->flags |= SAMPLE_IN_KERNEL_MODE;
	if (misc & PERF_RECORD_MISC_EXACT_IP)
		sample->flags |= SAMPLE_EXACT_ADDRESS;
	decoder->id = optional_u64(body, type & PERF_SAMPLE_IDENTIFIER);
	decoder->address = optional_u64(body, type & PERF_SAMPLE_IP);
	if (type & PERF_SAMPLE_TID)
		read_task(body, event);
	event->time = optional_u64(body, type & PERF_SAMPLE_TIME);
	sample->data_address = optional_u64(body, type & PERF_SAMPLE_ADDR);
	if (type & PERF_SAMPLE_ID)
		decoder->id = cursor_u64(body);
	optional_u64(body, type & PERF_SAMPLE_STREAM_ID);
	if (type & PERF_SAMPLE_CPU)
		read_cpu(decoder, body, event);
	sample->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(body) : attr->sample_period;
	if (type & PERF_SAMPLE_READ)
		TRY(read_counters(decoder, attr->read_format, body));

	uint64_t length = optional_u64(body, type & PERF_SAMPLE_CALLCHAIN);
	const void *chain = cursor_array(body, length, sizeof(uint64_t));

	if (body->failed)
		return NULL;
	/* The sampled address and the user pc may each add a frame. */
	TRY_ALLOC(vector_reserve(&decoder->addresses, length + 2));
	sample->addresses = decoder->addresses.items;
	read_callchain(decoder, chain, length, sample);
	if (type & PERF_SAMPLE_RAW) {
		sample->raw_size = cursor_u32(body);
		sample->raw = cursor_bytes(body, sample->raw_size);
	}
	if (type & PERF_SAMPLE_BRANCH_STACK)
		read_branches(attr, body, sample);
	read_user_state(decoder, attr, body, sample);
	sample->weight = optional_u64(body, type & PERF_SAMPLE_WEIGHT_TYPE);
	/* The rest of the struct has latencies of the instruction, not of the access. */
	if (type & PERF_SAMPLE_WEIGHT_STRUCT)
		sample->weight &= UINT32_MAX;
	sample->data_source = optional_u64(body, type & PERF_SAMPLE_DATA_SRC);
	if (type & PERF_SAMPLE_CGROUP)
		sample->cgroup_id = read_cgroup(attr, body);
	decoder->after_cgroup = cursor_remaining(body) >= sizeof(uint32_t) ? cursor_u32(body) : 0;
	if (decoder->address)
		place_leaf(decoder, sample);
	return NULL;
}

/* Reads the sample id at the end of `body`, and cuts it off. */
static void read_trailer(struct perf_record_decoder *decoder, uint64_t type, struct cursor *body,
			 struct event *event)
{
	struct cursor trailer = *body;

	cursor_seek(&trailer, body->size - count_bits(type & TRAILER_FIELDS) * sizeof(uint64_t));
	body->size = trailer.position;
	if (type & PERF_SAMPLE_TID)
		read_task(&trailer, event);
	event->time = optional_u64(&trailer, type & PERF_SAMPLE_TIME);
	decoder->id = optional_u64(&trailer, type & PERF_SAMPLE_ID);
	optional_u64(&trailer, type & PERF_SAMPLE_STREAM_ID);
	if (type & PERF_SAMPLE_CPU)
		read_cpu(decoder, &trailer, event);
	if (type & PERF_SAMPLE_IDENTIFIER)
		decoder->id = cursor_u64(&trailer);
}

static bool decode_mapping(const struct perf_record_decoder *decoder,
			   const struct perf_event_header *record, struct cursor *body,
			   struct event *event)
{
	struct mapping_info *mapping = &event->mapping;
	unsigned int mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	event->kind = EVENT_MAPPING;
	read_task(body, event);
	mapping->start = cursor_u64(body);
	mapping->size = cursor_u64(body);
	mapping->offset = cursor_u64(body);
	if (record->type == PERF_RECORD_MMAP2) {
		uint32_t size_or_major = cursor_u32(body);

		if ((record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) && !decoder->lacks_build_ids &&
		    (uint8_t)size_or_major <= BUILD_ID_MAX) {
			mapping->build_id.size = (uint8_t)size_or_major;
			cursor_copy(body, mapping->build_id.bytes, BUILD_ID_MAX);
			memset(mapping->build_id.bytes + mapping->build_id.size, 0,
			       BUILD_ID_MAX - mapping->build_id.size);
		} else {
			mapping->device_major = size_or_major;
			mapping->device_minor = cursor_u32(body);
			mapping->inode = cursor_u64(body);
			cursor_u64(body); /* the inode's generation */
		}
		cursor_u32(body); /* protection */
		mapping->is_private = cursor_u32(body) & MAP_PRIVATE;
	}
	mapping->path = cursor_string(body);
	mapping->size = min_u64(mapping->size, UINT64_MAX - mapping->start);
	if (mode == PERF_RECORD_MISC_KERNEL)
		event->pid = KERNEL_PID;
	return !(record->misc & PERF_RECORD_MISC_MMAP_DATA) &&
	       mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER;
}

static void decode_task(enum event_kind kind, struct cursor *body, struct event *event)
{
	event->kind = kind;
	event->pid = (int)cursor_u32(body);
	event->fork.parent_pid = (int)cursor_u32(body);
	event->tid = (int)cursor_u32(body);
	event->fork.parent_tid = (int)cursor_u32(body);
	uint64_t time = cursor_u64(body);

	event->time = event->time ?: time;
}

static void decode_kernel_symbol(struct cursor *body, struct event *event)
{
	uint64_t start = cursor_u64(body);
	uint32_t size = cursor_u32(body);

	cursor_u16(body); /* the kind of symbol */
	event->pid = event->tid = KERNEL_PID;
	if (cursor_u16(body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) {
		event->kind = EVENT_CODE_UNLOAD;
		event->unload.start = start;
	} else {
		event->kind = EVENT_CODE_LOAD;
		event->code = (struct code_info){ .start = start,
						  .size = size,
						  .name = cursor_string(body) };
	}
}

static void set_tally(struct event *event, enum tally_kind kind, uint64_t amount)
{
	event->kind = EVENT_TALLY;
	event->tally = (struct tally){ .kind = kind, .amount = amount };
}

/* False for a record that the stream has no use for. */
static bool decode_side_band(struct perf_record_decoder *decoder,
			     const struct perf_event_header *record, struct cursor *body,
			     struct event *event)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return decode_mapping(decoder, record, body, event);
	case PERF_RECORD_COMM:
		event->kind = EVENT_NAME;
		read_task(body, event);
		event->name.text = cursor_string(body);
		event->name.is_exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
		return true;
	case PERF_RECORD_FORK:
		decode_task(EVENT_FORK, body, event);
		return true;
	case PERF_RECORD_EXIT:
		decode_task(EVENT_EXIT, body, event);
		return true;
	case PERF_RECORD_LOST:
		decoder->id = cursor_u64(body);
		set_tally(event, TALLY_LOST_IN_RING, cursor_u64(body));
		return true;
	case PERF_RECORD_LOST_SAMPLES:
		set_tally(event, TALLY_LOST_IN_RING, cursor_u64(body));
		return true;
	case PERF_RECORD_THROTTLE:
		set_tally(event, TALLY_THROTTLED, 1);
		return true;
	case PERF_RECORD_KSYMBOL:
		decode_kernel_symbol(body, event);
		return true;
	case PERF_RECORD_CGROUP:
		event->kind = EVENT_CGROUP;
		event->cgroup.id = cursor_u64(body);
		event->cgroup.path = cursor_string(body);
		return true;
	default:
		return false;
	}
}

struct error *perf_record_decode(struct perf_record_decoder *decoder,
				 const struct perf_event_attr *attr,
				 const struct perf_event_header *record, struct event *event,
				 bool *is_event)
{
	struct cursor body = body_of(record);

	memset(event, 0, sizeof(*event));
	event->cpu = UNKNOWN_CPU;
	decoder->id = decoder->address = decoder->cpu_spare = 0;
	decoder->read_ids.count = decoder->read_values.count = 0;
	*is_event = true;
	if (record->type == PERF_RECORD_SAMPLE) {
		TRY(decode_sample(decoder, attr, record->misc, &body, event));
	} else {
		if (attr->sample_id_all)
			read_trailer(decoder, attr->sample_type, &body, event);
		*is_event = decode_side_band(decoder, record, &body, event);
	}
	if (!body.failed)
		return NULL;
	*is_event = false;
	return error_create("a record of type %u is too short, at %u bytes, for its fields",
			    record->type, record->size);
}
