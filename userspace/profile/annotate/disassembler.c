#include "profile/annotate/disassembler.h"

#include <capstone/capstone.h>

#include "common/dynamic_library.h"
#include "common/text.h"

#define TEXT_OF(number) #number
#define VERSIONED(name, major) name TEXT_OF(major)

struct disassembler {
	typeof(cs_open) *open;
	typeof(cs_close) *close;
	typeof(cs_option) *option;
	typeof(cs_disasm) *disasm;
	typeof(cs_free) *free;

	csh handle;
	enum arch arch;
};

struct error *disassembler_create(enum arch arch, bool prefers_intel, struct disassembler **out)
{
	OWNED(disassembler) self = calloc(1, sizeof(*self));
	bool is_x86 = arch == ARCH_X86_64;

	TRY_ALLOC(self);
#define ROW(name) DYNAMIC_SYMBOL(self, "cs_", name)
	const struct dynamic_symbol symbols[] = { ROW(open),   ROW(close), ROW(option),
						  ROW(disasm), ROW(free),  {} };

	if (arch == ARCH_OTHER)
		return error_create("only x86-64 and arm64 are disassembled");
	TRY(dynamic_library_load(VERSIONED("libcapstone.so.", CS_API_MAJOR),
				 VERSIONED("libcapstone", CS_API_MAJOR), symbols));
	if (self->open(is_x86 ? CS_ARCH_X86 : CS_ARCH_ARM64, is_x86 ? CS_MODE_64 : CS_MODE_ARM,
		       &self->handle) != CS_ERR_OK)
		return error_create("this build of Capstone lacks the recording's architecture");
	if (is_x86 && !prefers_intel)
		self->option(self->handle, CS_OPT_SYNTAX, CS_OPT_SYNTAX_ATT);
	self->arch = arch;
	*out = take(self);
	return NULL;
}

void disassembler_destroy(struct disassembler *disassembler)
{
	if (disassembler && disassembler->handle)
		disassembler->close(&disassembler->handle);
	free(disassembler);
}

static uint64_t target_of(const cs_insn *decoded)
{
	const char *name = decoded->mnemonic;
	char *end;
	uint64_t target = strtoull(decoded->op_str + (*decoded->op_str == '#'), &end, 16);

	return !*end && (text_starts_with(name, "call") || *name == 'j' || *name == 'b') ? target
											 : 0;
}

struct instruction disassemble(struct disassembler *disassembler, const uint8_t *code, size_t size,
			       uint64_t address)
{
	struct instruction result = { .size = min_u64(size,
						      disassembler->arch == ARCH_ARM64 ? 4 : 1) };
	cs_insn *decoded;

	if (!disassembler->disasm(disassembler->handle, code, size, address, 1, &decoded)) {
		for (uint32_t i = 0; i < result.size; i++)
			sprintf(result.text + strlen(result.text), "%s0x%02x",
				i ? ", " : ".byte   ", code[i]);
		return result;
	}
	result.size = decoded->size;
	result.target = target_of(decoded);
	snprintf(result.text, sizeof(result.text), "%-*s%s%s", *decoded->op_str ? 7 : 0,
		 decoded->mnemonic, *decoded->op_str ? " " : "", decoded->op_str);
	disassembler->free(decoded, 1);
	return result;
}
