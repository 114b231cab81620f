/*
 * What a process says of itself. The input is its environment, and also a byte for the size of a
 * thread's record, that record, and the process context that names its keys.
 */
#include "common/text.h"
#include "pipeline/requests/label_list.h"
#include "target/resource.h"
#include "tests/fuzz/support.h"

static bool read_environment(const uint8_t *data, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	struct resource resource;

	buffer_append(&environment, data, size);
	buffer_u8(&environment, 0);
	OWNED(target_error) error = resource_parse(&environment, &resource);

	for (size_t i = 0; i < RESOURCE_ATTRIBUTE_COUNT; i++) {
		const char *value = resource.values[i];

		assert(!value || (*value && strlen(value) <= RESOURCE_VALUE_LIMIT));
	}
	return resource.values[RESOURCE_VERSION];
}

static void check_text(const char *text, size_t limit)
{
	uint32_t character;

	assert(*text && strlen(text) <= limit);
	for (size_t size; *text; text += size) {
		size = text_decode_utf8(text, &character);
		assert(size);
	}
}

static bool read_record(struct cursor input)
{
	CLEANUP(key_names_deinit) struct key_names names = {};
	CLEANUP(label_list_deinit) struct label_list list = {};
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct cursor record = cursor_slice(&input, cursor_u8(&input));
	size_t count = 0;

	key_names_parse(&names, input);
	label_list_add_record(&list, record, &names);
	fuzz_require(label_list_put(&list, &bytes));

	struct label_set set = { bytes.data, bytes.size };

	for (struct label label; label_set_next(&set, &label); count++) {
		check_text(label.key, LABEL_KEY_LIMIT);
		check_text(label.text, THREAD_LABEL_SIZE);
		assert(!label_key_is_reserved(label.key) && !strpbrk(label.key, "=,"));
	}
	assert(!set.size && count <= THREAD_LABEL_COUNT + 2);
	return count > 2;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static unsigned int understood;

	understood |= read_environment(data, size) | read_record(cursor_over(data, size)) << 1;
	if (understood == 3)
		fuzz_reached();
	return 0;
}
