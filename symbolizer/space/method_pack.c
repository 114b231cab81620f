#include "symbolizer/space/method_pack.h"

#include <zstd.h>

#include "common/buffer.h"
#include "common/cleanup.h"

/* Larger packs compress better, and each first look at a method decompresses a whole one. */
#define FULL_PACK_SIZE (16 << 10)
#define FEWEST_METHODS 8
#define COMPRESSION_LEVEL 1

struct method_pack {
	struct code_entry entry;
	uint32_t plain_size;
	uint32_t size;
	uint8_t bytes[]; /* compressed: each method with its text, aligned, in order of address */
};

/* Neighbouring methods on their way into a pack. */
struct run {
	uint64_t start;
	uint64_t end;
	size_t count;
	struct buffer plain;
	struct buffer compressed;
	ZSTD_CCtx *compressor;
};

static void run_deinit(struct run *run)
{
	buffer_deinit(&run->plain);
	buffer_deinit(&run->compressed);
	ZSTD_freeCCtx(run->compressor);
}

static size_t pack_memory(const struct method_pack *pack)
{
	return sizeof(*pack) + pack->size + 2 * sizeof(struct range);
}

void method_pack_release(struct code_store *store, struct code_entry *entry)
{
	struct method_pack *pack = container_of(entry, struct method_pack, entry);

	store->memory -= pack_memory(pack);
	free(pack);
}

/* The caller holds the one reference. */
static struct method_pack *pack_create(struct run *run)
{
	size_t bound = ZSTD_compressBound(run->plain.size);

	run->compressed.size = 0;
	if (run->plain.failed || !buffer_extend(&run->compressed, bound))
		return NULL;
	size_t size = ZSTD_compressCCtx(run->compressor, run->compressed.data, bound,
					run->plain.data, run->plain.size, COMPRESSION_LEVEL);
	struct method_pack *pack = ZSTD_isError(size) ? NULL : malloc(sizeof(*pack) + size);

	if (!pack)
		return NULL;
	*pack = (struct method_pack){ { { 1 }, .is_pack = true }, run->plain.size, size };
	memcpy(pack->bytes, run->compressed.data, size);
	return pack;
}

static void end_run(struct code_table *table, struct run *run)
{
	struct method_pack *pack = run->count >= FEWEST_METHODS ? pack_create(run) : NULL;

	if (pack) {
		store_of(table)->memory += pack_memory(pack);
		if (range_map_assign(&table->ranges, run->start, run->end, &pack->entry.shared))
			table->packed_count += run->count;
		range_value_drop(table->ranges.owner, &pack->entry.shared);
	}
	run->count = run->plain.size = 0;
}

/* It must be whole and own no other memory. */
static bool can_be_packed(const struct range *piece)
{
	const struct method *method = holds_pack(piece) ? NULL : method_of(piece);

	return method && !method->is_sampled && !method->unwind.data && !method->details &&
	       piece->end - piece->start == method->size;
}

void method_packs_make(struct code_table *table)
{
	CLEANUP(run_deinit) struct run run = { .compressor = ZSTD_createCCtx() };

	if (!run.compressor)
		return;
	range_map_for_each(piece, &table->ranges, 0, UINT64_MAX) {
		if (!can_be_packed(&piece)) {
			end_run(table, &run);
			continue;
		}
		if (!run.count++)
			run.start = piece.start;
		run.end = piece.end;
		buffer_append(&run.plain, method_of(&piece), method_length(method_of(&piece)));
		buffer_align(&run.plain, _Alignof(struct method));
		if (run.plain.size >= FULL_PACK_SIZE)
			end_run(table, &run);
	}
}

static bool restore(struct code_table *table, const struct method *packed)
{
	struct method *method = malloc(method_length(packed));

	if (!method)
		return false;
	memcpy(method, packed, method_length(packed));
	method->entry.shared.references = 1;
	store_of(table)->memory += method_memory(method);

	bool is_placed = range_map_assign(&table->ranges, method->start,
					  method->start + method->size, &method->entry.shared);

	table->packed_count -= is_placed;
	range_value_drop(table->ranges.owner, &method->entry.shared);
	return is_placed;
}

bool method_pack_open(struct code_table *table, struct range piece, uint64_t start, uint64_t end)
{
	const struct method_pack *pack =
		container_of(piece.value, struct method_pack, entry.shared);
	size_t size = pack->plain_size;
	cleanup_free uint8_t *plain = malloc(size);

	/* The pack's methods outside this piece have left it before. */
	start = max_u64(start, piece.start);
	end = min_u64(end, piece.end);
	if (!plain || ZSTD_decompress(plain, size, pack->bytes, pack->size) != size ||
	    !range_map_erase(&table->ranges, start, end))
		return false;
	for (size_t at = 0; at < size;) {
		const struct method *method = (const struct method *)(plain + at);

		if (method->start >= end)
			break;
		if (method->start + method->size > start && !restore(table, method))
			return false;
		at += align_up(method_length(method), _Alignof(struct method));
	}
	return true;
}
