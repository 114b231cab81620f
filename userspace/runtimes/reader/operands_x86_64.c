#include "runtimes/reader/operands.h"

#ifdef __x86_64__
#include <Zydis/Zydis.h>

static uint8_t number_of(ZydisRegister name)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);

	return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64 ? whole - ZYDIS_REGISTER_RAX
								    : OPERAND_NONE;
}

static void set_address(const ZydisDecodedOperand *operand, uint64_t next, struct operands *out)
{
	out->registers[0] = number_of(operand->mem.base);
	out->registers[1] = number_of(operand->mem.index);
	if (operand->mem.segment == ZYDIS_REGISTER_FS)
		out->registers[2] = OPERAND_THREAD_POINTER;
	out->number =
		operand->mem.disp.value + (operand->mem.base == ZYDIS_REGISTER_RIP ? next : 0);
}

/* The word that the thread pointer points at is the thread pointer. */
static bool is_thread_pointer(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
	       operand->mem.segment == ZYDIS_REGISTER_FS && !operand->mem.base &&
	       !operand->mem.index && !operand->mem.disp.value;
}

/* A move or an addition to a register, from anything but ordinary memory. */
static void decode_sum(ZydisMnemonic mnemonic, const ZydisDecodedOperand *from,
		       struct operands *out)
{
	out->use = USE_ADDRESS;
	if (mnemonic == ZYDIS_MNEMONIC_ADD)
		out->registers[1] = out->out;
	if (from->type == ZYDIS_OPERAND_TYPE_REGISTER)
		out->registers[0] = number_of(from->reg.value);
	else if (from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		out->number = from->imm.value.u;
	else
		out->registers[0] = OPERAND_THREAD_POINTER;
}

bool operands_decode(const uint8_t *code, size_t size, uint64_t address, struct operands *out)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, size, &decoded, operands)))
		return false;
	ZydisMnemonic mnemonic = decoded.mnemonic;

	*out = NO_OPERANDS;
	out->size = decoded.length;
	if (!decoded.operand_count_visible || mnemonic == ZYDIS_MNEMONIC_NOP)
		return true;
	if (mnemonic == ZYDIS_MNEMONIC_CALL) {
		/* A TLS descriptor is called through its own address, which is its argument. */
		bool is_descriptor = operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY &&
				     operands[0].mem.base == ZYDIS_REGISTER_RAX;

		out->use = USE_CALL;
		out->out = number_of(ZYDIS_REGISTER_RAX);
		out->registers[0] = is_descriptor ? out->out : number_of(ZYDIS_REGISTER_RDI);
		return true;
	}
	if (operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
	    operands[0].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
		out->out = number_of(operands[0].reg.value);
	if (out->out != OPERAND_NONE &&
	    (mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_ADD) &&
	    (operands[1].type != ZYDIS_OPERAND_TYPE_MEMORY || is_thread_pointer(&operands[1]))) {
		decode_sum(mnemonic, &operands[1], out);
		return true;
	}
	for (size_t i = 0; i < decoded.operand_count_visible; i++) {
		if (operands[i].type != ZYDIS_OPERAND_TYPE_MEMORY || operands[i].mem.scale > 1)
			continue;
		set_address(&operands[i], address + decoded.length, out);
		if (mnemonic == ZYDIS_MNEMONIC_LEA)
			out->use = USE_ADDRESS;
		else if (mnemonic == ZYDIS_MNEMONIC_MOV && operands[i].size == 64)
			out->use = USE_LOAD;
		else
			out->use = USE_ACCESS;
	}
	return true;
}
#endif
