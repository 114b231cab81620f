#include "pipeline/managed/code_cache.h"

#define MAX_KNOWN_CODE 65536
#define MAX_CODE_SIZE (64 << 20)
/* Unloading code and putting other code in its place takes a runtime longer than this. */
#define SHORT_WAIT (20 * MILLISECOND)

enum presence {
	CODE_PRESENT,
	CODE_PERMANENT,
	CODE_FREED,   /* at some time before `checked_time`, and nothing has taken its place */
	CODE_UNKNOWN, /* the reader cannot say what ran here before `checked_time` */
};

struct known_code {
	struct range_value shared;
	uint8_t presence;
	bool is_described;
	bool is_short_lived;
	bool needs_earlier_look;
	uint64_t start;
	uint64_t size;
	struct code_identity identity;
	uint64_t found_time;
	uint64_t checked_time; /* samples up to this time need no other look */
};

static struct known_code *known_at(const struct managed_process *process, uint64_t address)
{
	const struct range *range = range_map_find(&process->code, address);

	return range ? container_of(range->value, struct known_code, shared) : NULL;
}

static struct error *remember(struct managed_process *process, struct known_code fields)
{
	struct known_code *known = malloc(sizeof(*known));

	TRY_ALLOC(known);
	*known = fields;
	known->shared.references = 1;
	if (range_map_count(&process->code) >= MAX_KNOWN_CODE)
		range_map_clear(&process->code);

	bool is_stored = range_map_assign(&process->code, known->start, known->start + known->size,
					  &known->shared);

	range_value_drop(NULL, &known->shared);
	TRY_ALLOC(is_stored);
	return NULL;
}

static struct event event_at_sample(const struct code_search *search, enum event_kind kind)
{
	const struct event *sample = search->event;

	return (struct event){ kind, sample->pid, sample->tid, UNKNOWN_CPU, sample->time };
}

static struct error *unload(struct code_search *search, const struct known_code *known)
{
	struct event event = event_at_sample(search, EVENT_CODE_UNLOAD);
	bool was_loaded = known->presence != CODE_UNKNOWN;

	event.unload.start = known->start;
	event.unload.size = known->size;
	TRY_ALLOC(range_map_erase(&search->process->code, event.unload.start,
				  event.unload.start + event.unload.size));
	if (!was_loaded)
		return NULL;
	symbolizer_unload_code(search->unwinder->symbolizer, event.pid, event.time,
			       event.unload.start, event.unload.size);
	return sink_consume(search->next, &event);
}

static struct error *unload_range(struct code_search *search, uint64_t start, uint64_t size)
{
	range_map_for_each(piece, &search->process->code, start, start + size)
		TRY(unload(search, known_at(search->process, piece.start)));
	return NULL;
}

static struct error *send_late_name(void *context, const struct site *site)
{
	struct code_search *search = context;
	struct event event = event_at_sample(search, EVENT_LATE_NAME);

	event.late_name = site;
	return sink_consume(search->next, &event);
}

static struct error *load(struct code_search *search, struct runtime_code *code,
			  uint64_t found_time)
{
	struct symbolizer *symbolizer = search->unwinder->symbolizer;
	struct event event = event_at_sample(search, EVENT_CODE_LOAD);
	struct loaded_code loaded;

	TRY(unload_range(search, code->start, code->size));
	buffer_u8(&code->name, '\0');
	TRY_ALLOC(!code->name.failed);
	event.code = (struct code_info){ .start = code->start,
					 .size = code->size,
					 .name = (const char *)code->name.data,
					 .variant = code->variant,
					 .frame = code->frame,
					 .lines = code->lines.items,
					 .line_count = code->lines.count };
	TRY(symbolizer_load_code(symbolizer, event.pid, event.time, &event.code));
	TRY(symbolizer_deliver_late_names(symbolizer,
					  &(struct site_receiver){ send_late_name, search }));
	if (code->rules.spans.count &&
	    symbolizer_find_code(symbolizer, event.pid, event.time, code->start, 0, &loaded) &&
	    loaded.info.start == code->start && loaded.info.size == code->size) {
		attachment_clear(loaded.unwind);
		*loaded.unwind = (struct attachment){ span_list_freeze(&code->rules), free };
	}
	TRY(sink_consume(search->next, &event));
	return remember(search->process,
			(struct known_code){
				.presence = code->is_permanent ? CODE_PERMANENT : CODE_PRESENT,
				.is_described = code->is_described,
				.is_short_lived = code->is_short_lived,
				.needs_earlier_look = code->needs_earlier_look,
				.start = code->start,
				.size = code->size,
				.identity = code->identity,
				.found_time = found_time,
				.checked_time = code->is_permanent ? UINT64_MAX : found_time,
			});
}

