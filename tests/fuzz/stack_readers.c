/*
 * Every stack reader, on a real process whose memory the input spoils. Junk alone would stop at
 * each reader's first check, so tests/e2e/services.py supplies a stopped process of each runtime.
 * The linker sends memory_read() here, and the processes themselves are never written.
 */
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "bpf/interpreters/step.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/reader/reader.h"
#include "symbolizer/symbolizer.h"
#include "target/procfs.h"
#include "tests/fuzz/support.h"

#define MAX_THREADS 32
#define MAX_NATIVE_FRAMES 64
#define SCANNED_WORDS 32
#define MAX_EDITS 8
/* For one input. A reader that makes more has a loop that junk can prolong. */
#define MAX_READS (4 << 20)

#ifdef __x86_64__
enum {
	FP_INDEX = 4,
	PC_INDEX = 16,
	SP_INDEX = 19,
	THREAD_POINTER_INDEX = 21
};
#else
enum {
	FP_INDEX = 29,
	SP_INDEX = 31,
	PC_INDEX = 32,
	THREAD_POINTER_INDEX = 34
};
#endif

struct thread {
	uint64_t registers[40];
};

struct subject {
	const struct stack_reader *reader;
	struct target *target;
	struct runtime_image image;
	struct thread threads[MAX_THREADS];
	size_t thread_count;
	/* With no edits, by the end of open() and by the end of all. */
	uint32_t opening_reads;
	uint32_t reads;
};

enum edit_kind {
	EDIT_REPLACES,
	EDIT_FLIPS_BIT,
	EDIT_MAKES_CYCLE, /* it points at or near itself */
	EDIT_FILLS,       /* a huge length, or -1 */
	EDIT_KIND_COUNT,
};

/* Changes a word that one read covers, for that read and all later ones. */
struct edit {
	uint64_t value;
	uint32_t read;
	uint16_t offset;
	uint8_t kind;
	uint8_t spoils_opening;
};

struct input {
	uint8_t subject;
	uint8_t maps_everything; /* unmapped memory reads as the input, over and over */
	struct edit edits[MAX_EDITS];
};

static struct subject subjects[RUNTIME_ID_COUNT];
static size_t subject_count;
static struct symbolizer *symbolizer;

static struct run {
	struct input input;
	size_t edit_count;
	uint64_t edited[MAX_EDITS]; /* addresses */
	uint32_t reads;
	uint32_t opening_reads;
	size_t named;
} run;

bool __real_memory_read(struct memory *memory, uint64_t address, void *out, size_t size);
bool __wrap_memory_read(struct memory *memory, uint64_t address, void *out, size_t size);

static void begin_edit(size_t index, uint64_t address, const uint8_t *bytes, size_t size)
{
	struct edit *edit = &run.input.edits[index];
	size_t offset = edit->offset % size & ~3U;
	uint64_t old = 0;

	memcpy(&old, bytes + offset, min_u64(size - offset, sizeof(old)));
	const uint64_t values[] = {
		[EDIT_REPLACES] = edit->value,
		[EDIT_FLIPS_BIT] = old ^ UINT64_C(1) << edit->value % 64,
		[EDIT_MAKES_CYCLE] = address + offset - edit->value % 128,
		[EDIT_FILLS] = UINT64_MAX >> edit->value % 64,
	};

	edit->value = values[edit->kind % EDIT_KIND_COUNT];
	run.edited[index] = address + offset;
}

bool __wrap_memory_read(struct memory *memory, uint64_t address, void *out, size_t size)
{
	bool had_failed = memory->failed;
	uint8_t *bytes = out;

	assert(run.reads++ < MAX_READS);
	if (!__real_memory_read(memory, address, out, size)) {
		if (!(run.input.maps_everything & 1))
			return false;
		memory->failed = had_failed;
		for (size_t i = 0; i < size; i++)
			bytes[i] = ((uint8_t *)&run.input)[(address + i) % sizeof(run.input)];
	}
	for (size_t i = 0; size && i < run.edit_count; i++) {
		if (run.input.edits[i].read == run.reads - 1)
			begin_edit(i, address, bytes, size);
		for (size_t j = 0; run.edited[i] && j < sizeof(uint64_t); j++) {
			if (run.edited[i] + j - address < size)
				bytes[run.edited[i] + j - address] =
					run.input.edits[i].value >> 8 * j;
		}
	}
	return true;
}

struct walk {
	struct walker_machine machine;
	const struct thread *thread;
	struct memory memory;
	struct native_frame {
		uint64_t pc, sp, fp;
	} native[MAX_NATIVE_FRAMES];
	size_t native_count;
	struct managed_frame frames[WALKER_FRAMES];
	size_t count;
};

static struct walk *walk_of(struct walker_machine *machine)
{
	return container_of(machine, struct walk, machine);
}

