#include "pipeline/details.h"

#include <inttypes.h>

#include "common/text.h"
#include "stream/trace_format.h"

struct details_stage {
	struct sink sink;
	enum sample_detail detail;
	struct symbolizer *symbolizer;
	const struct stream_info *info;
	struct trace_format formats[MAX_COUNTERS];
	struct buffer labels;
	struct buffer value;
};

static struct details_stage *stage_of(struct sink *sink)
{
	return container_of(sink, struct details_stage, sink);
}

/* What does not fit in a set is left out. */
static void put(struct details_stage *stage, const char *key, const char *text, bool is_number)
{
	error_destroy(label_set_put(&stage->labels, (struct label){ key, text, is_number }));
}

static void put_number(struct details_stage *stage, const char *key, bool is_address,
		       uint64_t number)
{
	char text[24];

	snprintf(text, sizeof(text), is_address ? "0x%016" PRIx64 : "%" PRIu64, number);
	put(stage, key, text, !is_address);
}

static const char *value_of(const struct details_stage *stage, const char *otherwise)
{
	return stage->value.size && !stage->value.failed ? (const char *)stage->value.data
							 : otherwise;
}

static void put_fields(struct details_stage *stage, const struct sample *sample)
{
	vector_for_each(field, &stage->formats[sample->counter].fields) {
		char key[sizeof("field_") + sizeof(field->name)];

		if (text_starts_with(field->name, "common_"))
			continue;
		snprintf(key, sizeof(key), "%s%s",
			 builtin_label_find(field->name) == BUILTIN_LABEL_COUNT ? "" : "field_",
			 field->name);
		put(stage, key,
		    trace_field_text(field, sample->raw, sample->raw_size, &stage->value),
		    field->kind <= FIELD_SIGNED);
	}
}

/* `names` has one for each bit, from the lowest. */
static void append_bits(struct buffer *out, unsigned int bits, const char *const *names,
			size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (bits >> i & 1 && names[i])
			buffer_printf(out, "%s%s", out->size ? " or " : "", names[i]);
	}
}

/* Levels and TLBs have the same three lowest bits: unknown, hit and miss. */
static void put_outcome(struct details_stage *stage, const char *key, unsigned int bits)
{
	if (stage->value.size)
		buffer_printf(&stage->value, "%s",
			      bits & PERF_MEM_LVL_HIT    ? " hit"
			      : bits & PERF_MEM_LVL_MISS ? " miss"
							 : "");
	put(stage, key, value_of(stage, "N/A"), false);
	stage->value.size = 0;
}

static void put_data_source(struct details_stage *stage, union perf_mem_data_src source)
{
	static const char *const levels[] = { [3] = "L1",
					      "LFB",
					      "L2",
					      "L3",
					      "Local RAM",
					      "Remote RAM (1 hop)",
					      "Remote RAM (2 hops)",
					      "Remote Cache (1 hop)",
					      "Remote Cache (2 hops)",
					      "I/O",
					      "Uncached" };
	static const char *const numbered[16] = { [1] = "L1",
						  "L2",
						  "L3",
						  "L4",
						  "L2 MHB",
						  "Memory-side Cache",
						  [8] = "Uncached",
						  "CXL",
						  "I/O",
						  "Any cache",
						  "LFB",
						  "RAM",
						  "PMEM" };
	static const char *const tlbs[] = { [3] = "L1", "L2", "Walker", "Fault" };
	static const char *const snoops[] = { [1] = "None", "Hit", "Miss", "HitM", "Fwd", "Peer" };

	stage->value.size = 0;
	append_bits(&stage->value, source.mem_lvl, levels, ARRAY_SIZE(levels));
	if (!stage->value.size && numbered[source.mem_lvl_num])
		buffer_printf(&stage->value, "%s%s", source.mem_remote ? "Remote " : "",
			      numbered[source.mem_lvl_num]);
	put_outcome(stage, "mem", source.mem_lvl);
	append_bits(&stage->value, source.mem_dtlb, tlbs, ARRAY_SIZE(tlbs));
	put_outcome(stage, "tlb", source.mem_dtlb);
	append_bits(&stage->value, source.mem_snoop | source.mem_snoopx << 5, snoops,
		    ARRAY_SIZE(snoops));
	put_outcome(stage, "snoop", 0);
	put(stage, "locked",
	    source.mem_lock & PERF_MEM_LOCK_LOCKED ? "Yes"
	    : source.mem_lock & PERF_MEM_LOCK_NA   ? "N/A"
						   : "No",
	    false);
}

