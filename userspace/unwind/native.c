/* Rules for the code of ELF files: from their CFI, and by analysis where they have none. */
#include "common/clock.h"
#include "unwind/analysis/analysis.h"
#include "unwind/native_file.h"

/* Smaller gaps between FDEs are padding and start-up stubs, not worth looking for a debug file. */
#define SMALL_GAP 1024
/* How much code around a page is analysed with it, and how much of that in full. */
#define GAP_CONTEXT (16 << 10)
#define GAP_LEAD_IN 1024
/* In a process that keeps frame pointers, a gap this large holds its runtime's generated code. */
#define LARGE_GAP (256 << 10)
#define MAX_ANALYSES 4096
/* Analysing a page takes milliseconds, and a browser has tens of thousands. */
#define HUGE_GAP (4 << 20)
#define ANALYSIS_INTERVAL (SECOND / 4)
#define ANALYSIS_BURST 64
#define PROLOGUES_AS_PROOF 3
#define CONTEXT_ROOT_RULE                                                                          \
	((struct unwind_rule){ .kind = UNWIND_RULE_ROOT, .flags = UNWIND_NEVER_CALLS })

/* Narrows a range to the section that holds `address`, or to the space between two. */
static const struct code_range *narrow_to_section(const struct native_file *file, uint64_t address,
						  uint64_t *start, uint64_t *end)
{
	const struct code_range *found = NULL;

	vector_for_each(section, &file->sections) {
		if (address < section->start) {
			*end = min_u64(*end, section->start);
		} else if (address >= section->end) {
			*start = max_u64(*start, section->end);
		} else {
			*start = max_u64(*start, section->start);
			*end = min_u64(*end, section->end);
			found = section;
		}
	}
	return found;
}

static bool find_go_function(uint64_t address, struct native_place *place)
{
	const struct go_table *table = &place->file->go;

	place->is_go = go_table_find(table, address, &place->go_function) &&
		       place->go_function.frame_sizes;
	if (place->is_go) {
		place->start = max_u64(place->start, place->go_function.start);
		place->end = min_u64(place->end, place->go_function.end);
	} else if (address < table->text_address) {
		place->end = min_u64(place->end, table->text_address);
	}
	return place->is_go;
}

static void find_function(const struct code_view *view, struct module *module, uint64_t address,
			  struct native_place *place)
{
	for (enum table_kind kind = 0; kind < TABLE_COUNT; kind++) {
		if (kind == TABLE_DEBUG_FILE &&
		    (place->is_plt || !place->is_code || place->file->is_mono_image ||
		     place->end - place->start < SMALL_GAP))
			return;
		if (cfi_table_find(native_file_table(place->file, view, module, kind), address,
				   &place->function, &place->start, &place->end)) {
			place->has_function = true;
			place->start = max_u64(place->start, place->function.start);
			place->end = min_u64(place->end, place->function.end);
			return;
		}
		if (kind == TABLE_EH_FRAME) {
			const struct code_range *section =
				narrow_to_section(place->file, address, &place->start, &place->end);

			place->is_code = section || !place->file->sections.count;
			place->is_plt = section && section->is_plt;
			/* Go's .debug_frame says nothing of outermost frames or other stacks. */
			if (find_go_function(address, place))
				return;
		}
	}
}

static struct native_file *file_of(const struct code_view *view, struct module *module)
{
	struct native_file *file =
		module && module->kind != MODULE_KERNEL ? native_file_open(view, module) : NULL;

	return file && file->segments.count ? file : NULL;
}

bool native_has_file(const struct code_view *view, struct module *module)
{
	return file_of(view, module);
}

bool native_locate(const struct code_view *view, const struct mapping *mapping, uint64_t address,
		   struct native_place *out)
{
	struct native_file *file = file_of(view, mapping->module);

	if (!file)
		return false;

	uint64_t offset = address - mapping->start + mapping->offset;

	/* Mappings are whole pages, so they also hold bytes that are in no segment. */
	*out = (struct native_place){ .file = file, .start = address, .end = mapping->end };
	vector_for_each(segment, &file->segments) {
		if (offset < segment->offset && segment->offset - offset < out->end - address)
			out->end = address + (segment->offset - offset);
		if (offset - segment->offset >= segment->size)
			continue;

		uint64_t linked = segment->address + (offset - segment->offset);

		out->bias = address - linked;
		out->start = linked - min_u64(linked - segment->address, address - mapping->start);
		out->end = linked + min_u64(segment->size - (offset - segment->offset),
					    mapping->end - address);
		find_function(view, mapping->module, linked, out);
		out->start += out->bias;
		out->end += out->bias;
		break;
	}
	return true;
}

