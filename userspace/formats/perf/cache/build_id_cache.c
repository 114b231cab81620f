#include "formats/perf/cache/build_id_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "common/output_file.h"
#include "symbolizer/elf/build_id.h"
#include "symbolizer/elf/file.h"
#include "symbolizer/kernel/kallsyms.h"
#include "symbolizer/kernel/symbols.h"

#define BINARY_NAME "elf"
#define DEBUG_NAME "debug"
#define FALLBACK_PATH "/mixprof"
#define LONGEST_PATH 1024

/* The file system identity that this thread had before it took the owner's. */
struct identity {
	bool is_changed;
	struct file_owner previous;
};

static struct identity become_owner(const struct build_id_cache *cache)
{
	struct identity identity = { .is_changed = cache->owner };

	if (cache->owner) {
		identity.previous.gid = setfsgid(cache->owner->gid);
		identity.previous.uid = setfsuid(cache->owner->uid);
	}
	return identity;
}

static void restore_identity(struct identity *identity)
{
	if (identity->is_changed) {
		setfsuid(identity->previous.uid);
		setfsgid(identity->previous.gid);
	}
}

static bool has_build_id(const struct elf_file *file, const struct build_id *id)
{
	return file && build_id_matches(&file->build_id, id);
}

struct entry {
	char id[BUILD_ID_TEXT_SIZE];
	char link[PATH_MAX - NAME_MAX];
};

static struct entry entry_for(const struct build_id_cache *cache, const struct build_id *id)
{
	struct entry entry = {};

	build_id_format(id, entry.id);
	snprintf(entry.link, sizeof(entry.link), "%s/.build-id/%.2s/%.38s", cache->folder, entry.id,
		 entry.id + 2);
	return entry;
}

static const char *file_path(const struct entry *entry, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s", entry->link, name);
	return path;
}

static struct elf_file *open_cached(const struct entry *entry, const char *name)
{
	char path[PATH_MAX];

	return elf_file_open(file_path(entry, name, path));
}

static struct error *make_entry(const struct build_id_cache *cache, struct entry *entry,
				const char *path)
{
	cleanup_close int contents = -1;
	cleanup_close int links = -1;
	const char *name = strrchr(entry->link, '/') + 1;
	char folder[PATH_MAX];

	if (faccessat(AT_FDCWD, entry->link, F_OK, AT_EACCESS) == 0)
		return NULL;
	/* The path is a target's, and must stay inside the cache. */
	if (path[0] != '/' || strstr(path, "/.") || strlen(path) > LONGEST_PATH)
		path = FALLBACK_PATH;
	snprintf(folder, sizeof(folder), "%s%s/%s", cache->folder, path, entry->id);
	TRY(output_folder_open(folder, 0755, cache->owner, &contents));
	snprintf(folder, sizeof(folder), "%.*s", (int)(name - entry->link), entry->link);
	TRY(output_folder_open(folder, 0755, cache->owner, &links));
	snprintf(folder, sizeof(folder), "../..%s/%s", path, entry->id);
	unlinkat(links, name, 0); /* it may dangle */
	if (symlinkat(folder, links, name) != 0 && errno != EEXIST)
		return error_from_errno(errno, "cannot write to the build-id cache %s",
					cache->folder);
	return NULL;
}

/* 0, or an errno value. sendfile() refuses files in /proc. */
static int copy_contents(int from, int to)
{
	char bytes[64 * 1024];

	for (off_t offset = 0;;) {
		ssize_t count = TEMP_FAILURE_RETRY(pread(from, bytes, sizeof(bytes), offset));
		int code = count < 0 ? errno : file_write_all(to, bytes, count);

		if (code || !count)
			return code;
		offset += count;
	}
}

