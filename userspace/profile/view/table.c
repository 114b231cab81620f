#include "profile/view/table.h"

#include "common/hash_map.h"
#include "common/text.h"
#include "profile/build/container.h"

static const struct {
	const char *name;
	const char *alias;
	const char *title;
	uint32_t detail;
} key_table[KEY_COUNT] = {
	[KEY_COMM] = { "comm", "command", "Command", 0 },
	[KEY_PID] = { "pid", "tgid", "Process", DETAIL_PROCESS },
	[KEY_TID] = { "tid", "thread", "Thread", DETAIL_THREAD },
	[KEY_CPU] = { "cpu", "cpu", "CPU", DETAIL_CPU },
	[KEY_CGROUP] = { "cgroup", "cgroup", "Cgroup", DETAIL_CGROUP },
	[KEY_CONTAINER] = { "container", "container", "Container", DETAIL_CGROUP },
	[KEY_MODULE] = { "dso", "module", "Module", 0 },
	[KEY_FUNCTION] = { "sym", "symbol", "Function", 0 },
	[KEY_FILE] = { "srcfile", "file", "File", DETAIL_LINES },
	[KEY_LINE] = { "srcline", "line", "Line", DETAIL_LINES },
};

static bool is_word(const char *word, const char *text, size_t length)
{
	return strlen(word) == length && strncmp(word, text, length) == 0;
}

struct error *table_keys_parse(const char *text, struct table_keys *keys)
{
	uint32_t seen = 0;

	keys->count = 0;
	do {
		size_t length = strcspn(text, ",");
		enum table_key key = 0;

		while (key < KEY_COUNT && !is_word(key_table[key].name, text, length) &&
		       !is_word(key_table[key].alias, text, length))
			key++;
		/* Rows always are in order of these. */
		bool is_implied = is_word("overhead", text, length) ||
				  is_word("period", text, length) ||
				  is_word("sample", text, length);

		if (key == KEY_COUNT && !is_implied)
			return error_create(
				"unknown sort key '%.*s'; use comm, pid, tid, cpu, cgroup, "
				"container, dso, sym, srcfile or srcline",
				(int)length, text);
		if (!is_implied && !(seen & 1u << key))
			keys->items[keys->count++] = key;
		seen |= 1u << key;
		text += length + (text[length] != '\0');
	} while (*text);
	return NULL;
}

bool table_keys_have(const struct table_keys *keys, enum table_key key)
{
	for (size_t i = 0; i < keys->count; i++) {
		if (keys->items[i] == key)
			return true;
	}
	return false;
}

uint32_t table_keys_detail(const struct table_keys *keys)
{
	uint32_t detail = 0;

	for (size_t i = 0; i < keys->count; i++)
		detail |= key_table[keys->items[i]].detail;
	return detail;
}

const char *table_key_title(enum table_key key)
{
	return key_table[key].title;
}

static uint64_t pair(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}

static uint64_t context_value(const struct profile *profile, uint32_t id, enum table_key key)
{
	const struct profile_context *context = profile_context(profile, id);

	switch (key) {
	case KEY_COMM:
		return context->thread_name;
	case KEY_PID:
		return pair(context->pid, context->process_name);
	case KEY_TID:
		return pair(context->tid, context->thread_name);
	case KEY_CPU:
		return context->cpu;
	case KEY_CGROUP:
		return context->cgroup;
	case KEY_CONTAINER:
		return context->container;
	default:
		return 0;
	}
}

static uint64_t location_value(const struct profile *profile, uint32_t id, enum table_key key)
{
	const struct profile_location *location = &profile->locations.items[id];
	const struct profile_function *function = profile_function_at(profile, id);

	switch (key) {
	case KEY_MODULE:
		return profile->modules.items[function->module].path;
	case KEY_FUNCTION:
		return function->name;
	case KEY_FILE:
		return location->file;
	case KEY_LINE:
		/* Without a line, the function stands in. */
		return location->file ? pair(location->file, location->line) : function->name;
	default:
		return 0;
	}
}

/* Numbers contexts or locations so that those that agree on the keys get the same number. */
static struct error *classify(const struct table *table, size_t count,
			      uint64_t (*value)(const struct profile *, uint32_t, enum table_key),
			      uint32_t **out)
{
	CLEANUP(intern_table_deinit) struct intern_table seen = {};
	uint64_t values[KEY_COUNT];

	*out = calloc(count + 1, sizeof(**out));
	TRY_ALLOC(*out);
	for (size_t id = 0; id < count; id++) {
		for (size_t i = 0; i < table->keys.count; i++)
			values[i] = value(table->view->profile, id, table->keys.items[i]);
		(*out)[id] = intern(&seen, values, table->keys.count * sizeof(*values));
		TRY_ALLOC((*out)[id] != INTERN_FAILED);
	}
	return NULL;
}

struct grouping {
	uint32_t *context_classes;
	uint32_t *location_classes;
	struct hash_map rows;                       /* the two classes -> row + 1 */
	VECTOR(const struct profile_entry *) added; /* for each row, the last in its total */
};

static void grouping_deinit(struct grouping *grouping)
{
	free(grouping->context_classes);
	free(grouping->location_classes);
	hash_map_deinit(&grouping->rows);
	vector_deinit(&grouping->added);
}

