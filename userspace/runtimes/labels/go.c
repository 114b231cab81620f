#include "runtimes/labels/go.h"

#include "common/arch.h"
#include "runtimes/reader/operands.h"
#include "stream/label.h"
#include "symbolizer/elf/go_table.h"

/* The linker leaves it out of a program that never sets a label. */
#define SETTER "runtime/pprof.runtime_setProfLabel"
#define SETTER_SIZE 512
#define GOROUTINE_REGISTER (ARCH_HOST == ARCH_ARM64 ? 28 : 14)
/* Above the stack bounds, which a function's prologue reads. */
#define LOWEST_OFFSET 0x80
#define HIGHEST_OFFSET 0x800
/* Those of Go 1.18 to 1.26, and one more each way. */
#define FIRST_GUESSED_OFFSET 0x150
#define LAST_GUESSED_OFFSET 0x170

#define BUILD_INFO_HEADER_SIZE 32
#define FIRST_RELEASE_WITH_LIST 24

#define STRING_SIZE 16 /* a pointer and a length */
/* So many more bytes are kept that the last character of a cut string is whole. */
#define LONGEST_CHARACTER 4

/* runtime.hmap and its buckets, for a map[string]string. */
enum {
	MAP_BUCKET_BITS = 9,
	MAP_BUCKETS = 16,
	MAP_OLD_BUCKETS = 24, /* half as many, while the map grows */
	BUCKET_SLOTS = 8,     /* it starts with a byte for each */
	BUCKET_KEYS = 8,
	BUCKET_VALUES = BUCKET_KEYS + BUCKET_SLOTS * STRING_SIZE,
	BUCKET_OVERFLOW = BUCKET_VALUES + BUCKET_SLOTS * STRING_SIZE,
	BUCKET_SIZE = BUCKET_OVERFLOW + 8,
	LEAST_USED_SLOT = 5, /* a lower byte means empty, or moved to the new buckets */
};

#define MAX_BUCKET_BITS 16
#define MAX_VISITED_BUCKETS 64

enum {
	SET_ADDRESS = WALKER_FIRST_FREE,
	KEY, /* the address of a string's pointer and length */
	SIZE,
	COUNT,
	END,
	MAP,
	TABLE_SIZE,
	FIRST_BUCKET, /* of a chain */
	BUCKET,
	SLOT,
	VISITED,
};

/* The field of the current goroutine that the setter writes, or 0. */
static uint32_t find_offset(const struct elf_file *file, const struct go_function *setter)
{
	uint64_t holders = UINT64_C(1) << GOROUTINE_REGISTER;
	uint8_t code[SETTER_SIZE];
	struct operands operands;
	uint64_t position;

	if (!elf_file_offset(file, setter->start, &position))
		return 0;
	size_t size = elf_file_read(file, position, code,
				    min_u64(setter->end - setter->start, sizeof(code)));

	for (size_t at = 0; operands_decode(code + at, size - at, setter->start + at, &operands);
	     at += operands.size) {
		bool is_from_goroutine = holders >> operands.registers[0] & 1;

		if (is_from_goroutine && operands.number >= LOWEST_OFFSET &&
		    operands.number < HIGHEST_OFFSET)
			return operands.number;
		if (operands.out == GOROUTINE_REGISTER || operands.out == OPERAND_NONE)
			continue;
		holders &= ~(UINT64_C(1) << operands.out);
		if (is_from_goroutine && operands.use == USE_ADDRESS && !operands.number)
			holders |= UINT64_C(1) << operands.out;
	}
	return 0;
}

/* After its header, the build information has a length and then text such as "go1.22.3". */
static enum emitted_label find_layout(const struct elf_file *file)
{
	char version[64] = {};
	GElf_Shdr section;

	if (elf_file_section(file, ".go.buildinfo", &section))
		elf_file_read(file, section.sh_offset + BUILD_INFO_HEADER_SIZE + 1, version,
			      sizeof(version) - 1);
	const char *number = strstr(version, "go1.");

