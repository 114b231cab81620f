#include "profile/annotate/annotation.h"

#include "common/cursor.h"
#include "profile/fold/state_machine.h"
#include "symbolizer/elf/file.h"

#define LARGEST_FUNCTION (4 << 20)
#define MAX_FUNCTIONS 4096
#define MAX_STORED_CODE (512 << 20)

struct stored_code {
	size_t size;
	uint8_t bytes[];
};

static struct annotation *annotation_of(struct sink *sink)
{
	return container_of(sink, struct annotation, sink);
}

void annotation_deinit(struct annotation *annotation)
{
	vector_for_each(function, &annotation->functions) {
		vector_for_each(place, &function->places)
			free(place->amounts);
		vector_deinit(&function->places);
	}
	vector_deinit(&annotation->functions);
	disassembler_destroy(annotation->disassembler);
	intern_table_deinit(&annotation->strings);
	hash_map_deinit(&annotation->indexes);
	hash_map_free_all(&annotation->stored_code);
}

static struct error *store_code(struct annotation *annotation, const struct event *event)
{
	const struct runtime_event *code = &event->runtime;
	uint64_t key[] = { event->pid, code->value };

	if ((annotation->stored_size += code->detail_size + sizeof(key)) > MAX_STORED_CODE)
		return error_create("the recording holds more than %d MiB of code",
				    MAX_STORED_CODE >> 20);
	struct hash_entry *entry =
		hash_map_insert_bytes(&annotation->stored_code, key, sizeof(key));

	TRY_ALLOC(entry);
	free(entry->pointer);

	struct stored_code *stored = entry->pointer = malloc(sizeof(*stored) + code->detail_size);

	TRY_ALLOC(stored);
	stored->size = code->detail_size;
	memcpy(stored->bytes, code->detail ?: "", stored->size);
	return NULL;
}

static bool read_stored_code(struct annotation *annotation, int pid, uint64_t start,
			     struct buffer *code)
{
	for (size_t done = 0; done < code->size;) {
		uint64_t key[] = { pid, start + done };
		const struct hash_entry *entry =
			hash_map_find_bytes(&annotation->stored_code, key, sizeof(key));
		const struct stored_code *stored = entry ? entry->pointer : NULL;

		if (!stored || !stored->size || stored->size > code->size - done)
			return false;
		memcpy(code->data + done, stored->bytes, stored->size);
		done += stored->size;
	}
	return true;
}

static bool is_interpreted(const struct site *site)
{
	return (site->symbol->line_count && site->symbol->lines[0].line == LINE_IS_OFFSET) ||
	       (site->module->kind == MODULE_JIT && site->module->runtime);
}

static enum code_absence read_code(struct annotation *annotation, const struct event *event,
				   struct annotated_function *function, struct buffer *code)
{
	struct symbolizer *symbolizer = *annotation->options.symbolizer;
	const struct site *leaf = sample_leaf(&event->sample);
	const struct mapping *mapping = event->sample.mappings[0];
	const struct symbol *symbol = leaf->symbol;

	if (is_interpreted(leaf) && !annotation->sampled.is_apart)
		return CODE_IS_INTERPRETED;
	if (leaf->module->kind == MODULE_KERNEL)
		return CODE_OF_KERNEL;
	if (annotation->sampled.extent.size > LARGEST_FUNCTION ||
	    !buffer_extend(code, annotation->sampled.extent.size))
		return CODE_NOT_FOUND;
	if (leaf->module->kind == MODULE_JIT)
		return read_stored_code(annotation, event->pid, function->address, code) ||
				       (!mapping &&
					symbolizer_read_code(symbolizer, event->pid, event->time,
							     function->address, code->data,
							     code->size))
			       ? CODE_PRESENT
			       : CODE_NOT_STORED;
	const struct elf_file *file =
		mapping ? symbolizer_module_files(symbolizer, event->pid, mapping->module, false)
				  .file
			: NULL;

	return file && elf_file_read(file, symbol->offset, code->data, code->size) == code->size &&
			       elf_file_address(file, symbol->offset, &function->address)
		       ? CODE_PRESENT
		       : CODE_NOT_FOUND;
}

static struct error *keep(struct annotation *annotation, const char *text, const char **out)
{
	TRY_ALLOC(!text || (*out = intern_copy(&annotation->strings, text)));
	return NULL;
}

