#include "runtimes/reader/image_frames.h"

#include "common/cleanup.h"
#include "unwind/rules.h"

#define MAX_FUNCTION_SIZE (1 << 20)
#define MAX_JUMPS_TRIED 1024

/* The rules of the function that holds `address`. Returns its bounds. */
static struct extent find_rules(const struct runtime_image *image, uint64_t address,
				struct span_list *list)
{
	struct code_view view = { image->symbolizer, architecture_for(ARCH_HOST), image->pid,
				  image->time };
	const struct mapping *mapping =
		view.symbolizer && view.architecture ? view_mapping(&view, address) : NULL;
	struct native_place place;

	span_list_reset(list, 0, 0);
	if (!mapping || !native_locate(&view, mapping, address, &place) || !place.has_function)
		return (struct extent){};
	span_list_reset(list, place.start, place.end);
	cfi_add_rules(view.architecture, &place.function, place.bias, place.start, place.end, list);
	return (struct extent){ place.start, place.end };
}

struct extent image_function_at(const struct runtime_image *image, uint64_t address)
{
	CLEANUP(span_list_deinit) struct span_list list = {};

	return find_rules(image, address, &list);
}

struct unwind_rule image_body_rule(const struct runtime_image *image, struct extent function)
{
	CLEANUP(span_list_deinit) struct span_list list = {};
	struct span widest = {};

	find_rules(image, function.start, &list);
	vector_for_each(span, &list.spans) {
		if (span->end - span->start > widest.end - widest.start)
			widest = *span;
	}
	return widest.rule;
}

/*
 * Only x86-64 compilers split functions. Bytes that look like a far jump are candidates, and the
 * proof is a target whose code starts with the function's frame already set up.
 */
struct extent image_cold_part(const struct runtime_image *image, struct extent function)
{
	struct unwind_rule body = image_body_rule(image, function);
	size_t size = min_u64(function.end - function.start, MAX_FUNCTION_SIZE);
	CLEANUP(span_list_deinit) struct span_list list = {};
	cleanup_free uint8_t *code = malloc(size + 1);
	int32_t distance;

	if (ARCH_HOST == ARCH_ARM64 || !code || !body.kind || body.cfa_offset == 8)
		return (struct extent){};
	size = image_read(image, function.start, code, size);
	for (size_t at = 2, tried = 0; at + sizeof(distance) <= size && tried < MAX_JUMPS_TRIED;
	     at++) {
		if (code[at - 1] != 0xe9 && (code[at - 2] != 0x0f || code[at - 1] >> 4 != 8))
			continue;
		memcpy(&distance, code + at, sizeof(distance));

		uint64_t target = function.start + at + sizeof(distance) + distance;

		if (target >= function.start && target < function.end)
			continue;
		tried++;
		struct extent part = find_rules(image, target, &list);

		if (list.spans.count && memcmp(&list.spans.items[0].rule, &body, sizeof(body)) == 0)
			return part;
	}
	return (struct extent){};
}
