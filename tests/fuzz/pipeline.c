/*
 * A live session's stages, from proc_scan to a profile and a recording, with a rule cache in plain
 * memory. The input spells the events. None may cause an error, and every sample must arrive.
 */
#include "pipeline/pipeline.h"
#include "bpf/abi/wait.h"

#include <zlib.h>

#include "common/cursor.h"
#include "formats/perf/write/writer.h"
#include "pipeline/proc_scan.h"
#include "profile/build/profile.h"
#include "tests/fuzz/support.h"

#define OFF_CPU 1
#define MAX_DEPTH 16
#define COPY_WORDS 16

struct script {
	struct cursor input;
	uint64_t time;
	uint64_t on_cpu_samples;
	/* What the current event points at. */
	uint64_t addresses[MAX_DEPTH];
	uint64_t stack[COPY_WORDS];
	struct stack_copy copy;
	struct record_switch step;
};

static uint8_t choose(struct script *script, unsigned int count)
{
	return cursor_u8(&script->input) % count;
}

/* The last is this process, which has real files to name and unwind. The others cannot exist. */
static int read_pid(struct script *script)
{
	int index = choose(script, 4);

	return index == 3 ? getpid() : FUZZ_ABSENT_PID + index;
}

/* A few regions, so that events meet. They include each end of user space and of all addresses. */
static uint64_t read_address(struct script *script)
{
	const uint64_t regions[] = {
		0x10000000,         0,
		0x7fffffff8000,     0xffffffff81000000,
		0xfffffffffffff000, (uintptr_t)adler32 & ~0xffful,
	};
	uint64_t region = regions[choose(script, ARRAY_SIZE(regions))];

	return region + cursor_u16(&script->input);
}

/* The readers of maps and jitdumps see to it that a range does not wrap around. */
static uint64_t read_size(struct script *script, uint64_t start)
{
	uint64_t size = cursor_u8(&script->input);

	return min_u64(size << choose(script, 64), UINT64_MAX - start);
}

static void read_copy(struct script *script)
{
	enum arch arch = ARCH_HOST;
	const struct architecture *host =
		arch == ARCH_X86_64 ? &x86_64_architecture : &arm64_architecture;
	uint64_t sp = 0x7fffffff8000;

	script->copy = (struct stack_copy){
		.known_registers = (UINT64_C(1) << STACK_COPY_REGISTERS) - 1,
		.is_interrupted = choose(script, 2),
		.start = sp,
		.bytes = (uint8_t *)script->stack,
		.size = choose(script, sizeof(script->stack) + 1),
	};
	script->copy.registers[host->pc] = read_address(script);
	script->copy.registers[host->fp] = read_address(script);
	script->copy.registers[host->sp] = sp;
	for (size_t i = 0; i * 8 < script->copy.size; i++)
		script->stack[i] = read_address(script);
}

static const struct record_switch *read_switch(struct script *script, enum switch_step step)
{
	uint8_t traits = cursor_u8(&script->input);

	script->step = (struct record_switch){
		.run_time = (uint64_t)choose(script, 4) * MILLISECOND,
		.throttled_time = (uint64_t)choose(script, 4) * MILLISECOND,
		.count = traits >> 4 & 3,
		.step = step,
		.flags = traits & 0xf,
		.call.number = cursor_u8(&script->input),
		.cause = choose(script, WAKE_CAUSE_COUNT),
	};
	return &script->step;
}

static void read_sample(struct script *script, struct event *event)
{
	struct sample *sample = &event->sample;
	uint8_t traits = cursor_u8(&script->input);

	*sample = (struct sample){
		.counter = traits & 1 ? OFF_CPU : 0,
		.period = 1000,
		.address_space = event->pid + (traits & 2 ? 100 : 0),
		.copy = traits & 4 ? &script->copy : NULL,
		.flags = (traits & 4 ? 0 : SAMPLE_UNWOUND_IN_KERNEL) |
			 (traits & 8 ? SAMPLE_IN_EXEC_OR_EXIT : 0),
		.switch_out = traits & 1 ? read_switch(script, SWITCH_OUT) : NULL,
		.addresses = script->addresses,
	};
	sample->depth = sample->cached_depth = choose(script, MAX_DEPTH + 1);
	sample->kernel_depth = choose(script, sample->depth + 1);
	sample->flags |= sample->kernel_depth ? SAMPLE_IN_KERNEL_MODE : 0;
	for (uint32_t i = 0; i < sample->depth; i++)
		script->addresses[i] = read_address(script);
	if (sample->copy)
		read_copy(script);
	script->on_cpu_samples += sample->counter != OFF_CPU;
}

static void read_mapping(struct script *script, struct mapping_info *mapping)
{
	static const char *const paths[] = { "//anon", "/no/such.so", "/memfd:jit (deleted)",
					     "[vdso]" };
	uint8_t which = choose(script, ARRAY_SIZE(paths));

	*mapping = (struct mapping_info){ .start = read_address(script), .path = paths[which] };
	mapping->size = read_size(script, mapping->start);
	mapping->device_major = which == 1;
	mapping->inode = which == 1 ? 1 + choose(script, 3) : 0;
}