/* Code that was inlined counts for its own line, as in perf. */
static struct error *describe_place(struct annotation *annotation, struct site site,
				    uint64_t offset, struct annotated_place *place)
{
	struct source_frame frames[2];

	site.offset = site.symbol->offset + offset;
	symbolizer_source_frames(*annotation->options.symbolizer, &site, frames,
				 ARRAY_SIZE(frames));
	*place = (struct annotated_place){ .offset = offset, .line = frames->line };
	return keep(annotation, frames->line ? frames->file : NULL, &place->file);
}

static struct error *add_instructions(struct annotation *annotation, const struct event *event,
				      const struct buffer *code,
				      struct annotated_function *function)
{
	const struct site *leaf = sample_leaf(&event->sample);
	uint64_t bias = annotation->sampled.extent.start - function->address;
	CLEANUP(vector_deinit) u64_vector targets = {};
	CLEANUP(buffer_deinit) struct buffer text = {};

	for (size_t offset = 0; offset < code->size;) {
		struct instruction instruction =
			disassemble(annotation->disassembler, code->data + offset,
				    code->size - offset, function->address + offset);
		struct annotated_place place = { offset };

		if (!annotation->sampled.is_apart)
			TRY(describe_place(annotation, *leaf, offset, &place));
		TRY(keep(annotation, instruction.text, &place.text));
		TRY_ALLOC(vector_push(&function->places, place) &&
			  vector_push(&targets, instruction.target));
		offset += instruction.size;
	}
	/* A lookup may start a new generation of sites, which ends `leaf`. */
	for (size_t i = 0; i < targets.count; i++) {
		if (!targets.items[i] || targets.items[i] - function->address < code->size)
			continue;
		const struct symbol *callee =
			symbolizer_site(*annotation->options.symbolizer, event->pid, event->time,
					targets.items[i] + bias)
				->symbol;

		text.size = 0;
		buffer_printf(&text, "%s <%s>", function->places.items[i].text,
			      callee ? callee->name : "");
		if (callee && !text.failed)
			TRY(keep(annotation, (const char *)text.data,
				 &function->places.items[i].text));
	}
	return NULL;
}

static struct error *add_function(struct annotation *annotation, const struct event *event)
{
	CLEANUP(buffer_deinit) struct buffer code = {};
	CLEANUP(buffer_deinit) struct buffer name = {};
	const struct site *leaf = sample_leaf(&event->sample);

	if (annotation->functions.count == MAX_FUNCTIONS)
		return error_create("more than %d bodies of code have that name", MAX_FUNCTIONS);
	TRY_ALLOC(vector_push(
		&annotation->functions,
		(struct annotated_function){ .address = annotation->sampled.extent.start }));
	struct annotated_function *function =
		&annotation->functions.items[annotation->functions.count - 1];

	TRY(keep(annotation, site_source_name(leaf, &name), &function->name));
	TRY(keep(annotation, leaf->symbol->variant, &function->variant));
	TRY(keep(annotation, leaf->module->path, &function->module));
	function->absence = read_code(annotation, event, function, &code);
	if (function->absence)
		return NULL;
	if (!annotation->has_tried_disassembler)
		log_error(annotation->options.logger,
			  disassembler_create(annotation->info->arch,
					      annotation->options.prefers_intel,
					      &annotation->disassembler));
	annotation->has_tried_disassembler = true;
	return annotation->disassembler ? add_instructions(annotation, event, &code, function)
					: NULL;
}

/* All processes share a file's code, and what is interpreted needs no address. */
static struct error *find_function(struct annotation *annotation, const struct event *event,
				   size_t *index)
{
	CLEANUP(buffer_deinit) struct buffer key = {};
	const struct site *leaf = sample_leaf(&event->sample);
	bool is_jit = leaf->module->kind == MODULE_JIT;

	buffer_string(&key, leaf->symbol->name);
	buffer_string(&key, leaf->module->path);
	buffer_append(&key, leaf->module->build_id.bytes, is_jit ? 0 : leaf->module->build_id.size);
	buffer_u64(&key, leaf->symbol->offset);
	buffer_u64(&key, leaf->symbol->size);
	buffer_u64(&key, is_jit ? event->pid : 0);
	buffer_u64(&key, annotation->sampled.is_apart ? annotation->sampled.extent.start : 0);
	TRY_ALLOC(!key.failed);

	struct hash_entry *entry = hash_map_insert_bytes(&annotation->indexes, key.data, key.size);

	TRY_ALLOC(entry);
	if (entry->number) {
		*index = entry->number - 1;
		return NULL;
	}
	*index = annotation->functions.count;
	entry->number = *index + 1;
	return add_function(annotation, event);
}

