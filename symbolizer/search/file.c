#include "symbolizer/search/file.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/auxv.h>

#include "common/text.h"
#include "symbolizer/elf/build_id.h"
#include "target/open.h"

/* How often a report asks a file system that is slow to answer, and how long it waits each time. */
#define PROBES 200
#define PROBE_INTERVAL (10 * MILLISECOND)

void file_search_deinit(struct file_search *search)
{
	debuginfod_deinit(&search->debuginfod);
	target_release(search->self);
	targets_destroy(search->own_targets);
}

/* Our own process, for lookups that no target asked for. NULL if memory ran out. */
static struct target *self_of(struct file_search *search)
{
	struct targets *targets = search->options->targets ?: search->own_targets;

	/* With no room for copies, it only learns whether a file system answers. */
	if (!targets)
		error_destroy(targets_create(1, &search->own_targets));
	targets = targets ?: search->own_targets;
	if (!search->self && targets)
		search->self = targets_acquire(targets, getpid(), 0);
	return search->self;
}

struct root *search_root(struct file_search *search, uint64_t id)
{
	struct target *self = self_of(search);

	if (!self)
		return NULL;
	return id ? roots_find(&self->targets->roots, id) : roots_own(&self->targets->roots);
}

static struct elf_file *take_opened(struct wanted_file *wanted, struct target_error *error,
				    const struct target_file *opened)
{
	struct elf_file *file = error ? NULL : elf_file_from_fd(opened->fd);

	wanted->is_pending |= error && error->code == EAGAIN;
	target_error_destroy(error);
	if (file)
		file->original = opened->status;
	return file;
}

/* A report reads files in place, but first makes sure that their file system answers. */
static bool answers(struct file_search *search, const char *path)
{
	struct root *root = search_root(search, 0);

	for (int i = 0; root && !search->has_stalled && i < PROBES; i++) {
		struct target_file file;
		OWNED(target_error) error = target_open_in(search->self, root, path, NULL, &file);

		close_pointer(&file.fd);
		if (!error || error->code != EAGAIN)
			return true;
		nanosleep(&(struct timespec){ .tv_nsec = PROBE_INTERVAL }, NULL);
	}
	return !root;
}

static struct elf_file *open_directly(struct file_search *search, const char *path)
{
	errno = 0;
	struct elf_file *file = elf_file_open(path);

	if (!file && (errno == EMFILE || errno == ENFILE) && !search->has_lacked_descriptors) {
		search->has_lacked_descriptors = true;
		log_error(search->options->logger,
			  error_from_errno(
				  errno,
				  "some names and lines are missing, since %s cannot be opened",
				  path));
	}
	return file;
}

struct elf_file *search_open(struct file_search *search, struct wanted_file *wanted,
			     struct root *root, const char *path_format, ...)
{
	char path[PATH_MAX];
	struct target_file opened;
	va_list arguments;

	va_start(arguments, path_format);
	size_t length = vsnprintf(path, sizeof(path), path_format, arguments);

	va_end(arguments);
	if (length >= sizeof(path) || wanted->is_pending)
		return NULL;
	if (!root || !search->options->is_live)
		return open_directly(search, path);
	return take_opened(
		wanted, target_open_in(wanted->target ?: search->self, root, path, NULL, &opened),
		&opened);
}

bool search_path_may_stall(struct file_search *search, const char *path)
{
	struct root *root = path[0] == '/' ? search_root(search, 0) : NULL;
	struct statx status;

	return root && !target_stat(search->self, root, path, &status) && errno == EREMOTE;
}

static bool has_version(struct target *target, struct root *root, const char *path,
			struct file_version version)
{
	struct statx now;

	return target_stat(target, root, path, &now) && now.stx_size == version.size &&
	       now.stx_ctime.tv_sec == version.change_time.tv_sec &&
	       now.stx_ctime.tv_nsec == version.change_time.tv_nsec;
}

bool search_has_version(struct file_search *search, const struct wanted_file *wanted,
			struct file_version version)
{
	struct root *root = search_root(search, wanted->identity.root_id);
	char link[MAPPING_LINK_SIZE];

	mapping_link(wanted->mapping_start, wanted->mapping_end, link);
	return (root && has_version(search->self, root, wanted->path, version)) ||
	       (wanted->target && has_version(wanted->target, NULL, link, version));
}

struct elf_file *keep_if_build(struct elf_file *file, const struct build_id *id)
{
	if (file && build_id_matches(&file->build_id, id))
		return file;
	elf_file_destroy(file);
	return NULL;
}

static struct elf_file *verify(const struct file_search *search, const struct wanted_file *wanted,
			       enum route route, struct elf_file *file)
{
	const struct build_id *id = &wanted->identity.build_id;
	bool is_live = search->options->is_live;

