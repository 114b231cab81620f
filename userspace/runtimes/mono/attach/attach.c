#include "runtimes/mono/attach/attach.h"

#include <errno.h>

#include "common/text.h"
#include "runtimes/mono/attach/aot.h"
#include "runtimes/mono/attach/discover.h"
#include "runtimes/mono/attach/table.h"
#include "runtimes/mono/launch/launch.h"

#define MAX_AOT_IMAGES 256
/* Mono needs a moment to compile its first method, and any one look may catch it mid-change. */
#define LAYOUT_TIMEOUT (2 * SECOND)

enum attachment_state {
	ATTACHMENT_CLOSED,
	ATTACHMENT_OPEN, /* the globals are known */
	ATTACHMENT_FAILED,
	ATTACHMENT_GONE,
};

struct aot_image {
	struct mapping_info mapping; /* owns its path */
	uint64_t time;
};

struct mono_attachment {
	struct runtime_process *process;
	enum attachment_state state;
	struct error *failure; /* not yet reported */

	/* The mapping that showed the process to be Mono. */
	uint64_t first_start;
	char *first_path;

	struct memory memory;
	struct mono_layout layout;
	uint64_t layout_deadline;
	struct mono_table *table;

	VECTOR(struct aot_image) images;
	size_t images_read;
	struct mono_aot *aot; /* the last of those, while it is being announced */
};

#define OPEN_MAPS(maps, process)                                                                   \
	CLEANUP(procfs_maps_close)                                                                 \
	struct procfs_maps maps = procfs_maps_open((process)->target->pid, false)

/* The next mapping of a file, without the suffix that says that it was deleted. */
static bool next_file(struct procfs_maps *maps, struct procfs_mapping *region)
{
	while (procfs_maps_next(maps, region)) {
		if (text_ends_with(region->path, DELETED_SUFFIX))
			region->path[strlen(region->path) - strlen(DELETED_SUFFIX)] = '\0';
		if (region->path[0] == '/')
			return true;
	}
	return false;
}

static bool is_mono_program(const char *name)
{
	return strcmp(name, "mono") == 0 || text_starts_with(name, "mono (deleted)") ||
	       text_starts_with(name, "mono-sgen") || text_starts_with(name, "mono-boehm");
}

bool mono_is_runtime_file(const char *name)
{
	static const char *const libraries[] = { "libmonosgen-", "libmonoboehm-", "libmonobdwgc-",
						 "libmono-2.0", "libmono.so" };

	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
		if (text_starts_with(name, libraries[i]))
			return true;
	}
	return is_mono_program(name);
}

struct error *mono_attachment_create(struct runtime_process *process, struct mono_attachment **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->process = process;
	(*out)->memory.target = process->target;
	return NULL;
}

void mono_attachment_destroy(struct mono_attachment *attachment)
{
	if (!attachment)
		return;
	vector_for_each(image, &attachment->images)
		free((char *)image->mapping.path);
	vector_deinit(&attachment->images);
	mono_aot_destroy(attachment->aot);
	mono_table_destroy(attachment->table);
	error_destroy(attachment->failure);
	free(attachment->first_path);
	free(attachment);
}

struct error *mono_attachment_observe(struct mono_attachment *attachment,
				      const struct mapping_info *mapping)
{
	struct aot_image image = { *mapping, attachment->process->time };

	if (!attachment->first_path) {
		TRY_ALLOC(attachment->first_path = strdup(mapping->path));
		attachment->first_start = mapping->start;
	}
	if ((!text_ends_with(mapping->path, ".dll.so") &&
	     !text_ends_with(mapping->path, ".exe.so")) ||
	    attachment->images.count == MAX_AOT_IMAGES)
		return NULL;
	TRY_ALLOC(vector_reserve(&attachment->images, attachment->images.count + 1) &&
		  (image.mapping.path = strdup(mapping->path)));
	attachment->images.items[attachment->images.count++] = image;
	return NULL;
}

bool mono_attachment_is_embedded(const struct mono_attachment *attachment)
{
	return attachment->first_path && !is_mono_program(text_base_name(attachment->first_path));
}

/*
 * Finds where the runtime's file starts, and the first file, which is the program. False if the
 * process now runs something other than what the stream has shown.
 */
static bool find_bases(const struct mono_attachment *attachment, uint64_t *runtime,
		       uint64_t *program)
{
	OPEN_MAPS(maps, attachment->process);
	bool is_same = !attachment->first_path;

	for (struct procfs_mapping region; next_file(&maps, &region);) {
		if (!*program)
			*program = region.start;
		if (!*runtime && !region.offset &&
		    mono_is_runtime_file(text_base_name(region.path)))
			*runtime = region.start;
		if (!is_same && region.start <= attachment->first_start &&
		    attachment->first_start < region.end)
			is_same = text_starts_with(text_base_name(attachment->first_path),
						   text_base_name(region.path));
	}
	return is_same;
}

static void open_process(struct mono_attachment *attachment)
{
	struct runtime_process *process = attachment->process;
	uint64_t runtime = 0;
	uint64_t program = 0;
	int code = target_open_memory(process->target);

	if (code == ESRCH || !runtime_is_alive(process) ||
	    (!code && !find_bases(attachment, &runtime, &program))) {
		attachment->state = ATTACHMENT_GONE;
		return;
	}
	if (code)
		attachment->failure = error_from_errno(
			code, "cannot read its memory without root or CAP_SYS_PTRACE");
	else
		attachment->failure = mono_layout_find_globals(
			&attachment->layout, &attachment->memory, runtime ?: program);
	attachment->state = attachment->failure ? ATTACHMENT_FAILED : ATTACHMENT_OPEN;
}

