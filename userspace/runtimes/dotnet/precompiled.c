#include "runtimes/dotnet/precompiled.h"

#include <errno.h>
#include <inttypes.h>

#include "common/text.h"
#include "formats/ecma335/assembly.h"
#include "formats/nettrace/names.h"
#include "runtimes/dotnet/image.h"

#define MAX_ASSEMBLIES 16384

struct assembly {
	uint64_t start;
	uint64_t size;
	uint64_t offset;
	uint64_t inode;
	uint64_t time;
	char *path;
	int fd;
	bool is_unreadable;
	struct image *image;
};

struct waiting_method {
	uint64_t start;
	uint64_t size;
	uint64_t time;
	uint64_t mapped_by;
	bool is_late;
	char *name;
};

static void assembly_deinit(struct assembly *assembly)
{
	free(assembly->path);
	close_pointer(&assembly->fd);
	image_destroy(assembly->image);
}

void precompiled_deinit(struct precompiled *set)
{
	vector_for_each(assembly, &set->assemblies)
		assembly_deinit(assembly);
	vector_for_each(method, &set->waiting)
		free(method->name);
	vector_deinit(&set->assemblies);
	vector_deinit(&set->waiting);
}

/* Keeps the file if it is the one that was mapped. Consumes `error`, and returns its code. */
static int keep_if_mapped(struct assembly *assembly, struct target_file *file,
			  struct target_error *error)
{
	OWNED(target_error) failure = error;

	/* A recorded mapping with a build-id has no inode. An overlay may use the high bits. */
	if (!failure &&
	    (!assembly->inode || (uint32_t)file->status.st_ino == (uint32_t)assembly->inode))
		assembly->fd = take_fd(&file->fd);
	close_pointer(&file->fd);
	return failure ? failure->code : 0;
}

/* False if the file system has yet to answer. Otherwise `fd` is open, unless that failed. */
static bool open_assembly(struct assembly *assembly, struct target *target)
{
	struct target_file file;
	char link[48];

	if (assembly->fd < 0 &&
	    keep_if_mapped(assembly, &file, target_open(target, assembly->path, NULL, &file)) ==
		    EAGAIN)
		return false;
	snprintf(link, sizeof(link), "map_files/%" PRIx64 "-%" PRIx64, assembly->start,
		 assembly->start + assembly->size);
	return assembly->fd >= 0 ||
	       keep_if_mapped(assembly, &file, target_open_link(target, link, NULL, &file)) !=
		       EAGAIN;
}

static struct error *open_image(struct precompiled *set, struct assembly *assembly)
{
	if (assembly->fd < 0 || assembly->image)
		return NULL;
	TRY(image_create(assembly->fd, assembly->offset, &assembly->image));
	set->memory += image_memory(assembly->image);
	return NULL;
}

static struct error *measure(struct precompiled *set, struct assembly *assembly,
			     struct waiting_method *method)
{
	if (assembly->is_unreadable)
		return NULL;
	if (!open_assembly(assembly, set->process->target)) {
		set->process->lost_count++;
		return NULL;
	}
	TRY(open_image(set, assembly));
	assembly->is_unreadable = !assembly->image;
	if (assembly->image)
		method->size =
			image_method_size(assembly->image, assembly->fd,
					  method->start - assembly->start + assembly->offset);
	else
		runtime_advise(set->process,
			       target_error_create(
				       0,
				       "cannot read the ReadyToRun image %s, so its methods are "
				       "unnamed until they are recompiled; set DOTNET_ReadyToRun=0",
				       assembly->path));
	return NULL;
}

/* `assembly` is NULL for one that was loaded from memory. */
static struct error *announce(struct precompiled *set, struct assembly *assembly,
			      struct waiting_method method)
{
	if (assembly && !method.size)
		TRY(measure(set, assembly, &method));

	struct event event = {
		.kind = EVENT_CODE_LOAD,
		.time = max_u64(method.time, assembly ? assembly->time + 1 : method.mapped_by),
		.code = { .start = method.start,
			  .size = method.size,
			  .name = method.name,
			  .variant = CLR_READY_TO_RUN,
			  .is_late = method.is_late },
	};

	if (method.size)
		runtime_emit(set->process, &event);
	return NULL;
}