static const struct managed_frame *find_witness(const struct managed_frame *frames, uint32_t count,
						uint64_t method)
{
	for (uint32_t i = 0; i < count; i++) {
		if (frames[i].flags & MANAGED_IS_WITNESS && frames[i].method == method)
			return &frames[i];
	}
	return NULL;
}

static bool is_sound(const struct runtime_code *code, uint64_t address)
{
	return code->name.size && code->size <= MAX_CODE_SIZE && code->start <= INT64_MAX &&
	       address - code->start < code->size;
}

static bool needs_witnesses(const struct managed_process *process, const struct event *event)
{
	const struct managed_stack *managed = event->sample.managed;

	return process->frees_code && process->reader->code->expects_witnesses && managed &&
	       managed->serial == process->serial && clock_now() > event->time + SHORT_WAIT;
}

static bool ask_for_code(struct code_search *search, uint64_t address, struct runtime_code *code)
{
	struct managed_process *process = search->process;
	struct memory memory = managed_process_memory(process, (struct cursor){});

	code->rules.end = MAX_CODE_SIZE;
	share_begin_work(&process->target->share);

	bool is_found = process->reader->code->find(process->state, &memory, address,
						    search->event->time, code);

	share_end_work(&process->target->share);
	return is_found && !memory_is_over_limit(&memory) && is_sound(code, address);
}

static bool ask_for_freed_code(struct code_search *search, const struct managed_frame *witness,
			       struct runtime_code *code)
{
	struct managed_process *process = search->process;
	struct memory memory = managed_process_memory(
		process, cursor_over(search->witnesses->kept, search->witnesses->kept_size));

	if (!process->reader->code->find_freed || !memory.kept.size)
		return false;
	code->rules.end = MAX_CODE_SIZE;
	share_begin_work(&process->target->share);

	bool is_found = process->reader->code->find_freed(process->state, &memory, witness, code);

	share_end_work(&process->target->share);
	return is_found && !memory_is_over_limit(&memory) && is_sound(code, witness->method) &&
	       code->identity.check == witness->check;
}

static bool is_still_present(struct managed_process *process, const struct known_code *known)
{
	struct memory memory = { process->target };

	return !process->reader->code->is_present ||
	       process->reader->code->is_present(process->state, &memory, &known->identity);
}

static struct error *look_again(struct code_search *search, uint64_t address,
				struct known_code *known)
{
	CLEANUP(runtime_code_deinit) struct runtime_code code = {};
	CLEANUP(runtime_code_deinit) struct runtime_code freed = {};
	const struct managed_stack *witnesses = search->witnesses;
	const struct managed_frame *witness =
		witnesses ? find_witness(witnesses->frames, witnesses->count, address) : NULL;
	bool was_present = known && known->presence == CODE_PRESENT;
	uint64_t now = clock_now();

	if (was_present && is_still_present(search->process, known)) {
		known->checked_time = now;
		return NULL;
	}
	bool is_found = ask_for_code(search, address, &code);

	search->process->frees_code |=
		was_present || (witness && (!is_found || code.identity.check != witness->check));
	if (witness && (!is_found || code.identity.check != witness->check) &&
	    ask_for_freed_code(search, witness, &freed))
		return load(search, &freed, search->event->time);
	if (was_present && !is_found && !known->is_short_lived) {
		known->presence = CODE_FREED;
		known->checked_time = now;
		return NULL;
	}
	bool was_seen = known && known->presence == CODE_UNKNOWN &&
			known->identity.method == code.identity.method &&
			known->identity.check == code.identity.check;
	bool is_doubtful = code.is_short_lived || needs_witnesses(search->process, search->event);
	bool is_unproven = was_present || (is_doubtful && !was_seen);
	/* The sample may be of other code, which this has replaced since. */
	bool may_be_later = !code.is_permanent &&
			    (witness ? witness->check != code.identity.check : is_unproven);
	struct known_code unknown = { .presence = CODE_UNKNOWN,
				      .start = was_present ? known->start : address,
				      .size = was_present ? known->size : 1,
				      .identity = code.identity,
				      .checked_time = clock_now() };

	if (known)
		TRY(unload(search, known));
	if (is_found && !may_be_later)
		return load(search, &code, now);
	if (is_found && code.is_short_lived) {
		unknown.start = code.start;
		unknown.size = code.size;
		TRY(unload_range(search, code.start, code.size));
	}
	return remember(search->process, unknown);
}

