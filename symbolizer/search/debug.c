/* Finds debug files, in the places where gdb and perf look. Declared in search/file.h. */
#include <errno.h>
#include <limits.h>
#include <zlib.h>

#include "common/cursor.h"
#include "common/text.h"
#include "symbolizer/elf/build_id.h"
#include "symbolizer/search/file.h"

#define DEBUG_FOLDER "/usr/lib/debug"
#define MAX_CHECKSUMMED_SIZE (UINT64_C(2) << 30)
#define MAX_LIVE_CHECKSUMMED_SIZE (UINT64_C(128) << 20)
#define MAX_PLACES 3

/* A folder that stands for "/". */
struct place {
	struct file_search *search;
	struct wanted_file *wanted;
	struct root *root; /* NULL for the symfs */
	const char *prefix;
};

static size_t list_places(struct file_search *search, struct wanted_file *wanted,
			  struct place places[MAX_PLACES])
{
	struct root *its_root = search_root(search, wanted->identity.root_id);
	struct root *our_root = search_root(search, 0);
	size_t count = 0;

	if (its_root && its_root != our_root)
		places[count++] = (struct place){ search, wanted, its_root, "" };
	if (search->options->symfs)
		places[count++] = (struct place){ search, wanted, NULL, search->options->symfs };
	if (our_root || !search->options->is_live)
		places[count++] = (struct place){ search, wanted, our_root, "" };
	return count;
}

static struct elf_file *open_by_build_id(struct place place, const struct build_id *id)
{
	char text[BUILD_ID_TEXT_SIZE];

	if (!id->size)
		return NULL;
	build_id_format(id, text);
	return keep_if_build(search_open(place.search, place.wanted, place.root,
					 "%s" DEBUG_FOLDER "/.build-id/%.2s/%s.debug", place.prefix,
					 text, text + 2),
			     id);
}

static bool has_checksum(struct place place, const struct elf_file *file, uint32_t expected)
{
	uint8_t block[32 * 1024];
	uint32_t checksum = 0;
	uint64_t limit =
		place.search->options->is_live ? MAX_LIVE_CHECKSUMMED_SIZE : MAX_CHECKSUMMED_SIZE;

	if ((uint64_t)file->status.st_size >= limit) {
		if (place.wanted->target)
			target_report(
				place.wanted->target,
				target_error_create(EFBIG,
						    "the debug file of %s is too large to check "
						    "while recording; link with --build-id",
						    place.wanted->path));
		return false;
	}
	for (uint64_t done = 0, size; done < limit; done += size) {
		size = elf_file_read(file, done, block, sizeof(block));
		if (!size)
			return checksum == expected;
		checksum = crc32(checksum, block, size);
	}
	return false;
}

static bool belongs_to(struct place place, const struct elf_file *debug,
		       const struct elf_file *file, uint32_t checksum)
{
	/* The link often has the file's own name. */
	if (!debug->elf || (debug->original.st_ino == file->original.st_ino &&
			    debug->original.st_dev == file->original.st_dev))
		return false;
	/* Build-ids settle it without reading the whole file. */
	if (debug->build_id.size && file->build_id.size)
		return build_id_matches(&debug->build_id, &file->build_id);
	return has_checksum(place, debug, checksum);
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
		debug = search_open(place.search, place.wanted, place.root, "%s%s%.*s%s%s",
				    place.prefix, folders[i].before,
				    (int)(text_base_name(path) - path), path, folders[i].after,
				    name);

		if (debug && belongs_to(place, debug, file, checksum))
			return take(debug);
	}
	return NULL;
}

/* mixprof's own files in the cache hold names that a target chose, under the id that it claimed. */
static struct elf_file *open_cached(struct file_search *search, struct wanted_file *wanted,
				    const struct build_id *id)
{
	char path[PATH_MAX];
	GElf_Shdr header;

	if (!search_cache_path(search, id, "/debug", path, sizeof(path)))
		return NULL;
	OWNED(elf_file) debug = keep_if_build(search_open(search, wanted, NULL, "%s", path), id);

	return elf_file_section(debug, GENERATED_FILE_MARK, &header) ? NULL : take(debug);
}

struct elf_file *search_debug_file(struct file_search *search, struct wanted_file *wanted,
				   const struct elf_file *file)
{
	struct place places[MAX_PLACES];
	size_t count = list_places(search, wanted, places);
	struct root *its_root = search_root(search, wanted->identity.root_id);
	struct elf_file *debug = NULL;

	for (size_t i = 0; !debug && i < count; i++)
		debug = open_by_build_id(places[i], &file->build_id);
	debug = debug ?: open_cached(search, wanted, &file->build_id);
	for (size_t i = 0; !debug && i < count; i++) {
		/* A name that a live target chose must not lead out of its own root. */
		if (!places[i].root || places[i].root == its_root)
			debug = open_by_link(places[i], wanted->path, file);
	}
	return debug;
}

struct elf_file *search_shared_debug_file(struct file_search *search, const struct build_id *id,
					  const char *path)
{
	struct wanted_file wanted = {};
	struct place places[MAX_PLACES];
	size_t count = list_places(search, &wanted, places);
	struct elf_file *shared = NULL;

	for (size_t i = 0; !shared && i < count; i++) {
		shared = open_by_build_id(places[i], id);
		if (!shared)
			shared = keep_if_build(search_open(search, &wanted, places[i].root, "%s%s",
							   places[i].prefix, path),
					       id);
	}
	return shared ?: search_servers(search, DEBUGINFOD_DEBUG_FILE, id);
}
