#include <elf.h>
#include <string.h>

#include "unwind/arch/architecture.h"

enum {
	RAX = 0,
	RBP = 6,
	RSP = 7,
	RIP = 16
};

#ifdef __x86_64__
#include <Zydis/Zydis.h>

/* The general register that `name` is all or part of. */
static uint8_t enclosing_register(ZydisRegister name)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15 };
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);

	if (whole < ZYDIS_REGISTER_RAX || whole > ZYDIS_REGISTER_R15)
		return NO_REGISTER;
	return numbers[whole - ZYDIS_REGISTER_RAX];
}

static uint8_t whole_register(const ZydisDecodedOperand *operand)
{
	if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER || operand->size != 64)
		return NO_REGISTER;
	return enclosing_register(operand->reg.value);
}

/* The register of an operand like [register + displacement]. */
static uint8_t base_register(const ZydisDecodedOperand *operand)
{
	if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY || operand->mem.index != ZYDIS_REGISTER_NONE)
		return NO_REGISTER;
	return enclosing_register(operand->mem.base);
}

static bool decode_move(const ZydisDecodedOperand *operands, struct instruction *out)
{
	uint8_t to = whole_register(&operands[0]);
	uint8_t from = whole_register(&operands[1]);

	if (to != NO_REGISTER && from != NO_REGISTER)
		instruction_add(out, EFFECT_MOVE, to, from, 0);
	else if (base_register(&operands[1]) != NO_REGISTER)
		instruction_add(out, EFFECT_LOAD, to, base_register(&operands[1]),
				operands[1].mem.disp.value);
	else if (base_register(&operands[0]) != NO_REGISTER)
		instruction_add(out, EFFECT_STORE, from, base_register(&operands[0]),
				operands[0].mem.disp.value);
	return out->effect_count;
}

static void decode_push(const ZydisDecodedOperand *operand, struct instruction *out)
{
	uint8_t base = base_register(operand);
	/* No effect goes from memory to memory. No other names RIP, so it carries the word. */
	uint8_t carrier = base == NO_REGISTER ? NO_REGISTER : RIP;

	instruction_add(out, EFFECT_LOAD, carrier, base, operand->mem.disp.value);
	instruction_add(out, EFFECT_MOVE, RSP, RSP, -8);
	instruction_add(out, EFFECT_STORE, base == NO_REGISTER ? whole_register(operand) : carrier,
			RSP, 0);
	instruction_add(out, EFFECT_CLOBBER, carrier, 0, 0);
}

/* False for an instruction that merely clobbers what it writes. */
static bool decode_effects(ZydisMnemonic mnemonic, const ZydisDecodedOperand *operands,
			   struct instruction *out)
{
	uint8_t first = whole_register(&operands[0]);