static void put_access(struct details_stage *stage, const struct event *event)
{
	const struct sample *sample = &event->sample;

	put_number(stage, "local_weight", false, sample->weight);
	put_data_source(stage, (union perf_mem_data_src){ sample->data_source });
	put_number(stage, "symbol_daddr", true, sample->data_address);
	if (symbolizer_name_variable(stage->symbolizer, event->pid, event->time,
				     sample->data_address, &stage->value))
		put(stage, "symbol_daddr", value_of(stage, ""), false);
}

static void put_branch_end(struct details_stage *stage, const struct event *event, uint64_t address,
			   const char *module_key, const char *symbol_key)
{
	const struct site *site =
		symbolizer_site(stage->symbolizer, (int64_t)address < 0 ? KERNEL_PID : event->pid,
				event->time, address);

	put(stage, module_key, site->module ? text_base_name(site->module->path) : "[unknown]",
	    false);
	if (site->symbol)
		put(stage, symbol_key, site->symbol->name, false);
	else
		put_number(stage, symbol_key, true, site->module ? site->offset : address);
}

static struct error *send_labelled(struct details_stage *stage, struct event *event)
{
	TRY_ALLOC(!stage->labels.failed && !stage->value.failed);
	event->sample.labels = (struct label_set){ stage->labels.data, stage->labels.size };
	return sink_consume(stage->sink.next, event);
}

static void start_labels(struct details_stage *stage, const struct sample *sample)
{
	stage->labels.size = 0;
	buffer_append(&stage->labels, sample->labels.bytes, sample->labels.size);
}

static struct error *send_branch(struct details_stage *stage, struct event event,
				 const struct perf_branch_entry *branch)
{
	struct sample *sample = &event.sample;
	uint64_t from = branch->from;

	start_labels(stage, sample);
	put_branch_end(stage, &event, from, "dso_from", "symbol_from");
	put_branch_end(stage, &event, branch->to, "dso_to", "symbol_to");
	put(stage, "mispredict", branch->predicted ? "N" : branch->mispred ? "Y" : "N/A", false);
	put_number(stage, "cycles", false, branch->cycles);
	sample->addresses = &from;
	sample->depth = sample->period = 1;
	sample->kernel_depth = (int64_t)from < 0;
	sample->group_size = sample->foreign_depth = sample->flags = 0;
	sample->truncation = TRUNCATION_NONE;
	return send_labelled(stage, &event);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct details_stage *stage = stage_of(sink);
	struct sample *sample = &event->sample;

	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	if (stage->detail == SAMPLE_DETAIL_BRANCHES) {
		for (uint32_t i = 0; i < sample->branch_count; i++)
			TRY(send_branch(stage, *event, &sample->branches[i]));
		return NULL;
	}
	uint64_t type = stage->info->counters[sample->counter].attr.sample_type;
	bool is_access = type & (PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_WEIGHT_TYPE) ||
			 (stage->detail == SAMPLE_DETAIL_MEMORY && type & PERF_SAMPLE_ADDR);

	if (!sample->raw && !is_access)
		return sink_consume(sink->next, event);
	start_labels(stage, sample);
	put_fields(stage, sample);
	if (is_access)
		put_access(stage, event);
	if (stage->detail == SAMPLE_DETAIL_MEMORY) {
		sample->period = sample->weight ?: 1;
		sample->group_size = 0;
	}
	return send_labelled(stage, event);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct details_stage *stage = stage_of(sink);
	uint64_t types = 0;

	stage->info = info;
	for (uint32_t i = 0; i < info->counter_count; i++) {
		types |= info->counters[i].attr.sample_type;
		TRY(trace_format_init(&stage->formats[i], info->counters[i].trace_format ?: ""));
	}
	if (stage->detail == SAMPLE_DETAIL_BRANCHES && !(types & PERF_SAMPLE_BRANCH_STACK))
		return error_create("the recording has no branches; record with -b");
	if (stage->detail == SAMPLE_DETAIL_MEMORY &&
	    !(types & (PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC)))
		return error_create("the recording has no memory accesses; record with -d");
	return NULL;
}

static void destroy(struct sink *sink)
{
	struct details_stage *stage = stage_of(sink);

	for (size_t i = 0; i < MAX_COUNTERS; i++)
		trace_format_deinit(&stage->formats[i]);
	buffer_deinit(&stage->labels);
	buffer_deinit(&stage->value);
	free(stage);
}

struct error *details_stage_create(enum sample_detail detail, struct symbolizer *symbolizer,
				   struct sink *next, struct sink **out)
{
	struct details_stage stage = { SINK(next, .begin = begin, .consume = consume,
					    .destroy = destroy),
				       detail, symbolizer };

	return sink_create(&stage, sizeof(stage), out);
}