static struct error *find_row(struct table *table, struct grouping *grouping, uint32_t context,
			      uint32_t location, size_t *row)
{
	struct hash_entry *known =
		hash_map_insert(&grouping->rows, pair(grouping->context_classes[context],
						      grouping->location_classes[location]));

	TRY_ALLOC(known);
	if (!known->number) {
		TRY_ALLOC(vector_push(&table->rows, (struct table_row){ context, location, NULL }));
		TRY_ALLOC(vector_push(&grouping->added, NULL));
		for (size_t i = 0; i < table->view->column_count; i++)
			TRY_ALLOC(vector_push(&table->cells, (struct table_cell){}));
		known->number = table->rows.count;
	}
	*row = known->number - 1;
	return NULL;
}

static struct error *add_entry(struct table *table, struct grouping *grouping,
			       const struct profile_entry *entry, size_t column)
{
	const struct view *view = table->view;
	struct amount amount =
		view_amount(view, &view->columns[column], entry->event, entry->amount);
	struct profile_stack stack = profile_stack(view->profile, entry->stack);

	for (size_t i = 0; amount.samples && i < stack.depth; i++) {
		size_t row;

		TRY(find_row(table, grouping, entry->context, stack.locations[i], &row));
		struct table_cell *cell = &table->cells.items[row * view->column_count + column];

		if (i == 0)
			amount_add(&cell->self, amount);
		if (grouping->added.items[row] != entry)
			amount_add(&cell->total, amount);
		grouping->added.items[row] = entry;
	}
	return NULL;
}

struct ordering {
	const struct view *view;
	bool by_total;
};

static int compare_rows(const void *first, const void *second, void *context)
{
	const struct ordering *ordering = context;
	const struct view *view = ordering->view;
	const struct profile *profile = view->profile;
	const struct table_row *a = first;
	const struct table_row *b = second;

	for (size_t i = 0; i < view->column_count; i++) {
		int self = compare_u64(view_weigh(view, b->cells[i].self),
				       view_weigh(view, a->cells[i].self));
		int total = compare_u64(view_weigh(view, b->cells[i].total),
					view_weigh(view, a->cells[i].total));

		if (total && (ordering->by_total || !self))
			return total;
		if (self)
			return self;
	}
	int order =
		strcmp(profile_string(profile, profile_function_at(profile, a->location)->name),
		       profile_string(profile, profile_function_at(profile, b->location)->name));

	return order ? order : (a->cells > b->cells) - (a->cells < b->cells);
}

struct error *table_init(struct table *table, const struct view *view,
			 const struct table_keys *keys, bool by_total)
{
	const struct profile *profile = view->profile;
	CLEANUP(grouping_deinit) struct grouping grouping = {};

	*table = (struct table){ .view = view, .keys = *keys };
	TRY(classify(table, profile->contexts.values.count, context_value,
		     &grouping.context_classes));
	TRY(classify(table, profile->locations.count, location_value, &grouping.location_classes));
	vector_for_each(entry, &profile->entries) {
		for (size_t column = 0; column < view->column_count; column++)
			TRY(add_entry(table, &grouping, entry, column));
	}
	for (size_t row = 0; row < table->rows.count; row++)
		table->rows.items[row].cells = &table->cells.items[row * view->column_count];
	if (table->rows.count)
		qsort_r(table->rows.items, table->rows.count, sizeof(*table->rows.items),
			compare_rows, &(struct ordering){ view, by_total });
	return NULL;
}

void table_deinit(struct table *table)
{
	vector_deinit(&table->rows);
	vector_deinit(&table->cells);
}

static const char *or_dash(const char *text)
{
	return *text ? text : "-";
}

void table_describe(const struct table *table, const struct table_row *row, enum table_key key,
		    struct buffer *out)
{
	const struct profile *profile = table->view->profile;
	const struct profile_context *context = profile_context(profile, row->context);
	const struct profile_location *location = &profile->locations.items[row->location];
	const struct profile_function *function = profile_function_at(profile, row->location);
	const char *module = profile_string(profile, profile->modules.items[function->module].path);
	const char *file = profile_string(profile, location->file);
	const char *thread = profile_string(profile, context->thread_name);

	if (!table->view->has_full_paths)
		file = text_base_name(file);
	switch (key) {
	case KEY_COMM:
		return buffer_printf(out, "%s", thread);
	case KEY_PID:
		return buffer_printf(out, "%d:%s", context->pid,
				     profile_string(profile, context->process_name));
	case KEY_TID:
		return buffer_printf(out, "%d:%s", context->tid, thread);
	case KEY_CPU:
		return context->cpu < 0 ? buffer_printf(out, "-")
					: buffer_printf(out, "%d", context->cpu);
	case KEY_CGROUP:
		return buffer_printf(out, "%s", or_dash(profile_string(profile, context->cgroup)));
	case KEY_CONTAINER:
		return buffer_printf(out, "%.*s", CONTAINER_SHORT_ID_LENGTH,
				     or_dash(profile_string(profile, context->container)));
	case KEY_MODULE:
		return buffer_printf(out, "%s", or_dash(text_base_name(module)));
	case KEY_FILE:
		return buffer_printf(out, "%s", or_dash(file));
	case KEY_LINE:
		if (*file)
			return buffer_printf(out, "%s:%u", file, location->line);
		if (table_keys_have(&table->keys, KEY_FUNCTION))
			return buffer_printf(out, "-");
		return buffer_printf(out, "%s:?", profile_string(profile, function->name));
	default:
		return buffer_printf(out, "%s", profile_string(profile, function->name));
	}
}
