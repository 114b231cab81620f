#include "formats/perf/read/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "formats/perf/format.h"

struct perf_part {
	struct reader_input file;
	struct perf_input input;
	const struct perf_event_header *record; /* the next, or NULL at the end */
	uint64_t time;
	char path[PATH_MAX];
};

static void advance(const struct perf_parts *parts, struct perf_part *part)
{
	struct error *damage = perf_input_next(&part->input, &part->record);

	if (damage)
		part->record = NULL;
	log_error(part->file.logger, damage);
	part->time = part->record && part->record->type < PERF_TOOL_FIRST
			     ? perf_translator_time(parts->translator, part->record)
			     : 0;
}

/* Clears `exists` if there is no such part. */
static struct error *open_part(struct perf_parts *parts, const struct reader_input *file,
			       bool *exists)
{
	cleanup_free struct perf_part *part = calloc(1, sizeof(*part));
	struct stat status;

	TRY_ALLOC(part && vector_reserve(&parts->parts, parts->parts.count + 1));
	snprintf(part->path, sizeof(part->path), "%s.%zu", file->path, parts->parts.count);
	cleanup_close int fd = open(part->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	*exists = fd >= 0;
	if (fd < 0 && errno == ENOENT && parts->parts.count)
		return NULL;
	if (fd < 0 || fstat(fd, &status) != 0)
		return error_from_errno(errno, "cannot open %s, a part of 'perf record --threads'",
					part->path);
	part->file = (struct reader_input){ .logger = file->logger,
					    .path = part->path,
					    .fd = take_fd(&fd),
					    .size = S_ISREG(status.st_mode) ? status.st_size : 0 };
	if (part->file.size) {
		perf_input_init(&part->input, &part->file, 0, UINT64_MAX);
		advance(parts, part);
	}
	parts->parts.items[parts->parts.count++] = take(part);
	return NULL;
}

struct error *perf_parts_open(struct perf_parts *parts, const struct reader_input *file,
			      const struct perf_translator *translator)
{
	parts->translator = translator;
	for (bool exists = true; exists;)
		TRY(open_part(parts, file, &exists));
	return NULL;
}

void perf_parts_deinit(struct perf_parts *parts)
{
	vector_for_each(part, &parts->parts) {
		perf_input_deinit(&(*part)->input);
		close((*part)->file.fd);
		free(*part);
	}
	vector_deinit(&parts->parts);
}

const struct perf_event_header *perf_parts_next(struct perf_parts *parts,
						const struct perf_input **input)
{
	struct perf_part *earliest = NULL;

	if (parts->taken)
		advance(parts, parts->taken);
	vector_for_each(part, &parts->parts) {
		if ((*part)->record && (!earliest || (*part)->time < earliest->time))
			earliest = *part;
	}
	parts->taken = earliest;
	*input = earliest ? &earliest->input : NULL;
	return earliest ? earliest->record : NULL;
}
