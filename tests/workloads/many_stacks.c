/*
 * Writes a large perf.data, laid out as "perf record -g" would, to measure how fast it is read.
 * Each sample has 30 frames among 4,096 functions of this program, which must stay where it is.
 * Stacks differ by name, each comes equally often, and one sample's says nothing of the next's.
 *
 * Usage: many_stacks FILE [SAMPLES [STACKS]]    (default: 1000000 and 100000, which makes 296 MB)
 */
#include <linux/perf_event.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DEPTH 30
#define FUNCTIONS 4096
#define FUNCTION_SIZE 64
#define CALL_SITES 4 /* in each function */
#define PID 1000
#define PERIOD 250000
#define LOAD_ADDRESS 0x555555554000
#define SAMPLES_IN_ROUND 1000
#define FINISHED_ROUND 68
#define LARGE_PRIME 2147483647

#define QUOTE(text) #text
#define TEXT(macro) QUOTE(macro)

/* They are never called, so they need no instructions. */
/* clang-format off */
__asm__(".pushsection .text\n"
	".macro function\n"
	".type generated_function_\\@, %function\n"
	"generated_function_\\@: .zero " TEXT(FUNCTION_SIZE) "\n"
	".size generated_function_\\@, " TEXT(FUNCTION_SIZE) "\n"
	".endm\n"
	"functions: .zero " TEXT(FUNCTION_SIZE) "\n"
	".rept " TEXT(FUNCTIONS) "\n"
	"function\n"
	".endr\n"
	".popsection");
/* clang-format on */

extern const char __executable_start[], etext[], functions[];

struct file_header {
	char magic[8];
	uint64_t size, attr_size, attrs[2], data[2], event_types[2], features[4];
	struct perf_event_attr attr;
	uint64_t ids[2];
};

struct trailer {
	uint32_t pid, tid;
	uint64_t time;
};

static void write_process(FILE *out)
{
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
		char name[16];
		struct trailer trailer;
	} comm = { { PERF_RECORD_COMM, 0, sizeof(comm) }, PID, PID, "many_stacks", { PID, PID } };
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
		uint64_t start, size, offset;
		char path[4096];
		struct trailer trailer;
	} mapping = { .header = { PERF_RECORD_MMAP, PERF_RECORD_MISC_USER, sizeof(mapping) },
		      .pid = PID,
		      .tid = PID,
		      .start = LOAD_ADDRESS,
		      .size = (uintptr_t)etext - (uintptr_t)__executable_start,
		      .trailer = { PID, PID } };

	if (readlink("/proc/self/exe", mapping.path, sizeof(mapping.path) - 1) < 0)
		abort();
	fwrite(&comm, sizeof(comm), 1, out);
	fwrite(&mapping, sizeof(mapping), 1, out);
}

static void write_sample(FILE *out, uint64_t number, uint64_t stack)
{
	struct {
		struct perf_event_header header;
		uint64_t address;
		struct trailer task;
		uint64_t period, count, context, chain[DEPTH];
	} sample = { .header = { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(sample) },
		     .task = { PID, PID, (number + 1) * PERIOD },
		     .period = PERIOD,
		     .count = DEPTH + 1,
		     .context = PERF_CONTEXT_USER };
	uint64_t first =
		LOAD_ADDRESS + FUNCTION_SIZE + (uintptr_t)functions - (uintptr_t)__executable_start;
	uint64_t state = 0;

	/* From the root down, each call adds one more bit of the stack's number, making a tree. */
	for (int i = DEPTH - 1; i >= 0; i--) {
		state = (state + (stack >> i & 1)) * 6364136223846793005 + 1442695040888963407;
		sample.chain[i] = first + (state >> 32) % FUNCTIONS * FUNCTION_SIZE +
				  (state >> 48) % CALL_SITES * 8 + 8;
	}
	sample.address = sample.chain[0];
	fwrite(&sample, sizeof(sample), 1, out);
}

static void write_header(FILE *out)
{
	struct file_header header = {
		.magic = { 'P', 'E', 'R', 'F', 'I', 'L', 'E', '2' },
		.size = offsetof(struct file_header, attr),
		.attr_size = sizeof(header.attr) + sizeof(header.ids),
		.attrs = { offsetof(struct file_header, attr),
			   sizeof(header.attr) + sizeof(header.ids) },
		.data = { sizeof(header), ftell(out) - sizeof(header) },
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .size = sizeof(header.attr),
			  .sample_period = PERIOD,
			  .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
					 PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN,
			  .sample_id_all = 1 },
	};

	rewind(out);
	fwrite(&header, sizeof(header), 1, out);
}

int main(int argc, char **argv)
{
	static const struct perf_event_header round = { FINISHED_ROUND, 0, sizeof(round) };
	uint64_t samples = argc > 2 ? strtoull(argv[2], NULL, 10) : 1000000;
	uint64_t stacks = argc > 3 ? strtoull(argv[3], NULL, 10) : 100000;

	if (argc < 2 || !stacks) {
		fputs("usage: many_stacks FILE [SAMPLES [STACKS]]\n", stderr);
		return 2;
	}
	FILE *out = fopen(argv[1], "w");

	if (!out || fseek(out, sizeof(struct file_header), SEEK_SET) != 0) {
		perror(argv[1]);
		return 1;
	}
	write_process(out);
	for (uint64_t i = 0; i < samples; i++) {
		write_sample(out, i, i * LARGE_PRIME % stacks);
		if (i % SAMPLES_IN_ROUND == SAMPLES_IN_ROUND - 1)
			fwrite(&round, sizeof(round), 1, out);
	}
	write_header(out);
	if (ferror(out) || fclose(out) != 0) {
		perror(argv[1]);
		return 1;
	}
	return 0;
}
