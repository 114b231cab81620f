#include "runtimes/jvm/methods.h"

#include "common/text.h"

#define HAS_LINES 1 /* among a ConstMethod's flags */
#define MAX_LINES_SIZE (256 << 10)
#define LINES_END 0
#define LINES_ESCAPE 0xff

void java_method_deinit(struct java_method *method)
{
	buffer_deinit(&method->name);
	buffer_deinit(&method->file);
}

/* Leaves a NUL after the text, which `size` does not count. */
static bool read_symbol(const struct hotspot_layout *layout, struct memory *memory, uint64_t symbol,
			struct buffer *text)
{
	size_t length = memory_u16(memory, symbol + layout->symbol.length);
	char *bytes = buffer_extend(text, length + 1);

	if (!length || !bytes || !memory_read(memory, symbol + layout->symbol.body, bytes, length))
		return false;
	bytes[length] = '\0';
	text->size--;
	return strlen(bytes) == length;
}

static bool read_constant(const struct hotspot_layout *layout, struct memory *memory, uint64_t pool,
			  uint64_t index, struct buffer *text)
{
	uint64_t slot = pool + layout->pool.size_of + index * sizeof(uint64_t);

	return index && read_symbol(layout, memory, memory_u64(memory, slot), text);
}

/* A hidden class's name ends in its address, which would keep its processes apart. */
static void append_class(struct buffer *out, const char *name, size_t length)
{
	const char *address = memmem(name, length, "+0x", 3);

	for (const char *at = name; at < (address ?: name + length); at++)
		buffer_u8(out, *at == '/' ? '.' : *at);
}

/* Appends the type that starts a descriptor, and returns the rest, or NULL. */
static const char *append_type(struct buffer *out, const char *descriptor)
{
	static const char codes[] = "BCDFIJSZ";
	static const char *const primitives[] = { "byte", "char", "double", "float",
						  "int",  "long", "short",  "boolean" };
	size_t dimensions = strspn(descriptor, "[");
	const char *start = descriptor + dimensions;
	const char *code = *start ? strchr(codes, *start) : NULL;
	const char *last = *start == 'L' ? strchr(start, ';') : start;

	if (code)
		buffer_printf(out, "%s", primitives[code - codes]);
	else if (*start == 'L' && last)
		append_class(out, start + 1, last - start - 1);
	else
		return NULL;
	while (dimensions--)
		buffer_printf(out, "[]");
	return last + 1;
}

static bool append_parameters(struct buffer *out, const char *signature)
{
	const char *next = *signature == '(' ? signature + 1 : NULL;

	buffer_printf(out, "(");
	while (next && *next != ')') {
		next = append_type(out, next);
		if (next && *next != ')')
			buffer_printf(out, ", ");
	}
	buffer_printf(out, ")");
	return next;
}

static void read_file(struct java_method *method, const struct hotspot_layout *layout,
		      struct memory *memory, uint64_t pool, uint64_t holder, const char *class_name)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	uint64_t index = layout->pool.source_file != HOTSPOT_ABSENT
				 ? memory_u16(memory, pool + layout->pool.source_file)
			 : layout->klass.source_file != HOTSPOT_ABSENT
				 ? memory_u16(memory, holder + layout->klass.source_file)
				 : 0;

	if (read_constant(layout, memory, pool, index, &name))
		buffer_printf(&method->file, "%.*s%s",
			      (int)(text_base_name(class_name) - class_name), class_name,
			      (char *)name.data);
}

static uint64_t hash_text(uint64_t hash, const struct buffer *text)
{
	return walker_hash_bytes(hash, text->data, text->size);
}

bool java_class_name(const struct hotspot_layout *layout, struct memory *memory, uint64_t class,
		     struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer raw = {};

	if (!read_symbol(layout, memory, memory_u64(memory, class + layout->klass.name), &raw))
		return false;
	if (raw.data[0] != '[')
		append_class(out, (char *)raw.data, raw.size);
	else if (!append_type(out, (char *)raw.data))
		return false;
	buffer_u8(out, 0);
	return !out->failed;
}