/* Announces the waiting methods of `assembly`, or with NULL those that are overdue. */
static struct error *release(struct precompiled *set, struct assembly *assembly)
{
	struct error *error = NULL;
	size_t kept = 0;

	vector_for_each(method, &set->waiting) {
		bool is_due = assembly ? method->start - assembly->start < assembly->size
				       : method->mapped_by < set->process->time;

		if (is_due && !error) {
			error = announce(set, assembly, *method);
			set->memory -= sizeof(*method) + strlen(method->name);
			free(method->name);
		} else {
			set->waiting.items[kept++] = *method;
		}
	}
	set->waiting.count = kept;
	return error;
}

struct error *precompiled_map(struct precompiled *set, const struct mapping_info *mapping)
{
	if ((!mapping->inode && !mapping->build_id.size) ||
	    text_starts_with(mapping->path, "/memfd:") || set->assemblies.count == MAX_ASSEMBLIES)
		return NULL;
	TRY_ALLOC(vector_reserve(&set->assemblies, set->assemblies.count + 1));
	struct assembly *assembly = &set->assemblies.items[set->assemblies.count];

	*assembly = (struct assembly){
		.start = mapping->start,
		.size = mapping->size,
		.offset = mapping->offset,
		.inode = mapping->inode,
		.time = set->process->time,
		.path = strdup(mapping->path),
		.fd = -1,
	};
	TRY_ALLOC(assembly->path);
	set->assemblies.count++;
	return release(set, assembly);
}

struct error *precompiled_add(struct precompiled *set, const struct event *load, uint64_t mapped_by)
{
	struct waiting_method method = {
		.start = load->code.start,
		.size = load->code.size,
		.time = load->time,
		.mapped_by = mapped_by,
		.is_late = load->code.is_late,
		.name = (char *)load->code.name,
	};

	for (size_t i = set->assemblies.count; i--;) {
		struct assembly *assembly = &set->assemblies.items[i];

		if (method.start - assembly->start < assembly->size)
			return announce(set, assembly, method);
	}
	set->memory += sizeof(method) + strlen(method.name);
	TRY_ALLOC(vector_reserve(&set->waiting, set->waiting.count + 1));
	TRY_ALLOC(method.name = strdup(method.name));
	set->waiting.items[set->waiting.count++] = method;
	return NULL;
}

static struct error *announce_platform_calls(struct precompiled *set, struct assembly *assembly,
					     const struct mono_assembly *metadata)
{
	CLEANUP(buffer_deinit) struct buffer entry_points = {};
	CLEANUP(buffer_deinit) struct buffer spelling = {};
	CLEANUP(buffer_deinit) struct buffer name = {};

	for (uint32_t i = 0; i < mono_assembly_method_count(metadata); i++) {
		if (!mono_assembly_is_platform_call(metadata, i))
			continue;
		TRY(open_image(set, assembly));
		if (!assembly->image ||
		    (!entry_points.size &&
		     !image_read_entry_points(assembly->image, assembly->fd, &entry_points)))
			return NULL;

		uint64_t offset = image_method_offset(assembly->image, &entry_points, i);
		struct waiting_method method = {
			.start = assembly->start + offset - assembly->offset,
			.is_late = true,
		};

		if (!offset || offset - assembly->offset >= assembly->size ||
		    !mono_assembly_name_method(metadata, i, &spelling))
			continue;
		TRY_ALLOC(method.name = (char *)clr_name_from_mono((char *)spelling.data, &name));
		TRY(announce(set, assembly, method));
	}
	return NULL;
}

struct error *precompiled_add_platform_calls(struct precompiled *set)
{
	while (set->searched_count < set->assemblies.count && runtime_has_room(set->process)) {
		struct assembly *assembly = &set->assemblies.items[set->searched_count++];
		OWNED(mono_assembly) metadata = NULL;

		if (!text_ends_with(assembly->path, ".dll"))
			continue;
		open_assembly(assembly, set->process->target);
		/* Without the metadata they stay unnamed, and the summary counts them. */
		error_destroy(mono_assembly_create(assembly->fd, &metadata));
		if (metadata)
			TRY(announce_platform_calls(set, assembly, metadata));
		close_pointer(&assembly->fd);
	}
	return NULL;
}

struct error *precompiled_rest(struct precompiled *set)
{
	vector_for_each(assembly, &set->assemblies)
		close_pointer(&assembly->fd);
	return release(set, NULL);
}
