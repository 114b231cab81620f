/* Each case lists machine code with the rule that must hold before each instruction. */
#include "common/buffer.h"
#include "tests/unit/unit.h"
#include "unwind/analysis/analysis.h"

struct line {
	const char *hex;
	const char *assembly;
	const char *rule;
};

static void describe(const struct unwind_rule *rule, struct buffer *out)
{
	if (rule->kind != UNWIND_RULE_SP && rule->kind != UNWIND_RULE_FP) {
		buffer_printf(out, "%s", rule->kind == UNWIND_RULE_ROOT ? "root" : "none");
		return;
	}
	buffer_printf(out, "%s%+d", rule->kind == UNWIND_RULE_SP ? "sp" : "fp", rule->cfa_offset);
	if (rule->flags & UNWIND_FP_SAVED)
		buffer_printf(out, " fp%+d", rule->fp_offset);
	if (rule->flags & UNWIND_RETURN_IN_LINK)
		buffer_printf(out, " link");
	else if (rule->return_offset != -8)
		buffer_printf(out, " return%+d", rule->return_offset);
	if (rule->flags & UNWIND_GUESSED)
		buffer_printf(out, " guessed");
}

static void check(const struct architecture *architecture, enum code_shape shape,
		  const struct line *lines, size_t count)
{
	CLEANUP(buffer_deinit) struct buffer code = {};

	if (architecture == &x86_64_architecture)
		SKIP_UNLESS(ON_X86_64);
	REQUIRE(architecture->decode);
	for (size_t i = 0; i < count; i++) {
		for (const char *hex = lines[i].hex; *hex; hex += 2)
			buffer_u8(&code, strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16));
	}

	CLEANUP(span_list_deinit) struct span_list list = { .end = code.size };
	struct code_piece piece = {
		.bytes = code.data, .size = code.size, .shape = shape, .end = code.size
	};
	size_t offset = 0;

	analyze_code(architecture, &piece, &list);
	for (size_t i = 0; i < count; offset += strlen(lines[i++].hex) / 2) {
		CLEANUP(buffer_deinit) struct buffer text = {};
		struct unwind_rule rule = {};

		vector_for_each(span, &list.spans) {
			if (span->start <= offset && offset < span->end)
				rule = span->rule;
		}
		describe(&rule, &text);
		if (strcmp((char *)text.data, lines[i].rule) != 0) {
			printf("%s: %s, not %s\n", lines[i].assembly, text.data, lines[i].rule);
			CU_FAIL("an instruction has the wrong rule");
		}
	}
	CU_ASSERT_FALSE(list.failed);
}

