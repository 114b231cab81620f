/* Call trees and hot stacks. A tree is never built: each level sorts its own run of the paths. */
#include "common/text.h"
#include "formats/text/page.h"
#include "profile/view/paths.h"

#define LEAST_NAME_WIDTH 32
#define MAX_STACK_LINES 40
#define NO_NAME UINT32_MAX

/* A path, read from `position` towards the leaf or the root. */
struct walk {
	const struct path *path;
	int position;
};

/* The walks that go on to the same name. */
struct branch {
	struct walk *walks;
	size_t count;
	uint64_t total;
	uint64_t self; /* of those in which the name is the sampled function */
};

typedef VECTOR(struct branch) branch_vector;

struct tree {
	struct page *page;
	const struct view *view;
	int step; /* 1 towards the leaf, -1 towards the root */
	struct buffer guides;
};

/* The words are the ids of the functions' names. */
static struct error *find_paths(struct path_set *set, const struct view *view, const bool *left_out)
{
	CLEANUP(path_words_deinit) struct path_words words = { .left_out = left_out };

	for (size_t id = 0; id < view->profile->functions.values.count; id++)
		TRY_ALLOC(vector_push(&words.functions, profile_function(view->profile, id)->name));
	return path_set_add(set, 0, view, view->columns, &words);
}

static uint32_t function_in(const struct profile *profile, const struct path *path, size_t position)
{
	return profile_stack_function(profile, profile_stack(profile, path->stack),
				      path->length - 1 - position);
}

static uint32_t name_at(const struct walk *walk)
{
	return (uint32_t)walk->position < walk->path->length ? walk->path->words[walk->position]
							     : NO_NAME;
}

static int compare_walks(const void *a, const void *b)
{
	return compare_u64(name_at(a), name_at(b));
}

static int compare_branches(const void *first, const void *second)
{
	const struct branch *a = first;
	const struct branch *b = second;

	return compare_u64(b->total, a->total) ?: compare_walks(a->walks, b->walks);
}

static struct error *split(const struct tree *tree, struct walk *walks, size_t count,
			   branch_vector *branches)
{
	if (count)
		qsort(walks, count, sizeof(*walks), compare_walks);
	for (size_t i = 0; i < count && name_at(&walks[i]) != NO_NAME;) {
		struct branch branch = { .walks = &walks[i] };

		for (; i < count && name_at(&walks[i]) == name_at(branch.walks); i++) {
			branch.count++;
			branch.total += walks[i].path->weights[0];
			if ((uint32_t)walks[i].position + 1 == walks[i].path->length)
				branch.self += walks[i].path->weights[0];
		}
		if (column_percent(tree->view->columns, branch.total) >=
		    tree->page->options->percent_limit)
			TRY_ALLOC(vector_push(branches, branch));
	}
	vector_sort(branches, compare_branches);
	return NULL;
}

static void write_node(struct tree *tree, const struct branch *branch, const char *joint)
{
	const struct profile *profile = tree->view->profile;
	const struct column *column = tree->view->columns;
	uint32_t function = function_in(profile, branch->walks->path, branch->walks->position);
	struct page *page = tree->page;
	size_t width = page->options->width;
	size_t skipped = 0;

	page_percent(page, 9, column_percent(column, branch->total));
	if (branch->self)
		page_percent(page, 9, column_percent(column, branch->self));
	else
		page_cell(page, STYLE_PLAIN, 9, "");
	/* Where the indentation leaves no room for the name, drop its left end. */
	if (width && page->column + tree->guides.size + LEAST_NAME_WIDTH > width)
		skipped = min_u64(tree->guides.size,
				  page->column + tree->guides.size + LEAST_NAME_WIDTH - width);
	page_print(page, STYLE_FAINT, " %c%.*s%s", skipped ? '<' : ' ',
		   (int)(tree->guides.size - skipped),
		   tree->guides.size ? (const char *)tree->guides.data + skipped : "", joint);
	page_line(page, function_style(profile, function), "%s",
		  profile_function_text(profile, function).name);
}

static struct branch descend(const struct tree *tree, const struct branch *branch)
{
	for (size_t i = 0; i < branch->count; i++)
		branch->walks[i].position += tree->step;
	return *branch;
}

/* Writes what follows `parent`. Only a fork in the tree indents, so deep stacks fit. */
static struct error *write_branches(struct tree *tree, struct branch parent)
{
	CLEANUP(vector_deinit) branch_vector branches = {};

	for (;; branches.count = 0) {
		TRY(split(tree, parent.walks, parent.count, &branches));
		if (branches.count != 1)
			break;
		write_node(tree, branches.items, "");
		parent = descend(tree, branches.items);
	}
	vector_for_each(branch, &branches) {
		bool is_last = branch + 1 == branches.items + branches.count;

		write_node(tree, branch, is_last ? "`-" : "|-");
		buffer_append(&tree->guides, is_last ? "  " : "| ", 2);
		TRY_ALLOC(!tree->guides.failed);
		TRY(write_branches(tree, descend(tree, branch)));
		tree->guides.size -= 2;
	}
	return NULL;
}