static bool walker_read(struct walker_machine *machine, __u64 address, __u32 size, __u64 *value)
{
	return memory_read(&walk_of(machine)->memory, address, value, size);
}

static void set_native_frame(struct walker_machine *machine, const struct native_frame *frame)
{
	machine->registers[WALKER_PC] = frame->pc;
	machine->registers[WALKER_SP] = frame->sp;
	machine->registers[WALKER_FP] = frame->fp;
}

static bool walker_native_frame(struct walker_machine *machine, __u64 index)
{
	if (index < walk_of(machine)->native_count)
		set_native_frame(machine, &walk_of(machine)->native[index]);
	return index < walk_of(machine)->native_count;
}

static __u64 walker_thread_register(struct walker_machine *machine, __u64 index)
{
	const struct thread *thread = walk_of(machine)->thread;

	return thread->registers[index % ARRAY_SIZE(thread->registers)];
}

static struct managed_frame *walker_add_frame(struct walker_machine *machine)
{
	struct walk *walk = walk_of(machine);

	return walk->count < WALKER_FRAMES ? &walk->frames[walk->count++] : NULL;
}

static bool walker_has_seen(struct walker_machine *machine)
{
	(void)machine;
	return false;
}

static void walker_keep(struct walker_machine *machine, __u64 address, __u64 size)
{
	(void)machine, (void)address, (void)size;
}

/* Frame pointers give enough frames to work on, though not the whole stack. */
static void find_native_frames(struct walk *walk)
{
	const uint64_t *registers = walk->thread->registers;
	struct native_frame frame = { registers[PC_INDEX], registers[SP_INDEX],
				      registers[FP_INDEX] };
	uint64_t record[2];

	do {
		walk->native[walk->native_count++] = frame;
		memory_read(&walk->memory, frame.fp, record, sizeof(record));
		frame = (struct native_frame){ record[1] - 1, frame.fp + sizeof(record),
					       record[0] };
	} while (record[1] && walk->native_count < MAX_NATIVE_FRAMES);
}

static void describe(const struct subject *subject, void *state, const struct managed_frame *frame)
{
	struct frame_names names = {};

	if (subject->reader->describe(state, &(struct memory){ subject->target }, frame, &names)) {
		assert(names.count <= MAX_MANAGED_INLINES);
		fuzz_touch(names.text.data, names.text.size);
		run.named += names.count;
	}
	buffer_deinit(&names.text);
}

static void find_code(const struct subject *subject, void *state, uint64_t address)
{
	const struct code_reader *reader = subject->reader->code;
	struct runtime_code code = {};

	if (symbolizer_find_mapping(symbolizer, subject->image.pid, clock_now(), address) &&
	    reader->find(state, &(struct memory){ subject->target }, address, clock_now(), &code)) {
		fuzz_touch(code.name.data, code.name.size);
		run.named++;
		if (reader->is_present && !code.is_permanent)
			reader->is_present(state, &(struct memory){ subject->target },
					   &code.identity);
		if (code.is_described)
			describe(subject, state,
				 &(struct managed_frame){ code.identity.method, code.identity.check,
							  address - code.start,
							  MANAGED_IS_COMPILED });
	}
	runtime_code_deinit(&code);
}

/* Code without frame pointers is found among the other words of the stack. */
static void find_codes(const struct subject *subject, void *state, struct walk *walk)
{
	uint64_t words[SCANNED_WORDS];

	for (size_t i = 0; i < walk->native_count; i++)
		find_code(subject, state, walk->native[i].pc);
	memory_read(&walk->memory, walk->native->sp, words, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		find_code(subject, state, words[i]);
}

static void read_thread(const struct subject *subject, void *state, const struct walker *walker,
			const struct thread *thread)
{
	struct walk walk = { .thread = thread, .memory = { subject->target } };
	__u64 *registers = walk.machine.registers;

	find_native_frames(&walk);
	if (subject->reader->code)
		find_codes(subject, state, &walk);
	set_native_frame(&walk.machine, walk.native);
	registers[WALKER_THREAD_POINTER] = thread->registers[THREAD_POINTER_INDEX];
	registers[WALKER_BIAS] = subject->image.bias;
	memcpy(&registers[WALKER_FIRST_PARAMETER], walker->parameters, sizeof(walker->parameters));
	for (int step = 0; step < WALKER_STEPS && walker_step(&walk.machine, walker->operations);)
		step++;
	for (size_t i = 0; i < min_u64(walk.count, MAX_NATIVE_FRAMES); i++) {
		struct managed_frame frame = walk.frames[i];

		for (size_t j = 0; j < walk.native_count; j++) {
			if (subject->reader->describes_native_frames &&
			    walk.frames[i].anchor == walk.native[j].fp)
				frame.anchor = walk.native[j].pc;
		}
		if (!(frame.flags & (MANAGED_IS_MARKER | MANAGED_IS_WITNESS)))
			describe(subject, state, &frame);
	}
}

static void read_process(const struct subject *subject)
{
	cleanup_free void *state = calloc(1, subject->reader->state_size + 1);
	cleanup_free struct walker *walker = calloc(1, sizeof(*walker));

	assert(state && walker);
	walker->bias = subject->image.bias;

	OWNED(target_error)
	error = subject->reader->open(state, &subject->image, &(struct memory){ subject->target },
				      walker);

	run.opening_reads = run.reads;
	if (!error)
		walker_link(walker);
	for (size_t i = 0; !error && i < subject->thread_count; i++)
		read_thread(subject, state, walker, &subject->threads[i]);
	if (subject->reader->close)
		subject->reader->close(state);
}

static void read_registers(int tid, struct thread *thread)
{
	struct iovec registers = { thread->registers, sizeof(thread->registers) };

	if (ptrace(PTRACE_SEIZE, tid, 0, 0) != 0 || ptrace(PTRACE_INTERRUPT, tid, 0, 0) != 0 ||
	    waitpid(tid, NULL, __WALL) != tid ||
	    ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &registers) != 0)
		abort();
#ifdef __aarch64__
	ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS,
	       &(struct iovec){ &thread->registers[THREAD_POINTER_INDEX], sizeof(uint64_t) });
