#include "pipeline/requests/sources.h"

#include "symbolizer/symbolizer.h"

#define MAX_MODULES 16384

void label_sources_deinit(struct label_sources *sources)
{
	hash_map_free_all(&sources->by_module);
}

static bool examine(struct symbolizer *symbolizer, struct target *target,
		    const struct mapping *mapping, struct label_source *out)
{
	OWNED(elf_file) opened = NULL;
	const struct elf_file *file =
		symbolizer_peek_file(symbolizer, target->pid, mapping, &opened);

	if (!file || !file->segments.count)
		return file;
	target_report(target, go_labels_find(file, &out->go));
	target_report(target, thread_context_find(file, &out->variable, &out->has_variable));
	out->module = mapping->module->id;
	out->extent = image_extent(&(struct runtime_image){ file });
	vector_for_each(segment, &file->segments) {
		if (segment->offset < mapping->offset + (mapping->end - mapping->start))
			out->code_shift = segment->address - segment->offset;
	}
	return true;
}

static void remember(struct label_sources *sources, uint64_t module,
		     const struct label_source *source)
{
	struct label_source *copy = NULL;

	if (sources->by_module.count == MAX_MODULES)
		label_sources_deinit(sources);
	if (!label_source_is_empty(source)) {
		if (!(copy = malloc(sizeof(*copy))))
			return;
		*copy = *source;
	}
	if (!hash_map_put(&sources->by_module, module, copy))
		free(copy);
}

bool label_sources_find(struct label_sources *sources, struct symbolizer *symbolizer,
			struct target *target, const struct mapping *mapping,
			struct label_source *out)
{
	const struct hash_entry *known = hash_map_find(&sources->by_module, mapping->module->id);

	*out = known && known->pointer ? *(struct label_source *)known->pointer
				       : (struct label_source){};
	if (!known) {
		if (!share_has_time(&target->share))
			return false;
		share_begin_work(&target->share);
		bool is_read = examine(symbolizer, target, mapping, out);

		share_end_work(&target->share);
		if (!is_read)
			return false;
		remember(sources, mapping->module->id, out);
	}
	uint64_t bias = mapping->start - mapping->offset - out->code_shift;

	out->extent = extent_moved(out->extent, bias);
	out->variable.slot += bias;
	return true;
}
