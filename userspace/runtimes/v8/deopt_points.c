#include "runtimes/v8/deopt_points.h"

#include "common/arch.h"

#define MAX_POINTS 16384
#define MAX_OPERATIONS 65536
#define NEARBY_CODE 512
#define BRANCH_SIZE 6 /* of x86-64's conditional jump with a 32-bit distance */
#define NO_POINT UINT32_MAX

/* The data for deoptimising starts with the translations, and ends in a row for each point. */
enum {
	TRANSLATIONS = 0,
	ROWS_AFTER_INLINED_CALLS = 4,
};

struct point_row {
	uint64_t bytecode_offset;
	uint64_t translation;
	uint64_t exit; /* the offset of the code that a failed check jumps to */
};

/* A translation is a list of operations, which may repeat runs of an earlier translation's. */
enum {
	LAST_INTERPRETED_FRAME = 1,
	BEGIN_WITHOUT_FEEDBACK = 14,
	BEGIN_WITH_FEEDBACK = 15,
	REPEAT = 44, /* above this, the operation itself holds the count */
};

static const uint8_t operand_counts[REPEAT] = {
	6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1,
	1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2,
};

struct operation {
	uint8_t code;
	uint32_t operands[2]; /* the first ones */
};

/* The points on both sides of an offset. */
struct nearest {
	uint32_t offset;
	uint32_t before;
	uint32_t after;
	uint32_t before_end;
	uint32_t after_end;
};

static void note_point(struct nearest *nearest, uint32_t end, uint32_t point)
{
	if (end <= nearest->offset && end >= nearest->before_end) {
		nearest->before = point;
		nearest->before_end = end;
	} else if (end > nearest->offset && end < nearest->after_end) {
		nearest->after = point;
		nearest->after_end = end;
	}
}

static uint32_t read_number(struct cursor *cursor, size_t size)
{
	uint64_t number = 0;

	cursor_copy(cursor, &number, size);
	return number;
}

/* The table of safepoints follows the instructions. */
static void note_calls(const struct v8_heap *heap, const struct v8_code *code,
		       struct nearest *nearest)
{
	struct {
		uint32_t stack_slots;
		uint32_t count;
		uint32_t sizes;
		uint32_t tagged_slots;
	} head;

	if (!memory_read(heap->memory, code->start + code->size, &head, sizeof(head)) ||
	    !(head.sizes & 1) || head.count > MAX_POINTS)
		return;
	size_t register_size = head.sizes >> 1 & 7;
	size_t offset_size = head.sizes >> 4 & 7;
	size_t point_size = head.sizes >> 7 & 7;
	size_t size = head.count * (2 * offset_size + point_size + 1 + register_size);
	cleanup_free uint8_t *bytes = malloc(size + 1);

	if (!bytes ||
	    !memory_read(heap->memory, code->start + code->size + sizeof(head), bytes, size))
		return;
	for (struct cursor rows = cursor_over(bytes, size); cursor_remaining(&rows);) {
		uint32_t end = read_number(&rows, offset_size);
		uint32_t point = read_number(&rows, point_size) - 1;
		/* A call returns to this instead once the code has been deoptimised. */
		uint32_t other_end = read_number(&rows, offset_size) - 1;

		cursor_bytes(&rows, 1 + register_size);
		if (point != NO_POINT)
			note_point(nearest, other_end == nearest->offset + 1 ? other_end : end,
				   point);
	}
}

static void note_checks(const struct v8_heap *heap, const struct v8_code *code,
			const struct point_row *rows, uint32_t count, struct nearest *nearest)
{
	uint8_t bytes[2 * NEARBY_CODE];
	uint32_t start = nearest->offset - min_u64(nearest->offset, NEARBY_CODE);
	uint32_t size = min_u64(sizeof(bytes), code->size - start);

	if (ARCH_HOST != ARCH_X86_64 ||
	    !memory_read(heap->memory, code->start + start, bytes, size))
		return;
	for (uint32_t at = 0; at + BRANCH_SIZE <= size; at++) {
		uint32_t end = start + at + BRANCH_SIZE;
		uint32_t distance;

		if (bytes[at] != 0x0f || bytes[at + 1] >> 4 != 8)
			continue;
		memcpy(&distance, &bytes[at + 2], sizeof(distance));
		for (uint32_t point = 0; point < count; point++) {
			if (rows[point].exit >> 32 == end + distance)
				note_point(nearest, end, point);
		}
	}
}

