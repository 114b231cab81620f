#include "profile/view/table.h"

#include <errno.h>

#include "common/hash_map.h"
#include "common/text.h"
#include "profile/view/labels.h"
#include "profile/view/time_step.h"

#define LABEL_PREFIX "label:"
#define MAX_LISTED_KEYS 50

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
	[KEY_TIME] = { "time", "time", "Time", 0 },
	[KEY_LABEL] = { "", "", NULL, DETAIL_LABELS },
	[KEY_MODULE] = { "dso", "module", "Module", 0 },
	[KEY_FUNCTION] = { "sym", "symbol", "Function", 0 },
	[KEY_FILE] = { "srcfile", "file", "File", DETAIL_LINES },
	[KEY_LINE] = { "srcline", "line", "Line", DETAIL_LINES },
	[KEY_RUNTIME] = { "runtime", "language", "Runtime", 0 },
};

static struct error *add_key(struct table_keys *keys, enum table_key key, const char *label)
{
	for (size_t i = 0; i < keys->count; i++) {
		if (keys->items[i] == key && strcmp(keys->labels[i], label) == 0)
			return NULL;
	}
	if (keys->count == MAX_TABLE_KEYS)
		return error_create("a table has at most %d keys", MAX_TABLE_KEYS);
	keys->items[keys->count] = key;
	snprintf(keys->labels[keys->count++], sizeof(*keys->labels), "%s", label);
	return NULL;
}

static struct error *add_named_key(struct table_keys *keys, const char *name)
{
	const char *label =
		name + (text_starts_with(name, LABEL_PREFIX) ? strlen(LABEL_PREFIX) : 0);

	if (!*label || strlen(label) > LABEL_KEY_LIMIT)
		return error_create("a sort key has 1 to %d bytes, unlike '%s'", LABEL_KEY_LIMIT,
				    name);
	/* perf accepts these, and rows are in their order anyway. */
	if (!strcmp(name, "overhead") || !strcmp(name, "period") || !strcmp(name, "sample"))
		return NULL;
	for (enum table_key key = 0; key < KEY_COUNT; key++) {
		if (!strcmp(key_table[key].name, name) || !strcmp(key_table[key].alias, name))
			return add_key(keys, key, "");
	}
	return add_key(keys, KEY_LABEL, label);
}

struct error *table_keys_parse(const char *text, struct table_keys *keys)
{
	cleanup_free char *names = strdup(text);
	char *rest = names;

	TRY_ALLOC(names);
	keys->count = 0;
	do
		TRY(add_named_key(keys, strsep(&rest, ",")));
	while (rest && *rest);
	return NULL;
}

struct error *table_keys_append(struct table_keys *keys, const struct table_keys *more)
{
	for (size_t i = 0; i < more->count; i++)
		TRY(add_key(keys, more->items[i], more->labels[i]));
	return NULL;
}

static struct error *check_label(const struct intern_table *seen, const char *key, const char *also)
{
	CLEANUP(buffer_deinit) struct buffer list = {};

	if (builtin_label_find(key) != BUILTIN_LABEL_COUNT ||
	    intern_find(seen, key, strlen(key)) != INTERN_FAILED)
		return NULL;
	for (size_t i = 0; i < min_u64(seen->values.count, MAX_LISTED_KEYS); i++)
		buffer_printf(&list, "%s, ", (const char *)intern_get(seen, i));
	for (size_t i = 0; i < BUILTIN_LABEL_COUNT; i++)
		buffer_printf(&list, "%s%s", i ? ", " : "", builtin_label_keys[i]);
	TRY_ALLOC(!list.failed);
	struct error *error = error_create("no sample has the key '%s'; use %s%s", key,
					   (const char *)list.data, also);

	if (!error->code)
		error->code = ENOKEY;
	return error;
}

struct error *table_keys_check(const struct table_keys *keys, const struct filter *filter)
{
	vector_for_each(key, &filter->labels)
		TRY(check_label(filter->seen_keys, *key, ""));
	for (size_t i = 0; i < keys->count; i++) {
		if (keys->items[i] == KEY_LABEL)
			TRY(check_label(filter->seen_keys, keys->labels[i],
					", time, dso, sym, srcfile, srcline, runtime"));
	}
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

	for (size_t i = 0; i < keys->count; i++) {
		detail |= key_table[keys->items[i]].detail;
		if (builtin_label_find(keys->labels[i]) != BUILTIN_LABEL_COUNT)
			detail |= DETAIL_THREAD | DETAIL_CPU | DETAIL_CGROUP;
	}
	return detail;
}

const char *table_key_name(const struct table_keys *keys, size_t index)
{
	enum table_key key = keys->items[index];

	return key == KEY_LABEL ? keys->labels[index] : key_table[key].name;
}

const char *table_key_title(const struct table_keys *keys, size_t index)
{
	return key_table[keys->items[index]].title ?: keys->labels[index];
}

static uint64_t pair(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}

void table_describe_context(const struct view *view, const struct table_keys *keys, uint32_t id,
			    size_t index, struct buffer *out)
{
	const struct profile *profile = view->profile;
	const struct profile_context *context = profile_context(profile, id);
	enum table_key key = keys->items[index];
	struct label_storage storage;

	if (key == KEY_PID)
		buffer_printf(out, "%d:%s", context->pid,
			      profile_string(profile, context->process_name));
	else if (key == KEY_TID)
		buffer_printf(out, "%d:%s", context->tid,
			      profile_string(profile, context->thread_name));
	else if (key == KEY_TIME)
		time_step_describe(profile, context, out);
	else if (key < KEY_MODULE)
		buffer_printf(out, "%s",
			      context_label(profile, context, table_key_name(keys, index), &storage)
				      .text);
}

