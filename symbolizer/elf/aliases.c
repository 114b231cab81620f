#include "symbolizer/elf/aliases.h"

#include <elf.h>

#include "common/cleanup.h"
#include "common/text.h"
#include "symbolizer/elf/demangle.h"

#define MAX_SHOWN 4

struct alias {
	struct buffer name;
	size_t order;
	size_t underscores;
	struct alias_traits traits;
	bool is_mangled;
};

static const char *text_of(const struct alias *alias)
{
	return (const char *)alias->name.data;
}

void aliases_deinit(struct aliases *aliases)
{
	vector_for_each(alias, &aliases->list)
		buffer_deinit(&alias->name);
	vector_deinit(&aliases->list);
}

static struct alias *find_or_add(struct aliases *aliases, const char *symbol,
				 struct alias_traits traits)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	demangle(&name, symbol);
	if (name.failed || !vector_reserve(&aliases->list, aliases->list.count + 1))
		return NULL;
	vector_for_each(alias, &aliases->list) {
		if (strcmp(text_of(alias), (const char *)name.data) == 0)
			return alias;
	}
	struct alias *alias = &aliases->list.items[aliases->list.count];

	*alias = (struct alias){ .name = name, .order = aliases->list.count++, .traits = traits };
	name = (struct buffer){};
	alias->is_mangled = strcmp(text_of(alias), symbol) != 0;
	/* The vDSO's documented names have this prefix. */
	if (!alias->is_mangled && !text_starts_with(symbol, "__vdso_"))
		alias->underscores = strspn(symbol, "_");
	return alias;
}

bool aliases_add(struct aliases *aliases, char *symbol, struct alias_traits traits)
{
	char *version = strchrnul(symbol + 1, '@');
	/* Go and Mono put "@" in names too, but never before just a word. */
	bool has_version = *version && !strpbrk(version, "/ (:");

	if (has_version) {
		traits.has_default_version = version[1] == '@';
		traits.has_old_version = version[1] != '@';
		*version = '\0';
	}
	struct alias *alias = find_or_add(aliases, symbol, traits);

	if (!alias)
		return false;
	alias->traits.has_old_version |= traits.has_old_version;
	alias->traits.has_default_version |= traits.has_default_version;
	return true;
}

/* Only programs that were linked long ago can call it. */
static bool is_obsolete(const struct alias *alias)
{
	return alias->traits.has_old_version && !alias->traits.has_default_version;
}

static int binding_rank(const struct alias *alias)
{
	return alias->traits.binding == STB_GLOBAL ? 0 : alias->traits.binding == STB_LOCAL ? 2 : 1;
}

/* A public name is the shortest, as "open" beside "open64". Among internal ones, follow perf. */
static int compare_lengths(const struct alias *a, const struct alias *b)
{
	return a->underscores ? compare_u64(b->name.size, a->name.size)
			      : compare_u64(a->name.size, b->name.size);
}

static int compare_aliases(const void *left, const void *right)
{
	const struct alias *a = left;
	const struct alias *b = right;

	return compare_u64(is_obsolete(a), is_obsolete(b))
		       ?: compare_u64(a->underscores > 0, b->underscores > 0)
		       ?: compare_u64(binding_rank(a), binding_rank(b))
		       ?: compare_u64(a->underscores, b->underscores)
		       ?: compare_lengths(a, b)
			  ?: compare_u64(a->order, b->order);
}

/* Whether `alias` is `first` with what compilers and C libraries append to make an alias. */
static bool is_variant(const struct alias *alias, const struct alias *first)
{
	const char *text = text_of(alias);
	const char *suffix = strstr(text_of(first), ".lto_priv.");
	size_t length = suffix ? (size_t)(suffix - text_of(first)) : first->name.size;

	return strncmp(text, text_of(first), length) == 0 &&
	       (text[length] == '.' || strcmp(text + length, "64") == 0);
}

/*
 * Nothing in a file tells a folded function from an alias. But a C library makes its aliases weak,
 * obsolete or reserved names.
 */
static bool is_other_function(const struct alias *alias, const struct alias *first)
{
	if (alias->traits.is_label || is_obsolete(alias))
		return false;
	if (alias->is_mangled)
		return true;
	if (is_variant(alias, first) || alias->traits.binding == STB_WEAK ||
	    (first->traits.binding == STB_WEAK && !first->is_mangled))
		return false;
	return !alias->underscores || (alias->underscores == 1 && first->underscores == 1 &&
				       alias->traits.binding == first->traits.binding);
}

bool aliases_name(struct aliases *aliases, struct buffer *name)
{
	const struct alias *first = aliases->list.items;
	size_t count = 1;

	if (!aliases->list.count)
		return false;
	qsort(aliases->list.items, aliases->list.count, sizeof(*first), compare_aliases);
	buffer_printf(name, "%s", text_of(first));
	for (const struct alias *alias = first + 1; alias < first + aliases->list.count; alias++) {
		if (is_other_function(alias, first) && ++count <= MAX_SHOWN)
			buffer_printf(name, " | %s", text_of(alias));
	}
	if (count > MAX_SHOWN)
		buffer_printf(name, " | %zu more", count - MAX_SHOWN);
	return !name->failed;
}
