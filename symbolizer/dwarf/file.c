#include "symbolizer/dwarf/file.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <limits.h>
#include <zstd.h>

#include "common/text.h"

#define MAX_DWARF_SIZE (UINT64_C(4) << 30)
#define COMPRESSED_BY_ZSTD 2

/* libelf inflates zlib by itself, but zstd only from 0.189, and only if it was built to. */
static bool inflate_zstd(struct dwarf_file *file, Elf_Scn *section, GElf_Shdr *header, size_t size)
{
	size_t prefix = gelf_fsize(file->elf, ELF_T_CHDR, 1, EV_CURRENT);
	Elf_Data *data = elf_getdata(section, NULL);
	cleanup_free void *bytes = malloc(size);

	if (!data || !bytes || data->d_size < prefix ||
	    ZSTD_decompress(bytes, size, (char *)data->d_buf + prefix, data->d_size - prefix) !=
		    size ||
	    !vector_push(&file->section_copies, bytes))
		return false;
	data->d_buf = take(bytes);
	data->d_size = size;
	data->d_type = ELF_T_BYTE;
	header->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
	return gelf_update_shdr(section, header);
}

/*
 * libdw 0.188 checks that a string starts inside its section, but not that it ends there. A section
 * that can end in a string therefore gets a zero behind it, unless it ends in one.
 */
static bool terminate_strings(struct dwarf_file *file, Elf_Scn *section, const char *name)
{
	GElf_Shdr header;

	if (!gelf_getshdr(section, &header))
		return false;
	if (header.sh_flags & SHF_COMPRESSED)
		elf_compress(section, 0, 0);
	else if (strstr(name, ".zdebug"))
		elf_compress_gnu(section, 0, 0);
	Elf_Data *data = elf_getdata(section, NULL);

	if (!data || !data->d_buf || !data->d_size || !((char *)data->d_buf)[data->d_size - 1])
		return true;
	cleanup_free char *bytes = calloc(1, data->d_size + 1);

	if (!bytes || !vector_push(&file->section_copies, bytes))
		return false;
	data->d_buf = memcpy(take(bytes), data->d_buf, data->d_size);
	return true;
}

static bool prepare_sections(struct dwarf_file *file)
{
	size_t names;

	if (elf_getshdrstrndx(file->elf, &names) < 0)
		return false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Chdr packing = {};
		GElf_Shdr header;

		if (!gelf_getshdr(section, &header))
			return false;
		const char *name = elf_strptr(file->elf, names, header.sh_name) ?: "";

		if (header.sh_type == SHT_NOBITS ||
		    (!strstr(name, "debug") && strcmp(name, ".gdb_index") != 0))
			continue;
		/* libdw loads every section that it knows. These are large, and we never use them.
		 */
		if (strstr(name, "debug_loc") || strstr(name, "debug_mac") ||
		    strstr(name, "debug_pub") || strstr(name, "debug_frame")) {
			header.sh_type = SHT_NOBITS;
			gelf_update_shdr(section, &header);
			continue;
		}
		uint64_t size = elf_file_section_size(file->source, name, &header);

		if (size > MAX_DWARF_SIZE - file->memory || !share_take_memory(&file->share, size))
			return false;
		file->memory += size;
		if (gelf_getchdr(section, &packing) && packing.ch_type == COMPRESSED_BY_ZSTD &&
		    !inflate_zstd(file, section, &header, packing.ch_size))
			return false;
		if ((strstr(name, "_str") || strstr(name, "_info") || strstr(name, "_types")) &&
		    !terminate_strings(file, section, name))
			return false;
	}
	return true;
}

static struct dwarf_file *open_alone(const struct elf_file *source)
{
	OWNED(dwarf_file) file = calloc(1, sizeof(*file));

	if (!file || !source || elf_file_has_changed(source))
		return NULL;
	file->source = source;
	file->share.allowance = source->share.allowance;
	file->elf = elf_file_begin(source);
	if (!file->elf || !prepare_sections(file))
		return NULL;
	file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
	return file->dwarf ? take(file) : NULL;
}

/* The link to the shared file may be relative to the file that holds it. */
static void resolve_link(const struct elf_file *source, const char *link, struct buffer *path)
{
	char own_path[PATH_MAX] = "";
	char descriptor[32];

	snprintf(descriptor, sizeof(descriptor), "/proc/self/fd/%d", source->fd);
	if (link[0] == '/' || readlink(descriptor, own_path, sizeof(own_path) - 1) < 0)
		own_path[0] = '\0';
	buffer_printf(path, "%.*s%s", (int)(text_base_name(own_path) - own_path), own_path, link);
}

struct dwarf_file *dwarf_file_create(const struct elf_file *source, struct file_search *search)
{
	CLEANUP(buffer_deinit) struct buffer path = {};
	OWNED(dwarf_file) file = open_alone(source);
	const char *link;
	const void *id;
	ssize_t size = file ? dwelf_dwarf_gnu_debugaltlink(file->dwarf, &link, &id) : 0;

	if (size <= 0)
		return take(file);
	struct build_id shared_id = { .size = min_u64(size, BUILD_ID_MAX) };

	memcpy(shared_id.bytes, id, shared_id.size);
	resolve_link(source, link, &path);
	if (!path.failed)
		file->shared_file = search_shared_debug_file(search, &shared_id, (char *)path.data);
	if (file->shared_file)
		file->shared_file->share.allowance = source->share.allowance;
	file->shared = open_alone(file->shared_file);
	if (!file->shared)
		return NULL;
	dwarf_setalt(file->dwarf, file->shared->dwarf);
	file->memory += file->shared->memory;
	return take(file);
}

static bool is_special_file(const struct buffer *path)
{
	struct stat status;

	return path->failed || (stat((char *)path->data, &status) == 0 && !S_ISREG(status.st_mode));
}

/* libdw opens whatever a skeleton names, and would wait for ever on a FIFO. */
static bool leads_to_special_file(const struct dwarf_file *file, Dwarf_Die *skeleton)
{
	CLEANUP(buffer_deinit) struct buffer beside = {};
	CLEANUP(buffer_deinit) struct buffer built = {};
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
	const char *name =
		dwarf_formstring(dwarf_attr(skeleton, DW_AT_dwo_name, &attribute)
					 ?: dwarf_attr(skeleton, DW_AT_GNU_dwo_name, &attribute));

	resolve_link(file->source, name ?: "", &beside);
	resolve_link(file->source, folder ?: ".", &built);
	buffer_printf(&built, "/%s", name ?: "");
	return is_special_file(&beside) || is_special_file(&built);
}

Dwarf_Die dwarf_file_unit_contents(const struct dwarf_file *file, Dwarf_Die *unit)
{
	Dwarf_Die split = {};
	uint8_t type;

	if (dwarf_cu_info(unit->cu, NULL, &type, NULL, NULL, NULL, NULL, NULL) == 0 &&
	    type == DW_UT_skeleton && !file->share.allowance && !leads_to_special_file(file, unit))
		dwarf_cu_info(unit->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
	return split.addr ? split : *unit;
}

void dwarf_file_destroy(struct dwarf_file *file)
{
	if (!file)
		return;
	share_return_memory(&file->share, file->share.memory_used);
	dwarf_end(file->dwarf);
	elf_end(file->elf);
	vector_for_each(bytes, &file->section_copies)
		free(*bytes);
	vector_deinit(&file->section_copies);
	dwarf_file_destroy(file->shared);
	elf_file_destroy(file->shared_file);
	free(file);
}
