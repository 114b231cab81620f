/* perf script's text, written sample by sample. Many tools import it. */
#include <errno.h>
#include <inttypes.h>

#include "common/clock.h"
#include "common/text.h"
#include "formats/exporter.h"
#include "formats/trace_printer.h"
#include "profile/fold/state_machine.h"

#define MAX_INLINE_DEPTH 64
#define FLUSH_SIZE (64 * 1024)

enum field {
	FIELD_COMM = 1 << 0,
	FIELD_PID = 1 << 1,
	FIELD_TID = 1 << 2,
	FIELD_CPU = 1 << 3,
	FIELD_TIME = 1 << 4,
	FIELD_PERIOD = 1 << 5,
	FIELD_EVENT = 1 << 6,
	FIELD_DATA_ADDRESS = 1 << 7,
	FIELD_CGROUP = 1 << 8,
	FIELD_ADDRESS = 1 << 9,
	FIELD_SYMBOL = 1 << 10,
	FIELD_SYMBOL_OFFSET = 1 << 11,
	FIELD_MODULE = 1 << 12,
	FIELD_LINE = 1 << 13,
	FIELD_TRACE = 1 << 14,
	FIELD_LABELS = 1 << 15,
	FIELD_BRANCHES = 1 << 16,
	FIELD_WEIGHT = 1 << 17,
};

#define DEFAULT_FIELDS                                                                             \
	(FIELD_LINE - 1 - FIELD_PID - FIELD_DATA_ADDRESS - FIELD_CGROUP + FIELD_TRACE)

struct script {
	struct sink sink;
	const struct export_options *options;
	FILE *out;
	uint32_t fields;
	const struct stream_info *info;
	uint64_t counters; /* a bit for each that is printed */
	int name_width;
	struct buffer text;
	struct buffer source_name;
	struct trace_printer *printer; /* or NULL */
	bool has_late_names;
	uint64_t time_origin; /* set by the first sample, with --reltime */
};

static struct error *parse_fields(const char *text, uint32_t *fields)
{
	/* In the order of their bits. */
	static const char *const names[] = { "comm",   "pid",     "tid",   "cpu",     "time",
					     "period", "event",   "addr",  "cgroup",  "ip",
					     "sym",    "symoff",  "dso",   "srcline", "trace",
					     "labels", "brstack", "weight" };

	*fields = !text || *text == '+' || *text == '-' ? DEFAULT_FIELDS : 0;
	while (text && *text) {
		bool removes = *text == '-';
		size_t bit = 0;

		text += removes || *text == '+';
		size_t length = strcspn(text, ",");

		while (bit < ARRAY_SIZE(names) &&
		       (strlen(names[bit]) != length || strncmp(names[bit], text, length) != 0))
			bit++;
		if (bit == ARRAY_SIZE(names))
			return error_create(
				"unknown field '%.*s'; use comm, pid, tid, cpu, time, period, "
				"event, addr, cgroup, labels, trace, brstack, weight, ip, sym, "
				"symoff, dso or srcline",
				(int)length, text);
		*fields = removes ? *fields & ~(1u << bit) : *fields | 1u << bit;
		text += length + (text[length] != '\0');
	}
	return NULL;
}

struct error *script_check_fields(const char *fields)
{
	return parse_fields(fields, &(uint32_t){ 0 });
}

static void append(struct buffer *text, const char *literal)
{
	buffer_append(text, literal, strlen(literal));
}

/* Each frame has two hexadecimal numbers, and printf() would take most of the time. */
static void append_hex(struct buffer *text, uint64_t value, size_t width)
{
	char digits[16];
	size_t length = 0;

	memset(digits, ' ', sizeof(digits));
	do {
		digits[sizeof(digits) - ++length] = "0123456789abcdef"[value & 15];
		value >>= 4;
	} while (value);
	length = max_u64(length, width);
	buffer_append(text, digits + sizeof(digits) - length, length);
}

static void append_padded(struct buffer *text, const char *name, int width)
{
	buffer_printf(text, "%*s", width - (int)min_u64(strlen(name), width), "");
	text_append_printable(text, name);
}

/* In quotes if a bare word could be misread. */
static void append_word(struct buffer *text, const char *word)
{
	CLEANUP(buffer_deinit) struct buffer quoted = {};

	if (!strpbrk(word, " =\"\\"))
		return text_append_printable(text, word);
	buffer_u8(&quoted, '"');
	for (; *word; word++)
		buffer_printf(&quoted, "%s%c", strchr("\"\\", *word) ? "\\" : "", *word);
	buffer_printf(&quoted, "\"");
	text->failed |= quoted.failed;
	text_append_printable(text, quoted.failed ? "" : (const char *)quoted.data);
}

static void append_labels(struct buffer *text, struct label_set labels)
{
	for (struct label label; label_set_next(&labels, &label);) {
		append(text, " ");
		append_word(text, label.key);
		append(text, "=");
		append_word(text, label.text);
	}
}

