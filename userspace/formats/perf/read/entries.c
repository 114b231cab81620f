#include "formats/perf/read/entries.h"

#include <inttypes.h>

#include "formats/perf/format.h"
#include "formats/perf/read/input.h"

#define ENTRY_HEADER_SIZE 4

struct error *perf_entries_of_record(const struct reader_input *file,
				     const struct perf_event_header *record, entry_visitor *visit,
				     void *context, bool *is_damaged)
{
	struct cursor entries = cursor_over(record + 1, record->size - sizeof(*record));

	*is_damaged = false;
	if (record->type != PERF_TOOL_EVENT_UPDATE || cursor_u64(&entries) != EXTENSION_SUBTYPE)
		return NULL;
	cursor_u64(&entries); /* the event that it pretends to update */
	uint32_t version = cursor_u64(&entries);

	if (version > EXTENSION_VERSION)
		return error_create("%s has version %u of the recording format, and this mixprof "
				    "reads up to %d; use a newer one",
				    file->path, version, EXTENSION_VERSION);
	while (cursor_remaining(&entries)) {
		enum entry_kind kind = cursor_u16(&entries);
		struct cursor fields =
			cursor_slice(&entries, (uint64_t)cursor_u16(&entries) - ENTRY_HEADER_SIZE);

		if (!fields.failed)
			TRY(visit(context, kind, &fields));
		*is_damaged |= fields.failed;
	}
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
