/* Reads folded stacks: a line is frames between semicolons, root first, then a space and a weight.
 */
#include <ctype.h>

#include "common/text.h"
#include "formats/summed/stream.h"

#define BLANKS " \t"
#define FRACTION_SCALE 1000 /* for all weights, if any has a fraction */
#define LEAST_PERIOD 10000  /* the kernel's clocks sample no faster, in nanoseconds */
#define LINES_FOR_ROUND_PERIOD 8
#define MAX_THREAD_NAME 63

struct line {
	char *frames;
	uint64_t whole;
	uint32_t thousandths;
};

struct file {
	struct summed_stream stream;
	struct buffer text;
	VECTOR(struct line) lines; /* they point into the text */
	bool has_fractions;
	bool has_thread_names;
	uint64_t period; /* of one sample, or 0 if the weights do not show it */
};

static void file_deinit(struct file *file)
{
	summed_stream_deinit(&file->stream);
	buffer_deinit(&file->text);
	vector_deinit(&file->lines);
}

static size_t length_without(const char *text, size_t length, const char *last_characters)
{
	while (length && strchr(last_characters, text[length - 1]))
		length--;
	return length;
}

/* Where the number that ends the line starts, or 0 if none does. */
static size_t find_weight(const char *text, size_t length)
{
	size_t start = length_without(text, length, "0123456789.");

	return start && start < length && strchr(BLANKS, text[start - 1]) &&
			       isdigit((unsigned char)text[start])
		       ? start
		       : 0;
}

static bool parse_line(char *text, struct line *line)
{
	size_t length = length_without(text, strlen(text), BLANKS);
	size_t start = find_weight(text, length);
	char *end;

	if (!start)
		return false;
	*line = (struct line){ text, strtoull(text + start, &end, 10) };
	if (*end == '.') {
		for (uint32_t unit = FRACTION_SCALE / 10; isdigit((unsigned char)*++end);
		     unit /= 10)
			line->thousandths += unit * (*end - '0');
	}
	text[length_without(text, start, BLANKS)] = '\0';
	return end == text + length && line->whole <= INT64_MAX;
}

static struct error *refuse_line(const struct file *file, size_t number)
{
	if (!file->lines.count)
		return error_create("%s is not a recording, and line %zu is no folded stack",
				    file->stream.input->path, number);
	return error_create("%s: line %zu is not FRAME;FRAME WEIGHT, with a weight from 0 to 2^63",
			    file->stream.input->path, number);
}

static struct error *split_lines(struct file *file)
{
	char *rest = (char *)file->text.data;
	const char *end = rest + file->text.size;
	size_t two_weight_count = 0;

	rest += text_byte_order_mark_length(rest);
	for (size_t number = 1; rest < end; number++) {
		char *text = rest + strspn(rest, BLANKS);
		char *stop = text + strcspn(text, "\r\n");
		struct line line;

		if (!*stop && stop < end)
			return refuse_line(file, number);
		rest = stop + 1 + text_starts_with(stop, "\r\n");
		*stop = '\0';
		if (!*text || text_starts_with(text, "# "))
			continue;
		if (!parse_line(text, &line))
			return refuse_line(file, number);
		TRY_ALLOC(vector_push(&file->lines, line));
		file->has_fractions |= line.thousandths;
		two_weight_count += find_weight(text, strlen(text)) != 0;
	}
	if (!file->lines.count)
		return error_create("%s is empty", file->stream.input->path);
	if (two_weight_count == file->lines.count)
		return error_create("%s has two weights a line, as a diff does; give its two sides",
				    file->stream.input->path);
	return NULL;
}

static bool starts_with_any(const char *frames, const char *const *names)
{
	size_t length = strcspn(frames, ";");

	for (; *names; names++) {
		if (strlen(*names) == length && text_starts_with(frames, *names))
			return true;
	}
	return false;
}

/*
 * mixprof and stackcollapse-perf start each line with the thread's name, and other tools do not.
 * Such a name shows by standing above a function that nothing calls.
 */
static bool has_thread_names(const struct file *file)
{
	static const char *const roots[] = { "_start",      "clone",        "__clone",
					     "clone3",      "__clone3",     "runtime.goexit",
					     "[truncated]", "thread_start", NULL };
	/* Stacks without frame pointers, and those of other tools, may also start with these. */
	static const char *const near_roots[] = { "main",
						  "start_thread",
						  "__libc_start_main",
						  "__libc_start_call_main",
						  "[unknown]",
						  "[libc.so.6]",
						  NULL };
	bool has_evidence = false;

	vector_for_each(line, &file->lines) {
		const char *second = strchr(line->frames, ';');

		if (!second || second - line->frames > MAX_THREAD_NAME ||
		    starts_with_any(line->frames, roots))
			return false;
		second++;
		has_evidence |= starts_with_any(second, roots) ||
				(!starts_with_any(line->frames, near_roots) &&
				 (starts_with_any(second, near_roots) ||
				  strstr(second, ";__libc_start_main;")));
	}
	return has_evidence;
}

