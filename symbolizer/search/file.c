#include "symbolizer/search/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/auxv.h>

#include "common/clock.h"
#include "common/text.h"
#include "symbolizer/elf/build_id.h"
#include "target/file.h"

/* How a candidate was reached, which decides how much it must prove without a build-id. */
enum route {
	ROUTE_MAPPING,  /* the kernel's own link to a mapped file */
	ROUTE_OWN_ROOT, /* its path, in the process's root */
	ROUTE_ELSEWHERE,
	ROUTE_SYMFS, /* the user vouches for it */
};

struct elf_file *keep_if_build(struct elf_file *file, const struct build_id *id)
{
	if (file && build_id_matches(&file->build_id, id))
		return file;
	elf_file_destroy(file);
	return NULL;
}

/* A file that is deleted and written again often gets the same inode. */
static bool is_newer_than(const struct timespec *stamp, uint64_t time)
{
	uint64_t wall_time = clock_read(CLOCK_REALTIME) - (clock_now() - time);

	return time && stamp->tv_sec * SECOND + stamp->tv_nsec > wall_time + MILLISECOND;
}

static bool has_inode(const struct file_search *search, const struct wanted_file *wanted,
		      const struct stat *status, enum route route)
{
	if (route == ROUTE_SYMFS || !wanted->identity.inode)
		return true;
	if (status->st_ino != wanted->identity.inode)
		return false;
	/*
	 * On overlayfs and btrfs, stat() and the kernel's mapping records give different
	 * devices.
	 */
	if (route == ROUTE_ELSEWHERE && status->st_dev != wanted->identity.device)
		return false;
	return !search->options->is_live || route == ROUTE_MAPPING ||
	       !is_newer_than(&status->st_ctim, wanted->mapped_time);
}

static struct elf_file *verify(const struct file_search *search, const struct wanted_file *wanted,
			       enum route route, struct elf_file *file)
{
	if (wanted->identity.build_id.size)
		return keep_if_build(file, &wanted->identity.build_id);
	if (file && has_inode(search, wanted, &file->status, route))
		return file;
	elf_file_destroy(file);
	return NULL;
}

static struct elf_file *open_own_vdso(void)
{
	const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);
	struct buffer image = {};

	if (header) /* its section headers come last */
		buffer_append(&image, header,
			      header->e_shoff + (size_t)header->e_shnum * header->e_shentsize);
	return elf_file_from_image(&image);
}

static struct elf_file *open_mapped_file(const struct wanted_file *wanted)
{
	return elf_file_open(AT_FDCWD, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, wanted->pid,
			     wanted->mapping_start, wanted->mapping_end);
}

/* The kernel names its links by the exact range, which changes when a mapping is split. */
static struct elf_file *open_split_mapping(const struct wanted_file *wanted)
{
	struct wanted_file part = *wanted;
	cleanup_free char *line = NULL;
	size_t capacity = 0;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/maps", wanted->pid);
	cleanup_file FILE *maps = fopen(path, "re");

	while (maps && getline(&line, &capacity, maps) > 0) {
		char *dash;

		part.mapping_start = strtoull(line, &dash, 16);
		part.mapping_end = strtoull(dash + 1, NULL, 16);
		if (part.mapping_end > wanted->address)
			return open_mapped_file(&part);
	}
	return NULL;
}

static struct elf_file *open_in(const struct file_search *search, const struct wanted_file *wanted,
				enum route route, int root)
{
	if (root == -1 || wanted->path[0] != '/')
		return NULL;
	return verify(search, wanted, route, elf_file_open(root, "%s", wanted->path));
}