/* Where a walk starts: at an end of the path, or at the outermost or innermost `function`. */
static int starting_position(const struct tree *tree, const struct path *path, const char *function)
{
	int position = tree->step > 0 ? 0 : (int)path->length - 1;

	for (; function && (uint32_t)position < path->length; position += tree->step) {
		if (function_name_matches(
			    profile_string(tree->view->profile, path->words[position]), function))
			break;
	}
	return position;
}

static struct error *write_tree(struct page *page, const struct view *view,
				const struct path_set *set, int step, const char *function)
{
	CLEANUP(vector_deinit) VECTOR(struct walk) walks = {};
	struct tree tree = { .page = page, .view = view, .step = step };

	vector_for_each(path, &set->paths) {
		struct walk walk = { path, starting_position(&tree, path, function) };

		if (name_at(&walk) != NO_NAME)
			TRY_ALLOC(vector_push(&walks, walk));
	}
	page_end_line(page);
	page_print(page, STYLE_HEADING, "#   Total     Self  ");
	if (function)
		page_print(page, STYLE_HEADING, "%s of %s", step > 0 ? "Callees" : "Callers",
			   function);
	else
		page_print(page, STYLE_HEADING,
			   step > 0 ? "Call tree" : "Functions and their callers");
	if (view->column_count > 1)
		page_print(page, STYLE_HEADING, ", by %s", view->columns[0].name);
	page_end_line(page);
	struct error *error = write_branches(
		&tree, (struct branch){ .walks = walks.items, .count = walks.count });

	buffer_deinit(&tree.guides);
	return error;
}

static struct error *check_function(const struct profile *profile, const char *wanted)
{
	const char *similar = NULL;

	for (size_t id = 0; id < profile->functions.values.count; id++) {
		const char *name = profile_function_text(profile, id).name;

		if (function_name_matches(name, wanted))
			return NULL;
		if (strcasestr(name, wanted) && (!similar || strlen(name) < strlen(similar)))
			similar = name;
	}
	if (similar)
		return error_create("no sample has the function '%s'; did you mean '%s'?", wanted,
				    similar);
	return error_create("no sample has the function '%s'", wanted);
}

struct error *text_write_trees(struct page *page, const struct view *view)
{
	CLEANUP(path_set_deinit) struct path_set set = {};
	enum text_layout layout = page->options->layout;
	const char *function = page->options->function;

	if (function)
		TRY(check_function(view->profile, function));
	TRY(find_paths(&set, view, NULL));
	if (layout != TEXT_TREE && layout != TEXT_CALLEES)
		TRY(write_tree(page, view, &set, -1, function));
	if (layout != TEXT_INVERTED_TREE && layout != TEXT_CALLERS)
		TRY(write_tree(page, view, &set, 1, function));
	return NULL;
}

/* Leaf first, with recursion counted rather than repeated, and the middle of a deep stack cut. */
static void write_stack(struct page *page, const struct view *view, const struct path *path)
{
	const struct profile *profile = view->profile;
	size_t lines = 0;

	page_percent(page, 9, column_percent(view->columns, path->weights[0]));
	for (size_t end = path->length; end > 0; lines++) {
		uint32_t function = function_in(profile, path, end - 1);
		struct function_text text = profile_function_text(profile, function);
		size_t repeats = 1;

		page_cell(page, STYLE_PLAIN, lines ? 11 : 2, "");
		if (lines == MAX_STACK_LINES / 2 && end > MAX_STACK_LINES / 2 + 1) {
			repeats = end - MAX_STACK_LINES / 2;
			page_print(page, STYLE_FAINT, "... %zu more frames", repeats);
		} else {
			while (repeats < end &&
			       path->words[end - 1 - repeats] == path->words[end - 1])
				repeats++;
			page_print(page, function_style(profile, function), "%s", text.name);
			if (repeats > 1)
				page_print(page, STYLE_FAINT, " (%zu times)", repeats);
			if (*text.module && profile_function(profile, function)->is_named)
				page_print(page, STYLE_FAINT, "  %s", text_base_name(text.module));
		}
		page_end_line(page);
		end -= repeats;
	}
}

static int compare_paths(const void *first, const void *second)
{
	const struct path *a = first;
	const struct path *b = second;

	return compare_u64(b->weights[0], a->weights[0]) ?: compare_u64(a->stack, b->stack);
}

struct error *text_write_hot_stacks(struct page *page, const struct view *view,
				    const bool *left_out)
{
	CLEANUP(path_set_deinit) struct path_set set = {};
	const struct text_options *options = page->options;
	bool has_callers = false;

	if (!options->stack_count)
		return NULL;
	TRY(find_paths(&set, view, left_out));
	vector_for_each(path, &set.paths)
		has_callers |= path->length > 1;
	if (!has_callers)
		return NULL;
	vector_sort(&set.paths, compare_paths);
	for (size_t i = 0; i < min_u64(options->stack_count, set.paths.count); i++) {
		if (column_percent(view->columns, set.paths.items[i].weights[0]) <
		    options->percent_limit)
			break;
		page_end_line(page);
		if (i == 0)
			page_line(page, STYLE_HEADING,
				  "# Hottest stacks%s, of %s (-g shows the call tree)",
				  left_out ? " that are not idle" : "",
				  format_count(set.paths.count).text);
		write_stack(page, view, &set.paths.items[i]);
	}
	return NULL;
}
