#include "formats/wasm_names.h"

#include <ctype.h>

#include "common/file.h"
#include "common/text.h"
#include "symbolizer/elf/demangle.h"

#define MAX_FILE_SIZE (1 << 30)
#define MAX_SECTIONS 256
#define MAX_LEB128 5
#define CUSTOM_SECTION 0
#define NAME_SECTION "\4name"
#define FUNCTION_NAMES 1

/* What follows the prefix in the section or subsection that has this id and prefix. */
static struct byte_source find_section(const struct byte_source *sections, uint64_t at, uint8_t id,
				       const char *prefix)
{
	uint8_t space[1 + MAX_LEB128 + sizeof(NAME_SECTION)];
	size_t length = strlen(prefix);

	for (int i = 0; i < MAX_SECTIONS && at < sections->size; i++) {
		struct cursor head = byte_source_peek(sections, at, space, sizeof(space));
		uint8_t found_id = cursor_u8(&head);
		uint64_t size = (uint32_t)cursor_uleb128(&head);
		uint64_t start = at + head.position;

		if (head.failed)
			break;
		const void *text = cursor_bytes(&head, length);

		if (found_id == id && text && size >= length && memcmp(text, prefix, length) == 0)
			return byte_source_slice(sections, start + length, size - length);
		at = start + size;
	}
	return (struct byte_source){};
}

struct byte_source wasm_function_names(const struct byte_source *module)
{
	struct byte_source names =
		find_section(module, sizeof(WASM_HEADER), CUSTOM_SECTION, NAME_SECTION);

	return find_section(&names, 0, FUNCTION_NAMES, "");
}

static struct error *add_name(struct wasm_names *names, uint64_t index, const char *name,
			      size_t length)
{
	struct hash_entry *entry = hash_map_insert(&names->offsets, index);
	cleanup_free char *copy = strndup(name, length);

	TRY_ALLOC(entry && copy);
	entry->number = names->text.size;
	demangle(&names->text, copy);
	buffer_u8(&names->text, 0);
	return names->text.failed ? error_no_memory() : NULL;
}

static struct error *read_module(struct wasm_names *names, const struct buffer *file)
{
	struct byte_source module = byte_source_over(file->data, file->size);
	struct byte_source section = wasm_function_names(&module);
	struct cursor list = cursor_over(file->data + section.start, section.size);

	if (!section.size)
		return error_create("it has no name section; give the .symbols file of its build");
	for (uint64_t left = cursor_uleb128(&list); left && !list.failed; left--) {
		uint64_t index = cursor_uleb128(&list);
		struct cursor name = cursor_slice(&list, cursor_uleb128(&list));

		if (name.size && !list.failed)
			TRY(add_name(names, index, (const char *)name.data, name.size));
	}
	return list.failed ? error_create("its name section is damaged") : NULL;
}

/* Binaryen writes a space, a bracket or a comma in a name as a backslash and two digits. */
static size_t unescape(char *name, size_t length)
{
	size_t size = 0;

	for (size_t i = 0; i < length; i++) {
		bool is_escape = name[i] == '\\' && i + 2 < length &&
				 isxdigit((unsigned char)name[i + 1]) &&
				 isxdigit((unsigned char)name[i + 2]);

		name[size++] =
			is_escape ? (char)strtol((char[]){ name[i + 1], name[i + 2], 0 }, NULL, 16)
				  : name[i];
		i += is_escape ? 2 : 0;
	}
	return size;
}

static struct error *read_lines(struct wasm_names *names, char *text)
{
	text += text_byte_order_mark_length(text);
	for (size_t number = 1; text; number++) {
		char *line = strsep(&text, "\n");
		char *colon;
		uint64_t index = strtoull(line, &colon, 10);

		if (!line[strspn(line, " \t\r")])
			continue;
		if (colon == line || *colon != ':')
			return error_create("it is no WebAssembly module, and its line %zu is not "
					    "INDEX:NAME as in a .symbols file",
					    number);
		TRY(add_name(names, index, colon + 1,
			     unescape(colon + 1, strcspn(colon + 1, "\r"))));
	}
	return names->offsets.count ? NULL : error_create("it holds no names");
}

struct error *wasm_names_load(struct wasm_names *names, const char *path)
{
	CLEANUP(buffer_deinit) struct buffer file = {};

	TRY(file_read(path, MAX_FILE_SIZE, &file));
	bool is_module = file.size >= sizeof(WASM_HEADER) &&
			 memcmp(file.data, WASM_HEADER, sizeof(WASM_HEADER)) == 0;
	struct error *error =
		is_module ? read_module(names, &file) : read_lines(names, (char *)file.data);

	return error ? error_wrap(error, "%s", path) : NULL;
}

void wasm_names_deinit(struct wasm_names *names)
{
	hash_map_deinit(&names->offsets);
	buffer_deinit(&names->text);
}

const char *wasm_names_find(const void *context, const char *frame)
{
	static const char *const prefixes[] = { "wasm-function[", "$func" };
	const struct wasm_names *names = context;

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		const char *digits = strstr(frame, prefixes[i]);

		if (!digits || !isdigit((unsigned char)digits[strlen(prefixes[i])]))
			continue;
		const struct hash_entry *entry = hash_map_find(
			&names->offsets, strtoull(digits + strlen(prefixes[i]), NULL, 10));

		return entry ? (const char *)names->text.data + entry->number : NULL;
	}
	return NULL;
}
