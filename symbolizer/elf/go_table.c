#include "symbolizer/elf/go_table.h"

#include "common/cursor.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1 /* adds a line number to each function's record */
#define FLAG_TOP_FRAME 1
#define FLAG_WRITES_SP 2
#define FLAG_ASSEMBLY 4
#define CALL_INDICES_RANK 2  /* among a function's tables of values */
#define INLINED_CALLS_RANK 3 /* among its other data */
#define MAX_NAME_SIZE 4096
#define MAX_SEARCHED_SIZE (64 << 20)
#define MAX_SEARCHED_NAMES (1 << 20)
#define MAX_SEARCHED_FUNCTIONS 16384
#define LONGEST_RUN 10
#define MAX_VALUES_SIZE (1 << 20)

/* The words of runtime.moduledata that are used. Its first two point at the header and names. */
enum {
	MODULE_TEXT = 22,
	MODULE_FUNCTION_DATA_1_18 = 38,
	MODULE_FUNCTION_DATA = 40,
	MODULE_WORDS,
};

struct header {
	uint32_t magic;
	uint16_t padding;
	uint8_t instruction_size;
	uint8_t pointer_size;
	uint64_t function_count;
	uint64_t file_count;
	uint64_t text_address; /* 0 from Go 1.26 on */
	uint64_t names;
	uint64_t units;
	uint64_t files;
	uint64_t values;
	uint64_t functions;
};

/* An entry of the sorted index, and the start of the next, which exists even after the last. */
struct index_entry {
	uint32_t start;
	uint32_t record;
	uint32_t end;
};

/* Looks for runtime.moduledata among pointers that come in order of address. */
struct module_search {
	const struct elf_file *file;
	uint64_t last_address;
	uint64_t last_value;
	uint64_t address; /* 0 until it is found */
	uint64_t words[MODULE_WORDS];
};

static bool read_at(const struct elf_file *file, uint64_t position, void *out, size_t size)
{
	return elf_file_read(file, position, out, size) == size;
}

/* Where an address of code or data is in the file, or 0. */
static uint64_t position_of(const struct elf_file *file, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; address && i < UINT8_MAX && gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return segment.p_offset + (address - segment.p_vaddr);
	}
	return 0;
}

static bool read_header(const struct elf_file *file, uint64_t position, struct header *header)
{
	return position && read_at(file, position, header, sizeof(*header)) &&
	       (header->magic == MAGIC_1_18 || header->magic == MAGIC_1_20) &&
	       header->pointer_size == 8 && header->instruction_size;
}

/* False once the search is over. */
static bool offer_pointer(struct module_search *search, uint64_t address, uint64_t value)
{
	uint64_t distance = value - search->last_value;
	struct header header;

	/* The names follow the header, after some padding. */
	if (!search->address && address == search->last_address + 8 && distance >= sizeof(header) &&
	    distance <= 2 * sizeof(header) &&
	    read_header(search->file, position_of(search->file, search->last_value), &header) &&
	    header.names == distance) {
		search->address = search->last_address;
		search->words[0] = search->last_value;
	}
	search->last_address = address;
	search->last_value = value;
	if (!search->address)
		return true;
	if (address - search->address >= sizeof(search->words))
		return false;
	search->words[(address - search->address) / 8] = value;
	return true;
}

static bool search_section(struct module_search *search, const char *name)
{
	/* A relocation is three words: the place, the type and the value. */
	uint64_t words[3 * 512];
	GElf_Shdr section;

	if (!elf_file_section(search->file, name, &section))
		return false;
	uint64_t size = min_u64(section.sh_size, MAX_SEARCHED_SIZE);
	size_t step = section.sh_type == SHT_RELA ? 3 : 1;

	for (uint64_t done = 0; done < size; done += sizeof(words)) {
		size_t count = elf_file_read(search->file, section.sh_offset + done, words,
					     min_u64(sizeof(words), size - done)) /
			       sizeof(*words);

		for (size_t i = 0; i + step <= count; i += step) {
			if (!offer_pointer(search,
					   step == 1 ? section.sh_addr + done + 8 * i : words[i],
					   words[i + step - 1]))
				return true;
		}
	}
	return search->address;
}

struct go_table go_table_of(const struct elf_file *file)
{
	struct module_search search = { file };
	struct header header;
	GElf_Shdr section;
	uint64_t position = 0;

	if (elf_file_section(file, ".gopclntab", &section))
		position = section.sh_offset;
	else if (!elf_file_section(file, ".noptrdata", &section))
		return (struct go_table){};
	/*
	 * The system's linker may merge the table into another section. And lld leaves the pointers
	 * of a position-independent program as zeros, so that only its relocations have them.
	 */
	if (search_section(&search, ".go.module") || search_section(&search, ".noptrdata") ||
	    search_section(&search, ".rela.dyn"))
		position = position_of(file, search.words[0]);
	if (!read_header(file, position, &header) ||
	    !(search.words[MODULE_TEXT] ?: header.text_address))
		return (struct go_table){};
	bool is_before_1_20 = header.magic == MAGIC_1_18;

	return (struct go_table){
		.file = file,
		.function_count = header.function_count,
		.instruction_size = header.instruction_size,
		.is_before_1_20 = is_before_1_20,
		.text_address = search.words[MODULE_TEXT] ?: header.text_address,
		.names = position + header.names,
		.units = position + header.units,
		.files = position + header.files,
		.values = position + header.values,
		.functions = position + header.functions,
		.function_data =
			position_of(file, search.words[is_before_1_20 ? MODULE_FUNCTION_DATA_1_18
								      : MODULE_FUNCTION_DATA]),
	};
}