static void describe_context(const struct table *table, uint32_t id, size_t index,
			     struct buffer *out)
{
	table_describe_context(table->view, &table->keys, id, index, out);
}

static void identify_location(const struct table *table, uint32_t id, size_t index,
			      struct buffer *out)
{
	const struct profile *profile = table->view->profile;
	const struct profile_location *location = &profile->locations.items[id];
	const struct profile_function *function = profile_function_at(profile, id);
	const uint64_t values[KEY_COUNT] = {
		[KEY_MODULE] = profile->modules.items[function->module].path,
		[KEY_FUNCTION] = function->name,
		[KEY_FILE] = location->file,
		/* Locations without a line are grouped by function. */
		[KEY_LINE] = location->file ? pair(location->file, location->line) : function->name,
	};

	if (table->keys.items[index] == KEY_RUNTIME)
		buffer_string(
			out, function_language(profile_function_text(profile, location->function)));
	else
		buffer_u64(out, values[table->keys.items[index]]);
}

/* Numbers contexts or locations so that those that agree on the keys get the same number. */
static struct error *
classify(const struct table *table, size_t count,
	 void (*append)(const struct table *, uint32_t, size_t, struct buffer *), uint32_t **out)
{
	CLEANUP(intern_table_deinit) struct intern_table seen = {};
	CLEANUP(buffer_deinit) struct buffer values = {};

	TRY_ALLOC(*out = calloc(count + 1, sizeof(**out)));
	for (size_t id = 0; id < count && table->keys.count; id++) {
		values.size = 0;
		for (size_t i = 0; i < table->keys.count; i++) {
			append(table, id, i, &values);
			buffer_u8(&values, 0);
		}
		TRY_ALLOC(!values.failed);
		(*out)[id] = intern(&seen, values.data, values.size);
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
		uint32_t function = table->view->profile->locations.items[location].function;

		TRY_ALLOC(vector_push(&table->rows,
				      (struct table_row){ context, location, function, NULL }));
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
	bool by_time;
};

static int compare_rows(const void *first, const void *second, void *context)
{
	const struct ordering *ordering = context;
	const struct view *view = ordering->view;
	const struct profile *profile = view->profile;
	const struct table_row *a = first;
	const struct table_row *b = second;
	int time = compare_u64(profile_context(profile, a->context)->time_step,
			       profile_context(profile, b->context)->time_step);

	if (time && ordering->by_time)
		return time;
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
	return strcmp(profile_function_text(profile, a->function).name,
		      profile_function_text(profile, b->function).name)
		       ?: (a->cells > b->cells) - (a->cells < b->cells);
}

struct error *table_init(struct table *table, const struct view *view,
			 const struct table_keys *keys, bool by_total)
{
	const struct profile *profile = view->profile;
	CLEANUP(grouping_deinit) struct grouping grouping = {};

	*table = (struct table){ .view = view, .keys = *keys };
	TRY(classify(table, profile->contexts.values.count, describe_context,
		     &grouping.context_classes));
	TRY(classify(table, profile->locations.count, identify_location,
		     &grouping.location_classes));
	vector_for_each(entry, &profile->entries) {
		for (size_t column = 0; column < view->column_count; column++)
			TRY(add_entry(table, &grouping, entry, column));
	}
	for (size_t row = 0; row < table->rows.count; row++)
		table->rows.items[row].cells = &table->cells.items[row * view->column_count];
	vector_sort_with(&table->rows, compare_rows,
			 (&(struct ordering){ view, by_total, table_keys_have(keys, KEY_TIME) }));
	return NULL;
}

void table_deinit(struct table *table)
{
	vector_deinit(&table->rows);
	vector_deinit(&table->cells);
}

void table_describe(const struct table *table, const struct table_row *row, size_t index,
		    struct buffer *out)
{
	const struct profile *profile = table->view->profile;
	const struct profile_location *location = &profile->locations.items[row->location];
	struct function_text function = profile_function_text(profile, row->function);
	const char *file = profile_string(profile, location->file);
	enum table_key key = table->keys.items[index];
	size_t start = out->size;

	if (!table->view->has_full_paths)
		file = text_base_name(file);
	if (key < KEY_MODULE)
		describe_context(table, row->context, index, out);
	else if (key == KEY_MODULE)
		buffer_printf(out, "%s", text_base_name(function.module));
	else if (key == KEY_FUNCTION)
		buffer_printf(out, "%s", function.name);
	else if (key == KEY_RUNTIME)
		buffer_printf(out, "%s", function_language(function));
	else if (key == KEY_FILE)
		buffer_printf(out, "%s", file);
	else if (*file)
		buffer_printf(out, "%s:%u", file, location->line);
	else if (!table_keys_have(&table->keys, KEY_FUNCTION))
		buffer_printf(out, "%s:?", function.name);
	if (key == KEY_CONTAINER)
		out->size = min_u64(out->size, start + CONTAINER_SHORT_ID_LENGTH);
	buffer_printf(out, "%s", out->size == start ? "-" : "");
}
