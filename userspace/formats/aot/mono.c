/* Writes the profile for `mono --aot=profile=FILE`, from the details of the hook's events. */
#include "common/buffer.h"
#include "common/cursor.h"
#include "formats/aot/chooser.h"
#include "formats/ecma335/types.h"
#include "formats/jit/mono_method_detail.h"

#define MAGIC "AOTPROFILE"
#define VERSION 0x10000
#define NO_INSTANCE UINT32_MAX

enum record_type {
	RECORD_END,
	RECORD_IMAGE,
	RECORD_TYPE,
	RECORD_INSTANCE,
	RECORD_METHOD,
};

struct records {
	struct intern_table table; /* by id, each record less its id */
	bool is_out_of_memory;

	/* Of the detail being read. */
	struct cursor detail;
	uint32_t image_ids[MONO_DETAIL_MAX_IMAGES];
	size_t image_count;
};

static void records_deinit(struct records *records)
{
	intern_table_deinit(&records->table);
}

static void add_string(struct buffer *record, const char *text)
{
	buffer_u32(record, strlen(text));
	buffer_append(record, text, strlen(text));
}

static uint32_t store(struct records *records, const struct buffer *record)
{
	if (records->detail.failed)
		return 0;

	uint32_t id = record->failed ? INTERN_FAILED
				     : intern(&records->table, record->data, record->size);

	records->is_out_of_memory |= id == INTERN_FAILED;
	return id;
}

static uint32_t read_image(struct records *records)
{
	CLEANUP(buffer_deinit) struct buffer record = {};
	uint64_t number = cursor_uleb128(&records->detail);

	if (number < records->image_count)
		return records->image_ids[number];
	if (number > records->image_count || number == MONO_DETAIL_MAX_IMAGES) {
		records->detail.failed = true;
		return 0;
	}
	buffer_u8(&record, RECORD_IMAGE);
	add_string(&record, cursor_string(&records->detail));
	add_string(&record, cursor_string(&records->detail));
	records->image_ids[number] = store(records, &record);
	records->image_count++;
	return records->image_ids[number];
}

static uint32_t read_class(struct records *records, int depth);

static uint32_t read_arguments(struct records *records, int depth)
{
	CLEANUP(buffer_deinit) struct buffer record = {};
	uint64_t count = cursor_uleb128(&records->detail);

	if (!count)
		return NO_INSTANCE;
	records->detail.failed |= depth >= MONO_DETAIL_MAX_DEPTH;
	buffer_u8(&record, RECORD_INSTANCE);
	buffer_u32(&record, count);
	for (; count && !records->detail.failed; count--)
		buffer_u32(&record, read_class(records, depth + 1));
	return store(records, &record);
}

static uint32_t read_class(struct records *records, int depth)
{
	CLEANUP(buffer_deinit) struct buffer record = {};
	uint32_t image = read_image(records);
	const char *space = cursor_string(&records->detail);
	const char *name = cursor_string(&records->detail);

	buffer_u8(&record, RECORD_TYPE);
	buffer_u8(&record, ELEMENT_CLASS);
	buffer_u32(&record, image);
	buffer_u32(&record, read_arguments(records, depth));
	/* The dot is there even without a namespace. */
	buffer_u32(&record, strlen(space) + 1 + strlen(name));
	buffer_printf(&record, "%s.%s", space, name);
	return store(records, &record);
}

static bool read_method(struct records *records, const struct interned *detail)
{
	CLEANUP(buffer_deinit) struct buffer record = {};
	struct cursor *cursor = &records->detail;

	*cursor = cursor_over(detail->data, detail->size);
	records->image_count = 0;
	if (cursor_u8(cursor) != MONO_DETAIL_TAG || cursor_u8(cursor) != MONO_DETAIL_VERSION)
		return false;
	buffer_u8(&record, RECORD_METHOD);
	buffer_u32(&record, read_class(records, 0));
	buffer_u32(&record, read_arguments(records, 0));
	buffer_u32(&record, cursor_uleb128(cursor));
	add_string(&record, cursor_string(cursor));
	add_string(&record, cursor_string(cursor));
	store(records, &record);
	return !cursor->failed;
}

static void write_record(const struct interned *record, uint32_t id, FILE *out)
{
	fwrite(record->data, 1, 1, out);
	fwrite(&id, sizeof(id), 1, out);
	fwrite((const uint8_t *)record->data + 1, 1, record->size - 1, out);
}

static struct error *write_profile(const described_vector *methods, const described_vector *images,
				   const struct export_options *options, FILE *out, size_t total)
{
	CLEANUP(records_deinit) struct records records = {};
	size_t count = 0;

	(void)images;
	vector_for_each(method, methods)
		count += read_method(&records, &method->detail);
	if (count < methods->count)
		log_warning(options->logger,
			    "leaving out %zu methods whose descriptions are damaged",
			    methods->count - count);
	log_warning(options->logger,
		    "the AOT profile lists %zu of the %zu methods that Mono loaded", count, total);
	TRY_ALLOC(!records.is_out_of_memory);
	fputs(MAGIC, out);
	fwrite(&(uint32_t){ VERSION }, sizeof(uint32_t), 1, out);
	for (uint32_t id = 0; id < records.table.values.count; id++)
		write_record(&records.table.values.items[id], id, out);
	write_record(&(struct interned){ &(uint8_t){ RECORD_END }, 1, 0 }, 0, out);
	return NULL;
}

static struct error *create_sink(const struct export_options *options, FILE *out,
				 struct sink **sink)
{
	static const struct aot_format format = {
		"Mono", MONO_DETAIL_TAG,
		.remedy = "no methods from the Mono hook, which an AOT profile needs; make it with "
			  "`mixprof record -- mono PROGRAM`",
		.write = write_profile
	};

	return aot_chooser_create(&format, options, out, sink);
}

const struct exporter aot_profile_exporter = {
	.name = "aotprofile",
	.extensions = (const char *const[]){ ".aotprofile", ".aotprof", NULL },
	.is_binary = true,
	.detail = DETAIL_RAW_FRAMES,
	.create_sink = create_sink,
	.takes_several_streams = true,
	.complete = aot_chooser_complete,
};
