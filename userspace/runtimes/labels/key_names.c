#include "runtimes/labels/key_names.h"

#include "common/text.h"
#include "formats/protobuf.h"
#include "stream/label.h"

#define SIGNATURE "OTEL_CTX"
#define VERSION 2
#define KEY_MAP "threadlocal.attribute_key_map"
#define MAX_PAYLOAD_SIZE (1 << 20)

/* Of ProcessContext, KeyValue, AnyValue and ArrayValue. */
enum {
	CONTEXT_ATTRIBUTE = 2,
	PAIR_KEY = 1,
	PAIR_VALUE = 2,
	ANY_STRING = 1,
	ANY_ARRAY = 5,
	ARRAY_ITEM = 1,
};

struct header {
	char signature[8];
	uint32_t version;
	uint32_t payload_size;
	uint64_t published_time; /* 0 during a change */
	uint64_t payload;
};

void key_names_deinit(struct key_names *names)
{
	buffer_deinit(&names->text);
}

void key_names_copy(struct key_names *names, const struct key_names *from)
{
	buffer_append(&names->text, from->text.data, from->text.size);
	memcpy(names->starts, from->starts, sizeof(names->starts));
	names->count = names->text.failed ? 0 : from->count;
}

static struct cursor first_field(struct cursor message, unsigned int number)
{
	struct cursor contents;

	return wire_next_bytes(&message, number, &contents) ? contents : (struct cursor){};
}

static void take_names(struct key_names *names, struct cursor array)
{
	names->text.size = names->count = 0;
	for (struct cursor item;
	     names->count < MAX_KEY_NAMES && wire_next_bytes(&array, ARRAY_ITEM, &item);) {
		struct cursor name = first_field(item, ANY_STRING);

		names->starts[names->count++] = names->text.size;
		text_append_valid(&names->text, name.data, name.size, LABEL_KEY_LIMIT);
		buffer_u8(&names->text, 0);
	}
	if (names->text.failed)
		names->count = 0;
}

void key_names_parse(struct key_names *names, struct cursor message)
{
	for (struct cursor pair; wire_next_bytes(&message, CONTEXT_ATTRIBUTE, &pair);) {
		struct cursor key = first_field(pair, PAIR_KEY);

		if (key.size == strlen(KEY_MAP) && memcmp(key.data, KEY_MAP, key.size) == 0) {
			take_names(names, first_field(first_field(pair, PAIR_VALUE), ANY_ARRAY));
			return;
		}
	}
}

static bool read_header(struct memory *memory, uint64_t address, struct header *header)
{
	return memory_read(memory, address, header, sizeof(*header)) &&
	       memcmp(header->signature, SIGNATURE, sizeof(header->signature)) == 0 &&
	       header->version == VERSION;
}

/* The name depends on whether the kernel let the process make a memfd, and name a mapping. */
static uint64_t find_header(struct memory *memory, struct header *header)
{
	CLEANUP(procfs_maps_close)
	struct procfs_maps maps = procfs_maps_open(memory->target->pid, false);

	for (struct procfs_mapping line;
	     maps.file && !memory_is_over_limit(memory) && procfs_maps_next(&maps, &line);) {
		if ((text_starts_with(line.path, "/memfd:" SIGNATURE) ||
		     text_starts_with(line.path, "[anon_shmem:" SIGNATURE "]") ||
		     text_starts_with(line.path, "[anon:" SIGNATURE "]")) &&
		    read_header(memory, line.start, header))
			return line.start;
	}
	return 0;
}

void key_names_refresh(struct key_names *names, struct memory *memory)
{
	struct header header;
	struct header again;

	if (!names->header || !read_header(memory, names->header, &header))
		names->header = find_header(memory, &header);
	if (!names->header || !header.published_time ||
	    header.published_time == names->published_time ||
	    header.payload_size > MAX_PAYLOAD_SIZE)
		return;
	cleanup_free void *payload = malloc(header.payload_size);

	if (!payload || !memory_read(memory, header.payload, payload, header.payload_size) ||
	    !read_header(memory, names->header, &again) ||
	    memcmp(&again, &header, sizeof(header)) != 0)
		return;
	names->published_time = header.published_time;
	key_names_parse(names, cursor_over(payload, header.payload_size));
}
