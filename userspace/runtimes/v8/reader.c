#include "runtimes/v8/reader.h"

#include <errno.h>

#include "common/hash.h"
#include "runtimes/v8/builtins.h"
#include "runtimes/v8/inlining.h"
#include "runtimes/v8/prologues.h"
#include "runtimes/v8/walker.h"
#include "runtimes/v8/wasm.h"

#define IDENTIFYING_CODE 32
/* In the method of an identity, which is otherwise the start of its code. */
#define IS_WASM 1

/* Naming a frame adds to these. */
struct tables {
	struct v8_functions functions;
	struct v8_builtins builtins;
	struct v8_wasm wasm;
	struct v8_maps maps;
};

struct v8 {
	struct v8_layout layout;
	struct tables *tables;
};

static const char *const tiers[] = {
	[V8_CODE_BASELINE] = "baseline",
	[V8_CODE_MAGLEV] = "maglev",
	[V8_CODE_TURBOFAN] = "turbofan",
};

static struct target_error *open_v8(void *state, const struct runtime_image *image,
				    struct memory *memory, struct walker *walker)
{
	struct v8 *v8 = state;

	TRY_TARGET(v8_layout_find(image, &v8->layout));
	v8->tables = calloc(1, sizeof(*v8->tables));
	if (!v8->tables)
		return target_error_for_shortage(ENOMEM);
	v8->tables->wasm.variables = image_section(image, ".bss");
	TRY_TARGET(v8_builtins_load(&v8->tables->builtins, image, memory));
	v8_write_walker(walker, &v8->layout);
	return NULL;
}

static void close_v8(void *state)
{
	struct tables *tables = ((struct v8 *)state)->tables;

	if (!tables)
		return;
	v8_functions_deinit(&tables->functions);
	v8_builtins_deinit(&tables->builtins);
	v8_wasm_deinit(&tables->wasm);
	free(tables);
}

/* A copy of the blob may be a second mapping of the file, with nothing else in it. */
static bool holds_code(const void *state, const struct mapping *mapping)
{
	const struct extent *blob = &((const struct v8 *)state)->tables->builtins.blob;

	return mapping->module->kind == MODULE_JIT ||
	       mapping->end - mapping->start - (blob->end - blob->start) < (64 << 10);
}

static bool holds_address(const void *state, uint64_t address)
{
	return extent_holds(((const struct v8 *)state)->tables->builtins.blob, address);
}

/* Code is checked once a round, so that takes one read: of its header and first instructions. */
static struct code_identity identify(const struct v8_heap *heap, uint64_t start)
{
	uint8_t bytes[V8_MAX_CODE_HEADER + IDENTIFYING_CODE];
	size_t header = heap->layout->code_header;

	memory_read(heap->memory, start - header, bytes, header + IDENTIFYING_CODE);
	return (struct code_identity){ start, hash_bytes(bytes, header + IDENTIFYING_CODE) };
}

static bool found_builtin(const struct v8_builtins *builtins, const struct v8_heap *heap,
			  uint64_t blob, uint64_t address, struct runtime_code *out)
{
	const struct v8_builtin *builtin = v8_builtin_at(builtins, address - blob);

	if (!builtin)
		return false;
	const char *name = (const char *)builtins->names.data + builtin->name;

	out->start = blob + builtin->offset;
	out->size = builtin->size;
	out->is_permanent = blob == builtins->blob.start;
	if (!out->is_permanent)
		out->identity = identify(heap, out->start);
	buffer_printf(&out->name, "Builtins_%s", name);
	v8_add_builtin_rules(heap->memory, name, out);
	return true;
}