/*
 * Finds the signal trampoline's addresses, if it is near. They start a byte early, where its return
 * address is looked up, and end a byte late, where the pc is during its system call.
 */
static bool find_signal_return(const struct code_view *view, uint64_t start, uint64_t end,
			       struct span *out)
{
	const struct architecture *architecture = view->architecture;
	const struct mapping *mapping = view_mapping(view, start);
	size_t size = architecture->signal_return_size;
	uint8_t bytes[UNWIND_PAGE_SIZE + 32];

	if (!mapping)
		return false;
	start -= min_u64(size, start - mapping->start);
	end = min_u64(min_u64(end + size, mapping->end), start + sizeof(bytes));
	if (!view_read(view, start, bytes, end - start))
		return false;

	const uint8_t *found = memmem(bytes, end - start, architecture->signal_return, size);

	if (found)
		*out = (struct span){ start + (found - bytes) - 1,
				      start + (found - bytes) + size + 1,
				      architecture->signal_rule };
	return found;
}

/* The function that makecontext() starts will return to the first byte of such code. */
static bool starts_context(const struct code_view *view, uint64_t address)
{
	uint8_t code[16];

	return view->architecture->starts_context && view_read(view, address, code, sizeof(code)) &&
	       view->architecture->starts_context(code, sizeof(code));
}

static enum code_shape gap_shape(const struct code_view *view, const struct native_place *place)
{
	if (place->is_plt || place->file->is_mono_image)
		return SHAPE_STUBS;
	if (place->end - place->start >= LARGE_GAP &&
	    symbolizer_traits(view->symbolizer, view->pid).frame_pointers == FRAME_POINTERS_KEPT)
		return SHAPE_FRAME_POINTER;
	return SHAPE_FUNCTIONS;
}

/* Analyses the part of a gap from `start` to `end`, and gives rules by offset from `start`. */
static void analyze_gap(const struct code_view *view, const struct native_place *place,
			uint64_t start, uint64_t end, struct span_list *list)
{
	uint64_t low = start - min_u64(start - place->start, GAP_CONTEXT);
	uint64_t size = min_u64(place->end, end + GAP_CONTEXT) - low;
	uint64_t lead_in = min_u64(start - place->start, GAP_LEAD_IN);
	uint64_t entry_point = place->file->entry_point + place->bias - low;
	CLEANUP(span_list_deinit) struct span_list found = { .end = size };
	cleanup_free uint8_t *bytes = malloc(size);
	struct code_piece piece = {
		.bytes = bytes,
		.size = size,
		.shape = gap_shape(view, place),
		.start = start - lead_in - low,
		.end = end - low,
		.starts_anywhere = start - lead_in != place->start,
		.has_entry_point = place->file->entry_point && entry_point < size,
		.entry_point = entry_point,
	};
	struct span special = { .start = end, .end = end };

	if (bytes && view->architecture->decode && view_read(view, low, bytes, size)) {
		const uint8_t *fiber_end = view->architecture->find_fiber_end(bytes, size);
		uint64_t planted = fiber_end ? low + (fiber_end - bytes) : 0;

		if (planted > start && planted <= end)
			special = (struct span){ planted - 1, planted, CONTEXT_ROOT_RULE };
		if (place->is_plt && !piece.starts_anywhere)
			piece.start += view->architecture->plt_header_size(bytes, size);
		analyze_code(view->architecture, &piece, &found);
	}
	find_signal_return(view, start, end, &special);
	special.start = max_u64(special.start, start);
	span_list_copy(list, &found.spans, low - start, 0, special.start - start);
	span_list_add(list, special.start - start, special.end - start, special.rule);
	span_list_copy(list, &found.spans, low - start, special.end - start, end - start);
	list->failed |= found.failed || !bytes;
}

static void analyze_method(const struct code_view *view, const struct native_place *place,
			   uint64_t start, uint64_t end, struct span_list *list)
{
	if (!jit_analyze(view, start, end - start, CODE_FRAME_ANALYZE, list))
		cfi_add_rules(view->architecture, &place->function, place->bias - start, 0,
			      end - start, list);
}