static bool may_hold_code(struct code_search *search, uint64_t address)
{
	const struct code_reader *reader = search->process->reader->code;
	const struct mapping *mapping = search->other_mapping;

	if (reader->holds_address && reader->holds_address(search->process->state, address))
		return true;
	if (mapping && address >= mapping->start && address < mapping->end)
		return false;
	mapping = symbolizer_find_mapping(search->unwinder->symbolizer, search->event->pid,
					  search->event->time, address);
	if (mapping && (reader->holds_code ? reader->holds_code(search->process->state, mapping)
					   : mapping->module->kind == MODULE_JIT))
		return true;
	search->other_mapping = mapping;
	return false;
}

static struct error *find_code(struct code_finder *finder, uint64_t address)
{
	struct code_search *search = container_of(finder, struct code_search, finder);
	struct known_code *known = known_at(search->process, address);

	if (known ? search->event->time <= known->checked_time : !may_hold_code(search, address))
		return NULL;
	/* The reader's time is charged apart from the unwinder's. */
	unwinder_end_work(search->unwinder);
	search->other_mapping = NULL;
	if (!share_has_time(&search->process->target->share))
		return NULL;
	return look_again(search, address, known);
}

static struct error *compare_with_witness(struct code_search *search,
					  const struct managed_frame *witness)
{
	struct known_code *known = known_at(search->process, witness->method);

	if (!known || known->presence == CODE_PERMANENT)
		return NULL;
	search->process->frees_code |=
		known->presence != CODE_UNKNOWN && known->identity.check != witness->check;
	if (known->presence == CODE_UNKNOWN || known->identity.check != witness->check)
		return unload(search, known);
	known->checked_time = max_u64(known->checked_time, search->event->time);
	return NULL;
}

struct error *code_search_start(struct code_search *search)
{
	const struct sample *sample = &search->event->sample;

	search->finder.find = find_code;
	if (sample->managed && sample->managed->serial == search->process->serial)
		search->witnesses = sample->managed;
	for (uint32_t i = 0; search->witnesses && i < search->witnesses->count; i++) {
		if (search->witnesses->frames[i].flags & MANAGED_IS_WITNESS)
			TRY(compare_with_witness(search, &search->witnesses->frames[i]));
	}
	for (uint32_t i = sample->kernel_depth; i < sample->depth; i++)
		TRY(find_code(&search->finder, sample->addresses[i]));
	return NULL;
}

void code_cache_note_change(struct managed_process *process, const struct event *event)
{
	bool is_load = event->kind == EVENT_CODE_LOAD;
	uint64_t start = is_load ? event->code.start : event->unload.start;
	uint64_t size = (is_load ? event->code.size : event->unload.size) ?: 1;

	/* The symbolizer has dropped the whole of each method that the change touches. */
	range_map_for_each(piece, &process->code, start,
			   start + min_u64(size, UINT64_MAX - start)) {
		const struct known_code *known = known_at(process, piece.start);

		range_map_erase(&process->code, known->start, known->start + known->size);
	}
}

struct error *code_cache_describe_frames(struct managed_process *process, struct event *event,
					 u64_vector *out)
{
	struct sample *sample = &event->sample;

	if (!range_map_count(&process->code))
		return NULL;
	TRY(managed_process_begin_stack(process, (struct cursor){}));
	out->count = 0;
	for (uint32_t i = 0; i < sample->depth; i++) {
		uint64_t address = sample->addresses[i];
		const struct known_code *known = known_at(process, address);
		size_t first = out->count;

		if (!known || !known->is_described ||
		    (known->needs_earlier_look && event->time < known->found_time)) {
			TRY_ALLOC(vector_push(out, address));
			continue;
		}
		struct managed_frame frame = { known->identity.method, known->identity.check,
					       address - known->start, MANAGED_IS_COMPILED };

		if (!i)
			sample->compiled_address =
				sample->precise_address - known->start < known->size
					? sample->precise_address
					: address;

		TRY(managed_process_add_frame(process, &frame, out));
		if (out->count > first && out->items[first] == process->functions->start)
			out->items[first] = address;
		else if (i == sample->kernel_depth)
			sample->precise_address = 0;
	}
	sample->addresses = out->items;
	sample->depth = out->count;
	return NULL;
}

uint32_t apply_witnesses(struct managed_process *process, const struct event *event,
			 struct managed_frame *frames, uint32_t count, uint32_t first_late)
{
	bool is_doubtful = first_late < count && needs_witnesses(process, event);
	uint32_t kept = 0;

	for (uint32_t i = first_late; i < count; i++) {
		const struct managed_frame *witness =
			find_witness(frames, first_late, frames[i].method);

		if (witness)
			frames[i].check = witness->check;
		else if (is_doubtful && !managed_process_knows_frame(process, &frames[i]))
			frames[i].method = 0;
	}
	for (uint32_t i = 0; i < count; i++) {
		if (!(frames[i].flags & MANAGED_IS_WITNESS))
			frames[kept++] = frames[i];
	}
	return kept;
}
