#include "unwind/native_file.h"

#include <gelf.h>

#include "common/text.h"

void native_file_forget_analyses(struct native_file *file)
{
	hash_map_for_each(entry, &file->analyzed)
		free(entry->pointer);
	hash_map_deinit(&file->analyzed);
}

static void destroy_file(void *data)
{
	struct native_file *file = data;

	native_file_forget_analyses(file);
	for (size_t i = 0; i < TABLE_COUNT; i++)
		cfi_table_deinit(&file->tables[i]);
	lazy_bytes_destroy(file->eh_frame);
	lazy_bytes_destroy(file->eh_frame_header);
	vector_deinit(&file->segments);
	vector_deinit(&file->sections);
	free(file);
}

static const char *section_name(Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
	size_t names;

	if (!gelf_getshdr(section, header) || elf_getshdrstrndx(elf, &names) != 0)
		return "";
	return elf_strptr(elf, names, header->sh_name) ?: "";
}

static Elf_Scn *find_section(Elf *elf, const char *name, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
		if (strcmp(section_name(elf, section, header), name) == 0 &&
		    header->sh_type != SHT_NOBITS)
			return section;
	}
	return NULL;
}

static struct cfi_section read_section(Elf *elf, const char *name)
{
	GElf_Shdr header;
	Elf_Scn *section = find_section(elf, name, &header);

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
static struct cfi_section open_range(const struct native_file *file,
				     const struct module_files *files, uint64_t address,
				     uint64_t size, struct lazy_bytes **source)
{
	vector_for_each(segment, &file->segments) {
		uint64_t offset = address - segment->address;

		if (!address || offset >= segment->size)
			continue;
		size = min_u64(size, segment->size - offset);
		offset += segment->offset;
		if (files->fd >= 0) {
			*source = lazy_bytes_create(files->fd, offset, size);
			if (*source)
				return (struct cfi_section){ (*source)->data, size, address,
							     *source };
			break;
		}

		Elf_Data *data = elf_getdata_rawchunk(files->elf, offset, size, ELF_T_BYTE);

		if (data)
			return (struct cfi_section){ data->d_buf, data->d_size, address, NULL };
	}
	return (struct cfi_section){};
}

/* Goes by the program headers where it can, since a file may have lost its section headers. */
static void load_eh_frame(struct native_file *file, const struct module_files *files)
{
	struct cfi_section header = {};
	GElf_Shdr section;
	GElf_Phdr segment;

	for (int i = 0; !header.data && gelf_getphdr(files->elf, i, &segment); i++) {
		if (segment.p_type == PT_GNU_EH_FRAME)
			header = open_range(file, files, segment.p_vaddr, segment.p_filesz,
					    &file->eh_frame_header);
	}
	if (!find_section(files->elf, ".eh_frame", &section))
		section = (GElf_Shdr){ .sh_addr = cfi_header_frames_address(header),
				       .sh_size = UINT64_MAX };
	cfi_table_init(&file->tables[TABLE_EH_FRAME],
		       open_range(file, files, section.sh_addr, section.sh_size, &file->eh_frame),
		       header, false);
}

static void load_debug_frame(struct cfi_table *table, Elf *elf)
{
	struct cfi_section frames = read_section(elf, ".debug_frame");

	if (!frames.data)
		frames = read_section(elf, ".zdebug_frame");
	cfi_table_init(table, frames, (struct cfi_section){}, true);
}

static bool is_mono_image(Elf *elf)
{
	static const char symbol[] = "mono_aot_file_info";
	struct cfi_section names = read_section(elf, ".dynstr");

	return names.data && memmem(names.data, names.size, symbol, sizeof(symbol));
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

	if (kind == TABLE_EH_FRAME)
		load_eh_frame(file, &files);
	else
		load_debug_frame(table, kind == TABLE_DEBUG_FILE ? files.debug : files.elf);
	if (kind == TABLE_DEBUG_FRAME && table->count)
		file->is_mono_image = is_mono_image(files.elf);
	return table;
}

static bool read_layout(struct native_file *file, Elf *elf)
{
	GElf_Phdr segment;
	GElf_Shdr header;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		struct segment loaded = { segment.p_offset, segment.p_vaddr, segment.p_filesz };

		if (segment.p_type == PT_LOAD && !vector_push(&file->segments, loaded))
			return false;
	}
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = section_name(elf, section, &header);

		if (!name[0] || !(header.sh_flags & SHF_EXECINSTR))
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
	GElf_Ehdr header;

	if (files.unwind->data || !files.elf)
		return files.unwind->data;

	struct native_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	if (gelf_getehdr(files.elf, &header) && header.e_ident[EI_CLASS] == ELFCLASS64 &&
	    header.e_machine == view->architecture->elf_machine) {
		file->entry_point = header.e_entry;
		if (header.e_machine == EM_X86_64)
			file->go = go_table_of(files.elf, files.fd);
		if (!read_layout(file, files.elf)) {
			destroy_file(file);
			return NULL;
		}
	}
	*files.unwind = (struct attachment){ file, destroy_file };
	return file;
}
