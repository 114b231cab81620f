#include "unwind/native_file.h"

#include "common/text.h"

#define MAX_NAMES_SIZE (4 << 20)

static void destroy_file(void *data)
{
	struct native_file *file = data;

	hash_map_free_all(&file->analyzed);
	for (size_t i = 0; i < TABLE_COUNT; i++)
		cfi_table_deinit(&file->tables[i]);
	lazy_bytes_destroy(file->eh_frame);
	lazy_bytes_destroy(file->eh_frame_header);
	vector_deinit(&file->segments);
	vector_deinit(&file->sections);
	free(file);
}

/* Only for sections that elf_file_admit() has charged. */
static struct cfi_section read_section(const struct elf_file *elf, const char *name)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_file_section(elf, name, &header);

	if (!section || ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0))
		return (struct cfi_section){};
	/* This fails harmlessly if libdw got there first. */
	if (text_starts_with(name, ".zdebug"))
		elf_compress_gnu(section, 0, 0);

	Elf_Data *data = elf_getdata(section, NULL);

	if (!data || !data->d_buf)
		return (struct cfi_section){};
	return (struct cfi_section){ .data = data->d_buf, .size = data->d_size };
}

/* At most `size` bytes from `address` on. Sets `source` if they are to be read on demand. */
static struct cfi_section open_range(const struct native_file *file, const struct elf_file *elf,
				     uint64_t address, uint64_t size, struct lazy_bytes **source)
{
	vector_for_each(segment, &file->segments) {
		uint64_t offset = address - segment->address;

		if (!address || offset >= segment->size)
			continue;
		size = min_u64(size, segment->size - offset);
		offset += segment->offset;
		if (elf->fd >= 0) {
			*source = lazy_bytes_create(elf->fd, offset, size, elf->share.allowance);
			if (*source)
				return (struct cfi_section){ (*source)->data, size, address,
							     *source };
			break;
		}

		Elf_Data *data = elf_getdata_rawchunk(elf->elf, offset, size, ELF_T_BYTE);

		if (data)
			return (struct cfi_section){ data->d_buf, data->d_size, address, NULL };
	}
	return (struct cfi_section){};
}

/* Goes by the program headers where it can, since a file may have lost its section headers. */
static void load_eh_frame(struct native_file *file, const struct elf_file *elf)
{
	struct cfi_section header = {};
	GElf_Shdr section;
	GElf_Phdr segment;

	for (int i = 0; !header.data && gelf_getphdr(elf->elf, i, &segment); i++) {
		if (segment.p_type == PT_GNU_EH_FRAME)
			header = open_range(file, elf, segment.p_vaddr, segment.p_filesz,
					    &file->eh_frame_header);
	}
	if (!elf_file_section(elf, ".eh_frame", &section))
		section = (GElf_Shdr){ .sh_addr = cfi_header_frames_address(header),
				       .sh_size = UINT64_MAX };
	cfi_table_init(&file->tables[TABLE_EH_FRAME],
		       open_range(file, elf, section.sh_addr, section.sh_size, &file->eh_frame),
		       header, false);
}

const struct cfi_table *native_file_table(struct native_file *file, const struct code_view *view,
					  struct module *module, enum table_kind kind)
{
	struct cfi_table *table = &file->tables[kind];

	if (file->is_loaded[kind])
		return table;
	file->is_loaded[kind] = true;

	struct module_files files = symbolizer_module_files(view->symbolizer, view->pid, module,
							    kind == TABLE_DEBUG_FILE);
	const struct elf_file *elf = kind == TABLE_DEBUG_FILE ? files.debug : files.file;

	if (kind == TABLE_EH_FRAME && elf) {
		load_eh_frame(file, elf);
		return table;
	}
	struct cfi_section frames = read_section(elf, ".debug_frame");

	cfi_table_init(table, frames.data ? frames : read_section(elf, ".zdebug_frame"),
		       (struct cfi_section){}, true);
	if (kind == TABLE_DEBUG_FRAME && table->count) {
		static const char symbol[] = "mono_aot_file_info";
		CLEANUP(buffer_deinit) struct buffer names = {};

		file->is_mono_image =
			elf_file_read_section(elf, ".dynstr", MAX_NAMES_SIZE, &names) &&
			memmem(names.data, names.size, symbol, sizeof(symbol));
	}
	return table;
}

static bool read_layout(struct native_file *file, Elf *elf)
{
	GElf_Phdr segment;
	GElf_Shdr header;
	size_t names = 0;

	elf_getshdrstrndx(elf, &names);
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		struct elf_segment loaded = { segment.p_offset, segment.p_vaddr, segment.p_filesz };

		if (segment.p_type == PT_LOAD && !vector_push(&file->segments, loaded))
			return false;
	}
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = gelf_getshdr(section, &header)
					   ? elf_strptr(elf, names, header.sh_name)
					   : NULL;

		if (!name || !name[0] || !(header.sh_flags & SHF_EXECINSTR))
			continue;

		struct code_range range = {
			.start = header.sh_addr,
			.end = header.sh_addr + header.sh_size,
			.is_plt = text_starts_with(name, ".plt") || strcmp(name, ".iplt") == 0,
		};

		if (!vector_push(&file->sections, range))
			return false;
	}
	return true;
}

struct native_file *native_file_open(const struct code_view *view, struct module *module)
{
	struct module_files files =
		symbolizer_module_files(view->symbolizer, view->pid, module, false);
	const struct elf_file *elf = files.file;

	if (files.unwind->data || !elf || !elf->elf)
		return files.unwind->data;

	struct native_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	if (elf->header.e_ident[EI_CLASS] == ELFCLASS64 &&
	    elf->header.e_machine == view->architecture->elf_machine) {
		file->entry_point = elf->header.e_entry;
		if (elf->header.e_machine == EM_X86_64)
			file->go = go_table_of(elf);
		if (!read_layout(file, elf->elf)) {
			destroy_file(file);
			return NULL;
		}
	}
	*files.unwind = (struct attachment){ file, destroy_file };
	return file;
}