static bool found_heap_code(struct v8 *v8, const struct v8_heap *heap, const struct v8_code *code,
			    struct runtime_code *out)
{
	static const char *const names[] = {
		[V8_CODE_STUB] = "[stub]",
		[V8_CODE_REGEXP] = "[regular expression]",
		[V8_CODE_BASELINE] = "[baseline code]",
		[V8_CODE_MAGLEV] = "[optimised code]",
		[V8_CODE_TURBOFAN] = "[optimised code]",
	};
	uint64_t shared = v8_code_function(heap, code);
	uint64_t key = shared ? v8_function_key(heap, shared) : 0;
	const struct v8_function *function =
		key ? v8_function_find(&v8->tables->functions, heap, shared, key) : NULL;

	out->start = code->start;
	out->size = code->size;
	out->identity = identify(heap, code->start);
	out->is_described = function;
	out->needs_earlier_look = true;
	if (code->kind == V8_CODE_REGEXP)
		v8_note_entry_from_c(out);
	if (code->kind == V8_CODE_BASELINE)
		v8_add_baseline_rules(heap->memory, out);
	buffer_printf(&out->name, "%s", names[code->kind]);
	return true;
}

static bool found_wasm(struct v8 *v8, const struct v8_heap *heap, const struct v8_wasm_code *code,
		       struct runtime_code *out)
{
	if (!v8_wasm_name(&v8->tables->wasm, heap, code->module, code->function, &out->name))
		return false;
	out->start = code->start;
	out->size = code->size;
	out->identity.method = code->start | IS_WASM;
	out->identity.check = hash_bytes(out->name.data, out->name.size) + code->size;
	out->is_described = code->function >= 0;
	if (code->function < 0)
		out->frame = CODE_FRAME_STUBS;
	return true;
}

/* The cheap places come first. */
static bool find_code(void *state, struct memory *memory, uint64_t address, uint64_t time,
		      struct runtime_code *out)
{
	struct v8 *v8 = state;
	struct tables *tables = v8->tables;
	const struct v8_heap heap = { &v8->layout, memory, &tables->maps, &(struct v8_lines){} };
	uint64_t blob = v8_blob_at(&tables->builtins, memory, address);
	struct v8_wasm_code wasm;
	struct v8_code code;

	(void)time;
	v8_functions_trim(&tables->functions);
	out->frame = CODE_FRAME_POINTER;
	if (blob)
		return found_builtin(&tables->builtins, &heap, blob, address, out);
	if (v8_wasm_find(&tables->wasm, &heap, address, &wasm))
		return found_wasm(v8, &heap, &wasm, out);
	if (v8_code_find(&heap, address, &code))
		return found_heap_code(v8, &heap, &code, out);
	if ((blob = v8_blob_search(&tables->builtins, memory, address)))
		return found_builtin(&tables->builtins, &heap, blob, address, out);
	return v8_wasm_search(&tables->wasm, &heap, address, &wasm) &&
	       found_wasm(v8, &heap, &wasm, out);
}

static bool is_present(void *state, struct memory *memory, const struct code_identity *identity)
{
	struct v8 *v8 = state;
	const struct v8_heap heap = { &v8->layout, memory, &v8->tables->maps };
	struct runtime_code code = {};
	struct v8_wasm_code wasm;

	if (!(identity->method & IS_WASM))
		return identify(&heap, identity->method).check == identity->check;
	bool is_found = v8_wasm_find(&v8->tables->wasm, &heap, identity->method - IS_WASM, &wasm) &&
			found_wasm(v8, &heap, &wasm, &code);

	buffer_deinit(&code.name);
	return is_found && memcmp(&code.identity, identity, sizeof(*identity)) == 0;
}

