#include "runtimes/reader/image.h"

#include "common/arch.h"

#define RELOCATIONS_AT_ONCE 512
#define MAX_RELOCATIONS (1 << 20)

struct extent image_export(const struct runtime_image *image, const char *name)
{
	Elf64_Sym symbol;

	if (!elf_file_export(image->file, name, &symbol))
		return (struct extent){};
	return (struct extent){ image->bias + symbol.st_value,
				image->bias + symbol.st_value + symbol.st_size };
}

struct extent image_section(const struct runtime_image *image, const char *name)
{
	Elf *elf = image->file->elf;
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names) < 0)
		return (struct extent){};
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (gelf_getshdr(section, &header) &&
		    strcmp(elf_strptr(elf, names, header.sh_name) ?: "", name) == 0)
			return (struct extent){ image->bias + header.sh_addr,
						image->bias + header.sh_addr + header.sh_size };
	}
	return (struct extent){};
}

struct extent image_extent(const struct runtime_image *image)
{
	struct extent linked = { UINT64_MAX, 0 };
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(image->file->elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD)
			continue;
		linked.start = min_u64(linked.start, segment.p_vaddr);
		linked.end = max_u64(linked.end, segment.p_vaddr + segment.p_memsz);
	}
	return extent_moved(linked, image->bias);
}

static bool find_segment(const struct runtime_image *image, uint64_t address, GElf_Phdr *segment)
{
	for (int i = 0; gelf_getphdr(image->file->elf, i, segment); i++) {
		if (segment->p_type == PT_LOAD &&
		    address - image->bias - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

size_t image_read(const struct runtime_image *image, uint64_t address, void *out, size_t size)
{
	GElf_Phdr segment;

	if (!find_segment(image, address, &segment))
		return 0;
	uint64_t offset = min_u64(address - image->bias - segment.p_vaddr, segment.p_filesz);

	return elf_file_read(image->file, segment.p_offset + offset, out,
			     min_u64(size, segment.p_filesz - offset));
}

void image_scan_function(const struct runtime_image *image, const char *function,
			 struct references *out)
{
	struct extent extent = image_export(image, function);
	uint8_t code[MAX_SCANNED_CODE];
	size_t size = min_u64(extent.end - extent.start, sizeof(code));

	references_find(code, image_read(image, extent.start, code, size), extent.start, out);
}

static struct relocation decode_relocation(const struct runtime_image *image, const Elf64_Rela *row)
{
	uint32_t index = ELF64_R_SYM(row->r_info);
	Elf64_Sym symbol = {};
	GElf_Shdr symbols;

	if (index && elf_file_section_of_type(image->file, SHT_DYNSYM, &symbols))
		elf_file_read(image->file, symbols.sh_offset + index * sizeof(symbol), &symbol,
			      sizeof(symbol));
	return (struct relocation){ image->bias + row->r_offset, ELF64_R_TYPE(row->r_info),
				    symbol.st_value + row->r_addend,
				    index && symbol.st_shndx == SHN_UNDEF, index };
}

/*
 * By the wanted address, or else by its type and, unless they are 0, its symbol or its value.
 * Backwards, since linkers put the many relative ones first.
 */
static bool search_relocations(const struct runtime_image *image, const char *section,
			       struct relocation wanted, struct relocation *out)
{
	Elf64_Rela rows[RELOCATIONS_AT_ONCE];
	GElf_Shdr header;

	if (!elf_file_section(image->file, section, &header))
		return false;
	for (uint64_t left = min_u64(header.sh_size / sizeof(*rows), MAX_RELOCATIONS); left;) {
		size_t count = min_u64(left, ARRAY_SIZE(rows));

		left -= count;
		if (elf_file_read(image->file, header.sh_offset + left * sizeof(*rows), rows,
				  count * sizeof(*rows)) != count * sizeof(*rows))
			return false;
		while (count--) {
			if (wanted.address ? image->bias + rows[count].r_offset != wanted.address
					   : ELF64_R_TYPE(rows[count].r_info) != wanted.type)
				continue;
			if (wanted.symbol && ELF64_R_SYM(rows[count].r_info) != wanted.symbol)
				continue;
			*out = decode_relocation(image, &rows[count]);
			if (wanted.address || wanted.symbol ||
			    (!out->is_foreign && (!wanted.value || out->value == wanted.value)))
				return true;
		}
	}
	return false;
}

static bool is_in_section(const struct runtime_image *image, const char *name, uint64_t address)
{
	GElf_Shdr header;

	return elf_file_section(image->file, name, &header) &&
	       address - image->bias - header.sh_addr < header.sh_size;
}

static bool is_in_offset_table(const struct runtime_image *image, uint64_t address)
{
	return is_in_section(image, ".got", address) || is_in_section(image, ".got.plt", address);
}

bool image_relocation_at(const struct runtime_image *image, uint64_t address,
			 struct relocation *out)
{
	return is_in_offset_table(image, address) &&
	       (search_relocations(image, ".rela.plt", (struct relocation){ address }, out) ||
		search_relocations(image, ".rela.dyn", (struct relocation){ address }, out));
}

bool image_relocation_of_type(const struct runtime_image *image, uint32_t type, uint32_t symbol,
			      struct relocation *out)
{
	struct relocation wanted = { .type = type, .symbol = symbol };

	return search_relocations(image, ".rela.plt", wanted, out) ||
	       search_relocations(image, ".rela.dyn", wanted, out);
}

uint64_t image_export_slot(const struct runtime_image *image, const char *name)
{
	struct relocation wanted = { .type = ARCH_HOST == ARCH_ARM64 ? R_AARCH64_GLOB_DAT
								     : R_X86_64_GLOB_DAT };
	struct extent variable = image_export(image, name);
	struct relocation found;
	GElf_Shdr header;

	wanted.value = variable.start - image->bias;
	if (!variable.end || elf_file_section(image->file, ".interp", &header) ||
	    !search_relocations(image, ".rela.dyn", wanted, &found))
		return 0;
	return found.address;
}

/* The address in the image that a slot of the global offset table holds, or 0. */
static uint64_t target_of_slot(const struct runtime_image *image, uint64_t slot)
{
	struct relocation relocation = {};

	/* The slot itself has the value if the link was static, or packed its relocations. */
	if (!image_relocation_at(image, slot, &relocation) && is_in_offset_table(image, slot))
		image_read(image, slot, &relocation.value, sizeof(relocation.value));
	return relocation.value && !relocation.is_foreign ? image->bias + relocation.value : 0;
}

size_t image_references(const struct runtime_image *image, const char *function,
			uint64_t *addresses, size_t capacity)
{
	struct references references;
	GElf_Phdr segment;
	size_t count = 0;

	image_scan_function(image, function, &references);
	for (size_t i = 0; i < references.count && count < capacity; i++) {
		const struct reference *reference = &references.items[i];

		if (reference->has_thread_pointer || reference->is_call_result)
			continue;
		uint64_t base = reference->slot ? target_of_slot(image, reference->slot) : 0;
		uint64_t address = base + reference->offset;

		if (!reference->slot && is_in_offset_table(image, address))
			address = target_of_slot(image, address);
		if (address && (base || !reference->slot) && find_segment(image, address, &segment))
			addresses[count++] = address;
	}
	return count;
}
