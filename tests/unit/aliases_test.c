#include "symbolizer/elf/aliases.h"

#include <elf.h>
#include <string.h>

#include "common/cleanup.h"
#include "tests/unit/unit.h"

/* Each symbol has G, W or L before it, for its binding. */
static bool is_named(const char *symbols, const char *expected)
{
	CLEANUP(aliases_deinit) struct aliases aliases = {};
	CLEANUP(buffer_deinit) struct buffer name = {};
	cleanup_free char *copy = strdup(symbols);

	for (char *rest = copy, *word; (word = strsep(&rest, " "));) {
		uint8_t binding = *word == 'G' ? STB_GLOBAL : *word == 'W' ? STB_WEAK : STB_LOCAL;

		CU_ASSERT(aliases_add(&aliases, word + 2, (struct alias_traits){ binding }));
	}
	return aliases_name(&aliases, &name) && strcmp((char *)name.data, expected) == 0;
}

TEST(glibcs_functions_have_their_public_names)
{
	CU_ASSERT(is_named("L:__unlink L:__GI___unlink W:unlink", "unlink"));
	CU_ASSERT(is_named("G:free G:__libc_free G:cfree@GLIBC_2.2.5", "free"));
	CU_ASSERT(is_named("W:mmap64 G:__mmap W:mmap", "mmap"));
	CU_ASSERT(is_named("G:preadv64 G:preadv", "preadv"));
	CU_ASSERT(is_named("W:gsignal G:raise", "raise"));
	CU_ASSERT(is_named("G:_exit W:_Exit L:__GI__exit", "_exit"));
	CU_ASSERT(is_named("G:fopen@OLD G:fopen@@NEW W:fopen64", "fopen"));
}

TEST(folded_functions_are_all_shown)
{
	CU_ASSERT(is_named("L:compress G:encode", "encode | compress"));
	CU_ASSERT(is_named("W:_Z1fIiEvv W:_Z1fIjEvv", "f<int> | f<unsigned int>"));
	CU_ASSERT(is_named("G:a G:b G:c G:d G:e G:f", "a | b | c | d | 2 more"));
}

TEST(a_compilers_aliases_are_one_function)
{
	CU_ASSERT(is_named("G:_ZN4CartC1Ev G:_ZN4CartC2Ev", "Cart::Cart"));
	CU_ASSERT(is_named("L:total.localalias G:total", "total"));
	CU_ASSERT(is_named("L:total.lto_priv.0 L:total.lto_priv.1", "total.lto_priv.0"));
}