	if (file && (is_live || !id->size) &&
	    !file_identity_fits(&wanted->identity, &file->original, route,
				is_live ? wanted->mapped_time : 0))
		elf_file_destroy(take(file));
	return id->size ? keep_if_build(file, id) : file;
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

static struct elf_file *open_link(const struct file_search *search, struct wanted_file *wanted,
				  const char *link)
{
	struct target_file opened;
	struct statx status;

	/* Checking the inode first avoids copying the wrong file from a slow file system. */
	if (wanted->is_pending || !target_stat(wanted->target, NULL, link, &status) ||
	    (wanted->identity.inode && status.stx_ino != wanted->identity.inode))
		return NULL;
	return verify(search, wanted, ROUTE_MAPPING,
		      take_opened(wanted, target_open_link(wanted->target, link, NULL, &opened),
				  &opened));
}

static struct elf_file *open_mapping(const struct file_search *search, struct wanted_file *wanted,
				     uint64_t start, uint64_t end)
{
	char link[MAPPING_LINK_SIZE];

	mapping_link(start, end, link);
	return open_link(search, wanted, link);
}

/* The kernel names its links by the exact range, which changes when a mapping is split. */
static struct elf_file *open_split_mapping(const struct file_search *search,
					   struct wanted_file *wanted)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(wanted->pid, false);

	for (struct procfs_mapping line; procfs_maps_next(&maps, &line);) {
		if (line.end > wanted->address)
			return open_mapping(search, wanted, line.start, line.end);
	}
	return NULL;
}

static struct elf_file *open_in(struct file_search *search, struct wanted_file *wanted,
				enum route route, struct root *root)
{
	return root ? verify(search, wanted, route,
			     search_open(search, wanted, root, "%s", wanted->path))
		    : NULL;
}

/* The process may have changed its root since we first saw it. */
static struct elf_file *open_in_present_root(struct file_search *search, struct wanted_file *wanted)
{
	struct elf_file *file = NULL;
	struct root *root;

	target_report(wanted->target,
		      roots_acquire(&wanted->target->targets->roots, wanted->pid, &root));
	if (root && root->id != wanted->identity.root_id)
		file = open_in(search, wanted, ROUTE_MAPPING, root);
	root_release(root);
	return file;
}

/* Never looks in another process's root, where anyone could plant a file with this build-id. */
static struct elf_file *search_process(struct file_search *search, struct wanted_file *wanted)
{
	struct root *our_root = search_root(search, 0);
	uint64_t root_id = wanted->identity.root_id;
	struct root *its_root = root_id ? search_root(search, root_id) : NULL;
	struct elf_file *file = NULL;

	if (wanted->target)
		file = open_mapping(search, wanted, wanted->mapping_start, wanted->mapping_end);
	file = file ?: open_in(search, wanted, ROUTE_ITS_ROOT, its_root);
	if (!file && wanted->target) {
		/* Unlike map_files, the first two need no privilege. */
		file = open_in_present_root(search, wanted) ?: open_link(search, wanted, "exe");
		if (!file && wanted->address && !wanted->is_pending)
			file = open_split_mapping(search, wanted);
	}
	if (!file && our_root != its_root)
		file = open_in(search, wanted, ROUTE_OUR_ROOT, our_root);
	wanted->is_pending |= !our_root;
	return file;
}

/* The user vouches for these files, so one without a build-id needs no proof. */
static struct elf_file *search_symfs(struct file_search *search, struct wanted_file *wanted)
{
	const struct build_id *id = &wanted->identity.build_id;
	const char *symfs = search->options->symfs;
	struct elf_file *file = search_open(search, wanted, NULL, "%s/%s", symfs, wanted->path);

	if (!id->size)
		return file;
	return keep_if_build(file, id)
		       ?: keep_if_build(search_open(search, wanted, NULL, "%s/%s", symfs,
						    text_base_name(wanted->path)),
					id);
}

static struct elf_file *search_recorded_path(struct file_search *search, struct wanted_file *wanted)
{
	if (wanted->path[0] != '/')
		return NULL;
	if (!search_path_may_stall(search, wanted->path) || answers(search, wanted->path))
		return verify(search, wanted, ROUTE_ITS_ROOT, open_directly(search, wanted->path));
	if (!search->has_stalled)
		log_warning(search->options->logger,
			    "the file system of %s does not answer, so files on FUSE and network "
			    "mounts are not read",
			    wanted->path);
	search->has_stalled = true;
	return NULL;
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

static struct elf_file *search_cache(struct file_search *search, const struct build_id *id)
{
	/* Before perf 4.8 the link led straight to the file. */
	static const char *const entries[] = { "/elf", "/vdso", "" };
	struct elf_file *file = NULL;
	char path[PATH_MAX];

	for (size_t i = 0; !file && i < ARRAY_SIZE(entries); i++) {
		if (search_cache_path(search, id, entries[i], path, sizeof(path)))
			file = keep_if_build(open_directly(search, path), id);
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

struct elf_file *search_file(struct file_search *search, struct wanted_file *wanted)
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
		file = search_recorded_path(search, wanted);
	if (!file)
		file = search_cache(search, id);
	return file || is_vdso ? file : search_servers(search, DEBUGINFOD_EXECUTABLE, id);
}
