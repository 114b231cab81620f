#include "formats/perf/read/entries.h"

#include <inttypes.h>

#include "formats/perf/read/input.h"

struct error *perf_entries_of_record(const struct reader_input *file,
				     const struct perf_event_header *record, entry_visitor *visit,
				     void *context, bool *is_damaged)
{
	struct cursor entries = {};
	struct cursor fields;
	enum entry_kind kind;
	uint32_t version = extension_open(record, &entries);

	*is_damaged = false;
	if (!version)
		return NULL;
	if (version > EXTENSION_VERSION)
		return error_create("%s has version %u of the recording format, and this mixprof "
				    "reads up to %d; use a newer one",
				    file->path, version, EXTENSION_VERSION);
	while (extension_next(&entries, &kind, &fields)) {
		TRY(visit(context, kind, &fields));
		*is_damaged |= fields.failed;
	}
	*is_damaged |= entries.failed;
	return NULL;
}

struct error *perf_entries_of_file(const struct reader_input *file,
				   const struct perf_header *header, const struct logger *logger,
				   entry_visitor *visit, void *context)
{
	CLEANUP(perf_input_deinit) struct perf_input input;

	perf_input_init(&input, file, header->data_start, header->data_end);
	for (;;) {
		const struct perf_event_header *record;
		struct error *damage = perf_input_next(&input, &record);
		bool is_damaged;

		if (damage || !record) {
			log_error(logger, damage);
			return NULL;
		}
		TRY(perf_entries_of_record(file, record, visit, context, &is_damaged));
		if (is_damaged)
			log_warning(logger, "%s is damaged at offset %" PRIu64, file->path,
				    input.offset);
	}
}