	return number && strtoul(number + strlen("go1."), NULL, 10) < FIRST_RELEASE_WITH_LIST
		       ? EMITTED_FROM_GO_MAP
		       : EMITTED_FROM_GO_LIST;
}

struct target_error *go_labels_find(const struct elf_file *file, struct go_labels *out)
{
	struct go_table table = go_table_of(file);
	struct go_function setter;

	*out = (struct go_labels){};
	if (!go_table_find_name(&table, SETTER, &setter))
		return NULL;
	out->offset = find_offset(file, &setter);
	out->layout = find_layout(file);
	return out->offset ? NULL
			   : target_error_create(0, "its pprof labels are not read, as its release "
						    "of Go keeps them in an unknown place");
}

/* Keeps the string at `offset` from KEY, and shifts its size into WALKER_POSITION. */
static void keep_string(struct walker *walker, int offset, uint8_t to, int limit, uint32_t done)
{
	uint32_t fits = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, to, AT(KEY, offset), done),
		      TRY_LOAD(8, SIZE, AT(KEY, offset + 8), done),
		      IF_BELOW(SIZE, VALUE(limit + LONGEST_CHARACTER), fits),
		      SET(SIZE, VALUE(limit + LONGEST_CHARACTER)), LABEL(fits),
		      KEEP(SIZE, REGISTER(to)),
		      MULTIPLY(WALKER_POSITION, WALKER_POSITION, VALUE(1 << 16)),
		      ADD(WALKER_POSITION, WALKER_POSITION, REGISTER(SIZE)));
}

static void emit_label(struct walker *walker, enum emitted_label layout, uint32_t too_many,
		       uint32_t done)
{
	int distance = layout == EMITTED_FROM_GO_MAP ? BUCKET_VALUES - BUCKET_KEYS : STRING_SIZE;

	WALKER_APPEND(walker, IF_EQUAL(COUNT, VALUE(THREAD_LABEL_COUNT), too_many),
		      ADD(COUNT, COUNT, VALUE(1)));
	keep_string(walker, 0, WALKER_CHECK, LABEL_KEY_LIMIT, done);
	keep_string(walker, distance, WALKER_ANCHOR, THREAD_LABEL_SIZE, done);
	WALKER_APPEND(walker, EMIT(VALUE(layout)));
}

/* A slice of pairs of strings. */
static void walk_list(struct walker *walker, uint32_t too_many, uint32_t done)
{
	uint32_t next = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, KEY, AT(SET_ADDRESS, 0), done),
		      TRY_LOAD(8, END, AT(SET_ADDRESS, 8), done), LABEL(next),
		      IF_EQUAL(COUNT, REGISTER(END), done));
	emit_label(walker, EMITTED_FROM_GO_LIST, too_many, done);
	WALKER_APPEND(walker, ADD(KEY, KEY, VALUE(2 * STRING_SIZE)), GO_TO(next));
}

