#include "runtimes/mono/interpreter/evaluator.h"

#include "common/cleanup.h"
#include "runtimes/reader/image_frames.h"
#include "unwind/arch/architecture.h"

#define MAX_DISTANCE (128 << 10)
#define MIN_SIZE (16 << 10)
#define MIN_DISPATCHES 100 /* it has one for each kind of instruction */
#define MAX_PROLOGUE 256

static bool dispatches(const struct architecture *architecture, const uint8_t *code, size_t size)
{
	struct instruction next;
	int count = 0;

	for (size_t at = 0; at < size && architecture->decode(code + at, size - at, &next);
	     at += next.size)
		count += next.control == CONTROL_JUMP_COMPUTED;
	return count >= MIN_DISPATCHES;
}

/* Follows the first argument through the registers until it is stored in the frame. */
static bool find_slot(const struct architecture *architecture, const uint8_t *code,
		      struct mono_evaluator *out)
{
	uint8_t base = out->is_from_fp ? architecture->fp : architecture->sp;
	bool holds[DWARF_REGISTERS] = { [ARCH_HOST == ARCH_X86_64 ? 5 : 0] = true };
	struct instruction next;

	for (size_t at = 0; architecture->decode(code + at, MAX_PROLOGUE - at, &next);) {
		at += next.size;
		for (const struct effect *effect = next.effects;
		     effect < next.effects + next.effect_count; effect++) {
			if (effect->kind != EFFECT_STORE) {
				holds[effect->subject] = effect->kind == EFFECT_MOVE &&
							 !effect->offset && holds[effect->base];
			} else if (holds[effect->subject] && effect->base == base) {
				out->slot = effect->offset;
				out->slot_filled = out->code.start + at;
				return true;
			}
		}
	}
	return false;
}

static bool is_evaluator(const struct runtime_image *image, struct mono_evaluator *out)
{
	const struct architecture *architecture = architecture_for(ARCH_HOST);
	size_t size = min_u64(out->code.end - out->code.start, MAX_DISTANCE);
	cleanup_free uint8_t *code = size >= MIN_SIZE ? malloc(size) : NULL;

	if (!code || image_read(image, out->code.start, code, size) != size ||
	    !dispatches(architecture, code, size))
		return false;
	struct unwind_rule rule = image_body_rule(image, out->code);

	out->is_from_fp = rule.kind == UNWIND_RULE_FP;
	out->frame_size = rule.cfa_offset;
	return (out->is_from_fp || rule.kind == UNWIND_RULE_SP) &&
	       find_slot(architecture, code, out);
}

/* It comes earlier in the source file of this exported function. */
bool mono_find_evaluator(const struct runtime_image *image, struct mono_evaluator *out)
{
	uint64_t end = image_export(image, "mono_ee_interp_init").start;

	for (uint64_t back = MIN_SIZE / 2; back < MAX_DISTANCE; back += MIN_SIZE / 2) {
		struct extent function = image_function_at(image, end - back);

		if (function.start == out->code.start)
			continue;
		out->code = function;
		if (is_evaluator(image, out))
			return true;
	}
	return false;
}