static void append_header(struct script *script, const struct event *event, uint32_t counter,
			  uint64_t period, bool has_stack)
{
	const char *name = script->info->counters[counter].name;
	struct buffer *text = &script->text;
	uint32_t fields = script->fields;

	if (fields & FIELD_COMM) {
		append_padded(text, event->sample.thread_name, has_stack ? 0 : 16);
		append(text, " ");
	}
	if (fields & FIELD_PID && fields & FIELD_TID)
		buffer_printf(text, "%5d/%-5d ", event->pid, event->tid);
	else if (fields & (FIELD_PID | FIELD_TID))
		buffer_printf(text, "%5d ", fields & FIELD_PID ? event->pid : event->tid);
	if (fields & FIELD_CPU && event->cpu != UNKNOWN_CPU)
		buffer_printf(text, "[%03d] ", event->cpu);
	if (fields & FIELD_TIME) {
		bool is_fine = script->options->shows_nanoseconds;

		if (script->options->has_relative_times && !script->time_origin)
			script->time_origin = event->time;
		/* In a recording made in shards, the first sample need not be the earliest. */
		bool is_negative = event->time < script->time_origin;
		uint64_t time = is_negative ? script->time_origin - event->time
					    : event->time - script->time_origin;
		char seconds[24];

		snprintf(seconds, sizeof(seconds), "%s%" PRIu64, is_negative ? "-" : "",
			 time / SECOND);
		buffer_printf(text, "%5s.%0*" PRIu64 ": ", seconds, is_fine ? 9 : 6,
			      time % SECOND / (is_fine ? 1 : 1000));
	}
	/* As in perf, a trace event shows its period only on request. */
	if (fields & FIELD_PERIOD &&
	    (script->options->script_fields || !script->info->counters[counter].trace_format))
		buffer_printf(text, "%10" PRIu64 " ",
			      script->options->view.counts_samples ? 1 : period);
	if (fields & FIELD_EVENT) {
		append_padded(text, name ? name : "", script->name_width);
		append(text, ": ");
	}
	if (script->printer)
		trace_printer_append(script->printer, &event->sample, text);
	if (fields & FIELD_DATA_ADDRESS)
		append_hex(text, event->sample.data_address, 16);
	if (fields & FIELD_WEIGHT)
		buffer_printf(text, "%16" PRIu64, event->sample.weight);
	if (fields & FIELD_CGROUP) {
		append(text, " ");
		text_append_printable(text,
				      event->sample.cgroup ? event->sample.cgroup : "unknown");
	}
	if (fields & FIELD_LABELS)
		append_labels(text, event->sample.labels);
}

static void append_symbol(struct script *script, const struct site *site, const char *inlined)
{
	const struct symbol *symbol = site->symbol;
	struct buffer *text = &script->text;
	const char *name = symbol ? symbol->name : "[unknown]";

	if (symbol && !(script->options->detail & DETAIL_RAW_FRAMES))
		name = site_source_name(site, &script->source_name);
	append(text, " ");
	text_append_printable(text, inlined ?: name);
	if (!symbol)
		return;
	if (!inlined && symbol->variant && script->options->detail & DETAIL_TIERS) {
		append(text, " [");
		text_append_printable(text, symbol->variant);
		append(text, "]");
	}
	if (script->fields & FIELD_SYMBOL_OFFSET) {
		append(text, "+0x");
		append_hex(text, site->offset - symbol->offset, 0);
	}
}

static void append_line(struct script *script, const struct site *site, uint64_t address,
			const struct source_frame *source, bool in_stack)
{
	struct buffer *text = &script->text;

	/* In a stack, perf gives the offset in the module rather than the address. */
	append(text, in_stack ? "\t" : " ");
	append_hex(text, in_stack && site->module ? site->offset : address, 16);
	if (script->fields & FIELD_SYMBOL)
		append_symbol(script, site, source->function);
	if (source->function) {
		append(text, " (inlined)");
	} else if (script->fields & FIELD_MODULE) {
		append(text, " (");
		text_append_printable(text, site->module ? site->module->path : "[unknown]");
		append(text, ")");
	}
	if (script->fields & FIELD_LINE && source->file) {
		append(text, "\n  ");
		text_append_printable(text, script->options->view.has_full_paths
						    ? source->file
						    : text_base_name(source->file));
		buffer_printf(text, ":%u", source->line);
	}
	if (in_stack)
		append(text, "\n");
}

/* 1 for a return address in perf's own file: the reader subtracted it, but perf prints it whole. */
static unsigned int adjustment_of(const struct sample *sample, uint32_t index)
{
	return index && index < sample->foreign_depth && index != sample->kernel_depth &&
	       sample->addresses[index];
}

static void append_frame(struct script *script, const struct sample *sample, uint32_t index,
			 bool in_stack)
{
	const struct site *site = stack_site(&sample->stack, index);
	uint64_t address = sample->addresses[index] + adjustment_of(sample, index);
	struct site shown = *site;
	struct symbolizer *symbolizer = script->options->symbolizer;
	bool has_inlines = in_stack && script->options->detail & DETAIL_INLINES;
	struct source_frame sources[MAX_INLINE_DEPTH];
	size_t count = 1;

	sources[0] = (struct source_frame){};
	if (symbolizer && site->module && (has_inlines || script->fields & FIELD_LINE))
		count = symbolizer_source_frames(symbolizer, site, sources, ARRAY_SIZE(sources));
	if (!has_inlines)
		count = 1;
	sources[count - 1].function = NULL;
	shown.offset += adjustment_of(sample, index);
	for (size_t i = 0; i < count; i++)
		append_line(script, &shown, address, &sources[i], in_stack);
}

