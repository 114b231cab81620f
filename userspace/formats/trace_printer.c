#include "formats/trace_printer.h"

#include <traceevent/event-parse.h>

#include "common/dynamic_library.h"
#include "common/text.h"
#include "stream/trace_format.h"

/* The library trusts a format's offsets, and those that fields hold, which have 16 bits each. */
#define PADDED_SIZE (4 << 16)

struct trace_printer {
	typeof(tep_alloc) *alloc;
	typeof(tep_free) *free;
	typeof(tep_set_loglevel) *set_loglevel;
	typeof(tep_set_long_size) *set_long_size;
	typeof(tep_parse_format) *parse_format;
	typeof(tep_print_event) *print_event;
	typeof(trace_seq_init) *init;
	typeof(trace_seq_reset) *reset;
	typeof(trace_seq_terminate) *terminate;
	typeof(trace_seq_destroy) *destroy;

	struct tep_handle *parser;
	struct trace_seq text;
	struct trace_format formats[MAX_COUNTERS];
	bool is_printable[MAX_COUNTERS];
	uint16_t ids[MAX_COUNTERS];
	struct buffer value;
	uint8_t raw[PADDED_SIZE];
};

static struct error *load_library(struct trace_printer *printer)
{
#define TEP(name) DYNAMIC_SYMBOL(printer, "tep_", name)
#define SEQ(name) DYNAMIC_SYMBOL(printer, "trace_seq_", name)
	const struct dynamic_symbol symbols[] = { TEP(alloc),
						  TEP(free),
						  TEP(set_loglevel),
						  TEP(set_long_size),
						  TEP(parse_format),
						  TEP(print_event),
						  SEQ(init),
						  SEQ(reset),
						  SEQ(terminate),
						  SEQ(destroy),
						  {} };

	TRY(dynamic_library_load("libtraceevent.so.1", "libtraceevent1", symbols));
	printer->set_loglevel(TEP_LOG_NONE);
	TRY_ALLOC(printer->parser = printer->alloc());
	printer->set_long_size(printer->parser, sizeof(uint64_t));
	printer->init(&printer->text);
	return NULL;
}

struct error *trace_printer_create(const struct stream_info *info, struct trace_printer **out)
{
	OWNED(trace_printer) printer = NULL;

	for (uint32_t i = 0; i < info->counter_count; i++) {
		const struct counter_info *counter = &info->counters[i];
		struct tep_event *event = NULL;

		if (!counter->trace_format)
			continue;
		if (!printer) {
			TRY_ALLOC(printer = calloc(1, sizeof(*printer)));
			TRY(load_library(printer));
		}
		TRY(trace_format_init(&printer->formats[i], counter->trace_format));
		printer->ids[i] = counter->attr.config;
		printer->is_printable[i] =
			!printer->parse_format(printer->parser, &event, counter->trace_format,
					       strlen(counter->trace_format),
					       counter->trace_system) &&
			!(event->flags & TEP_EVENT_FL_FAILED);
	}
	*out = take(printer);
	return NULL;
}

void trace_printer_destroy(struct trace_printer *printer)
{
	if (!printer)
		return;
	if (printer->parser) {
		printer->destroy(&printer->text);
		printer->free(printer->parser);
	}
	for (size_t i = 0; i < MAX_COUNTERS; i++)
		trace_format_deinit(&printer->formats[i]);
	buffer_deinit(&printer->value);
	free(printer);
}

/* For a format that calls functions of the kernel, which the library cannot. */
static void append_fields(struct trace_printer *printer, const struct sample *sample,
			  struct buffer *out)
{
	const char *gap = "";

	vector_for_each(field, &printer->formats[sample->counter].fields) {
		if (text_starts_with(field->name, "common_"))
			continue;
		buffer_printf(out, "%s", gap);
		text_append_printable(out, field->name);
		buffer_printf(out, "=");
		text_append_printable(out, trace_field_text(field, sample->raw, sample->raw_size,
							    &printer->value));
		gap = " ";
	}
}

void trace_printer_append(struct trace_printer *printer, const struct sample *sample,
			  struct buffer *out)
{
	struct tep_record record = { .size = sample->raw_size, .data = printer->raw };

	if (!printer->is_printable[sample->counter] ||
	    sample->raw_size < printer->formats[sample->counter].fixed_size)
		return append_fields(printer, sample, out);
	memcpy(printer->raw, sample->raw, sample->raw_size);
	memcpy(printer->raw, &printer->ids[sample->counter], sizeof(*printer->ids));
	printer->reset(&printer->text);
	printer->print_event(printer->parser, &printer->text, &record, "%s", TEP_PRINT_INFO);
	printer->terminate(&printer->text);
	memset(printer->raw, 0, sample->raw_size);
	if (printer->text.state == TRACE_SEQ__GOOD)
		text_append_printable(out, printer->text.buffer);
}