static struct error *find_place(struct annotation *annotation, struct annotated_function *function,
				const struct site *leaf, uint64_t offset,
				struct annotated_place **out)
{
	size_t after = partition_point(i, 0, function->places.count,
				       function->places.items[i].offset <= offset);
	struct annotated_place place;

	if (after && (function->places.items[after - 1].text ||
		      function->places.items[after - 1].offset == offset)) {
		*out = &function->places.items[after - 1];
		return NULL;
	}
	TRY(describe_place(annotation, *leaf, offset, &place));
	TRY_ALLOC(vector_push(&function->places, place));
	*out = &function->places.items[after];
	memmove(*out + 1, *out, (function->places.count - 1 - after) * sizeof(place));
	**out = place;
	return NULL;
}

static struct error *add_sample(struct annotation *annotation, const struct event *event)
{
	const struct sample *sample = &event->sample;
	const struct site *leaf = sample_leaf(sample);
	struct sampled_code *sampled = &annotation->sampled;
	uint64_t offset = leaf->offset - leaf->symbol->offset;
	struct annotated_place *place = NULL;
	struct annotated_place line = {};
	size_t index = 0;

	if (!sampled->is_apart || annotation->sampled_time != event->time ||
	    annotation->sampled_tid != event->tid || !is_interpreted(leaf))
		*sampled = (struct sampled_code){
			{ sample->addresses[0] - offset, leaf->symbol->size }, offset
		};
	else
		TRY(describe_place(annotation, *leaf, offset, &line));

	TRY(find_function(annotation, event, &index));
	struct annotated_function *function = &annotation->functions.items[index];

	/* Only a function that has no instructions, and so looked up no callees, still needs
	 * `leaf`. */
	TRY(find_place(annotation, function, leaf, sampled->offset, &place));
	assert(place);
	if (sampled->is_apart) {
		place->file = line.file;
		place->line = line.line;
	}
	sampled->is_apart = false;
	TRY_ALLOC(place->amounts = place->amounts
					   ?: calloc(annotation->counter_count + 1,
						     sizeof(*place->amounts)));
	for (uint32_t i = 0;
	     i < max_u64(sample->group_size, 1) && sample->counter + i < annotation->counter_count;
	     i++) {
		struct amount amount = { 1, sample->group_size ? sample->group_periods[i]
							       : sample->period };

		amount_add(&place->amounts[sample->counter + i], amount);
		amount_add(&function->totals[sample->counter + i], amount);
	}
	return NULL;
}

static void note_compiled_sample(struct annotation *annotation, const struct event *event)
{
	struct sampled_code *sampled = &annotation->sampled;
	struct cursor detail = cursor_over(event->runtime.detail, event->runtime.detail_size);

	cursor_copy(&detail, &sampled->extent, sizeof(sampled->extent));
	sampled->offset = event->runtime.value - sampled->extent.start;
	sampled->is_apart = !detail.failed && sampled->offset < sampled->extent.size;
	annotation->sampled_time = event->time;
	annotation->sampled_tid = event->tid;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_RUNTIME && event->runtime.kind == RUNTIME_COMPILED_SAMPLE)
		note_compiled_sample(annotation_of(sink), event);
	if (event->kind == EVENT_RUNTIME && event->runtime.kind == RUNTIME_CODE)
		return store_code(annotation_of(sink), event);
	if (event->kind == EVENT_SAMPLE && sample_leaf(&event->sample)->symbol &&
	    sample_leaf(&event->sample)->module)
		return add_sample(annotation_of(sink), event);
	return NULL;
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct annotation *annotation = annotation_of(sink);
	bool is_first = !annotation->counter_count;

	annotation->info = info;
	annotation->counter_count = annotation->counter_count ?: info->counter_count;
	for (uint32_t i = 0; i < info->counter_count; i++) {
		struct counter_info *counter = &annotation->counters[i];

		if (is_first) {
			*counter = info->counters[i];
			TRY(keep(annotation, counter->name ?: "", &counter->name));
		} else if (!counter->name ||
			   strcmp(counter->name, info->counters[i].name ?: "") != 0) {
			return error_create(
				"the recordings have different events; annotate one of them");
		}
	}
	return NULL;
}

struct sink *annotation_sink(struct annotation *annotation,
			     const struct annotation_options *options)
{
	annotation->options = *options;
	annotation->sink = SINK(NULL, .begin = begin, .consume = consume);
	return &annotation->sink;
}