static bool has_frame_records(const struct code_view *view, uint64_t start)
{
	const char *prologue = view->architecture->record_prologue;
	uint8_t bytes[3 * UNWIND_PAGE_SIZE];
	const uint8_t *at = bytes;

	if (!prologue || !view_read(view, start, bytes, sizeof(bytes)))
		return false;
	for (int i = 0; at && i < PROLOGUES_AS_PROOF; i++)
		at = memmem(at + 1, bytes + sizeof(bytes) - at - 1, prologue, strlen(prologue));
	return at;
}

/* If functions keep frame pointers, analysis only helps in prologues and epilogues. Ration it. */
static bool is_left_to_frame_pointers(const struct code_view *view,
				      const struct native_place *place, uint64_t page)
{
	uint64_t *busy_until = &place->file->analysis_busy_until;

	if (place->end - place->start < HUGE_GAP || gap_shape(view, place) != SHAPE_FUNCTIONS ||
	    page < place->start + UNWIND_PAGE_SIZE)
		return false;
	if (*busy_until > view->time + ANALYSIS_BURST * ANALYSIS_INTERVAL)
		return has_frame_records(view, page - UNWIND_PAGE_SIZE);
	*busy_until = max_u64(*busy_until, view->time) + ANALYSIS_INTERVAL;
	return false;
}

/* Where the function, or the page of the gap, that holds `address` begins. */
static uint64_t analysis_start(const struct native_place *place, uint64_t address)
{
	uint64_t page = address & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);

	return place->has_function ? place->start : max_u64(place->start, page);
}

/* Most gaps only align the next function. Looking into each would cost more than all the CFI. */
static bool is_wanted(const struct native_place *place, uint64_t start, uint64_t end,
		      const struct span_list *list)
{
	return span_list_needs(list, start, end) ||
	       hash_map_get(&place->file->analyzed, analysis_start(place, start) - place->bias);
}

/* Adds rules from the analysis of the function, or of the page of the gap, that holds `start`. */
static void add_analyzed_rules(const struct code_view *view, const struct native_place *place,
			       uint64_t start, uint64_t end, struct span_list *list)
{
	struct native_file *file = place->file;
	uint64_t page = start & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);
	uint64_t low = analysis_start(place, start);
	uint64_t high =
		place->has_function ? place->end : min_u64(place->end, page + UNWIND_PAGE_SIZE);
	span_vector *spans = hash_map_get(&file->analyzed, low - place->bias);

	if (!spans && !span_list_needs(list, start, end))
		return;
	if (!spans && !place->has_function && is_left_to_frame_pointers(view, place, page)) {
		struct unwind_rule guess = UNWIND_FRAME_POINTER_RULE;

		guess.flags |= UNWIND_GUESSED;
		span_list_add(list, start, end, guess);
		return;
	}
	if (!spans) {
		CLEANUP(span_list_deinit) struct span_list found = { .end = high - low };

		(place->has_function ? analyze_method : analyze_gap)(view, place, low, high,
								     &found);
		if (file->analyzed.count >= MAX_ANALYSES)
			hash_map_free_all(&file->analyzed);
		spans = span_list_freeze(&found);
		if (!spans || !hash_map_put(&file->analyzed, low - place->bias, spans)) {
			free(spans);
			list->failed = true;
			return;
		}
	}
	span_list_copy(list, spans, low, start, end);
}

void native_add_rules(const struct code_view *view, const struct native_place *place,
		      uint64_t start, uint64_t end, struct span_list *list)
{
	struct span signal;

	if (place->is_go) {
		go_add_rules(view, &place->file->go, &place->go_function, place->bias, start, end,
			     list);
	} else if (!place->has_function) {
		bool is_root = end == place->end && is_wanted(place, start, end, list) &&
			       starts_context(view, end);

		if (place->is_code)
			add_analyzed_rules(view, place, start, end - is_root, list);
		/* A signal trampoline that ends a section has its pc just past the end. */
		else if (find_signal_return(view, start, start + 1, &signal))
			span_list_add(list, max_u64(start, signal.start), min_u64(end, signal.end),
				      signal.rule);
		span_list_add(list, end - is_root, end, CONTEXT_ROOT_RULE);
	} else if (place->file->is_mono_image && place->function.table->is_debug_frame) {
		/* Mono's CFI puts a method's epilogue rows right after its prologue's. */
		add_analyzed_rules(view, place, start, end, list);
	} else if (place->function.is_signal_frame &&
		   find_signal_return(view, start, end, &signal)) {
		/* Some arm64 kernels describe their trampoline without the interrupted pc. */
		span_list_add(list, start, end, signal.rule);
	} else {
		cfi_add_rules(view->architecture, &place->function, place->bias, start, end, list);
	}
}