/* Replaces a file of the entry with `contents`, or if that is NULL with a copy of `source`. */
static struct error *install(const struct build_id_cache *cache, const struct entry *entry,
			     const char *name, const struct buffer *contents, int source)
{
	char path[PATH_MAX];
	CLEANUP(output_file_deinit) struct output_file file = {};

	TRY(output_file_create(&file, file_path(entry, name, path), OUTPUT_PRIVATE | OUTPUT_STAGED,
			       cache->owner));

	int code = contents ? file_write_all(file.fd, contents->data, contents->size)
			    : copy_contents(source, file.fd);

	return code ? error_from_errno(code, "cannot write %s", path) : output_file_commit(&file);
}

static bool has_binary(const struct entry *entry, const struct build_id *id)
{
	OWNED(elf_file) binary = open_cached(entry, BINARY_NAME);

	return has_build_id(binary, id);
}

bool build_id_cache_finds(const struct build_id_cache *cache, const char *path,
			  const struct build_id *id, uint64_t inode)
{
	CLEANUP(restore_identity) struct identity identity = become_owner(cache);
	OWNED(elf_file) file = elf_file_open(path);
	struct entry entry = entry_for(cache, id);

	if (id->size)
		return has_build_id(file, id) || has_binary(&entry, id);
	return file && file->elf && (!inode || file->status.st_ino == inode);
}

static struct error *store(const struct build_id_cache *cache, const char *path,
			   const struct build_id *id, const char *name,
			   const struct symbol_list *symbols)
{
	CLEANUP(buffer_deinit) struct buffer contents = {};
	struct entry entry = entry_for(cache, id);

	symbol_file_build(symbols, id, cache->arch, &contents);
	TRY_ALLOC(!contents.failed);
	TRY(make_entry(cache, &entry, path));
	return install(cache, &entry, name, &contents, -1);
}

struct error *build_id_cache_store(const struct build_id_cache *cache, const char *path,
				   const struct build_id *id, const struct symbol_list *symbols)
{
	CLEANUP(restore_identity) struct identity identity = become_owner(cache);
	struct entry entry = entry_for(cache, id);
	OWNED(elf_file) cached = open_cached(&entry, BINARY_NAME);

	/* Never replace a real binary: a recording may come from anyone, and claim any id. */
	if (cached && cached->elf && !symbol_file_is_generated(cached->elf))
		return NULL;
	return store(cache, path, id, BINARY_NAME, symbols);
}

struct error *build_id_cache_store_kallsyms(const struct build_id_cache *cache,
					    const struct build_id *id)
{
	cleanup_close int list = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);

	if (list < 0)
		return error_from_errno(errno, "cannot read %s", KALLSYMS_PATH);
	CLEANUP(restore_identity) struct identity identity = become_owner(cache);
	struct entry entry = entry_for(cache, id);

	TRY(make_entry(cache, &entry, "/" KERNEL_PATH));
	return install(cache, &entry, "kallsyms", NULL, list);
}

struct error *build_id_cache_update_substitute(const struct build_id_cache *cache, const char *path,
					       const struct build_id *id,
					       struct symbol_list *symbols, bool *is_stored)
{
	CLEANUP(restore_identity) struct identity identity = become_owner(cache);
	struct entry entry = entry_for(cache, id);
	OWNED(elf_file) file = elf_file_open(path);
	OWNED(elf_file) cached = open_cached(&entry, DEBUG_NAME);
	bool is_back = has_build_id(file, id);
	cleanup_close int folder = -1;

	/* A substitute names only what was sampled, so it would hide the file's other symbols. */
	if (is_back && cached && cached->elf && symbol_file_is_generated(cached->elf)) {
		error_destroy(install(cache, &entry, BINARY_NAME, NULL, file->fd));
		TRY(output_folder_open(entry.link, 0755, cache->owner, &folder));
		unlinkat(folder, DEBUG_NAME, 0);
	}
	*is_stored = symbols->symbols.count && !is_back && !has_binary(&entry, id);
	if (!*is_stored)
		return NULL;
	if (cached && cached->elf) {
		if (!symbol_file_is_generated(cached->elf))
			return NULL;
		TRY_ALLOC(symbol_file_read(cached->elf, symbols));
	}
	return store(cache, path, id, DEBUG_NAME, symbols);
}
