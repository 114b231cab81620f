#include "symbolizer/elf/build_id.h"

#include <elf.h>

#include "common/cursor.h"
#include "common/file.h"

#define MAX_NOTES_SIZE (64 * 1024)

bool build_id_matches(const struct build_id *a, const struct build_id *b)
{
	for (size_t i = 0; i < BUILD_ID_MAX; i++) {
		if ((i < a->size ? a->bytes[i] : 0) != (i < b->size ? b->bytes[i] : 0))
			return false;
	}
	return a->size && b->size;
}

void build_id_format(const struct build_id *id, char text[BUILD_ID_TEXT_SIZE])
{
	text[0] = '\0';
	for (size_t i = 0; i < id->size && i < BUILD_ID_MAX; i++)
		sprintf(text + 2 * i, "%02x", id->bytes[i]);
}

static struct build_id build_id_from_notes(const void *notes, size_t size)
{
	struct cursor cursor = cursor_over(notes, size);
	struct build_id id = {};

	while (!id.size && cursor_remaining(&cursor)) {
		uint32_t name_size = cursor_u32(&cursor);
		uint32_t data_size = cursor_u32(&cursor);
		uint32_t type = cursor_u32(&cursor);
		const void *name = cursor_bytes(&cursor, align_up(name_size, 4));
		const void *data = cursor_bytes(&cursor, align_up(data_size, 4));

		if (data && type == NT_GNU_BUILD_ID && name_size == sizeof(ELF_NOTE_GNU) &&
		    memcmp(name, ELF_NOTE_GNU, name_size) == 0) {
			id.size = min_u64(data_size, BUILD_ID_MAX);
			memcpy(id.bytes, data, id.size);
		}
	}
	return id;
}

struct build_id build_id_from_notes_file(const char *path)
{
	CLEANUP(buffer_deinit) struct buffer notes = {};
	OWNED(error) error = file_read(path, MAX_NOTES_SIZE, &notes);

	return build_id_from_notes(notes.data, error ? 0 : notes.size);
}