/*
 * Weights of a clock are multiples of its period. A common factor is taken for one only if it can
 * be no accident, nor the rounding of someone who typed the file.
 */
static uint64_t find_period(const struct file *file)
{
	uint64_t factor = 0;
	uint64_t least = UINT64_MAX;
	uint64_t most = 0;

	vector_for_each(line, &file->lines) {
		for (uint64_t rest = line->whole; rest;) {
			uint64_t remainder = factor % rest;

			factor = rest;
			rest = remainder;
		}
		least = min_u64(least, line->whole ?: UINT64_MAX);
		most = max_u64(most, line->whole);
	}
	if (file->has_fractions || factor < LEAST_PERIOD || least == most)
		return 0;
	return factor % 100 || (factor == least && file->lines.count >= LINES_FOR_ROUND_PERIOD)
		       ? factor
		       : 0;
}

/* Takes off the suffix by which flamegraph.pl colours a frame, such as "_[k]" for the kernel. */
static struct summed_frame parse_frame(char *name)
{
	struct summed_frame frame = { "[folded]", name, "" };
	size_t length = strlen(name);
	char *suffix = name + length - min_u64(length, strlen("_[k]"));

	if (suffix > name && text_starts_with(suffix, "_[") && strchr("kjiw01", suffix[2]) &&
	    suffix[3] == ']') {
		frame.module = suffix[2] == 'k' ? "[kernel.kallsyms]" : frame.module;
		*suffix = '\0';
	}
	frame.function = *name ? name : "[unknown]";
	return frame;
}

static struct error *send_line(struct file *file, const struct line *line)
{
	struct summed_stream *stream = &file->stream;
	struct summed_task task = { .cpu = UNKNOWN_CPU };
	uint64_t weight = line->whole;
	char *frames = line->frames;
	u64_vector *stack = &stream->stack;

	if (file->has_thread_names)
		task.thread_name = strsep(&frames, ";");
	for (stack->count = 0; frames;) {
		uint64_t address = 0;

		TRY(summed_stream_find_address(stream, parse_frame(strsep(&frames, ";")),
					       &address));
		TRY_ALLOC(vector_push(stack, address));
	}
	for (size_t i = 0; i < stack->count / 2; i++) {
		uint64_t root = stack->items[i];

		stack->items[i] = stack->items[stack->count - 1 - i];
		stack->items[stack->count - 1 - i] = root;
	}
	if (file->has_fractions)
		weight = min_u64(weight, INT64_MAX / FRACTION_SCALE + 1) * FRACTION_SCALE +
			 line->thousandths;
	return summed_stream_send(stream, &task, 0, line->whole / (file->period ?: 1), weight);
}

static struct error *send_lines(struct file *file)
{
	if (file->has_fractions)
		TRY(sink_notice(file->stream.sink, 0, 0,
				"%s has weights with fractions, so all are shown in thousandths",
				file->stream.input->path));
	vector_for_each(line, &file->lines)
		TRY(send_line(file, line));
	return NULL;
}

static struct error *read_folded(struct reader_input *input, struct sink *sink)
{
	CLEANUP(file_deinit) struct file file = { .stream = { input, sink } };
	struct error *error = summed_stream_load(&file.stream, &file.text);

	if (error)
		return error_wrap(error, "%s", input->path);
	TRY(split_lines(&file));
	file.has_thread_names = has_thread_names(&file);
	file.period = find_period(&file);

	const struct counter_info counter = {
		.name = "folded",
		.attr = { .type = PERF_TYPE_RAW,
			  .sample_period = file.period ?: 1,
			  .sample_type = PERF_SAMPLE_CALLCHAIN },
		.is_summed = true,
		.lacks_sample_counts = !file.period,
		.lacks_unit = true,
	};

	error = summed_stream_begin(&file.stream, &counter, 1, 0) ?: send_lines(&file);
	return error ? error_wrap(error, "%s", input->path) : sink_finish(sink);
}

/* The format has no magic, so any text is tried. */
static bool recognizes(const uint8_t *head, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (head[i] < ' ' && !isspace(head[i]))
			return false;
	}
	return true;
}

const struct reader folded_reader = {
	.name = "folded",
	.recognizes = recognizes,
	.read = read_folded,
};