/* For WebAssembly, and for optimised code whose frame is not whole. */
static bool describe_code(const struct v8 *v8, const struct v8_heap *heap,
			  const struct managed_frame *frame, struct frame_names *names)
{
	struct tables *tables = v8->tables;
	uint64_t address = (frame->method & ~(uint64_t)IS_WASM) + frame->position;
	struct v8_wasm_code wasm;
	struct v8_code code;

	if (!is_present((struct v8 *)v8, heap->memory,
			&(struct code_identity){ frame->method, frame->check }))
		return false;
	if (frame->method & IS_WASM)
		return v8_wasm_find(&tables->wasm, heap, address, &wasm) &&
		       v8_wasm_add_frames(&tables->wasm, heap, &wasm, address, names);
	uint64_t shared = v8_code_find(heap, address, &code) ? v8_code_function(heap, &code) : 0;
	const struct v8_function *function =
		v8_function_find(&tables->functions, heap, shared, v8_function_key(heap, shared));

	if (!function)
		return false;
	names->variant = tiers[code.kind];
	v8_add_inlined_frames(&tables->functions, heap, &code, address, function, names);
	return true;
}

static uint64_t bytecode_of_frame(const struct v8_heap *heap, const struct managed_frame *frame)
{
	return v8_function_key(heap, frame->method) == frame->check
		       ? v8_bytecode_of(heap, frame->method)
		       : 0;
}

/*
 * The function is known from the time of the sample, and its code only as it is now. So the code
 * adds lines and inlined calls only if it is still that function's.
 */
static bool describe_frame(const struct v8 *v8, const struct v8_heap *heap,
			   const struct managed_frame *frame, const struct v8_function *function,
			   struct frame_names *names)
{
	struct tables *tables = v8->tables;
	uint64_t address = frame->anchor;
	uint32_t position = V8_NO_POSITION;
	struct v8_code code;

	if (v8_blob_at(&tables->builtins, heap->memory, address) ||
	    !v8_code_find(heap, address, &code))
		code.kind = V8_CODE_STUB;
	if (code.kind >= V8_CODE_MAGLEV &&
	    v8_function_key(heap, v8_code_function(heap, &code)) == frame->check) {
		names->variant = tiers[code.kind];
		v8_add_inlined_frames(&tables->functions, heap, &code, address, function, names);
		return true;
	}
	if (code.kind == V8_CODE_BASELINE && bytecode_of_frame(heap, frame) &&
	    bytecode_of_frame(heap, frame) == v8_bytecode_of(heap, code.data)) {
		names->variant = tiers[code.kind];
		position = v8_baseline_position(heap, &tables->builtins.bytecode_sizes, &code,
						address);
	} else if (!(frame->flags & V8_FRAME_IS_PROVEN)) {
		return false;
	} else if (code.kind == V8_CODE_STUB && frame->position) {
		names->variant = "interpreted";
		position = v8_bytecode_position(heap, bytecode_of_frame(heap, frame),
						(int64_t)frame->position + V8_TAG -
							v8->layout.bytecode_start);
	}
	v8_function_add_frame(function, position, names);
	return true;
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	const struct v8 *v8 = state;
	const struct v8_heap sampled = { &v8->layout, memory, &v8->tables->maps };
	struct memory live = { memory->target, .cost_limit = memory->cost_limit };
	const struct v8_heap heap = { &v8->layout, &live, &v8->tables->maps, &(struct v8_lines){} };

	v8_functions_trim(&v8->tables->functions);
	if (frame->flags & MANAGED_IS_COMPILED)
		return describe_code(v8, &heap, frame, names);
	const struct v8_function *function =
		v8_function_find(&v8->tables->functions, &sampled, frame->method, frame->check);

	function = v8_function_best_reading(&v8->tables->functions, &heap, function, frame->check,
					    frame->flags / V8_FRAME_LENGTH_UNIT);
	return function && describe_frame(v8, &heap, frame, function, names);
}

const struct stack_reader v8_reader = {
	.markers = (const char *const[]){ "v8dbg_off_fp_function", NULL },
	.state_size = sizeof(struct v8),
	.follows_native_frames = true,
	.describes_native_frames = true,
	.open = open_v8,
	.close = close_v8,
	.code = &(const struct code_reader){ .holds_code = holds_code,
					     .holds_address = holds_address,
					     .find = find_code,
					     .is_present = is_present },
	.describe = describe,
};
