#include "unwind/rules.h"

/*
 * Adds the rules of what lies at `start`, and returns where that ends. A file's own CFI comes
 * first, then announced code, which may be inside a file, and then whatever can be made out.
 */
static uint64_t add_next(const struct code_view *view, uint64_t start, struct span_list *list)
{
	const struct mapping *mapping = view_mapping(view, start);
	uint64_t end = mapping ? min_u64(mapping->end, list->end) : list->end;
	struct native_place place;
	bool is_native = mapping && native_locate(view, mapping, start, &place);

	if (is_native)
		end = min_u64(end, place.end);
	if (!is_native || !place.has_function) {
		struct loaded_code code;
		bool has_code = symbolizer_find_code(view->symbolizer, view->pid, view->time, start,
						     end, &code);

		if (has_code && code.info.start <= start) {
			end = min_u64(end, code.info.start + code.info.size);
			jit_add_rules(view, &code, start, end, list);
			return end;
		}
		if (has_code)
			end = min_u64(end, code.info.start);
	}
	if (is_native)
		native_add_rules(view, &place, start, end, list);
	else if (mapping)
		span_list_add(list, start, end, jit_unannounced_rule(view));
	return end;
}

void rules_collect(const struct code_view *view, struct share *share, struct span_list *list)
{
	for (uint64_t at = list->start, steps = 1; at < list->end && !list->failed; steps++) {
		at = max_u64(add_next(view, at, list), at + 1);
		list->failed |=
			share && steps % STEPS_PER_TIME_CHECK == 0 && !share_has_time(share);
	}
}
