#include "symbolizer/elf/defined.h"

#define MAX_TABLE_SIZE (256 << 20)

void elf_file_visit_symbols(const struct elf_file *file,
			    void (*visit)(void *context, const struct defined_symbol *symbol),
			    void *context)
{
	static const char *const sections[][2] = { { ".dynsym", ".dynstr" },
						   { ".symtab", ".strtab" } };

	if (!file || !file->elf || file->header.e_ident[EI_CLASS] != ELFCLASS64)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		CLEANUP(buffer_deinit) struct buffer table = {};
		CLEANUP(buffer_deinit) struct buffer names = {};

		if (!elf_file_read_section(file, sections[i][0], MAX_TABLE_SIZE, &table) ||
		    !elf_file_read_section(file, sections[i][1], MAX_TABLE_SIZE, &names))
			continue;
		buffer_u8(&names, 0);
		for (size_t at = 0; !names.failed && at < table.size / sizeof(Elf64_Sym); at++) {
			const Elf64_Sym *symbol = (const Elf64_Sym *)table.data + at;

			if (symbol->st_shndx != SHN_UNDEF && symbol->st_name < names.size)
				visit(context, &(struct defined_symbol){
						       (const char *)names.data + symbol->st_name,
						       symbol->st_value, symbol->st_size,
						       ELF64_ST_TYPE(symbol->st_info), i == 0 });
		}
	}
}