/* False until the runtime has started. */
static bool has_root_domain(struct mono_attachment *attachment)
{
	uint64_t root = 0;

	if (attachment->state == ATTACHMENT_CLOSED)
		open_process(attachment);
	if (attachment->state == ATTACHMENT_OPEN &&
	    !memory_read(&attachment->memory, attachment->layout.root_domain, &root, sizeof(root)))
		attachment->state = ATTACHMENT_GONE;
	return root;
}

enum mono_phase mono_attachment_phase(struct mono_attachment *attachment)
{
	if (!has_root_domain(attachment) && attachment->state != ATTACHMENT_FAILED)
		return attachment->state == ATTACHMENT_GONE ? MONO_PHASE_GONE : MONO_PHASE_STARTING;

	OPEN_MAPS(maps, attachment->process);
	bool has_maps = false;

	for (struct procfs_mapping region; next_file(&maps, &region); has_maps = true) {
		if (strcmp(text_base_name(region.path), MONO_HOOK_FILE) == 0)
			return MONO_PHASE_HOOKED;
	}
	/* If its memory cannot be read, we cannot tell whether it has finished starting. */
	if (attachment->state == ATTACHMENT_FAILED)
		return attachment->process->is_launched ? MONO_PHASE_GONE : MONO_PHASE_UNHOOKED;
	return has_maps ? MONO_PHASE_UNHOOKED : MONO_PHASE_GONE;
}

static struct error *emit(void *process, const struct event *event)
{
	runtime_emit(process, event);
	return NULL;
}

static bool has_room(void *process)
{
	return runtime_has_room(process);
}

static struct error *learn_layout(struct mono_attachment *attachment)
{
	struct error *error = mono_layout_find_fields(&attachment->layout, &attachment->memory);
	const struct runtime_process *process = attachment->process;

	if (!error)
		return mono_table_create(&attachment->layout, &attachment->memory,
					 process->start_time, &attachment->table);
	attachment->layout_deadline = attachment->layout_deadline ?: clock_now() + LAYOUT_TIMEOUT;
	bool may_be_starting = clock_now() < process->target->birth_time + LAYOUT_TIMEOUT;

	if (clock_now() < attachment->layout_deadline &&
	    (!process->is_stopping || process->has_exited || may_be_starting)) {
		error_destroy(error);
		return NULL;
	}
	attachment->failure = error;
	attachment->state = ATTACHMENT_FAILED;
	return NULL;
}

/* An AOT image is named after its assembly, but may lie in a cache far from it. */
static struct target_error *open_assembly(struct runtime_process *process, const char *image_path,
					  struct target_file *out)
{
	OPEN_MAPS(maps, process);
	char beside[PATH_MAX];

	snprintf(beside, sizeof(beside), "%.*s", (int)(strlen(image_path) - strlen(".so")),
		 image_path);
	for (struct procfs_mapping region; next_file(&maps, &region);) {
		if (strcmp(text_base_name(region.path), text_base_name(beside)) == 0)
			return runtime_open_file(process, region.path, out);
	}
	return runtime_open_file(process, beside, out);
}

static struct target_error *open_image(struct mono_attachment *attachment,
				       const struct aot_image *image)
{
	struct target_file file;

	TRY_TARGET(runtime_open_file(attachment->process, image->mapping.path, &file));
	cleanup_close int image_fd = file.fd;

	if (image->mapping.inode && file.status.st_ino != image->mapping.inode)
		return target_error_create(ESTALE, "the image has been replaced");
	TRY_TARGET(open_assembly(attachment->process, image->mapping.path, &file));
	cleanup_close int assembly_fd = file.fd;

	return target_error_from(
		mono_aot_create(&image->mapping, image_fd, assembly_fd, &attachment->aot),
		"bad image");
}

/*
 * Mono adds AOT code to its tables only when it must look it up, so all of each image is announced.
 * That takes a few megabytes, so it is done only for launched and attached processes. For the rest,
 * and on any failure, the image's own symbols still give right names, in a mangled form.
 */
static void announce_images(struct mono_attachment *attachment)
{
	struct runtime_process *process = attachment->process;

	if (!process->may_attach && !process->is_launched)
		return;
	while (runtime_has_room(process) &&
	       (attachment->aot || attachment->images_read < attachment->images.count)) {
		struct event event = { .kind = EVENT_CODE_LOAD };

		if (!attachment->aot) {
			OWNED(target_error)
			error = open_image(attachment,
					   &attachment->images.items[attachment->images_read]);

			if (error && error->code == EAGAIN)
				return;
			attachment->images_read++;
		} else if (mono_aot_next(attachment->aot, &event.code)) {
			event.time = attachment->images.items[attachment->images_read - 1].time;
			runtime_emit(process, &event);
		} else {
			mono_aot_destroy(take(attachment->aot));
		}
	}
}

struct error *mono_attachment_poll(struct mono_attachment *attachment)
{
	struct runtime_process *process = attachment->process;
	struct mono_table_listener listener = { emit, has_room, process };

	if (!attachment->table && has_root_domain(attachment))
		TRY(learn_layout(attachment));
	if (attachment->table)
		TRY(mono_table_scan(attachment->table, &listener));
	announce_images(attachment);
	process->state_memory = mono_table_memory(attachment->table);

	OWNED(error) failure = take(attachment->failure);

	if (failure)
		runtime_advise(process,
			       target_error_create(failure->code,
						   "its compiled methods go unnamed: %s; start it "
						   "with the settings that `mixprof env` prints",
						   failure->message));
	return NULL;
}
