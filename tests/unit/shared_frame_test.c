#include "runtimes/reader/shared_frame.h"

#include "tests/unit/unit.h"

#define FRAME_SIZE 160

/* How far the stack pointer is taken to be below its place at jumps, at `offset` in `bytes`. */
static int64_t depth_at(const char *bytes, size_t size, uint32_t offset)
{
	static _Alignas(UNWIND_PAGE_SIZE) uint8_t pages[3][UNWIND_PAGE_SIZE];
	struct runtime_code code = { .rules.end = UNWIND_PAGE_SIZE };
	OWNED(targets) targets = NULL;
	int64_t depth = INT64_MIN;

	if (!unit_check_error(targets_create(0, &targets), NULL, __FILE__, __LINE__))
		return depth;
	struct memory memory = { .target = targets_acquire(targets, getpid(), clock_now()) };

	memset(pages, 0, sizeof(pages));
	memcpy(pages[1], bytes, size);
	CU_ASSERT(shared_frame_find_code(&memory, (uintptr_t)pages[1],
					 SHARED_FRAME_RULE(FRAME_SIZE), "code", &code));
	vector_for_each(span, &code.rules.spans) {
		if (span->start <= offset && offset < span->end)
			depth = span->rule.cfa_offset - FRAME_SIZE;
	}
	span_list_deinit(&code.rules);
	buffer_deinit(&code.name);
	target_release(memory.target);
	return depth;
}

TEST(an_exit_from_a_trace_jumps_with_its_number_on_the_stack)
{
	static const char exits[] = "\x6a\x00"              /* push 0 */
				    "\xeb\x02"              /* jmp 1f */
				    "\x6a\x01"              /* push 1 */
				    "\x48\x83\x04\x24\x20"  /* 1: add qword [rsp], 32 */
				    "\xe9\x01\x10\x01\x01"; /* jmp elsewhere */
	static const int depths[][2] = { { 0, 0 }, { 2, 8 }, { 4, 0 }, { 6, 8 }, { 11, 8 } };

	SKIP_UNLESS(ON_X86_64);
	for (size_t i = 0; i < ARRAY_SIZE(depths); i++)
		CU_ASSERT_EQUAL(depth_at(exits, sizeof(exits), depths[i][0]), depths[i][1]);
}

TEST(leftover_bytes_that_look_like_a_push_do_not_move_the_next_call)
{
	static const char block[] = "\x6a\x05"             /* leftovers */
				    "\x48\x89\xdf"         /* mov rdi, rbx */
				    "\xe8\x01\x10\x01\x01" /* call elsewhere */
				    "\x41\xff\x27";        /* jmp [r15] */

	SKIP_UNLESS(ON_X86_64);
	CU_ASSERT_EQUAL(depth_at(block, sizeof(block), 5), 0);
}

TEST(an_odd_number_of_zeros_does_not_hide_the_next_block)
{
	/* Decoded from its last zero, the address would hold two pushes. */
	static const char blocks[] = "\x41\xff\x27"                             /* jmp [r15] */
				     "\x00\x00\x00"                             /* padding */
				     "\x49\xbf\x90\x90\x90\x50\x50\x90\x90\x90" /* mov r15, ... */
				     "\x41\xff\x27";                            /* jmp [r15] */

	SKIP_UNLESS(ON_X86_64);
	CU_ASSERT_EQUAL(depth_at(blocks, sizeof(blocks), 6), 0);
}