static void read_code(struct script *script, struct event *event)
{
	struct code_info *code = &event->code;
	uint8_t traits = cursor_u8(&script->input);

	*code = (struct code_info){
		.start = read_address(script),
		.name = traits & 4 ? "one" : "another",
		.frame = traits & 3,
		.is_late = traits & 8,
		.latest_time = traits & 16 ? event->time : 0,
	};
	code->size = read_size(script, code->start);
	if (traits & 32 && code->size <= cursor_remaining(&script->input))
		code->bytes = cursor_bytes(&script->input, code->size);
	/* Runtimes may tell of code from before the stream's present. */
	event->time -= traits & 64 ? event->time / 2 : 0;
}

static void read_event(struct script *script, struct event *event)
{
	static const enum event_kind kinds[] = {
		EVENT_SAMPLE, EVENT_MAPPING, EVENT_CODE_LOAD, EVENT_CODE_UNLOAD,
		EVENT_FORK,   EVENT_NAME,    EVENT_EXIT,      EVENT_TRAITS,
		EVENT_TALLY,  EVENT_ROUND,   EVENT_GAP,       EVENT_SWITCH,
	};

	*event = (struct event){ .kind = kinds[choose(script, ARRAY_SIZE(kinds))] };
	event->pid = read_pid(script);
	event->tid = choose(script, 2) ? FUZZ_ABSENT_PID + 10 : event->pid;
	event->time = script->time += UINT64_C(1) << choose(script, 40);
	switch (event->kind) {
	case EVENT_SAMPLE:
		read_sample(script, event);
		break;
	case EVENT_MAPPING:
		read_mapping(script, &event->mapping);
		break;
	case EVENT_CODE_LOAD:
		read_code(script, event);
		break;
	case EVENT_CODE_UNLOAD:
		event->unload.start = read_address(script);
		event->unload.size = read_size(script, event->unload.start);
		break;
	case EVENT_FORK:
		event->fork.parent_pid = event->fork.parent_tid = read_pid(script);
		break;
	case EVENT_NAME:
		event->name.text = "name";
		event->name.is_exec = choose(script, 2);
		break;
	case EVENT_TRAITS:
		event->traits = (struct process_traits){ "mono", choose(script, 4) };
		break;
	case EVENT_SWITCH:
		event->switch_step = read_switch(script, SWITCH_WAKE_UP + choose(script, 2));
		break;
	case EVENT_TALLY:
		event->tally = (struct tally){ .kind = TALLY_LOST_SIDE_BAND, .amount = 1 };
		break;
	case EVENT_GAP:
		event->gap_end = event->time + (UINT64_C(1) << choose(script, 40));
		break;
	default:
		break;
	}
}

static struct error *play(struct script *script, struct sink *first, const struct rule_cache *cache)
{
	struct counter_info counters[] = {
		{ .name = "cpu-clock", .attr = { PERF_TYPE_SOFTWARE, sizeof(counters->attr) } },
		{ .name = "offcpu-time",
		  .attr = { PERF_TYPE_SOFTWARE, sizeof(counters->attr), PERF_COUNT_SW_BPF_OUTPUT },
		  .leader = OFF_CPU,
		  .kind = COUNTER_OFF_CPU,
		  .unit = UNIT_NANOSECONDS },
	};
	struct stream_info info = { counters, ARRAY_SIZE(counters), ARCH_HOST };

	counter_classify(&counters[0]);
	TRY(sink_begin(first, &info));
	while (cursor_remaining(&script->input) && !script->input.failed) {
		struct event event;

		read_event(script, &event);
		TRY(sink_consume(first, &event));
		if (cache_find_rule(cache, FUZZ_ABSENT_PID, 0x10000000))
			fuzz_reached();
	}
	return sink_finish(first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = { cursor_over(data, size), .time = SECOND };
	cleanup_free struct rule_cache *cache = calloc(1, sizeof(*cache));
	CLEANUP(rule_store_deinit) struct rule_store rules = { cache };
	struct perf_data_writer_options output = { .fd = fuzz_file(NULL, 0), .path = "output" };
	struct selection everything = {};
	struct sampled_span span = { SECOND, UINT64_MAX };
	OWNED(targets) targets = NULL;
	OWNED(symbolizer) symbolizer = NULL;
	OWNED(profile) profile = NULL;
	OWNED(sink) writer = NULL;
	CLEANUP(pipeline_deinit) struct pipeline pipeline = {};
	OWNED(sink) first = NULL;

	lseek(output.fd, 0, SEEK_SET);
	fuzz_require(targets_create(0, &targets));
	fuzz_require(symbolizer_create(
		&(struct symbolizer_options){ .is_live = true, .targets = targets }, &symbolizer));
	fuzz_require(profile_create(&(struct profile_options){}, &profile));
	fuzz_require(perf_data_writer_create(&output, &writer));
	profile_sink(profile)->next = writer;

	struct pipeline_options options = {
		.symbolizer = symbolizer,
		.max_stack = MAX_DEPTH + 4,
		.is_live = true,
		.targets = targets,
		.rules = &rules,
		.waits = &span,
	};

	fuzz_require(pipeline_init(&pipeline, &options, profile_sink(profile)));
	fuzz_require(proc_scan_create(&everything, targets, symbolizer, pipeline.first, &first));
	fuzz_require(play(&script, first, cache));
	assert(profile->events.items[0].shown.samples == script.on_cpu_samples);
	assert(perf_data_writer_samples(writer) >= script.on_cpu_samples);
	return 0;
}
