#include "formats/perf/cache/symbol_file.h"

#include <gelf.h>
#include <string.h>

enum section {
	SECTION_NOTE = 1,
	SECTION_TEXT,
	SECTION_SYMBOLS,
	SECTION_NAMES,
	SECTION_MARK, /* empty: says that the file is ours to replace */
	SECTION_SECTION_NAMES,
	SECTION_COUNT,
};

static const char *const section_names[SECTION_COUNT] = {
	"", ".note.gnu.build-id", ".text", ".symtab", ".strtab", GENERATED_FILE_MARK, ".shstrtab",
};

struct headers {
	Elf64_Ehdr file;
	Elf64_Phdr segments[2];
	Elf64_Shdr sections[SECTION_COUNT];
};

void symbol_list_deinit(struct symbol_list *list)
{
	vector_deinit(&list->symbols);
	buffer_deinit(&list->names);
	hash_map_deinit(&list->offsets);
}

bool symbol_list_add(struct symbol_list *list, uint64_t offset, uint64_t size, const char *name)
{
	struct listed_symbol symbol = { offset, max_u64(size, 1), list->names.size };

	if (symbol_list_has(list, offset))
		return true;
	buffer_string(&list->names, name);
	return !list->names.failed && vector_push(&list->symbols, symbol) &&
	       hash_map_insert(&list->offsets, offset);
}

static void append_note(struct buffer *out, const struct build_id *id)
{
	Elf64_Nhdr note = { sizeof(ELF_NOTE_GNU), id->size, NT_GNU_BUILD_ID };

	buffer_append(out, &note, sizeof(note));
	buffer_string(out, ELF_NOTE_GNU);
	buffer_append(out, id->bytes, id->size);
	buffer_align(out, 4);
}

/* Returns where the last of them ends. */
static uint64_t append_symbols(struct buffer *out, const struct symbol_list *list)
{
	uint64_t end = 0;

	buffer_append(out, &(Elf64_Sym){}, sizeof(Elf64_Sym));
	vector_for_each(symbol, &list->symbols) {
		Elf64_Sym entry = {
			.st_name = symbol->name + 1,
			.st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
			.st_shndx = SECTION_TEXT,
			.st_value = symbol->offset,
			.st_size = symbol->size,
		};

		buffer_append(out, &entry, sizeof(entry));
		end = max_u64(end, symbol->offset + symbol->size);
	}
	return end;
}

/* Describes what was appended since `start`, and returns where the next section starts. */
static size_t close_section(struct buffer *out, Elf64_Shdr *section, uint32_t type, size_t start)
{
	section->sh_type = type;
	section->sh_offset = start;
	section->sh_size = out->size - start;
	section->sh_addralign = type == SHT_STRTAB ? 1 : 4;
	buffer_align(out, sizeof(uint64_t));
	return out->size;
}

static Elf64_Ehdr file_header(enum arch arch)
{
	return (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_DYN,
		.e_machine = arch == ARCH_ARM64 ? EM_AARCH64 : EM_X86_64,
		.e_version = EV_CURRENT,
		.e_phoff = offsetof(struct headers, segments),
		.e_shoff = offsetof(struct headers, sections),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = 2,
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = SECTION_COUNT,
		.e_shstrndx = SECTION_SECTION_NAMES,
	};
}

void symbol_file_build(const struct symbol_list *list, const struct build_id *id, enum arch arch,
		       struct buffer *out)
{
	struct headers headers = { .file = file_header(arch) };
	Elf64_Shdr *sections = headers.sections;

	buffer_extend(out, sizeof(headers));
	append_note(out, id);
	size_t start = close_section(out, &sections[SECTION_NOTE], SHT_NOTE, sizeof(headers));
	uint64_t end = append_symbols(out, list);

	start = close_section(out, &sections[SECTION_SYMBOLS], SHT_SYMTAB, start);
	sections[SECTION_SYMBOLS].sh_link = SECTION_NAMES;
	sections[SECTION_SYMBOLS].sh_info = 1;
	sections[SECTION_SYMBOLS].sh_entsize = sizeof(Elf64_Sym);

	buffer_u8(out, 0);
	buffer_append(out, list->names.data, list->names.size);
	start = close_section(out, &sections[SECTION_NAMES], SHT_STRTAB, start);
	start = close_section(out, &sections[SECTION_MARK], SHT_PROGBITS, start);

	sections[SECTION_TEXT] = (Elf64_Shdr){ .sh_type = SHT_NOBITS,
					       .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
					       .sh_size = end,
					       .sh_addralign = 1 };
	for (size_t i = 0; i < SECTION_COUNT; i++) {
		sections[i].sh_name = out->size - start;
		buffer_string(out, section_names[i]);
	}
	close_section(out, &sections[SECTION_SECTION_NAMES], SHT_STRTAB, start);

	headers.segments[0] = (Elf64_Phdr){
		.p_type = PT_LOAD, .p_flags = PF_R | PF_X, .p_memsz = end, .p_align = 1
	};
	headers.segments[1] = (Elf64_Phdr){ .p_type = PT_NOTE,
					    .p_flags = PF_R,
					    .p_offset = sections[SECTION_NOTE].sh_offset,
					    .p_filesz = sections[SECTION_NOTE].sh_size,
					    .p_align = 4 };
	if (!out->failed)
		memcpy(out->data, &headers, sizeof(headers));
}

bool symbol_file_is_generated(Elf *elf)
{
	GElf_Shdr mark;

	if (!gelf_getshdr(elf_getscn(elf, SECTION_MARK), &mark))
		return false;
	const char *name = elf_strptr(elf, SECTION_SECTION_NAMES, mark.sh_name);

	return name && strcmp(name, section_names[SECTION_MARK]) == 0;
}

bool symbol_file_read(Elf *elf, struct symbol_list *list)
{
	Elf_Data *table = elf_getdata(elf_getscn(elf, SECTION_SYMBOLS), NULL);
	GElf_Sym symbol;

	for (int i = 1; gelf_getsym(table, i, &symbol); i++) {
		const char *name = elf_strptr(elf, SECTION_NAMES, symbol.st_name);

		if (name && !symbol_list_add(list, symbol.st_value, symbol.st_size, name))
			return false;
	}
	return true;
}