static struct operation read_operation(struct cursor *cursor)
{
	struct operation operation = { cursor_u8(cursor) };
	size_t count =
		operation.code < REPEAT ? operand_counts[operation.code] : operation.code == REPEAT;

	for (size_t i = 0; i < count; i++) {
		uint32_t operand = cursor_uleb128(cursor);

		if (i < ARRAY_SIZE(operation.operands))
			operation.operands[i] = operand;
	}
	return operation;
}

static bool is_begin(struct operation operation)
{
	return operation.code == BEGIN_WITH_FEEDBACK || operation.code == BEGIN_WITHOUT_FEEDBACK;
}

/* An operand's lowest bit is its sign. */
static void note_frame(struct operation operation, struct v8_deopt_frames *out)
{
	int32_t offset = (int32_t)(operation.operands[0] >> 1);

	if (operation.code <= LAST_INTERPRETED_FRAME && out->count < ARRAY_SIZE(out->items))
		out->items[out->count++] =
			(struct v8_deopt_frame){ operation.operands[1] >> 1,
						 operation.operands[0] & 1 ? -offset : offset };
}

static bool translate(struct cursor table, uint64_t start, struct v8_deopt_frames *out)
{
	struct cursor earlier = table;
	uint32_t skipped = 1; /* of the earlier one's operations, since the last run */
	uint32_t budget = MAX_OPERATIONS;

	out->count = 0;
	cursor_seek(&table, start);

	struct operation operation = read_operation(&table);

	if (!is_begin(operation))
		return false;
	cursor_seek(&earlier, start - operation.operands[0]);
	while (cursor_remaining(&table) && !is_begin(operation = read_operation(&table))) {
		if (operation.code < REPEAT) {
			note_frame(operation, out);
			skipped++;
			continue;
		}
		uint32_t run = operation.code == REPEAT ? operation.operands[0]
							: operation.code - (REPEAT + 1U);

		if ((uint64_t)skipped + run > budget)
			return false;
		budget -= skipped + run;
		for (; skipped; skipped--)
			read_operation(&earlier);
		while (run--)
			note_frame(read_operation(&earlier), out);
	}
	return out->count && out->count < ARRAY_SIZE(out->items) && !table.failed &&
	       !earlier.failed;
}

/* Two points are in the same inlined call if they have the same caller at the same place. */
static void keep_common(struct v8_deopt_frames *frames, const struct v8_deopt_frames *others)
{
	uint32_t count = 1;

	while (count < frames->count && count < others->count &&
	       frames->items[count].literal == others->items[count].literal &&
	       frames->items[count - 1].bytecode_offset == others->items[count - 1].bytecode_offset)
		count++;
	frames->count = count;
}

bool v8_deopt_frames_at(const struct v8_heap *heap, const struct v8_code *code, uint64_t address,
			struct v8_deopt_frames *out)
{
	uint32_t first_row = heap->layout->deopt_inlined_calls + ROWS_AFTER_INLINED_CALLS;
	uint64_t count = (uint64_t)(v8_length(heap, code->data) - first_row) * V8_WORD /
			 sizeof(struct point_row);
	cleanup_free struct point_row *rows =
		count && count <= MAX_POINTS ? calloc(count, sizeof(*rows)) : NULL;
	struct nearest nearest = { address - code->start, NO_POINT, NO_POINT, 0, UINT32_MAX };
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct v8_deopt_frames before;

	if (!rows ||
	    !memory_read(heap->memory,
			 code->data - V8_TAG + V8_ARRAY_DATA + (uint64_t)first_row * V8_WORD, rows,
			 count * sizeof(*rows)) ||
	    !v8_read_bytes(heap, v8_element(heap, code->data, TRANSLATIONS), &bytes))
		return false;
	struct cursor table = cursor_over(bytes.data, bytes.size);

	note_calls(heap, code, &nearest);

	bool is_call = nearest.after_end == nearest.offset + 1;

	if (!is_call)
		note_checks(heap, code, rows, count, &nearest);
	if (nearest.after >= count || !translate(table, rows[nearest.after].translation >> 32, out))
		return false;
	if (is_call)
		return true;
	if (nearest.before < count &&
	    translate(table, rows[nearest.before].translation >> 32, &before))
		keep_common(out, &before);
	else
		out->count = 1;
	return true;
}
