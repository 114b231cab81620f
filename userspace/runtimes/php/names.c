#include "runtimes/php/names.h"

#include "common/cleanup.h"
#include "common/text.h"

#define STRING_TYPE 6
#define TYPE_MASK 0xf
#define MAX_STRING 4096
#define IMMUTABLE_FUNCTION (1 << 7)

/* A string that the function lacks is empty. */
struct function {
	uint8_t kind;
	uint32_t first_line;
	uint64_t hash; /* as the walker computes it */
	char name[MAX_STRING];
	char class[MAX_STRING];
	char file[MAX_STRING];
};

static bool read_string(struct memory *memory, uint64_t string, char *text, uint64_t *hash)
{
	text[0] = '\0';
	if (!string)
		return true;
	uint64_t length = memory_u64(memory, string + PHP_STRING_LENGTH);
	size_t hashed = min_u64(length, WALKER_HASHED_BYTES);

	if ((memory_u8(memory, string + PHP_STRING_TYPE) & TYPE_MASK) != STRING_TYPE ||
	    length >= MAX_STRING ||
	    !memory_read(memory, string + PHP_STRING_TEXT, text, length + 1) || text[length])
		return false;
	*hash = walker_hash_bytes(*hash + length, text + length - hashed, hashed);
	return true;
}

static bool read_function(const struct php_layout *layout, struct memory *memory, uint64_t address,
			  struct function *out)
{
	uint64_t name = memory_u64(memory, address + PHP_FUNCTION_NAME);
	uint64_t class = memory_u64(memory, address + PHP_FUNCTION_CLASS);
	uint64_t class_name = class ? memory_u64(memory, class + PHP_CLASS_NAME) : 0;
	uint64_t file = 0;

	out->kind = memory_u8(memory, address + PHP_FUNCTION_KIND);
	out->first_line = 0;
	if (out->kind == PHP_USER_FUNCTION || out->kind == PHP_EVAL_CODE) {
		file = memory_u64(memory, address + layout->file);
		out->first_line = memory_u32(memory, address + php_first_line_offset(layout));
	}
	out->hash = (uint64_t)out->first_line << 32 | out->kind;
	return (file || out->kind == PHP_INTERNAL_FUNCTION) &&
	       read_string(memory, name, out->name, &out->hash) &&
	       read_string(memory, class_name, out->class, &out->hash) &&
	       read_string(memory, file, out->file, &out->hash) && !memory->failed;
}

/* Without a hash, the function must own the frame's instruction, or be one that is never freed. */
static bool is_unread_function(const struct php_layout *layout, struct memory *memory,
			       const struct managed_frame *frame, uint8_t kind, uint32_t *line)
{
	if (kind == PHP_INTERNAL_FUNCTION)
		return true;
	uint64_t first = memory_u64(memory, frame->method + layout->instructions);
	uint32_t count = memory_u32(memory, frame->method + layout->instruction_count);

	if ((frame->check - first) / PHP_INSTRUCTION_SIZE >= count)
		return memory_u32(memory, frame->method + PHP_FUNCTION_FLAGS) & IMMUTABLE_FUNCTION;
	*line = memory_u32(memory, frame->check + PHP_INSTRUCTION_LINE);
	return true;
}

/* Code with no name of its own gets its place, so that it is not summed with all its kind. */
static void format_name(const struct function *function, bool is_outermost, struct buffer *out)
{
	const char *file = text_base_name(function->file);

	if (!function->name[0] && is_outermost)
		buffer_printf(out, "{main}");
	else if (!function->name[0])
		buffer_printf(out, "{%s:%s}", function->kind == PHP_EVAL_CODE ? "eval" : "include",
			      file);
	else if (function->class[0])
		buffer_printf(out, "%s::", function->class);
	if (strstr(function->name, "{closure"))
		buffer_printf(out, "{closure:%s:%u}", file, function->first_line);
	else
		buffer_printf(out, "%s", function->name);
}

bool php_describe(const struct php_layout *layout, struct memory *memory,
		  const struct managed_frame *frame, struct frame_names *names)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	uint32_t line = frame->position;
	struct function function;

	if (!read_function(layout, memory, frame->method, &function))
		return false;
	if (frame->flags & PHP_IS_UNREAD
		    ? !is_unread_function(layout, memory, frame, function.kind, &line)
		    : function.hash != frame->check)
		return false;
	if (function.kind == PHP_INTERNAL_FUNCTION && !function.name[0])
		return true;
	format_name(&function, frame->flags & PHP_IS_OUTERMOST, &name);
	if (name.failed)
		return false;
	frame_names_add(names, (const char *)name.data, function.file, line ?: function.first_line);
	return true;
}
