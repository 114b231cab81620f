#include "runtimes/dotnet/tables/stubs.h"

#include "unwind/analysis/analysis.h"

#define CONTEXT_SIZE 256
#define MAX_STUB_PAGES 64
/* In these patterns, a question mark is any byte. */
#define X86_64_FAR_JUMP "\x48\xb8????????\xff\xe0"
#define ARM64_FAR_JUMP "\x50??\x58?\x02\x1f\xd6"

/* The x86-64 thunks that bind a precompiled call push two arguments, and jump to the runtime. */
#define THUNK_TAIL "\x6a?\xff\x35????\xff\x25"

static const struct {
	const char *pattern;
	uint8_t offset; /* of the instruction in it */
	uint8_t pushed_words;
} thunk_steps[] = {
	{ "\x33\xc0" THUNK_TAIL, 0, 0 },
	{ "\x49\x8b\xc3" THUNK_TAIL, 0, 0 },
	{ THUNK_TAIL, 0, 0 },
	{ THUNK_TAIL, 2, 1 },
	{ THUNK_TAIL, 8, 2 },
};

static bool matches(const char *pattern, const uint8_t *bytes, size_t size, size_t start)
{
	for (; *pattern; pattern++, start++) {
		if (start >= size || (*pattern != '?' && bytes[start] != (uint8_t)*pattern))
			return false;
	}
	return true;
}

static bool find_thunk_rule(const uint8_t *bytes, size_t size, size_t offset,
			    struct unwind_rule *rule)
{
	for (size_t i = 0; i < ARRAY_SIZE(thunk_steps); i++) {
		if (!matches(thunk_steps[i].pattern, bytes, size, offset - thunk_steps[i].offset))
			continue;
		*rule = (struct unwind_rule){ .kind = UNWIND_RULE_SP,
					      .cfa_offset = 8 * (1 + thunk_steps[i].pushed_words),
					      .return_offset = -8 };
		return true;
	}
	return false;
}

bool clr_stub_rule(struct memory *memory, uint64_t address, struct unwind_rule *rule)
{
	const struct architecture *architecture = architecture_for(ARCH_HOST);
	uint8_t bytes[2 * CONTEXT_SIZE];
	uint64_t start = address - min_u64(address % MEMORY_PAGE_SIZE, CONTEXT_SIZE);
	size_t size = sizeof(bytes);

	if (!memory_read(memory, start, bytes, size)) {
		size = min_u64(size, MEMORY_PAGE_SIZE - start % MEMORY_PAGE_SIZE);
		if (!memory_read(memory, start, bytes, size))
			return false;
	}
	if (!architecture_call_size(architecture) ||
	    !find_thunk_rule(bytes, size, address - start, rule))
		*rule = analyze_forward(architecture, bytes, size, address - start, true);
	/* A stub's computed jump is a tail call. */
	rule->flags &= ~UNWIND_GUESSED;
	return true;
}

/* A code heap opens with a jump to the exception handler, after a header if it is for dynamic
 * methods. */
static bool may_start_heap(struct memory *memory, uint64_t page)
{
	uint8_t bytes[32];

	if (!memory_read(memory, page, bytes, sizeof(bytes)))
		return true;
	for (size_t at = 0; at < sizeof(bytes); at += sizeof(bytes) / 2) {
		if (matches(X86_64_FAR_JUMP, bytes, sizeof(bytes), at) ||
		    matches(ARM64_FAR_JUMP, bytes, sizeof(bytes), at))
			return true;
	}
	return false;
}

/* A freed code heap can stay mapped, cleared or with its methods. */
bool clr_is_loose_stub(struct clr_process *clr, uint64_t address, uint64_t time)
{
	uint64_t start = clr_own_code_start(clr, address, time);

	if (!start || (address - start) / MEMORY_PAGE_SIZE >= MAX_STUB_PAGES ||
	    !memory_u64(clr->memory, address))
		return false;
	while (start <= address && !may_start_heap(clr->memory, start))
		start += MEMORY_PAGE_SIZE;
	return start > address;
}
