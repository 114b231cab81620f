#include "runtimes/perl/names.h"

#include "common/cleanup.h"
#include "common/text.h"

#define MAX_TEXT 4096
#define FILE_GLOB_PREFIX "_<"

/* Repeats the walker's hash while it reads. */
struct reading {
	const struct perl_layout *layout;
	struct memory *memory;
	uint64_t hash;
};

struct sub {
	uint32_t flags;
	uint64_t body;
	uint64_t start;
	uint64_t name;
	uint64_t package_name;
};

static uint64_t hash_word(struct reading *reading, uint64_t word)
{
	reading->hash = (reading->hash ^ word) * PERL_HASH_FACTOR;
	return word;
}

/* Appends it as UTF-8. */
static bool append_key(struct memory *memory, uint64_t key, struct buffer *out)
{
	uint32_t length = memory_u32(memory, key + PERL_KEY_LENGTH);
	uint8_t text[MAX_TEXT];

	if (!length || length > sizeof(text) - 2 ||
	    !memory_read(memory, key + PERL_KEY_TEXT, text, length + 2) || text[length])
		return false;
	for (uint32_t i = 0; i < length; i++) {
		if (text[length + 1] & PERL_KEY_IS_UTF8)
			buffer_u8(out, text[i]);
		else
			text_append_utf8(out, text[i]);
	}
	buffer_printf(out, "%s", "");
	return !out->failed;
}

static uint64_t find_package_name(const struct reading *reading, uint64_t package)
{
	struct memory *memory = reading->memory;

	if (!package || !(memory_u32(memory, package + PERL_VALUE_FLAGS) & PERL_HASH_HAS_EXTRA))
		return 0;
	uint64_t body = memory_u64(memory, package + PERL_VALUE_BODY);
	uint64_t extra = body + PERL_HASH_SIZE;

	if (!reading->layout->has_extra_in_body)
		extra = memory_u64(memory, package + PERL_VALUE_ARRAY) +
			8 * (memory_u64(memory, body + PERL_HASH_LAST_BUCKET) + 1);

	uint64_t name = memory_u64(memory, extra + PERL_PACKAGE_NAME);

	return memory_u32(memory, extra + PERL_PACKAGE_NAME_COUNT) ? memory_u64(memory, name)
								   : name;
}

static struct sub find_sub(struct reading *reading, uint64_t code)
{
	struct memory *memory = reading->memory;
	struct sub sub = { .body = memory_u64(memory, code + PERL_VALUE_BODY) };
	uint64_t package = memory_u64(memory, sub.body + PERL_CODE_PACKAGE);

	sub.flags = memory_u32(memory, sub.body + PERL_CODE_FLAGS);
	sub.start = hash_word(reading, memory_u64(memory, sub.body + PERL_CODE_START));
	sub.name = memory_u64(memory, sub.body + PERL_CODE_GLOB);
	if (!sub.name)
		return sub;
	if (!(sub.flags & PERL_CODE_HAS_NAME)) {
		uint64_t glob = memory_u64(memory, sub.name + PERL_VALUE_BODY);

		sub.name = memory_u64(memory, glob + PERL_GLOB_NAME);
		package = memory_u64(memory, glob + PERL_GLOB_PACKAGE);
	}
	hash_word(reading, memory_u64(memory, sub.name));
	sub.package_name = find_package_name(reading, package);
	if (sub.package_name)
		hash_word(reading, memory_u64(memory, sub.package_name));
	return sub;
}

static uint32_t operation_type(struct memory *memory, uint64_t operation)
{
	return memory_u16(memory, operation + PERL_OPERATION_TYPE) & PERL_OPERATION_TYPE_MASK;
}

/* As the debugger does, so that it is not summed with all the other anonymous subs. */
static void append_place(struct memory *memory, const struct sub *sub, uint64_t statement,
			 struct buffer *name)
{
	CLEANUP(buffer_deinit) struct buffer file = {};
	uint32_t type = operation_type(memory, statement);

	if (type && operation_type(memory, sub->start) == type &&
	    memory_string(memory, memory_u64(memory, sub->body + PERL_CODE_FILE), MAX_TEXT, &file))
		buffer_printf(name, "[%s:%u]", text_base_name((const char *)file.data),
			      memory_u32(memory, sub->start + PERL_STATEMENT_LINE));
}

static bool name_sub(struct memory *memory, const struct sub *sub, uint64_t statement,
		     struct buffer *name)
{
	if (sub->package_name && !(sub->flags & PERL_CODE_IS_LEXICAL)) {
		if (!append_key(memory, sub->package_name, name))
			return false;
		buffer_printf(name, "::");
	}
	if (!sub->name)
		buffer_printf(name, "__ANON__");
	else if (!append_key(memory, sub->name, name))
		return false;
	if (!name->failed && text_ends_with((const char *)name->data, "__ANON__"))
		append_place(memory, sub, statement, name);
	return true;
}

/* NULL if it cannot be read. */
static const char *read_file_name(const struct reading *reading, uint64_t file, struct buffer *out)
{
	struct memory *memory = reading->memory;

	if (!file)
		return "";
	if (reading->layout->is_threaded)
		return memory_string(memory, file, MAX_TEXT, out) ? (const char *)out->data : NULL;

	uint64_t glob = memory_u64(memory, file + PERL_VALUE_BODY);

	if (!append_key(memory, memory_u64(memory, glob + PERL_GLOB_NAME), out) ||
	    !text_starts_with((const char *)out->data, FILE_GLOB_PREFIX))
		return NULL;
	return (const char *)out->data + strlen(FILE_GLOB_PREFIX);
}

bool perl_describe(const struct perl_layout *layout, struct memory *memory,
		   const struct managed_frame *frame, struct frame_names *names)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	CLEANUP(buffer_deinit) struct buffer text = {};
	struct reading reading = { layout, memory };
	struct sub sub = frame->method ? find_sub(&reading, frame->method) : (struct sub){};
	uint64_t statement = frame->check;
	uint64_t file = hash_word(&reading, memory_u64(memory, statement + PERL_STATEMENT_FILE));
	uint32_t line = hash_word(&reading, memory_u32(memory, statement + PERL_STATEMENT_LINE));

	hash_word(&reading, memory_u32(memory, statement + PERL_STATEMENT_SEQUENCE));
	if (memory->failed || reading.hash >> 32 != frame->position)
		return false;

	const char *path = read_file_name(&reading, file, &text);

	if (!path || (frame->method && !name_sub(memory, &sub, statement, &name)))
		return false;
	if (frame->flags & PERL_IS_REQUIRE)
		buffer_printf(&name, "(require %s)", text_base_name(path));
	else if (!frame->method)
		buffer_printf(&name, frame->flags & PERL_IS_MAIN ? "(main)" : "(eval)");
	if (name.failed || memory->failed)
		return false;
	frame_names_add(names, (const char *)name.data, path, line);
	return true;
}
