/* The agent's configuration file. */
#include "agent/config.h"
#include "common/text.h"
#include "events/counters.h"
#include "tests/fuzz/support.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void describe_names(const name_vector *names, struct buffer *out)
{
	vector_for_each(name, names) {
		assert(**name && !strpbrk(*name, ", \t\r\n"));
		buffer_printf(out, "%s,", *name);
	}
	buffer_printf(out, "\n");
}

static void describe_section(const struct config_section *section, struct buffer *out)
{
	assert(!section->rate == !section->rate_line && section->events.count <= MAX_COUNTERS);
	describe_names(&section->services, out);
	buffer_printf(out, "%u at %u\n", section->rate, section->rate_line);
	vector_for_each(event, &section->events)
		buffer_printf(out, "%s at %u\n", event->text, event->line);
}

/* Gives the settings, or else the error. */
static void describe_file(struct buffer *text, struct buffer *out)
{
	CLEANUP(config_deinit) struct config config = {};

	buffer_u8(text, 0);
	OWNED(error) error = config_parse(&config, "file", (char *)text->data, text->size - 1);

	if (error) {
		assert(text_starts_with(error->message, "file:") &&
		       strtoul(error->message + strlen("file:"), NULL, 10) > 0);
		buffer_printf(out, "%s", error->message);
		return;
	}
	describe_names(&config.included, out);
	describe_names(&config.excluded, out);
	describe_section(&config.defaults, out);
	vector_for_each(section, &config.sections) {
		assert(section->services.count);
		describe_section(section, out);
	}
	if (config_find(&config, "shop") && config.sections.count)
		fuzz_reached();
}

/* The file must mean the same as Windows would save it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer given = {};
	CLEANUP(buffer_deinit) struct buffer saved = {};
	CLEANUP(buffer_deinit) struct buffer expected = {};
	CLEANUP(buffer_deinit) struct buffer result = {};
	size_t mark_size = strlen(BYTE_ORDER_MARK);

	buffer_append(&given, data, size);
	if (size < mark_size || memcmp(data, BYTE_ORDER_MARK, mark_size) != 0)
		buffer_append(&saved, BYTE_ORDER_MARK, mark_size);
	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n' && (!i || data[i - 1] != '\r'))
			buffer_u8(&saved, '\r');
		buffer_u8(&saved, data[i]);
	}
	describe_file(&given, &expected);
	describe_file(&saved, &result);
	assert(strcmp((char *)expected.data, (char *)result.data) == 0);
	return 0;
}