bool java_method_read(struct java_method *method, const struct hotspot_layout *layout,
		      struct memory *memory, uint64_t address)
{
	CLEANUP(buffer_deinit) struct buffer class_name = {};
	CLEANUP(buffer_deinit) struct buffer name = {};
	CLEANUP(buffer_deinit) struct buffer signature = {};
	uint8_t bytes[HOTSPOT_MAX_STRUCT] = {};
	struct cursor header = cursor_over(bytes, layout->const_method.size_of);
	uint64_t const_method = memory_u64(memory, address + layout->method.const_method);

	if (!memory_read(memory, const_method, bytes, header.size))
		return false;
	uint64_t pool = hotspot_field(header, layout->const_method.pool, 8);
	uint64_t holder = memory_u64(memory, pool + layout->pool.holder);
	uint64_t class_symbol = memory_u64(memory, holder + layout->klass.name);

	if (!read_symbol(layout, memory, class_symbol, &class_name) ||
	    !read_constant(layout, memory, pool,
			   hotspot_field(header, layout->const_method.name, 2), &name) ||
	    !read_constant(layout, memory, pool,
			   hotspot_field(header, layout->const_method.signature, 2), &signature))
		return false;
	append_class(&method->name, (char *)class_name.data, class_name.size);
	buffer_printf(&method->name, ".%s", (char *)name.data);
	if (!append_parameters(&method->name, (char *)signature.data))
		return false;
	read_file(method, layout, memory, pool, holder, (char *)class_name.data);

	uint64_t code_size = hotspot_field(header, layout->const_method.code_size, 2);
	uint64_t size = hotspot_field(header, layout->const_method.words, 4) * sizeof(uint64_t);
	uint64_t lines = header.size + code_size;

	method->check = hash_text(hash_text(class_symbol + code_size, &class_name), &name);
	method->lines = const_method + lines;
	if (hotspot_field(header, layout->const_method.flags, 1) & HAS_LINES && size > lines)
		method->lines_size = min_u64(size - lines, MAX_LINES_SIZE);
	return !method->name.failed && !method->file.failed;
}

static uint32_t read_signed(const struct hotspot_layout *layout, struct cursor *table)
{
	uint32_t number = hotspot_read_number(layout, table);

	return (number >> 1) ^ -(number & 1);
}

/* Each row is a step in both numbers. The rows need not be in order. */
static uint32_t find_line(const struct hotspot_layout *layout, struct cursor table,
			  uint32_t bytecode)
{
	uint32_t start = 0, line = 0;
	uint32_t best_start = 0, best_line = 0;

	for (uint8_t row; (row = cursor_u8(&table)) != LINES_END;) {
		start += row == LINES_ESCAPE ? read_signed(layout, &table) : row >> 3U;
		line += row == LINES_ESCAPE ? read_signed(layout, &table) : row & 7U;
		if (start == bytecode && !table.failed)
			return line;
		if (start < bytecode && start >= best_start) {
			best_start = start;
			best_line = line;
		}
	}
	return table.failed ? 0 : best_line;
}

void java_method_add_frame(const struct java_method *method, const struct hotspot_layout *layout,
			   struct memory *memory, uint32_t bytecode, struct frame_names *names)
{
	size_t size = bytecode < NO_BYTECODE ? method->lines_size : 0;
	cleanup_free uint8_t *table = size ? malloc(size) : NULL;
	uint32_t line = table && memory_read(memory, method->lines, table, size)
				? find_line(layout, cursor_over(table, size), bytecode)
				: 0;

	frame_names_add(names, (char *)method->name.data,
			method->file.size ? (char *)method->file.data : "", line);
}

/* Loads SYMBOL from the constant whose index is at an offset from the register `base`. */
static void append_constant(struct walker *walker, const struct hotspot_layout *layout,
			    uint8_t base, uint64_t offset, uint32_t if_unreadable)
{
	WALKER_APPEND(
		walker, TRY_LOAD(2, WALKER_OTHER_SCRATCH, AT(base, offset), if_unreadable),
		MULTIPLY(WALKER_OTHER_SCRATCH, WALKER_OTHER_SCRATCH, VALUE(sizeof(uint64_t))),
		ADD(WALKER_OTHER_SCRATCH, WALKER_OTHER_SCRATCH, AT(POOL, layout->pool.size_of)),
		TRY_LOAD(8, SYMBOL, REGISTER(WALKER_OTHER_SCRATCH), if_unreadable));
}

