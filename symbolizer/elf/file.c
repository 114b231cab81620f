#include "symbolizer/elf/file.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>

#include "common/text.h"
#include "target/file.h"

#define MAX_SEGMENTS 256
#define MAX_NOTES_SIZE (1 << 20)
#define MAX_STRINGS_SIZE (4 << 20)
#define MAX_TABLE_SIZE (UINT64_C(1) << 30)
#define COMPARED_SIZE (16 << 10)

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

uint64_t elf_file_section_size(const struct elf_file *file, const char *name,
			       const GElf_Shdr *header)
{
	bool is_gnu_packed = text_starts_with(name, ".zdebug");
	uint8_t head[sizeof(Elf64_Chdr)] = {};
	uint64_t size = 0;

	if (!is_gnu_packed && !(header->sh_flags & SHF_COMPRESSED))
		return header->sh_size;
	if (is_gnu_packed && header->sh_flags & SHF_COMPRESSED)
		return UINT64_MAX;
	/* libelf would load the whole section to give its header. GNU's is "ZLIB" and a size. */
	bool is_wide = file->header.e_ident[EI_CLASS] == ELFCLASS64;
	bool is_big_endian = is_gnu_packed || file->header.e_ident[EI_DATA] == ELFDATA2MSB;
	const uint8_t *field = head + (is_wide && !is_gnu_packed ? 8 : 4);
	size_t width = is_wide || is_gnu_packed ? 8 : 4;

	elf_file_read(file, header->sh_offset, head, sizeof(head));
	for (size_t i = 0; i < width; i++)
		size = size << 8 | field[is_big_endian ? i : width - 1 - i];
	return size + min_u64(header->sh_size, UINT64_MAX - size);
}

/* From now on the section counts as absent. */
static void hide_section(Elf_Scn *section, GElf_Shdr *header)
{
	header->sh_type = SHT_NOBITS;
	gelf_update_shdr(section, header);
}

/* With counts too large for the header's own fields, libelf would allocate without bound. */
static bool has_extended_counts(const struct elf_file *file)
{
	union {
		Elf64_Ehdr wide;
		Elf32_Ehdr narrow;
	} header = {};

	/* 0 and PN_XNUM are the same in either byte order. */
	elf_file_read(file, 0, &header, sizeof(header));
	if (header.wide.e_ident[EI_CLASS] == ELFCLASS64)
		return (header.wide.e_shoff && !header.wide.e_shnum) ||
		       header.wide.e_phnum == PN_XNUM;
	return (header.narrow.e_shoff && !header.narrow.e_shnum) ||
	       header.narrow.e_phnum == PN_XNUM;
}

/* libelf loads a note or a string table whole, and inflates it, as soon as it is touched. */
static void hide_large_metadata(const struct elf_file *file, Elf *elf)
{
	uint64_t room = MAX_NOTES_SIZE;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) ||
		    (header.sh_type != SHT_NOTE && header.sh_type != SHT_STRTAB))
			continue;
		uint64_t size = elf_file_section_size(file, "", &header);

		/* Symbols' names are read from the file by offset, so they are not affected. */
		if (size > (header.sh_type == SHT_NOTE ? room : MAX_STRINGS_SIZE))
			hide_section(section, &header);
		else if (header.sh_type == SHT_NOTE)
			room -= size;
	}
}

Elf *elf_file_begin(const struct elf_file *file)
{
	if (has_extended_counts(file) || elf_version(EV_CURRENT) == EV_NONE)
		return NULL;
	Elf *elf = file->fd < 0 ? elf_memory((char *)file->image.data, file->image.size)
				: elf_begin(file->fd, ELF_C_READ, NULL);

	if (file->elf)
		hide_large_metadata(file, elf);
	return elf;
}

/* Without section headers, the build-id is looked for in these. */
static bool has_large_note_segments(Elf *elf)
{
	uint64_t total = 0;
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		total += segment.p_type == PT_NOTE ? min_u64(segment.p_filesz, UINT32_MAX) : 0;
	return total > MAX_NOTES_SIZE && !elf_nextscn(elf, NULL);
}

/* About how much memory the symbolizer and the unwinder need to use a section. */
static uint64_t cost_of(const struct elf_file *file, const char *name, const GElf_Shdr *header)
{
	uint64_t size = min_u64(elf_file_section_size(file, name, header), MAX_TABLE_SIZE + 1);

	/* These are found by name, whatever type they claim. */
	if (strcmp(name, ".gnu_debugdata") == 0)
		return size * MINI_DEBUG_RATIO;
	if (strcmp(name, ".debug_frame") == 0 || strcmp(name, ".zdebug_frame") == 0)
		return 2 * size; /* with an index of it */
	return header->sh_type == SHT_SYMTAB || header->sh_type == SHT_DYNSYM ? size : 0;
}

const char *elf_file_admit(struct elf_file *file, struct allowance *allowance, size_t room)
{
	const char *refused = NULL;
	GElf_Shdr header;
	size_t names = 0;

	file->share.allowance = allowance;
	elf_getshdrstrndx(file->elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS)
			continue;
		const char *name = elf_strptr(file->elf, names, header.sh_name) ?: "symbols";
		uint64_t cost = cost_of(file, name, &header);

		if (cost && (cost > MAX_TABLE_SIZE || cost > room - file->share.memory_used ||
			     !share_take_memory(&file->share, cost))) {
			hide_section(section, &header);
			refused = name;
		}
	}
	return refused;
}

static bool parse(struct elf_file *file)
{
	const void *id;

	file->elf = elf_file_begin(file);
	if (!gelf_getehdr(file->elf, &file->header)) {
		elf_end(take(file->elf));
		return true;
	}
	hide_large_metadata(file, file->elf);
	ssize_t size =
		has_large_note_segments(file->elf) ? 0 : dwelf_elf_gnu_build_id(file->elf, &id);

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
	if (fstat(fd, &file->status) < 0)
		return NULL;
	file->original = file->status;
	return parse(file) ? take(file) : NULL;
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

struct elf_file *elf_file_open(const char *path)
{
	cleanup_close int found = open(path, O_PATH | O_CLOEXEC);

	return found < 0 ? NULL : elf_file_from_fd(target_file_reopen(found));
}

void elf_file_destroy(struct elf_file *file)
{
	if (!file)
		return;
	share_return_memory(&file->share, file->share.memory_used);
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

static bool sections_differ(const struct elf_file *a, const struct elf_file *b, const char *name)
{
	uint8_t bytes[2][COMPARED_SIZE] = {};
	GElf_Shdr headers[2];

	if (!elf_file_section(a, name, &headers[0]) || !elf_file_section(b, name, &headers[1]))
		return false;
	elf_file_read(a, headers[0].sh_offset, bytes[0],
		      min_u64(headers[0].sh_size, COMPARED_SIZE));
	elf_file_read(b, headers[1].sh_offset, bytes[1],
		      min_u64(headers[1].sh_size, COMPARED_SIZE));
	return headers[0].sh_size != headers[1].sh_size ||
	       memcmp(bytes[0], bytes[1], COMPARED_SIZE) != 0;
}

bool elf_files_differ(const struct elf_file *a, const struct elf_file *b)
{
	return sections_differ(a, b, ".text") || sections_differ(a, b, ".eh_frame") ||
	       sections_differ(a, b, ".strtab");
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

bool elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset)
{
	vector_for_each(segment, &file->segments) {
		if (address >= segment->address && address - segment->address < segment->size) {
			*offset = segment->offset + (address - segment->address);
			return true;
		}
	}
	return false;
}