	switch (mnemonic) {
	case ZYDIS_MNEMONIC_PUSH:
		decode_push(&operands[0], out);
		return true;
	case ZYDIS_MNEMONIC_PUSHFQ:
		instruction_add(out, EFFECT_MOVE, RSP, RSP, -8);
		return true;
	case ZYDIS_MNEMONIC_POP:
	case ZYDIS_MNEMONIC_POPFQ:
		instruction_add(out, EFFECT_MOVE, RSP, RSP, 8);
		if (mnemonic == ZYDIS_MNEMONIC_POP)
			instruction_add(out, EFFECT_LOAD, first, RSP, -8);
		return true;
	case ZYDIS_MNEMONIC_LEAVE:
		instruction_add(out, EFFECT_MOVE, RSP, RBP, 8);
		instruction_add(out, EFFECT_LOAD, RBP, RBP, 0);
		return true;
	case ZYDIS_MNEMONIC_MOV:
		return decode_move(operands, out);
	case ZYDIS_MNEMONIC_LEA:
		if (base_register(&operands[1]) != NO_REGISTER)
			instruction_add(out, EFFECT_MOVE, first, base_register(&operands[1]),
					operands[1].mem.disp.value);
		return out->effect_count;
	case ZYDIS_MNEMONIC_ADD:
	case ZYDIS_MNEMONIC_SUB:
		if (operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			instruction_add(out, EFFECT_MOVE, first, first,
					mnemonic == ZYDIS_MNEMONIC_ADD ? operands[1].imm.value.s
								       : -operands[1].imm.value.s);
		return out->effect_count;
	case ZYDIS_MNEMONIC_XOR:
		if (operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER && operands[0].size >= 32 &&
		    operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    operands[0].reg.value == operands[1].reg.value)
			instruction_add(out, EFFECT_NUMBER,
					enclosing_register(operands[0].reg.value), 0, 0);
		return out->effect_count;
	default:
		return false;
	}
}

static enum control decode_control(const ZydisDecodedInstruction *decoded,
				   const ZydisDecodedOperand *first)
{
	switch (decoded->meta.category) {
	case ZYDIS_CATEGORY_COND_BR:
		return first->type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? CONTROL_BRANCH : CONTROL_NEXT;
	case ZYDIS_CATEGORY_UNCOND_BR:
		if (decoded->mnemonic != ZYDIS_MNEMONIC_JMP)
			return CONTROL_NEXT;
		if (first->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			return CONTROL_JUMP;
		if (first->type == ZYDIS_OPERAND_TYPE_MEMORY &&
		    first->mem.base == ZYDIS_REGISTER_RIP)
			return CONTROL_JUMP_AWAY;
		return CONTROL_JUMP_COMPUTED;
	case ZYDIS_CATEGORY_CALL:
		return CONTROL_CALL;
	case ZYDIS_CATEGORY_RET:
		return decoded->mnemonic == ZYDIS_MNEMONIC_RET ? CONTROL_RETURN : CONTROL_TRAP;
	default:
		if (decoded->mnemonic == ZYDIS_MNEMONIC_INT3 ||
		    decoded->mnemonic == ZYDIS_MNEMONIC_UD2 ||
		    decoded->mnemonic == ZYDIS_MNEMONIC_HLT)
			return CONTROL_TRAP;
		return CONTROL_NEXT;
	}
}

static bool decode(const uint8_t *code, size_t size, struct instruction *out)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	/* Zeros would decode as an addition, but they are only ever the filling between methods. */
	if (size >= 2 && !code[0] && !code[1])
		return false;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code, size, &decoded, operands)))
		return false;

	*out = (struct instruction){ .size = decoded.length,
				     .control = decode_control(&decoded, &operands[0]),
				     .is_padding = decoded.mnemonic == ZYDIS_MNEMONIC_NOP };
	if (out->control != CONTROL_NEXT) {
		if (operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE && operands[0].imm.is_relative)
			out->target = decoded.length + operands[0].imm.value.s;
		return true;
	}
	if (decode_effects(decoded.mnemonic, operands, out))
		return true;
	for (size_t i = 0; i < decoded.operand_count; i++) {
		if (operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    (operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			instruction_add(out, EFFECT_CLOBBER,
					enclosing_register(operands[i].reg.value), 0, 0);
	}
	return true;
}
#endif

static bool ends_in_clone(const uint8_t *code, size_t size)
{
	return size >= 2 && memcmp(code + size - 2, "\x0f\x05", 2) == 0 && /* syscall */
	       (memmem(code, size, "\xb8\xb3\x01\0\0", 5) ||               /* mov eax, clone3 */
		memmem(code, size, "\xb8\x38\0\0\0", 5) ||                 /* mov eax, clone */
		memmem(code, size, "\x31\xc0\xb0\x38", 4));                /* the same in musl */
}

static bool starts_context(const uint8_t *code, size_t size)
{
	size_t at = memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0 ? 4 : 0; /* endbr64 */

	return memcmp(code + at, "\x48\x89\xdc", 3) == 0 && /* mov rsp, rbx */
	       memmem(code, size, "\x48\x85\xff\x74", 4);   /* test rdi, rdi; jz */
}

/* jmp rbx; perhaps endbr64; xor rdi, rdi; call _exit */
static const uint8_t *find_fiber_end(const uint8_t *code, size_t size)
{
	const uint8_t *jump =
		memmem(code, size, "\xff\xe3\x48\x31\xff\xe8", 6)
			?: memmem(code, size, "\xff\xe3\xf3\x0f\x1e\xfa\x48\x31\xff\xe8", 10);

	return jump ? jump + 2 : NULL;
}

static size_t plt_header_size(const uint8_t *code, size_t size)
{
	return size > 16 && memcmp(code, "\xff\x35", 2) == 0 ? 16 : 0; /* push [rip + ...] */
}

/* mov rax, rt_sigreturn; syscall */
static const uint8_t signal_return[] = { 0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05 };

const struct architecture x86_64_architecture = {
	.elf_machine = EM_X86_64,
	.sp = RSP,
	.fp = RBP,
	.link = NO_REGISTER,
	.pc = RIP,
	.result = RAX,
	.instruction_alignment = 1,
	.address_bits = { 64 },
	.signal_return = signal_return,
	.signal_return_size = sizeof(signal_return),
	/* The stack pointer is at a ucontext_t, whose registers start 40 bytes in. */
	.signal_rule = { .kind = UNWIND_RULE_SIGNAL,
			 .fp_offset = 40 + 10 * 8,
			 .cfa_offset = 40 + 15 * 8,
			 .return_offset = 40 + 16 * 8 },
	.stub_opcode = "\xff\x25",             /* jmp [rip + ...] */
	.record_prologue = "\x55\x48\x89\xe5", /* push rbp; mov rbp, rsp */
#ifdef __x86_64__
	.decode = decode,
#endif
	.ends_in_clone = ends_in_clone,
	.starts_context = starts_context,
	.find_fiber_end = find_fiber_end,
	.plt_header_size = plt_header_size,
};