static void append_hash(struct walker *walker, const struct hotspot_layout *layout,
			uint32_t if_unreadable)
{
	WALKER_APPEND(walker,
		      TRY_LOAD(2, WALKER_SCRATCH, AT(SYMBOL, layout->symbol.length), if_unreadable),
		      TRY_HASH(WALKER_CHECK, WALKER_SCRATCH, AT(SYMBOL, layout->symbol.body),
			       if_unreadable));
}

void java_method_append_check(struct walker *walker, const struct hotspot_layout *layout,
			      uint32_t if_unreadable)
{
	WALKER_APPEND(walker,
		      TRY_LOAD(8, CONST_METHOD, AT(WALKER_METHOD, layout->method.const_method),
			       if_unreadable),
		      TRY_LOAD(2, CODE_SIZE, AT(CONST_METHOD, layout->const_method.code_size),
			       if_unreadable),
		      TRY_LOAD(8, POOL, AT(CONST_METHOD, layout->const_method.pool), if_unreadable),
		      TRY_LOAD(8, HOLDER, AT(POOL, layout->pool.holder), if_unreadable),
		      TRY_LOAD(8, SYMBOL, AT(HOLDER, layout->klass.name), if_unreadable),
		      ADD(WALKER_CHECK, SYMBOL, REGISTER(CODE_SIZE)));
	append_hash(walker, layout, if_unreadable);
	append_constant(walker, layout, CONST_METHOD, layout->const_method.name, if_unreadable);
	append_hash(walker, layout, if_unreadable);
}

/* Keeps SYMBOL, and the word at WALKER_OTHER_SCRATCH that points to it. */
static void append_keep_symbol(struct walker *walker, const struct hotspot_layout *layout,
			       uint32_t if_unreadable)
{
	WALKER_APPEND(walker, KEEP_BYTES(8, REGISTER(WALKER_OTHER_SCRATCH)),
		      TRY_LOAD(2, WALKER_SCRATCH, AT(SYMBOL, layout->symbol.length), if_unreadable),
		      ADD(WALKER_SCRATCH, WALKER_SCRATCH, VALUE(layout->symbol.body)),
		      KEEP(WALKER_SCRATCH, REGISTER(SYMBOL)));
}

void java_method_append_keeping(struct walker *walker, const struct hotspot_layout *layout,
				uint32_t if_unreadable)
{
	bool is_file_in_pool = layout->pool.source_file != HOTSPOT_ABSENT;
	uint8_t file_base = is_file_in_pool ? POOL : HOLDER;
	uint64_t file = is_file_in_pool ? layout->pool.source_file : layout->klass.source_file;

	append_keep_symbol(walker, layout, if_unreadable);
	WALKER_APPEND(walker, KEEP_BYTES(8, AT(WALKER_METHOD, layout->method.const_method)),
		      TRY_LOAD(4, WALKER_SCRATCH, AT(CONST_METHOD, layout->const_method.words),
			       if_unreadable),
		      MULTIPLY(WALKER_SCRATCH, WALKER_SCRATCH, VALUE(sizeof(uint64_t))),
		      KEEP(WALKER_SCRATCH, REGISTER(CONST_METHOD)),
		      KEEP_BYTES(8, AT(POOL, layout->pool.holder)),
		      KEEP_BYTES(2, AT(file_base, file)),
		      SET(WALKER_OTHER_SCRATCH, AT(HOLDER, layout->klass.name)),
		      TRY_LOAD(8, SYMBOL, REGISTER(WALKER_OTHER_SCRATCH), if_unreadable));
	append_keep_symbol(walker, layout, if_unreadable);
	append_constant(walker, layout, CONST_METHOD, layout->const_method.signature,
			if_unreadable);
	append_keep_symbol(walker, layout, if_unreadable);
	append_constant(walker, layout, file_base, file, if_unreadable);
	append_keep_symbol(walker, layout, if_unreadable);
}
