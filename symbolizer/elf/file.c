#include "symbolizer/elf/file.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

#include "target/file.h"

#define MAX_SEGMENTS 256

static bool add_segment(struct elf_file *file, uint64_t offset, uint64_t address, uint64_t size)
{
	return file->segments.count == MAX_SEGMENTS ||
	       vector_push(&file->segments, (struct elf_segment){ offset, address, size });
}

static bool read_segments(struct elf_file *file)
{
	GElf_Phdr segment;
	GElf_Shdr header;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
		    !add_segment(file, segment.p_offset, segment.p_vaddr, segment.p_memsz))
			return false;
	}
	if (file->segments.count)
		return true;
	/* Older `perf inject` writes files with no program headers. */
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) &&
		    !add_segment(file, header.sh_offset, header.sh_addr, header.sh_size))
			return false;
	}
	return true;
}

Elf *elf_file_begin(const struct elf_file *file)
{
	elf_version(EV_CURRENT);
	if (file->fd < 0)
		return elf_memory((char *)file->image.data, file->image.size);
	return elf_begin(file->fd, ELF_C_READ, NULL);
}

static bool parse(struct elf_file *file)
{
	const void *id;

	file->elf = elf_file_begin(file);
	if (!gelf_getehdr(file->elf, &file->header)) {
		elf_end(take(file->elf));
		return true;
	}
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &id);

	if (size > 0) {
		file->build_id.size = min_u64(size, BUILD_ID_MAX);
		memcpy(file->build_id.bytes, id, file->build_id.size);
	}
	return read_segments(file);
}

struct elf_file *elf_file_from_fd(int fd)
{
	cleanup_close int owned = fd;
	OWNED(elf_file) file = fd < 0 ? NULL : calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	file->fd = take_fd(&owned);
	return fstat(fd, &file->status) == 0 && parse(file) ? take(file) : NULL;
}

struct elf_file *elf_file_from_image(struct buffer *image)
{
	OWNED(elf_file) file = image->failed || !image->size ? NULL : calloc(1, sizeof(*file));

	if (!file) {
		buffer_deinit(image);
		return NULL;
	}
	file->fd = -1;
	file->image = *image;
	*image = (struct buffer){};
	return parse(file) ? take(file) : NULL;
}

struct elf_file *elf_file_open(int root, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, path_format);
	size_t length = vsnprintf(path, sizeof(path), path_format, arguments);

	va_end(arguments);
	if (length >= sizeof(path))
		return NULL;
	cleanup_close int found = root == AT_FDCWD ? open(path, O_PATH | O_CLOEXEC)
						   : target_path_open(root, path, true);

	return found < 0 ? NULL : elf_file_from_fd(target_file_reopen(found));
}

void elf_file_destroy(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	close_pointer(&file->fd);
	buffer_deinit(&file->image);
	vector_deinit(&file->segments);
	free(file);
}

bool elf_file_has_changed(const struct elf_file *file)
{
	struct stat now;

	return file->fd >= 0 && (fstat(file->fd, &now) < 0 || now.st_size != file->status.st_size ||
				 now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
				 now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec);
}

size_t elf_file_read(const struct elf_file *file, uint64_t offset, void *out, size_t size)
{
	if (file->fd >= 0) {
		ssize_t count = TEMP_FAILURE_RETRY(pread(file->fd, out, size, offset));

		return count < 0 ? 0 : count;
	}
	if (offset >= file->image.size)
		return 0;
	size = min_u64(size, file->image.size - offset);
	memcpy(out, file->image.data + offset, size);
	return size;
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
	size_t names;

	if (!file || !file->elf || elf_getshdrstrndx(file->elf, &names) < 0)
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
			continue;
		const char *found = elf_strptr(file->elf, names, header->sh_name);

		if (found && strcmp(found, name) == 0)
			return section;
	}
	return NULL;
}

Elf_Scn *elf_file_section_of_type(const struct elf_file *file, uint32_t type, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));) {
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	}
	return NULL;
}

bool elf_file_read_section(const struct elf_file *file, const char *name, size_t limit,
			   struct buffer *out)
{
	GElf_Shdr header;

	out->size = 0;
	return elf_file_section(file, name, &header) && header.sh_size && header.sh_size <= limit &&
	       buffer_extend(out, header.sh_size) &&
	       elf_file_read(file, header.sh_offset, out->data, out->size) == out->size;
}

bool elf_file_has_dwarf(const struct elf_file *file)
{
	GElf_Shdr header;

	return elf_file_section(file, ".debug_info", &header) ||
	       elf_file_section(file, ".zdebug_info", &header);
}

bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
	vector_for_each(segment, &file->segments) {
		if (offset >= segment->offset && offset - segment->offset < segment->size) {
			*address = segment->address + (offset - segment->offset);
			return true;
		}
	}
	return false;
}

uint64_t elf_file_next_function(const struct elf_file *file, uint64_t address)
{
	/* The one layout of .eh_frame_hdr that linkers write. */
	struct {
		uint8_t version, pointer_encoding, count_encoding, table_encoding;
		int32_t eh_frame;
		uint32_t count;
	} table;
	struct {
		int32_t function, entry;
	} row;
	uint64_t next = UINT64_MAX;
	GElf_Shdr header;

	if (!elf_file_section(file, ".eh_frame_hdr", &header) ||
	    file->header.e_ident[EI_DATA] != ELFDATA2LSB ||
	    elf_file_read(file, header.sh_offset, &table, sizeof(table)) != sizeof(table) ||
	    table.count_encoding != DW_EH_PE_udata4 ||
	    table.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		return next;
	for (uint64_t low = 0, high = table.count; low < high;) {
		uint64_t middle = (low + high) / 2;
		uint64_t offset = header.sh_offset + sizeof(table) + middle * sizeof(row);

		if (elf_file_read(file, offset, &row, sizeof(row)) != sizeof(row))
			break;
		if (header.sh_addr + row.function < address) {
			low = middle + 1;
		} else {
			next = header.sh_addr + row.function;
			high = middle;
		}
	}
	return next;
}