static void append_sample(struct script *script, const struct event *event, uint32_t counter,
			  uint64_t period)
{
	const struct sample *sample = &event->sample;
	bool has_stack = sample->depth > 1 || sample->truncation ||
			 script->info->counters[counter].attr.sample_type & PERF_SAMPLE_CALLCHAIN;
	struct buffer *text = &script->text;

	has_stack &= !script->options->hides_stacks;
	append_header(script, event, counter, period, has_stack);
	if (script->fields & FIELD_ADDRESS && has_stack) {
		append(text, "\n");
		for (uint32_t i = 0; i < sample->depth; i++)
			append_frame(script, sample, i, true);
		if (sample->truncation)
			buffer_printf(text, "\t%16x%s%s\n", 0,
				      script->fields & FIELD_SYMBOL ? " [truncated]" : "",
				      script->fields & FIELD_MODULE ? " ([unknown])" : "");
	} else if (script->fields & FIELD_ADDRESS && sample->depth) {
		append_frame(script, sample, 0, false);
	}
	for (uint32_t i = 0; script->fields & FIELD_BRANCHES && i < sample->branch_count; i++) {
		const struct perf_branch_entry *branch = &sample->branches[i];

		buffer_printf(text, " 0x%llx/0x%llx/%c/%c/%c/%d/ ", branch->from, branch->to,
			      branch->predicted ? 'P'
			      : branch->mispred ? 'M'
						: '-',
			      branch->in_tx ? 'X' : '-', branch->abort ? 'A' : '-',
			      (int)branch->cycles);
	}
	append(text, "\n");
}

static struct error *flush(struct script *script)
{
	size_t size = script->text.size;

	TRY_ALLOC(!script->text.failed);
	script->text.size = 0;
	if (size && fwrite(script->text.data, 1, size, script->out) != size)
		return error_from_errno(errno, "cannot write the samples");
	return NULL;
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct script *script = container_of(sink, struct script, sink);
	const struct view_options *view = &script->options->view;

	script->info = info;
	script->counters = UINT64_MAX;
	trace_printer_destroy(take(script->printer));
	if (script->fields & FIELD_TRACE)
		TRY(trace_printer_create(info, &script->printer));
	if (script->fields == FIELD_TRACE && !script->printer)
		return error_create(
			"-F trace prints the fields of tracepoints and probes, and the recording "
			"has neither; for its samples, try -F comm,tid,time,ip,sym");
	if (view->events)
		TRY(select_counters(view->events, info->counters, info->counter_count,
				    &script->counters));
	for (uint32_t i = 0; i < info->counter_count; i++) {
		const struct counter_info *counter = &info->counters[i];

		if (view->time == (counter->kind == COUNTER_OFF_CPU ? VIEW_ON_CPU : VIEW_OFF_CPU))
			script->counters &= ~(UINT64_C(1) << i);
		if (counter->name)
			script->name_width = max_u64(script->name_width, strlen(counter->name));
	}
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct script *script = container_of(sink, struct script, sink);
	const struct sample *sample = &event->sample;

	script->has_late_names |= event->kind == EVENT_LATE_NAME;
	if (event->kind == EVENT_ROUND)
		return flush(script);
	if (event->kind != EVENT_SAMPLE)
		return NULL;
	for (uint32_t i = 0; i < max_u64(sample->group_size, 1); i++) {
		uint64_t period = sample->group_size ? sample->group_periods[i] : sample->period;
		uint32_t counter = sample->counter + i;

		if (counter < script->info->counter_count && script->counters >> counter & 1 &&
		    (period || !sample->group_size))
			append_sample(script, event, counter, period);
	}
	return script->text.size >= FLUSH_SIZE || script->text.failed ? flush(script) : NULL;
}

static struct error *finish(struct sink *sink)
{
	struct script *script = container_of(sink, struct script, sink);

	if (script->has_late_names)
		log_warning(script->options->logger,
			    "some JIT names arrived after their samples were printed as [unknown]; "
			    "the other formats have them");
	script->has_late_names = false;
	return flush(script);
}

static void destroy(struct sink *sink)
{
	struct script *script = container_of(sink, struct script, sink);

	buffer_deinit(&script->text);
	buffer_deinit(&script->source_name);
	trace_printer_destroy(script->printer);
	free(script);
}

static struct error *create_sink(const struct export_options *options, FILE *out,
				 struct sink **sink)
{
	struct script script = { SINK(NULL, begin, consume, finish, destroy), options, out };

	TRY(parse_fields(options->script_fields, &script.fields));
	return sink_create(&script, sizeof(script), sink);
}

const struct exporter script_exporter = {
	.name = "script",
	.extensions = (const char *const[]){ ".script", ".perf", NULL },
	.create_sink = create_sink,
	.takes_several_streams = true,
};
