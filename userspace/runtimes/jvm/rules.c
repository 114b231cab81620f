#include "runtimes/jvm/rules.h"

#include "common/text.h"
#include "runtimes/jvm/transitions.h"
#include "unwind/analysis/analysis.h"

#define FRAME_RECORD_SIZE 16
#define MAX_CODELETS 1024
#define ENTRY_DESCRIPTION "method entry point"

/* A copy for free(), or NULL. */
static uint8_t *read_code(struct memory *memory, const struct runtime_code *code)
{
	cleanup_free uint8_t *bytes = code->size <= MAX_ANALYZED_SIZE ? malloc(code->size) : NULL;

	return bytes && memory_read(memory, code->start, bytes, code->size) ? take(bytes) : NULL;
}

/* With the size 0, code that has no frame at all. */
static void add_one_rule(struct runtime_code *code, uint32_t frame_size)
{
	struct unwind_rule rule = { .kind = UNWIND_RULE_SP,
				    .cfa_offset = frame_size,
				    .return_offset = -8,
				    .fp_offset = -FRAME_RECORD_SIZE,
				    .flags = UNWIND_FP_SAVED };

	if (!frame_size) {
		rule.cfa_offset = architecture_call_size(architecture_for(ARCH_HOST));
		rule.flags = rule.cfa_offset ? 0 : UNWIND_RETURN_IN_LINK;
	}
	span_list_add(&code->rules, 0, code->size, rule);
}

static void add_fixed_frame(const struct blob *blob, struct memory *memory, const uint32_t *entries,
			    uint32_t entry_count, struct runtime_code *code)
{
	cleanup_free uint8_t *bytes = read_code(memory, code);
	uint32_t call_size = architecture_call_size(architecture_for(ARCH_HOST));
	struct code_piece piece = { .bytes = bytes,
				    .size = code->size,
				    .shape = SHAPE_FIXED_FRAME,
				    .end = code->size,
				    .frame_size = blob->frame_size ?: call_size,
				    .body = blob->frame_complete,
				    .entries = entries,
				    .entry_count = entry_count };

	if (bytes)
		analyze_code(architecture_for(ARCH_HOST), &piece, &code->rules);
	else
		add_one_rule(code, blob->frame_size);
}

void add_method_rules(const struct blob *blob, struct memory *memory, struct runtime_code *code)
{
	const uint32_t entries[] = { min_u64(blob->osr_entry - code->start, UINT32_MAX),
				     min_u64(blob->verified_entry - code->start, UINT32_MAX), 0 };

	/* A method handle's intrinsic only jumps on. */
	if (blob->frame_size < FRAME_RECORD_SIZE)
		add_one_rule(code, 0);
	else
		add_fixed_frame(blob, memory, entries, ARRAY_SIZE(entries), code);
}

static void add_transitions(enum transition_kind kind, const struct hotspot_layout *layout,
			    struct memory *memory, struct runtime_code *code)
{
	cleanup_free uint8_t *bytes = read_code(memory, code);

	if (bytes)
		transitions_add_rules(cursor_over(bytes, code->size), 0, kind, layout->version,
				      &code->rules);
}

/* The size of the code up to the end of its first return. */
static size_t size_to_return(const uint8_t *bytes, size_t size)
{
	struct instruction instruction = {};
	size_t at = 0;

	while (instruction.control != CONTROL_RETURN &&
	       architecture_for(ARCH_HOST)->decode(bytes + at, size - at, &instruction))
		at += instruction.size;
	return at;
}

static void add_analyzed(const uint8_t *bytes, size_t start, size_t end, enum code_shape shape,
			 struct span_list *list)
{
	CLEANUP(span_list_deinit) struct span_list part = { .end = end - start };
	struct code_piece piece = { bytes + start, end - start, shape, .end = end - start };

	analyze_code(architecture_for(ARCH_HOST), &piece, &part);
	span_list_copy(list, &part.spans, start, start, end);
}

