#include "unwind/rules.h"

/*
 * Adds the rules of what lies at `start`, and returns where that ends. A file's own CFI comes
 * first, then announced code, which may be inside a file, and then whatever can be made out.
 */
static uint64_t add_next(const struct target *target, uint64_t start, struct span_list *list)
{
	const struct mapping *mapping = target_mapping(target, start);
	uint64_t end = mapping ? min_u64(mapping->end, list->end) : list->end;
	struct native_place place;
	bool is_native = mapping && native_locate(target, mapping, start, &place);

	if (is_native)
		end = min_u64(end, place.end);
	if (!is_native || !place.has_function) {
		struct loaded_code code;
		bool has_code = symbolizer_find_code(target->symbolizer, target->pid, target->time,
						     start, end, &code);

		if (has_code && code.info.start <= start) {
			end = min_u64(end, code.info.start + code.info.size);
			jit_add_rules(target, &code, start, end, list);
			return end;
		}
		if (has_code)
			end = min_u64(end, code.info.start);
	}
	if (is_native)
		native_add_rules(target, &place, start, end, list);
	else if (mapping)
		span_list_add(list, start, end, jit_unannounced_rule(target));
	return end;
}

void rules_collect(const struct target *target, struct span_list *list)
{
	for (uint64_t at = list->start; at < list->end;)
		at = max_u64(add_next(target, at, list), at + 1);
}