static struct elf_file *search_process(const struct file_search *search,
				       const struct wanted_file *wanted)
{
	const struct root *root = wanted->target ? target_root(wanted->target) : NULL;
	const struct roots *roots = root ? root->roots : &(struct roots){};
	cleanup_close int present_root = target_root_open(wanted->pid);
	struct elf_file *file = verify(search, wanted, ROUTE_MAPPING, open_mapped_file(wanted));

	if (!file && root)
		file = open_in(search, wanted, ROUTE_OWN_ROOT, root->fd);
	if (!file)
		file = open_in(search, wanted, ROUTE_OWN_ROOT, present_root);
	/* Unlike map_files, this needs no privilege. */
	if (!file && (wanted->identity.inode || wanted->identity.build_id.size))
		file = verify(search, wanted, ROUTE_MAPPING,
			      elf_file_open(AT_FDCWD, "/proc/%d/exe", wanted->pid));
	if (!file && wanted->address && present_root >= 0)
		file = verify(search, wanted, ROUTE_MAPPING, open_split_mapping(wanted));
	if (!file)
		file = open_in(search, wanted, ROUTE_ELSEWHERE, AT_FDCWD);
	/* A short process may have joined a container and gone before we could look. */
	for (size_t i = 0; !file && wanted->identity.build_id.size && i < roots->all.count; i++)
		file = open_in(search, wanted, ROUTE_ELSEWHERE, roots->all.items[i]->fd);
	return file;
}

static struct elf_file *search_symfs(const struct file_search *search,
				     const struct wanted_file *wanted)
{
	const char *symfs = search->options->symfs;
	struct elf_file *file = verify(search, wanted, ROUTE_SYMFS,
				       elf_file_open(AT_FDCWD, "%s/%s", symfs, wanted->path));

	if (file)
		return file;
	return keep_if_build(elf_file_open(AT_FDCWD, "%s/%s", symfs, text_base_name(wanted->path)),
			     &wanted->identity.build_id);
}

bool search_cache_path(const struct file_search *search, const struct build_id *id,
		       const char *entry, char *path, size_t size)
{
	const char *cache = search->options->build_id_cache;
	char text[BUILD_ID_TEXT_SIZE];

	build_id_format(id, text);
	return cache && id->size &&
	       (size_t)snprintf(path, size, "%s/.build-id/%.2s/%s%s", cache, text, text + 2,
				entry) < size;
}

static struct elf_file *search_cache(const struct file_search *search, const struct build_id *id)
{
	/* Before perf 4.8 the link led straight to the file. */
	static const char *const entries[] = { "/elf", "/vdso", "" };
	struct elf_file *file = NULL;
	char path[PATH_MAX];

	for (size_t i = 0; !file && i < ARRAY_SIZE(entries); i++) {
		if (search_cache_path(search, id, entries[i], path, sizeof(path)))
			file = keep_if_build(elf_file_open(AT_FDCWD, "%s", path), id);
	}
	return file;
}

struct elf_file *search_servers(struct file_search *search, enum debuginfod_kind kind,
				const struct build_id *id)
{
	if (search->options->is_live)
		return NULL;
	int fd = debuginfod_fetch(&search->debuginfod, search->options->logger, kind, id);

	return keep_if_build(elf_file_from_fd(fd), id);
}

struct elf_file *search_file(struct file_search *search, const struct wanted_file *wanted)
{
	const struct build_id *id = &wanted->identity.build_id;
	bool is_vdso = strcmp(wanted->path, VDSO_PATH) == 0;
	bool is_live = search->options->is_live;
	struct elf_file *file = NULL;

	if (is_vdso)
		file = is_live || (search->is_own_kernel && !id->size)
			       ? open_own_vdso()
			       : keep_if_build(open_own_vdso(), id);
	else if (is_live && wanted->path[0] == '/')
		file = search_process(search, wanted);
	if (!file && search->options->symfs)
		file = search_symfs(search, wanted);
	/* Given a symfs, a file of ours at the same path must prove itself by its build-id. */
	if (!file && !is_live && (id->size || !search->options->symfs))
		file = open_in(search, wanted, ROUTE_OWN_ROOT, AT_FDCWD);
	if (!file)
		file = search_cache(search, id);
	return file || is_vdso ? file : search_servers(search, DEBUGINFOD_EXECUTABLE, id);
}
