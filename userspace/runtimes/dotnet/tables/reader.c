#include "runtimes/dotnet/tables/reader.h"

#include <errno.h>

#include "common/text.h"
#include "formats/nettrace/names.h"
#include "runtimes/dotnet/tables/debug_info.h"
#include "runtimes/dotnet/tables/lines.h"
#include "runtimes/dotnet/tables/stubs.h"
#include "runtimes/dotnet/tables/witness.h"
#include "unwind/analysis/analysis.h"

#define PAGE_CACHE_SIZE (512 << 10) /* of memory_start_caching() */

struct reader_state {
	struct clr_process *clr;
	uint64_t runtime_end; /* of its code, in its file */
};

static struct clr_process *begin_call(const void *state, struct memory *memory)
{
	struct clr_process *clr = ((const struct reader_state *)state)->clr;

	clr->memory = memory;
	return clr;
}

static struct target_error *open_reader(void *untyped, const struct runtime_image *image,
					struct memory *memory, struct walker *walker)
{
	struct reader_state *state = untyped;
	struct clr_process process = {
		.globals = image_export(image, CLR_MARKER).start,
		.settled.target = memory->target,
	};

	process.range_map = memory_u64(memory, process.globals);
	TRY_TARGET(clr_layout_find(image, memory, &process.layout));
	if (!process.range_map)
		return target_error_create(EAGAIN, "the runtime has yet to start");
	state->clr = malloc(sizeof(process));
	if (!state->clr)
		return target_error_for_shortage(ENOMEM);
	*state->clr = process;
	if (clr_hold_memory(state->clr, PAGE_CACHE_SIZE))
		memory_start_caching(&state->clr->settled);
	vector_for_each(segment, &image->file->segments)
		state->runtime_end = max_u64(state->runtime_end, segment->offset + segment->size);
	clr_write_walker(state->clr, walker);
	return NULL;
}

static void close_reader(void *untyped)
{
	struct reader_state *state = untyped;

	if (!state->clr)
		return;
	clr_forget_modules(state->clr);
	clr_process_deinit(state->clr);
	free(take(state->clr));
}

/* A single-file program has its assemblies behind its own code. */
static bool holds_code(const void *untyped, const struct mapping *mapping)
{
	const struct reader_state *state = untyped;
	const struct module *module = mapping->module;

	if (module->kind != MODULE_NATIVE)
		return module->kind == MODULE_JIT;
	if (module->runtime == RUNTIME_ID_DOTNET)
		return mapping->offset >= state->runtime_end;
	return text_ends_with(module->path, ".dll") || text_ends_with(module->path, ".exe");
}

/* Where a stub starts is unknown, so each of its addresses is announced by itself. */
static bool describe_stub(struct clr_process *clr, uint64_t address, struct runtime_code *out)
{
	struct unwind_rule rule;

	if (!clr_stub_rule(clr->memory, address, &rule))
		return false;
	span_list_add(&out->rules, 0, 1, rule);
	out->start = address;
	out->size = 1;
	out->frame = CODE_FRAME_STUBS;
	buffer_printf(&out->name, CLR_STUB_NAME);
	return true;
}

static void add_lines(const struct clr_code *code, const struct debug_info *info,
		      struct method_lines *lines, struct runtime_code *out)
{
	uint64_t skipped = code->start - code->entry;
	struct code_line *last = NULL;

	out->files = lines->files;
	lines->files = (struct buffer){};
	vector_for_each(origin, &info->origins) {
		if (origin->offset >= skipped + code->size)
			break;
		/* An epilogue, and code with no source, go with what comes before them. */
		if (origin->il_offset >= IL_FIRST_SPECIAL && last)
			continue;

		const struct sequence_point *point = method_lines_find(lines, origin->il_offset);
		struct code_line line = { last ? origin->offset - min_u64(origin->offset, skipped)
					       : 0,
					  point->line, (char *)out->files.data + point->document };

		if (last && last->offset == line.offset)
			*last = line;
		else if ((!last || last->line != line.line || last->file != line.file) &&
			 vector_push(&out->lines, line))
			last = &out->lines.items[out->lines.count - 1];
	}
}

static void find_sources(struct clr_process *clr, const struct clr_code *code,
			 const struct clr_method *method, struct runtime_code *out)
{
	CLEANUP(method_lines_deinit) struct method_lines lines = {};
	CLEANUP(debug_info_deinit) struct debug_info info = {};
	bool has_lines = method_lines_read(clr, method, &lines);

	if ((!has_lines && !clr_code_records_inlining(clr, code)) ||
	    !debug_info_read(clr, code, &info))
		return;
	out->is_described = info.calls.count > 1;
	if (has_lines && !out->is_described)
		add_lines(code, &info, &lines, out);
}

static bool describe_method(struct clr_process *clr, const struct clr_code *code,
			    struct runtime_code *out)
{
	struct clr_method method = { code->method, code->is_permanent };

	if (!clr_method_name(clr, &method, &out->name))
		return false;
	out->start = code->start;
	out->size = code->size;
	out->variant = code->kind == CLR_CODE_JIT ? clr_method_tier(clr, &method, code->start)
						  : CLR_READY_TO_RUN;
	out->frame =
		clr_code_has_patchpoints(clr, code) ? CODE_FRAME_REPLACEABLE : CODE_FRAME_ANALYZE;
	find_sources(clr, code, &method, out);
	return true;
}