/* They keep frame pointers, but the barrier at a method's entry pushes a word before its frame. */
static void add_routines(struct memory *memory, struct runtime_code *code)
{
	/* push -1; push rbp; mov rbp, rsp */
	static const char barrier_start[] = "\x68\xff\xff\xff\xff\x55\x48\x8b\xec";
	cleanup_free uint8_t *bytes = ARCH_HOST == ARCH_X86_64 ? read_code(memory, code) : NULL;
	const uint8_t *barrier =
		bytes ? memmem(bytes, code->size, barrier_start, strlen(barrier_start)) : NULL;

	code->frame = CODE_FRAME_POINTER;
	if (!barrier)
		return;
	size_t start = barrier - bytes;
	size_t end = start + size_to_return(barrier, code->size - start);

	add_analyzed(bytes, 0, start, SHAPE_FRAME_POINTER, &code->rules);
	add_analyzed(bytes, start, end, SHAPE_METHOD, &code->rules);
	add_analyzed(bytes, end, code->size, SHAPE_FRAME_POINTER, &code->rules);
}

void add_stub_rules(const struct blob *blob, const char *name, const struct hotspot_layout *layout,
		    struct memory *memory, struct runtime_code *code)
{
	bool is_many = text_starts_with(name, "StubRoutines") || strstr(name, "stub gen");

	if (is_many && strstr(name, "continuation")) {
		/*
		 * A virtual thread returns here when its older frames are still on the heap. This
		 * rule leads nowhere, so that the stack is marked as cut.
		 */
		span_list_add(&code->rules, 0, code->size,
			      (struct unwind_rule){ .kind = UNWIND_RULE_SP, .cfa_offset = -8 });
	} else if (is_many) {
		add_routines(memory, code);
	} else if (text_starts_with(name, "I2C/C2I")) {
		add_transitions(TRANSITION_ADAPTER, layout, memory, code);
	} else if (text_starts_with(name, "MethodHandles")) {
		add_transitions(TRANSITION_ENTRY, layout, memory, code);
	} else if (text_starts_with(name, "vtable") || strcmp(name, "InlineCacheBuffer") == 0 ||
		   text_starts_with(name, "native signature")) {
		/* These fill up with small stubs as the program runs. */
		add_one_rule(code, 0);
	} else if (strcmp(name, "SafepointBlob") == 0 || strcmp(name, "ExceptionBlob") == 0) {
		/* These are jumped to, and push a return address themselves. */
		add_one_rule(code, blob->frame_size);
	} else {
		add_fixed_frame(blob, memory, &(uint32_t){ 0 }, 1, code);
	}
}

static bool is_entry(struct memory *memory, uint64_t description)
{
	char start[sizeof(ENTRY_DESCRIPTION) - 1];

	return memory_read(memory, description, start, sizeof(start)) &&
	       memcmp(start, ENTRY_DESCRIPTION, sizeof(start)) == 0;
}

bool add_interpreter_rules(const struct hotspot_layout *layout, struct memory *memory,
			   struct runtime_code *code)
{
	cleanup_free uint8_t *bytes = read_code(memory, code);
	struct cursor codelets = cursor_over(bytes, bytes ? code->size : 0);

	for (int i = 0; i < MAX_CODELETS && cursor_remaining(&codelets); i++) {
		size_t start = codelets.position;
		uint64_t size = hotspot_field(codelets, start + layout->codelet.size, 4);
		struct cursor codelet = cursor_slice(&codelets, size);
		uint64_t description = hotspot_field(codelet, layout->codelet.description, 8);

		if (!cursor_bytes(&codelet, layout->codelet.size_of))
			return false;
		transitions_add_rules(cursor_slice(&codelet, cursor_remaining(&codelet)),
				      start + layout->codelet.size_of,
				      is_entry(memory, description) ? TRANSITION_ENTRY
								    : TRANSITION_BYTECODES,
				      layout->version, &code->rules);
	}
	return code->rules.spans.count;
}
