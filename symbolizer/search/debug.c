/* The half of file_search.h that finds debug files, in the places where gdb and perf look. */
#include <fcntl.h>
#include <limits.h>
#include <zlib.h>

#include "common/cursor.h"
#include "common/text.h"
#include "symbolizer/elf/build_id.h"
#include "symbolizer/search/file.h"

#define DEBUG_FOLDER "/usr/lib/debug"
#define MAX_CHECKSUMMED_SIZE (UINT64_C(2) << 30)

/* A folder that stands for "/". */
struct place {
	int root;
	const char *prefix;
};

#define MAX_PLACES 3

static size_t list_places(const struct file_search *search, const struct root *root,
			  struct place places[MAX_PLACES])
{
	size_t count = 0;

	if (root)
		places[count++] = (struct place){ root->fd, "" };
	if (search->options->symfs)
		places[count++] = (struct place){ AT_FDCWD, search->options->symfs };
	places[count++] = (struct place){ AT_FDCWD, "" };
	return count;
}

static struct elf_file *open_by_build_id(struct place place, const struct build_id *id)
{
	char text[BUILD_ID_TEXT_SIZE];

	if (!id->size)
		return NULL;
	build_id_format(id, text);
	return keep_if_build(elf_file_open(place.root, "%s" DEBUG_FOLDER "/.build-id/%.2s/%s.debug",
					   place.prefix, text, text + 2),
			     id);
}

static bool has_checksum(const struct elf_file *file, uint32_t expected)
{
	uint8_t block[32 * 1024];
	uint32_t checksum = 0;

	for (uint64_t done = 0, size; done < MAX_CHECKSUMMED_SIZE; done += size) {
		size = elf_file_read(file, done, block, sizeof(block));
		if (!size)
			return checksum == expected;
		checksum = crc32(checksum, block, size);
	}
	return false;
}

static bool belongs_to(const struct elf_file *debug, const struct elf_file *file, uint32_t checksum)
{
	/* The link often has the file's own name. */
	if (!debug->elf || (debug->status.st_ino == file->status.st_ino &&
			    debug->status.st_dev == file->status.st_dev))
		return false;
	/* Build-ids settle it without reading the whole file. */
	if (debug->build_id.size && file->build_id.size)
		return build_id_matches(&debug->build_id, &file->build_id);
	return has_checksum(debug, checksum);
}

static struct elf_file *open_by_link(struct place place, const char *path,
				     const struct elf_file *file)
{
	static const struct {
		const char *before;
		const char *after;
	} folders[] = { { "", "" }, { "", ".debug/" }, { DEBUG_FOLDER, "" } };
	CLEANUP(buffer_deinit) struct buffer section = {};

	if (path[0] != '/' || !elf_file_read_section(file, ".gnu_debuglink", PATH_MAX, &section))
		return NULL;
	struct cursor link = cursor_over(section.data, section.size);
	const char *name = cursor_string(&link);

	cursor_seek(&link, align_up(link.position, 4));
	uint32_t checksum = cursor_u32(&link);

	if (file->header.e_ident[EI_DATA] == ELFDATA2MSB)
		checksum = __builtin_bswap32(checksum);
	for (size_t i = 0; !link.failed && !strchr(name, '/') && i < ARRAY_SIZE(folders); i++) {
		OWNED(elf_file)
		debug = elf_file_open(place.root, "%s%s%.*s%s%s", place.prefix, folders[i].before,
				      (int)(text_base_name(path) - path), path, folders[i].after,
				      name);

		if (debug && belongs_to(debug, file, checksum))
			return take(debug);
	}
	return NULL;
}

struct elf_file *search_debug_file(struct file_search *search, const struct wanted_file *wanted,
				   const struct elf_file *file)
{
	struct place places[MAX_PLACES];
	size_t count =
		list_places(search, wanted->target ? target_root(wanted->target) : NULL, places);
	struct elf_file *debug = NULL;
	char path[PATH_MAX];

	for (size_t i = 0; !debug && i < count; i++)
		debug = open_by_build_id(places[i], &file->build_id);
	if (!debug && search_cache_path(search, &file->build_id, "/debug", path, sizeof(path)))
		debug = keep_if_build(elf_file_open(AT_FDCWD, "%s", path), &file->build_id);
	for (size_t i = 0; !debug && i < count; i++) {
		/* A live target's own words lead only into its own root. */
		if (!wanted->target || places[i].root != AT_FDCWD || places[i].prefix[0])
			debug = open_by_link(places[i], wanted->path, file);
	}
	return debug;
}

struct elf_file *search_shared_debug_file(struct file_search *search, const struct build_id *id,
					  const char *path)
{
	struct place places[MAX_PLACES];
	size_t count = list_places(search, NULL, places);
	struct elf_file *shared = NULL;

	for (size_t i = 0; !shared && i < count; i++) {
		shared = open_by_build_id(places[i], id);
		if (!shared)
			shared = keep_if_build(
				elf_file_open(AT_FDCWD, "%s%s", places[i].prefix, path), id);
	}
	return shared ?: search_servers(search, DEBUGINFOD_DEBUG_FILE, id);
}
