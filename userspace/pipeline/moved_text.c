#include "pipeline/moved_text.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "symbolizer/elf/file.h"
#include "target/memory.h"
#include "target/open.h"

#define MAX_TRIED_FILES 64
#define MAX_SEGMENTS 64
#define PROBE_COUNT 8
#define PROBE_SIZE 256

void mappings_deinit(mapping_vector *mappings)
{
	vector_for_each(mapping, mappings)
		free((char *)mapping->path);
	vector_deinit(mappings);
}

bool mappings_add(mapping_vector *mappings, const struct procfs_mapping *line)
{
	if (!vector_reserve(mappings, mappings->count + 1))
		return false;
	mappings->items[mappings->count] = (struct mapping_info){
		.start = line->start,
		.size = line->end - line->start,
		.offset = line->offset,
		.path = strdup(line->path[0] ? line->path : "//anon"),
		.device_major = major(line->device),
		.device_minor = minor(line->device),
		.inode = line->inode,
		.is_private = line->is_private,
	};
	return mappings->items[mappings->count++].path;
}

/* It need not be the file that was mapped, since its code is compared with memory. */
static struct elf_file *open_file(struct target *target, const struct procfs_mapping *line)
{
	struct root *root = target_root(target);
	struct target_file file;
	char link[48];

	/* A mere guess is not worth copying a file from a slow file system. */
	if (!root || !root_has_local_device(root, line->device))
		return NULL;
	snprintf(link, sizeof(link), "map_files/%" PRIx64 "-%" PRIx64, line->start, line->end);
	struct target_error *error = target_open_link(target, link, NULL, &file);

	if (error) {
		target_error_destroy(error);
		error = target_open(target, root_inner_path(root, line->path), NULL, &file);
	}
	struct elf_file *opened = error ? NULL : elf_file_from_fd(file.fd);

	target_error_destroy(error);
	return opened;
}

/* A few probes may differ, as where a breakpoint is set. Padding proves nothing. */
static bool memory_matches(struct target *target, const struct elf_file *file,
			   const struct procfs_mapping *code)
{
	static const uint8_t zeros[PROBE_SIZE];
	struct memory memory = { target };
	uint64_t step = (code->end - code->start) / PROBE_COUNT;
	int same = 0;
	int different = 0;

	for (uint64_t i = 0; i < PROBE_COUNT; i++) {
		uint8_t ours[PROBE_SIZE] = {};
		uint8_t theirs[PROBE_SIZE];

		elf_file_read(file, code->offset + i * step, ours, sizeof(ours));
		if (!memory_read(&memory, code->start + i * step, theirs, sizeof(theirs)) ||
		    memcmp(ours, theirs, sizeof(ours)) != 0)
			different++;
		else
			same += memcmp(ours, zeros, sizeof(ours)) != 0;
	}
	return same && different <= PROBE_COUNT / 4;
}

static bool restore_segment(struct target *target, const struct elf_file *file, uint64_t bias,
			    const struct procfs_mapping *anonymous, struct procfs_mapping *code)
{
	uint64_t page_mask = (uint64_t)getpagesize() - 1;

	vector_for_each(segment, &file->segments) {
		uint64_t start = bias + segment->address;

		code->start = max_u64(anonymous->start, start & ~page_mask);
		code->end =
			min_u64(anonymous->end, (start + segment->size + page_mask) & ~page_mask);
		code->offset = segment->offset + (code->start - start);
		if (code->start < code->end && memory_matches(target, file, code))
			return true;
	}
	return false;
}

/* `code` starts as a mapping that is left of a file. Two segments may share its first page. */
static bool restore(struct target *target, const struct procfs_mapping *anonymous,
		    struct procfs_mapping *code)
{
	OWNED(elf_file) file = open_file(target, code);
	const struct procfs_mapping left = *code;
	GElf_Phdr segment;

	for (int i = 0;
	     file && file->elf && i < MAX_SEGMENTS && gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && left.offset + getpagesize() > segment.p_offset &&
		    left.offset < segment.p_offset + segment.p_filesz &&
		    restore_segment(target, file,
				    left.start - left.offset + segment.p_offset - segment.p_vaddr,
				    anonymous, code))
			return true;
	}
	return false;
}

struct error *moved_text_find(struct target *target, int tid, mapping_vector *out)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(tid, false);
	/* Each is the line before, or has a size of 0. A run of moved code keeps its file. */
	struct procfs_mapping anonymous = {};
	struct procfs_mapping before = {};
	char path[PATH_MAX];
	int tried = 0;

	for (struct procfs_mapping line;
	     tried < MAX_TRIED_FILES && procfs_maps_next(&maps, &line);) {
		bool is_anonymous = mapping_kind_of(line.path) == MAPPING_ANONYMOUS;
		struct procfs_mapping code = is_anonymous ? before : line;
		bool is_file = !is_anonymous && line.path[0] == '/';

		if (!is_file)
			anonymous = is_anonymous && line.is_code ? line : (struct procfs_mapping){};
		bool is_tried = anonymous.end && code.end;

		tried += is_tried;
		if (is_tried && restore(target, &anonymous, &code)) {
			TRY_ALLOC(mappings_add(out, &code));
			anonymous.end = 0;
		} else {
			before.end = 0;
		}
		if (is_file) {
			snprintf(path, sizeof(path), "%s", line.path);
			before = line;
			before.path = path;
			anonymous.end = 0;
		}
	}
	return NULL;
}
