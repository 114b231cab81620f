#include "runtimes/mono/attach/attach.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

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

	struct remote remote;
	struct mono_layout layout;
	uint64_t layout_deadline;
	struct mono_table *table;

	VECTOR(struct aot_image) images;
	size_t images_read;
	struct mono_aot *aot; /* the last of those, while it is being announced */
};

/* One line of /proc/PID/maps. */
struct region {
	uint64_t start;
	uint64_t end;
	uint64_t offset;
	const char *path;
};

struct maps {
	FILE *file;
	char *line;
	size_t capacity;
};

static void maps_close(struct maps *maps)
{
	fclose_pointer(&maps->file);
	free(maps->line);
}

static struct maps maps_open(int pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	return (struct maps){ .file = fopen(path, "re") };
}

/* Gives only the regions that map a file. */
static bool maps_next(struct maps *maps, struct region *region)
{
	static const char deleted[] = " (deleted)";

	while (maps->file && getline(&maps->line, &maps->capacity, maps->file) > 0) {
		char *path = strchr(maps->line, '/');

		if (!path || sscanf(maps->line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64,
				    &region->start, &region->end, &region->offset) != 3)
			continue;
		path[strcspn(path, "\n")] = '\0';
		if (text_ends_with(path, deleted))
			path[strlen(path) - strlen(deleted)] = '\0';
		region->path = path;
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
	(*out)->remote.fd = -1;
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
	close_pointer(&attachment->remote.fd);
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
	CLEANUP(maps_close) struct maps maps = maps_open(attachment->process->pid);
	bool is_same = !attachment->first_path;

	for (struct region region; maps_next(&maps, &region);) {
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
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/mem", process->pid);
	attachment->remote.fd = open(path, O_RDONLY | O_CLOEXEC);

	int code = attachment->remote.fd < 0 ? errno : 0;

	if (!runtime_is_alive(process) || (!code && !find_bases(attachment, &runtime, &program))) {
		attachment->state = ATTACHMENT_GONE;
		return;
	}
	if (code)
		attachment->failure = error_from_errno(
			code, "cannot read its memory without root or CAP_SYS_PTRACE");
	else
		attachment->failure = mono_layout_find_globals(
			&attachment->layout, &attachment->remote, runtime ?: program);
	attachment->state = attachment->failure ? ATTACHMENT_FAILED : ATTACHMENT_OPEN;
}

/* False until the runtime has started. */
static bool has_root_domain(struct mono_attachment *attachment)
{
	uint64_t root = 0;

	if (attachment->state == ATTACHMENT_CLOSED)
		open_process(attachment);
	if (attachment->state == ATTACHMENT_OPEN &&
	    !remote_read(&attachment->remote, attachment->layout.root_domain, &root, sizeof(root)))
		attachment->state = ATTACHMENT_GONE;
	return root;
}

enum mono_phase mono_attachment_phase(struct mono_attachment *attachment)
{
	if (!has_root_domain(attachment) && attachment->state != ATTACHMENT_FAILED)
		return attachment->state == ATTACHMENT_GONE ? MONO_PHASE_GONE : MONO_PHASE_STARTING;

	CLEANUP(maps_close) struct maps maps = maps_open(attachment->process->pid);
	bool has_maps = false;

	for (struct region region; maps_next(&maps, &region); has_maps = true) {
		if (strcmp(text_base_name(region.path), MONO_HOOK_FILE) == 0)
			return MONO_PHASE_HOOKED;
	}
	/* With its memory closed to us, there is no telling how far it has come. */
	if (attachment->state == ATTACHMENT_FAILED)
		return attachment->process->is_launched ? MONO_PHASE_GONE : MONO_PHASE_UNHOOKED;
	return has_maps ? MONO_PHASE_UNHOOKED : MONO_PHASE_GONE;
}

static struct error *emit(void *process, const struct event *event)
{
	return runtime_emit(process, event);
}

static bool has_room(void *process)
{
	return runtime_has_room(process);
}

static struct error *learn_layout(struct mono_attachment *attachment)
{
	struct error *error = mono_layout_find_fields(&attachment->layout, &attachment->remote);
	const struct runtime_process *process = attachment->process;

	if (!error)
		return mono_table_create(&attachment->layout, &attachment->remote,
					 process->start_time, &attachment->table);
	attachment->layout_deadline = attachment->layout_deadline ?: clock_now() + LAYOUT_TIMEOUT;
	if (clock_now() < attachment->layout_deadline &&
	    (!process->is_stopping || process->has_exited)) {
		error_destroy(error);
		return NULL;
	}
	attachment->failure = error;
	attachment->state = ATTACHMENT_FAILED;
	return NULL;
}

/* An AOT image is named after its assembly, but may lie in a cache far from it. */
static struct error *open_assembly(struct runtime_process *process, const char *image_path, int *fd)
{
	CLEANUP(maps_close) struct maps maps = maps_open(process->pid);
	cleanup_free char *beside = strndup(image_path, strlen(image_path) - strlen(".so"));

	TRY_ALLOC(beside);
	for (struct region region; maps_next(&maps, &region);) {
		if (strcmp(text_base_name(region.path), text_base_name(beside)) == 0)
			return runtime_open_file(process, region.path, fd);
	}
	return runtime_open_file(process, beside, fd);
}

static struct error *open_image(struct mono_attachment *attachment, const struct aot_image *image)
{
	cleanup_close int image_fd = -1;
	cleanup_close int assembly_fd = -1;

	TRY(runtime_open_file(attachment->process, image->mapping.path, &image_fd));
	TRY(open_assembly(attachment->process, image->mapping.path, &assembly_fd));
	return mono_aot_create(&image->mapping, image_fd, assembly_fd, &attachment->aot);
}

/*
 * Mono adds AOT code to its tables only when it must look it up, so all of each image is announced.
 * That takes a few megabytes, which only a process that was picked out is worth. Otherwise, and on
 * any failure, the image's own symbols still give right names, in a mangled form.
 */
static struct error *announce_images(struct mono_attachment *attachment)
{
	struct runtime_process *process = attachment->process;

	if (!process->may_attach && !process->is_launched)
		return NULL;
	while (runtime_has_room(process) &&
	       (attachment->aot || attachment->images_read < attachment->images.count)) {
		struct event event = { .kind = EVENT_CODE_LOAD };

		if (!attachment->aot) {
			error_destroy(open_image(
				attachment, &attachment->images.items[attachment->images_read++]));
		} else if (mono_aot_next(attachment->aot, &event.code)) {
			event.time = attachment->images.items[attachment->images_read - 1].time;
			TRY(runtime_emit(process, &event));
		} else {
			mono_aot_destroy(take(attachment->aot));
		}
	}
	return NULL;
}

struct error *mono_attachment_poll(struct mono_attachment *attachment)
{
	struct runtime_process *process = attachment->process;
	struct mono_table_listener listener = { emit, has_room, process };

	if (!attachment->table && has_root_domain(attachment))
		TRY(learn_layout(attachment));
	if (attachment->table)
		TRY(mono_table_scan(attachment->table, &listener));
	TRY(announce_images(attachment));

	OWNED(error) failure = take(attachment->failure);

	return failure ? runtime_notice(process,
					"its compiled methods go unnamed: %s; start it with the "
					"settings that `mixprof env` prints",
					failure->message)
		       : NULL;
}