static uint64_t check_of(struct clr_process *clr, const struct clr_code *code)
{
	bool is_method = code->kind == CLR_CODE_JIT || code->kind == CLR_CODE_READY_TO_RUN;

	return is_method && !code->is_permanent ? clr_code_check(clr, code) : code->kind;
}

static bool is_present(void *state, struct memory *memory, const struct code_identity *identity)
{
	struct clr_process *clr = begin_call(state, memory);
	struct clr_code code = clr_find_code(clr, identity->method);

	return check_of(clr, &code) == identity->check;
}

/* The memory of a process that is exiting goes before the process does. */
static void report_damage(struct clr_process *clr)
{
	struct target *target = clr->memory->target;

	if (memory_u64(clr->memory, clr->globals))
		target_report(target,
			      target_error_create(
				      0, "some of its .NET methods are unnamed, as the runtime's "
					 "tables are damaged or of an unknown build"));
}

static bool find(void *state, struct memory *memory, uint64_t address, uint64_t time,
		 struct runtime_code *out)
{
	struct clr_process *clr = begin_call(state, memory);
	struct clr_code code = clr_find_code(clr, address);
	bool is_found = false;

	if (code.kind == CLR_CODE_STUB ||
	    (code.kind == CLR_CODE_NONE && clr_is_loose_stub(clr, address, time))) {
		out->identity = (struct code_identity){ address, code.kind };
		is_found = describe_stub(clr, address, out);
	} else if (code.kind == CLR_CODE_JIT || code.kind == CLR_CODE_READY_TO_RUN) {
		out->identity = (struct code_identity){ code.start, check_of(clr, &code) };
		is_found = describe_method(clr, &code, out);
	}
	out->is_permanent = code.is_permanent;
	out->is_short_lived = !code.is_permanent && code.kind != CLR_CODE_NONE;
	if (!is_found && code.is_permanent)
		report_damage(clr);
	/* It may have been freed while it was read. */
	return is_found && (code.is_permanent || is_present(state, memory, &out->identity));
}

static bool find_freed(void *state, struct memory *memory, const struct managed_frame *witness,
		       struct runtime_code *out)
{
	struct clr_process *clr = begin_call(state, memory);
	struct clr_code code = clr_jit_code_at(clr, witness->anchor);
	struct clr_method method = { code.method };
	uint8_t bytes[CLR_KEPT_CODE_SIZE];
	struct code_piece piece = { bytes, code.size, SHAPE_METHOD, .end = code.size };
	struct unwind_rule guess = UNWIND_FRAME_POINTER_RULE;

	out->identity = (struct code_identity){ code.start, clr_code_check(clr, &code) };
	/* The metadata of any but a dynamic method has gone with it. */
	if (out->identity.check != witness->check || !clr_method_name(clr, &method, &out->name) ||
	    method.module)
		return false;
	out->start = code.start;
	out->size = code.size;
	out->variant = clr_tier_name(CLR_TIER_OPTIMIZED);
	out->is_short_lived = true;
	guess.flags |= UNWIND_GUESSED;
	if (code.size <= sizeof(bytes) && memory_read(memory, code.start, bytes, code.size))
		analyze_code(architecture_for(ARCH_HOST), &piece, &out->rules);
	else
		span_list_add(&out->rules, 0, code.size, guess);
	return true;
}

static bool add_call(struct clr_process *clr, struct clr_method method, uint32_t il_offset,
		     struct frame_names *names)
{
	CLEANUP(method_lines_deinit) struct method_lines lines = {};
	CLEANUP(buffer_deinit) struct buffer name = {};

	if (!clr_method_name(clr, &method, &name))
		return false;

	const struct sequence_point *point = method_lines_read(clr, &method, &lines)
						     ? method_lines_find(&lines, il_offset)
						     : NULL;

	frame_names_add(names, (char *)name.data,
			point ? (char *)lines.files.data + point->document : "",
			point && il_offset != IL_UNKNOWN ? point->line : 0);
	return true;
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	CLEANUP(debug_info_deinit) struct debug_info info = {};
	struct clr_process *clr = begin_call(state, memory);
	struct clr_code code = clr_find_code(clr, frame->method);
	struct code_origin place = {};

	if (code.kind != CLR_CODE_JIT || check_of(clr, &code) != frame->check ||
	    !debug_info_read(clr, &code, &info) || !info.calls.count)
		return false;
	vector_for_each(origin, &info.origins) {
		if (origin->offset <= frame->position)
			place = *origin;
	}
	info.calls.items[0].method = code.method;
	for (int depth = 0; depth < MAX_MANAGED_INLINES && place.call < info.calls.count; depth++) {
		const struct inlined_call *call = &info.calls.items[place.call];

		if (!add_call(clr, (struct clr_method){ call->method, code.is_permanent },
			      place.il_offset, names))
			return false;
		if (!place.call)
			return true;
		place = (struct code_origin){ .il_offset = call->il_offset, .call = call->caller };
	}
	return false;
}

static const char *const markers[] = { CLR_MARKER, NULL };
static const struct code_reader code_reader = {
	.holds_code = holds_code,
	.find = find,
	.find_freed = find_freed,
	.is_present = is_present,
};

const struct stack_reader clr_reader = {
	.markers = markers,
	.state_size = sizeof(struct reader_state),
	.only_witnesses = true,
	.open = open_reader,
	.close = close_reader,
	.code = &code_reader,
	.describe = describe,
};