TEST(mono_method_without_frame_pointer)
{
	static const struct line lines[] = {
		{ "4883ec28", "sub rsp, 0x28", "sp+8" },
		{ "48896c2408", "mov [rsp+8], rbp", "sp+48" },
		{ "4889fd", "mov rbp, rdi", "sp+48 fp-40" },
		{ "4885ff", "test rdi, rdi", "sp+48 fp-40" },
		{ "740a", "je 1f", "sp+48 fp-40" },
		{ "488b6c2408", "mov rbp, [rsp+8]", "sp+48 fp-40" },
		{ "4883c428", "add rsp, 0x28", "sp+48 fp-40" },
		{ "c3", "ret", "sp+8" },
		{ "ffd0", "1: call rax", "sp+48 fp-40" },
		{ "4883c428", "add rsp, 0x28", "sp+48 fp-40" },
		{ "41ffe3", "jmp r11", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(mono_finally_and_catch_blocks_count_as_their_method)
{
	static const struct line lines[] = {
		{ "55", "push rbp", "sp+8" },
		{ "4889e5", "mov rbp, rsp", "sp+16 fp-16" },
		{ "4883ec20", "sub rsp, 0x20", "fp+16 fp-16" },
		{ "e802000000", "call 2f", "fp+16 fp-16" },
		{ "c9", "1: leave", "fp+16 fp-16" },
		{ "c3", "ret", "sp+8" },
		{ "4883ec08", "2: sub rsp, 8", "fp+16 fp-16" },
		{ "ffd0", "call rax", "fp+16 fp-16" },
		{ "4883c408", "add rsp, 8", "fp+16 fp-16" },
		{ "c3", "ret", "fp+16 fp-16" },
		{ "4889c7", "mov rdi, rax", "fp+16 fp-16" },
		{ "ebee", "jmp 1b", "fp+16 fp-16" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(mono_trampoline_pops_a_word_that_its_stub_pushed)
{
	static const struct line lines[] = {
		{ "415b", "pop r11", "sp+16" },
		{ "55", "push rbp", "sp+8" },
		{ "4889e5", "mov rbp, rsp", "sp+16 fp-16" },
		{ "ffd0", "call rax", "fp+16 fp-16" },
		{ "c9", "leave", "fp+16 fp-16" },
		{ "ffe0", "jmp rax", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(switch_arms_have_the_frame_of_their_switch)
{
	static const struct line lines[] = {
		{ "53", "push rbx", "sp+8" },    { "ff24f8", "jmp [rax+rdi*8]", "sp+16" },
		{ "5b", "pop rbx", "sp+16" },    { "c3", "ret", "sp+8" },
		{ "ffd6", "call rsi", "sp+16" }, { "cc", "int3", "sp+16" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(alloca_on_one_path_leaves_only_the_frame_pointer)
{
	static const struct line lines[] = {
		{ "55", "push rbp", "sp+8" },
		{ "53", "push rbx", "sp+16 fp-16" },
		{ "488d2c24", "lea rbp, [rsp]", "sp+24 fp-16" },
		{ "7403", "je 1f", "sp+24 fp-16" },
		{ "4829fc", "sub rsp, rdi", "sp+24 fp-16" },
		{ "ffd0", "1: call rax", "fp+24 fp-16" },
		{ "488d6500", "lea rsp, [rbp]", "fp+24 fp-16" },
		{ "5b", "pop rbx", "sp+24 fp-16" },
		{ "5d", "pop rbp", "sp+16 fp-16" },
		{ "c3", "ret", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(coreclr_replacement_runs_inside_the_frame_that_it_replaced)
{
	static const struct line lines[] = {
		{ "488b4500", "mov rax, [rbp]", "sp+88 fp-16" },
		{ "50", "push rax", "sp+88 fp-16" },
		{ "4883ec10", "sub rsp, 0x10", "sp+96 fp-16" },
		{ "488d6c2410", "lea rbp, [rsp+0x10]", "sp+112 fp-16" },
		{ "ffd1", "call rcx", "sp+112 fp-16" },
		{ "4883c460", "add rsp, 0x60", "sp+112 fp-16" },
		{ "5d", "pop rbp", "sp+16 fp-16" },
		{ "c3", "ret", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(coreclr_funclets_have_frames_of_their_own)
{
	static const struct line lines[] = {
		{ "55", "push rbp", "sp+8" },
		{ "4883ec10", "sub rsp, 0x10", "sp+16 fp-16" },
		{ "488d6c2410", "lea rbp, [rsp+0x10]", "sp+32 fp-16" },
		{ "ffd0", "call rax", "fp+16 fp-16" },
		{ "4883c410", "add rsp, 0x10", "fp+16 fp-16" },
		{ "5d", "pop rbp", "fp+16 fp-16" },
		{ "c3", "ret", "sp+8" },
		{ "50", "push rax", "sp+8" },
		{ "ffd1", "call rcx", "sp+16" },
		{ "4883c408", "add rsp, 8", "sp+16" },
		{ "c3", "ret", "sp+8" },
		{ "55", "push rbp", "sp+8" },
		{ "488b2f", "mov rbp, [rdi]", "sp+16 fp-16" },
		{ "ffd2", "call rdx", "sp+16 fp-16" },
		{ "cc", "int3", "sp+16 fp-16" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(a_large_frame_is_made_in_a_scratch_register)
{
	static const struct line lines[] = {
		{ "4c8d9c24f8fffeff", "lea r11, [rsp-0x10008]", "sp+8" },
		{ "ffd0", "call rax", "sp+8" },
		{ "4c89dc", "mov rsp, r11", "sp+8" },
		{ "4881c408000100", "add rsp, 0x10008", "sp+65552" },
		{ "c3", "ret", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(frame_pointer_code_has_rules_for_its_edges)
{
	static const struct line lines[] = {
		{ "89842400c0feff", "mov [rsp-0x14000], eax", "sp+8" },
		{ "55", "push rbp", "sp+8" },
		{ "4889e5", "mov rbp, rsp", "sp+16 fp-16" },
		{ "4883ec10", "sub rsp, 0x10", "fp+16 fp-16" },
		{ "ffd0", "call rax", "fp+16 fp-16" },
		{ "4883c410", "add rsp, 0x10", "fp+16 fp-16" },
		{ "5d", "pop rbp", "fp+16 fp-16" },
		{ "493ba740030000", "cmp rsp, [r15+0x340]", "sp+8" },
		{ "c3", "ret", "sp+8" },
		{ "4889d8", "mov rax, rbx", "fp+16 fp-16" },
	};

	check(&x86_64_architecture, SHAPE_FRAME_POINTER, lines, ARRAY_SIZE(lines));
}

TEST(a_tail_call_may_restore_the_frame_pointer_before_the_stack)
{
	static const struct line lines[] = {
		{ "55", "push rbp", "sp+8" },
		{ "4889e5", "mov rbp, rsp", "sp+16 fp-16" },
		{ "6a1e", "push 0x1e", "fp+16 fp-16" },
		{ "488b6d00", "mov rbp, [rbp]", "fp+16 fp-16" },
		{ "4889c7", "mov rdi, rax", "sp+24" },
		{ "4883c410", "add rsp, 0x10", "sp+24" },
		{ "e900100000", "jmp elsewhere", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_FRAME_POINTER, lines, ARRAY_SIZE(lines));
}

TEST(a_tail_call_may_move_the_return_address_below_its_arguments)
{
	static const struct line lines[] = {
		{ "4153", "push r11", "sp+8" },
		{ "52", "push rdx", "sp+16" },
		{ "ff742410", "push [rsp+0x10]", "sp+24" },
		{ "48895c2418", "mov [rsp+0x18], rbx", "sp+32" },
		{ "4c89c6", "mov rsi, r8", "sp+32 return-32" },
		{ "e900100000", "jmp elsewhere", "sp+32 return-32" },
	};

	check(&x86_64_architecture, SHAPE_FRAME_POINTER, lines, ARRAY_SIZE(lines));
}

TEST(a_return_address_that_is_written_back_stays_where_it_was)
{
	static const struct line lines[] = {
		{ "ff3424", "push [rsp]", "sp+8" },
		{ "4c8b1c24", "mov r11, [rsp]", "sp+16" },
		{ "4c895c2408", "mov [rsp+8], r11", "sp+16" },
		{ "4883c408", "add rsp, 8", "sp+16" },
		{ "e900100000", "jmp elsewhere", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_FRAME_POINTER, lines, ARRAY_SIZE(lines));
}

TEST(zeroing_an_unsaved_frame_pointer_starts_a_thread)
{
	static const struct line lines[] = {
		{ "0f05", "syscall", "sp+8" }, { "85c0", "test eax, eax", "sp+8" },
		{ "7507", "jne 1f", "sp+8" },  { "31ed", "xor ebp, ebp", "sp+8" },
		{ "5f", "pop rdi", "root" },   { "41ffd1", "call r9", "root" },
		{ "f4", "hlt", "root" },       { "c3", "1: ret", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_FUNCTIONS, lines, ARRAY_SIZE(lines));
}

TEST(a_call_that_never_returns_does_not_run_into_the_next_function)
{
	static const struct line lines[] = {
		{ "50", "push rax", "sp+8 guessed" },     { "ffd7", "call rdi", "sp+16 guessed" },
		{ "4883ec18", "sub rsp, 0x18", "sp+8" },  { "ffd6", "call rsi", "sp+32" },
		{ "4883c418", "add rsp, 0x18", "sp+32" }, { "c3", "ret", "sp+8" },
	};

	check(&x86_64_architecture, SHAPE_FUNCTIONS, lines, ARRAY_SIZE(lines));
}

TEST(arm64_mono_method)
{
	static const struct line lines[] = {
		{ "fd7bbda9", "stp x29, x30, [sp, #-48]!", "sp+0 link" },
		{ "fd030091", "mov x29, sp", "sp+48 fp-48 return-40" },
		{ "20003fd6", "blr x1", "fp+48 fp-48 return-40" },
		{ "bf030091", "mov sp, x29", "fp+48 fp-48 return-40" },
		{ "fd7bc3a8", "ldp x29, x30, [sp], #48", "fp+48 fp-48 return-40" },
		{ "c0035fd6", "ret", "sp+0 link" },
	};

	check(&arm64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(arm64_mono_method_with_a_large_frame)
{
	static const struct line lines[] = {
		{ "107282d2", "mov x16, #5008", "sp+0 link" },
		{ "f1030091", "mov x17, sp", "sp+0 link" },
		{ "310210cb", "sub x17, x17, x16", "sp+0 link" },
		{ "3f020091", "mov sp, x17", "sp+0 link" },
		{ "fd7b00a9", "stp x29, x30, [sp]", "sp+5008 link" },
		{ "fd030091", "mov x29, sp", "sp+5008 fp-5008 return-5000" },
		{ "20003fd6", "blr x1", "fp+5008 fp-5008 return-5000" },
		{ "000020d4", "brk #0", "fp+5008 fp-5008 return-5000" },
	};

	check(&arm64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(arm64_signed_return_without_frame_pointer)
{
	static const struct line lines[] = {
		{ "c00000b4", "cbz x0, 1f", "sp+0 link" },
		{ "3f2303d5", "paciasp", "sp+0 link" },
		{ "fe0f1ff8", "str x30, [sp, #-16]!", "sp+0 link" },
		{ "20003fd6", "blr x1", "sp+16 return-16" },
		{ "fe0741f8", "ldr x30, [sp], #16", "sp+16 return-16" },
		{ "bf2303d5", "autiasp", "sp+0 link" },
		{ "c0035fd6", "1: ret", "sp+0 link" },
	};

	check(&arm64_architecture, SHAPE_METHOD, lines, ARRAY_SIZE(lines));
}

TEST(random_bytes_give_orderly_rules)
{
	const struct architecture *architectures[] = { &x86_64_architecture, &arm64_architecture };
	unsigned int seed = 1;
	uint8_t code[2048];

	for (int round = 0; round < 80; round++) {
		const struct architecture *architecture = architectures[round % 2];
		struct code_piece piece = { .bytes = code,
					    .size = sizeof(code),
					    .shape = round / 2 % 4,
					    .end = sizeof(code) };
		CLEANUP(span_list_deinit) struct span_list list = { .end = sizeof(code) };
		uint64_t end = 0;

		for (size_t i = 0; i < sizeof(code); i++)
			code[i] = rand_r(&seed);
		if (architecture->decode)
			analyze_code(architecture, &piece, &list);
		vector_for_each(span, &list.spans) {
			REQUIRE(end <= span->start && span->start < span->end &&
				span->rule.cfa_offset >= 0);
			end = span->end;
		}
	}
}