/* A map never changes once a goroutine has it, but may have been left halfway through growing. */
static void walk_map(struct walker *walker, uint32_t too_many, uint32_t done)
{
	uint32_t next_table = walker_new_label(walker);
	uint32_t next_chain = walker_new_label(walker);
	uint32_t next_bucket = walker_new_label(walker);
	uint32_t next_slot = walker_new_label(walker);
	uint32_t is_empty = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, MAP, AT(SET_ADDRESS, 0), done),
		      IF_EQUAL(MAP, VALUE(0), done),
		      TRY_LOAD(1, SIZE, AT(MAP, MAP_BUCKET_BITS), done),
		      SET(WALKER_SCRATCH, VALUE(MAX_BUCKET_BITS)),
		      SUBTRACT(SIZE, WALKER_SCRATCH, REGISTER(SIZE)),
		      SET(TABLE_SIZE, VALUE(BUCKET_SIZE << MAX_BUCKET_BITS)),
		      SHIFT_RIGHT(TABLE_SIZE, TABLE_SIZE, REGISTER(SIZE)),
		      TRY_LOAD(8, FIRST_BUCKET, AT(MAP, MAP_BUCKETS), done), SET(VISITED, VALUE(0)),

		      LABEL(next_table), IF_EQUAL(FIRST_BUCKET, VALUE(0), done),
		      ADD(END, FIRST_BUCKET, REGISTER(TABLE_SIZE)), LABEL(next_chain),
		      SET(BUCKET, REGISTER(FIRST_BUCKET)), LABEL(next_bucket),
		      IF_EQUAL(VISITED, VALUE(MAX_VISITED_BUCKETS), too_many),
		      ADD(VISITED, VISITED, VALUE(1)), SET(SLOT, REGISTER(BUCKET)),
		      SET(KEY, AT(BUCKET, BUCKET_KEYS)), LABEL(next_slot),
		      TRY_LOAD(1, WALKER_SCRATCH, REGISTER(SLOT), done),
		      IF_BELOW(WALKER_SCRATCH, VALUE(LEAST_USED_SLOT), is_empty));
	emit_label(walker, EMITTED_FROM_GO_MAP, too_many, done);
	WALKER_APPEND(walker, LABEL(is_empty), ADD(KEY, KEY, VALUE(STRING_SIZE)),
		      ADD(SLOT, SLOT, VALUE(1)),
		      IF_BELOW(SLOT, AT(BUCKET, BUCKET_SLOTS), next_slot),
		      TRY_LOAD(8, BUCKET, AT(BUCKET, BUCKET_OVERFLOW), done),
		      IF_NOT_EQUAL(BUCKET, VALUE(0), next_bucket),
		      ADD(FIRST_BUCKET, FIRST_BUCKET, VALUE(BUCKET_SIZE)),
		      IF_BELOW(FIRST_BUCKET, REGISTER(END), next_chain),

		      IF_EQUAL(MAP, VALUE(0), done),
		      TRY_LOAD(8, FIRST_BUCKET, AT(MAP, MAP_OLD_BUCKETS), done), SET(MAP, VALUE(0)),
		      SHIFT_RIGHT(TABLE_SIZE, TABLE_SIZE, VALUE(1)), GO_TO(next_table));
}

/* WALKER_METHOD has the offset. */
static void walk_labels(struct walker *walker, enum emitted_label layout)
{
	uint32_t too_many = walker_new_label(walker);
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, ADD(SET_ADDRESS, WALKER_GOROUTINE, REGISTER(WALKER_METHOD)),
		      TRY_LOAD(8, SET_ADDRESS, REGISTER(SET_ADDRESS), done),
		      IF_BELOW(SET_ADDRESS, VALUE(MEMORY_PAGE_SIZE), done), SET(COUNT, VALUE(0)));
	(layout == EMITTED_FROM_GO_MAP ? walk_map : walk_list)(walker, too_many, done);
	WALKER_APPEND(walker, LABEL(too_many), EMIT(VALUE(layout | EMITTED_TOO_MANY)), LABEL(done));
}

/* Between goroutines, as in the scheduler, a thread works for no request. */
static uint32_t begin_goroutine(struct walker *walker, uint32_t offset)
{
	uint32_t done = walker_new_label(walker);

	walker->parameters[0] = offset;
	WALKER_APPEND(walker, IF_EQUAL(WALKER_GOROUTINE, VALUE(0), done),
		      SET(WALKER_METHOD, REGISTER(PARAMETER(0))));
	return done;
}

void walker_emit_go_labels(struct walker *walker, struct go_labels labels)
{
	uint32_t done = begin_goroutine(walker, labels.offset);

	walk_labels(walker, labels.layout);
	WALKER_APPEND(walker, LABEL(done));
}

void walker_guess_go_labels(struct walker *walker)
{
	uint32_t done = begin_goroutine(walker, FIRST_GUESSED_OFFSET);
	uint32_t next = walker_new_label(walker);

	WALKER_APPEND(walker, LABEL(next));
	walk_labels(walker, EMITTED_FROM_GO_LIST);
	walk_labels(walker, EMITTED_FROM_GO_MAP);
	WALKER_APPEND(walker, ADD(WALKER_METHOD, WALKER_METHOD, VALUE(8)),
		      IF_BELOW(WALKER_METHOD, VALUE(LAST_GUESSED_OFFSET + 1), next), LABEL(done));
}
