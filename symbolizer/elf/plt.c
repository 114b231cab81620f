#include "symbolizer/elf/plt.h"

#define BATCH 256
#define MAX_RELOCATIONS (2 << 20)

static const struct plt_format *const formats[] = { &plt_format_x86_64, &plt_format_arm64 };
static const char *const stub_sections[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
static const char *const relocation_sections[] = { ".rela.plt", ".rela.iplt", ".rela.dyn" };

static const struct plt_format *format_of(const struct elf_file *file)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (formats[i]->machine == file->header.e_machine &&
		    file->header.e_ident[EI_CLASS] == ELFCLASS64 &&
		    file->header.e_ident[EI_DATA] == ELFDATA2LSB)
			return formats[i];
	}
	return NULL;
}

static bool find_section(const struct elf_file *file, uint64_t address, GElf_Shdr *header)
{
	for (size_t i = 0; i < ARRAY_SIZE(stub_sections); i++) {
		if (elf_file_section(file, stub_sections[i], header) &&
		    address - header->sh_addr < header->sh_size)
			return true;
	}
	return false;
}

struct extent plt_bounds(const struct elf_file *file)
{
	struct extent bounds = { UINT64_MAX, 0 };
	GElf_Shdr header;

	for (size_t i = 0; i < ARRAY_SIZE(stub_sections); i++) {
		if (!elf_file_section(file, stub_sections[i], &header))
			continue;
		bounds.start = min_u64(bounds.start, header.sh_addr);
		bounds.end = max_u64(bounds.end, header.sh_addr + header.sh_size);
	}
	return bounds;
}

bool plt_find(const struct elf_file *file, uint64_t address, struct extent *extent)
{
	const struct plt_format *format = format_of(file);
	uint8_t code[2 * PLT_MAX_STUB_SIZE] = {};
	GElf_Shdr header;

	if (!format || !find_section(file, address, &header))
		return false;
	elf_file_read(file, header.sh_offset, code, min_u64(sizeof(code), header.sh_size));

	struct plt_layout layout = format->layout(code);
	uint64_t first = header.sh_addr + layout.header_size;

	if (address < first) {
		*extent = (struct extent){ header.sh_addr, first };
	} else {
		extent->start = address - (address - first) % layout.stub_size;
		extent->end = extent->start + layout.stub_size;
	}
	return true;
}

static bool find_relocation(const struct elf_file *file, const GElf_Shdr *table,
			    struct plt_target target, Elf64_Rela *found)
{
	Elf64_Rela batch[BATCH];

	for (uint64_t done = 0, count = 1; count && done < MAX_RELOCATIONS; done += count) {
		size_t size = min_u64(sizeof(batch), table->sh_size - done * sizeof(*batch));

		count = elf_file_read(file, table->sh_offset + done * sizeof(*batch), batch, size) /
			sizeof(*batch);
		for (size_t i = 0; i < count; i++) {
			*found = batch[i];
			if (target.slot ? found->r_offset == target.slot
					: (int64_t)(done + i) == target.relocation)
				return true;
		}
	}
	return false;
}

static bool name_target(const struct elf_file *file, struct elf_symbols *symbols,
			const Elf64_Rela *relocation, struct buffer *name)
{
	uint64_t offset = ELF64_R_SYM(relocation->r_info) * sizeof(Elf64_Sym);
	struct extent resolver;
	GElf_Shdr table;
	Elf64_Sym symbol;

	/* An ifunc's symbol sits on its resolver. */
	if (ELF64_R_TYPE(relocation->r_info) == format_of(file)->indirect_relocation)
		return elf_symbols_find(symbols, relocation->r_addend, &resolver) &&
		       elf_symbols_name(symbols, resolver, name);
	return elf_file_section_of_type(file, SHT_DYNSYM, &table) && offset < table.sh_size &&
	       elf_file_read(file, table.sh_offset + offset, &symbol, sizeof(symbol)) ==
		       sizeof(symbol) &&
	       elf_symbols_read_name(file, table.sh_link, symbol.st_name, name);
}

bool plt_name(const struct elf_file *file, struct elf_symbols *symbols, struct extent extent,
	      struct buffer *name)
{
	uint8_t stub[PLT_MAX_STUB_SIZE];
	Elf64_Rela relocation;
	GElf_Shdr header;

	if (!find_section(file, extent.start, &header) || elf_file_has_changed(file))
		return false;
	size_t size = elf_file_read(file, header.sh_offset + (extent.start - header.sh_addr), stub,
				    min_u64(sizeof(stub), extent.end - extent.start));
	struct plt_target target = format_of(file)->decode(stub, size, extent.start);

	if (!target.slot && target.relocation < 0) {
		buffer_printf(name, ".plt");
		return !name->failed;
	}
	for (size_t i = 0; i < ARRAY_SIZE(relocation_sections); i++) {
		if (!elf_file_section(file, relocation_sections[i], &header) ||
		    !find_relocation(file, &header, target, &relocation))
			continue;
		if (!name_target(file, symbols, &relocation, name))
			return false;
		buffer_printf(name, "@plt");
		return !name->failed;
	}
	return false;
}