#endif
	ptrace(PTRACE_DETACH, tid, 0, 0);
}

static void find_runtime(struct subject *subject, int pid)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, true);

	for (struct procfs_mapping code; procfs_maps_next(&maps, &code);) {
		fuzz_require(
			symbolizer_map(symbolizer, pid, 0,
				       &(struct mapping_info){ code.start, code.end - code.start,
							       code.offset, code.path }));
		OWNED(elf_file) file = subject->reader ? NULL : elf_file_open(code.path);
		enum runtime_id runtime = file ? adapters_runtime_of_file(file) : RUNTIME_ID_NONE;
		uint64_t middle = (code.end - code.start) / 2;
		const struct adapter *adapter;
		uint64_t linked;

		if (!runtime || !elf_file_address(file, code.offset + middle, &linked))
			continue;
		fuzz_require(adapters_find(runtime_id_name(runtime), &adapter));
		subject->reader = adapter->reader;
		subject->image = (struct runtime_image){ take(file), code.start + middle - linked,
							 symbolizer, pid, clock_now() };
	}
}

static void add_subject(struct targets *targets, int pid)
{
	CLEANUP(vector_deinit) int_vector tids = {};
	struct subject *subject = &subjects[subject_count];

	find_runtime(subject, pid);
	if (!subject->reader)
		return;
	subject->target = targets_acquire(targets, pid, clock_now());
	fuzz_require(procfs_list_threads(pid, &tids));
	for (; subject->thread_count < min_u64(tids.count, MAX_THREADS); subject->thread_count++)
		read_registers(tids.items[subject->thread_count],
			       &subject->threads[subject->thread_count]);
	run = (struct run){};
	read_process(subject);
	fprintf(stderr, "%s: %zu names from %u reads\n", subject->reader->markers[0], run.named,
		run.reads);
	assert(run.named);
	subject->opening_reads = run.opening_reads;
	subject->reads = run.reads;
	subject_count++;
}

static void start_subjects(void)
{
	static struct targets *targets;
	static FILE *pids;
	char line[32];

	elf_version(EV_CURRENT);
	fuzz_require(targets_create(0, &targets));
	fuzz_require(symbolizer_create(
		&(struct symbolizer_options){ .is_live = true, .targets = targets }, &symbolizer));
	pids = popen("exec /usr/bin/python3 -B tests/e2e/services.py", "re"); /* NOLINT */
	while (pids && fgets(line, sizeof(line), pids) && strtol(line, NULL, 10))
		add_subject(targets, (int)strtol(line, NULL, 10));
	for (size_t i = 0; i < adapter_count; i++) {
		size_t j = 0;

		while (j < subject_count && subjects[j].reader != adapters[i]->reader)
			j++;
		assert(!adapters[i]->reader || j < subject_count);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!subject_count)
		start_subjects();
	run = (struct run){ .edit_count = min_u64(size / sizeof(struct edit), MAX_EDITS) };
	if (size)
		memcpy(&run.input, data, min_u64(size, sizeof(run.input)));

	const struct subject *subject = &subjects[run.input.subject % subject_count];

	for (struct edit *edit = run.input.edits; edit < run.input.edits + MAX_EDITS; edit++) {
		uint32_t first = edit->spoils_opening % 8 ? subject->opening_reads : 0;

		edit->read = first + edit->read % (subject->reads - first + 1);
	}
	read_process(subject);
	if (run.named && run.edited[0])
		fuzz_reached();
	return 0;
}