static bool search_index(const struct go_table *table, uint64_t offset, struct index_entry *entry)
{
	for (uint64_t low = 0, high = table->function_count; low < high;) {
		uint64_t middle = (low + high) / 2;

		if (!read_at(table->file,
			     table->functions + middle * offsetof(struct index_entry, end), entry,
			     sizeof(*entry)))
			return false;
		if (offset < entry->start)
			high = middle;
		else if (offset >= entry->end)
			low = middle + 1;
		else
			return true;
	}
	return false;
}

static uint64_t read_values_position(const struct go_table *table, struct cursor *record)
{
	uint32_t offset = cursor_u32(record);

	return offset ? table->values + offset : 0;
}

/* Reads a runtime._func from its second field on, and the two lists of offsets that follow it. */
static void read_record(const struct go_table *table, struct cursor *record,
			struct go_function *out)
{
	out->name = table->names + cursor_u32(record);
	cursor_bytes(record, 8); /* the arguments' size, and the call that runs deferred ones */
	out->frame_sizes = read_values_position(table, record);
	out->files = read_values_position(table, record);
	out->lines = read_values_position(table, record);

	uint32_t values_count = cursor_u32(record);

	out->unit = table->units + 4 * (uint64_t)cursor_u32(record);
	cursor_bytes(record, table->is_before_1_20 ? 1 : 5); /* its first line, and its role */

	uint16_t flags = cursor_u16(record);
	uint8_t data_count = cursor_u8(record);
	struct cursor values = cursor_slice(record, 4 * (uint64_t)values_count);

	out->is_outermost = flags & FLAG_TOP_FRAME;
	out->switches_stacks = flags & FLAG_WRITES_SP;
	out->is_assembly = flags & FLAG_ASSEMBLY;
	cursor_array(&values, CALL_INDICES_RANK, 4);
	out->call_indices = read_values_position(table, &values);
	cursor_array(record, INLINED_CALLS_RANK, 4);

	uint32_t calls = cursor_u32(record);

	if (data_count > INLINED_CALLS_RANK && calls != UINT32_MAX && !record->failed &&
	    table->function_data)
		out->inlined_calls = table->function_data + calls;
}

bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *out)
{
	struct index_entry entry;
	uint8_t bytes[128];

	if (!search_index(table, address - table->text_address, &entry))
		return false;
	struct cursor record =
		cursor_over(bytes, elf_file_read(table->file, table->functions + entry.record,
						 bytes, sizeof(bytes)));

	if (cursor_u32(&record) != entry.start || record.failed)
		return false;
	*out = (struct go_function){ .start = table->text_address + entry.start,
				     .end = table->text_address + entry.end };
	read_record(table, &record, out);
	return true;
}

bool go_table_find_name(const struct go_table *table, const char *name, struct go_function *out)
{
	size_t size = min_u64(table->units - table->names, MAX_SEARCHED_NAMES);
	cleanup_free char *names = size ? malloc(size) : NULL;
	const char *found =
		names ? memmem(names, elf_file_read(table->file, table->names, names, size), name,
			       strlen(name) + 1)
		      : NULL;

	for (uint32_t i = 0; found && i < min_u64(table->function_count, MAX_SEARCHED_FUNCTIONS);
	     i++) {
		struct index_entry entry;
		uint32_t offset;

		/* A function's record has its start, and then its name. */
		if (!read_at(table->file, table->functions + i * offsetof(struct index_entry, end),
			     &entry, sizeof(entry)) ||
		    !read_at(table->file, table->functions + entry.record + sizeof(entry.start),
			     &offset, sizeof(offset)))
			return false;
		if (offset == found - names)
			return go_table_find(table, table->text_address + entry.start, out);
	}
	return false;
}

bool go_table_text(const struct go_table *table, uint64_t position, struct buffer *text)
{
	char bytes[MAX_NAME_SIZE];

	bytes[elf_file_read(table->file, position, bytes, sizeof(bytes) - 1)] = '\0';
	buffer_printf(text, "%s", bytes);
	return bytes[0] && !text->failed;
}

struct go_values go_values_of(const struct go_table *table, const struct go_function *function,
			      uint64_t position)
{
	return (struct go_values){
		.end = function->start, .value = -1, .table = table, .position = position
	};
}

/* Each run is a zigzag-coded change of value, then a length. A later change of 0 ends them. */
bool go_values_next(struct go_values *values)
{
	bool is_first = !values->size;

	if (!values->position)
		return false;
	if (values->used + LONGEST_RUN > values->size) {
		values->position += values->used;
		values->used = 0;
		values->size = elf_file_read(values->table->file, values->position, values->bytes,
					     sizeof(values->bytes));
	}
	struct cursor cursor =
		cursor_over(values->bytes + values->used, values->size - values->used);
	uint32_t change = cursor_uleb128(&cursor);
	uint32_t length = cursor_uleb128(&cursor);

	values->used += cursor.position;
	values->value = (uint32_t)values->value + (-(change & 1) ^ change >> 1);
	values->start = values->end;
	values->end += (uint64_t)length * values->table->instruction_size;
	return (change || is_first) && length && !cursor.failed;
}

int32_t go_value_at(const struct go_table *table, const struct go_function *function,
		    uint64_t position, uint64_t address)
{
	struct go_values values = go_values_of(table, function, position);

	while (values.position - position < MAX_VALUES_SIZE && go_values_next(&values)) {
		if (address < values.end)
			return values.value;
	}
	return -1;
}
