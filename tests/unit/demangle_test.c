#include "symbolizer/elf/demangle.h"

#include <string.h>

#include "tests/unit/unit.h"

static bool reads_as(const char *name, const char *expected)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	demangle(&text, name);
	return strcmp((char *)text.data, expected) == 0;
}

TEST(cpp_names_lose_their_parameters)
{
	CU_ASSERT(reads_as("_ZN4shop4Cart5totalEi", "shop::Cart::total"));
	CU_ASSERT(reads_as("_ZN4shop4Cart5totalEi.cold", "shop::Cart::total"));
	CU_ASSERT(reads_as("_Z4spinILi3EEvm", "spin<3>"));
}

TEST(rust_names_lose_their_hashes)
{
	CU_ASSERT(reads_as("_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE",
			   "core::ptr::drop_in_place<u8>"));
	CU_ASSERT(reads_as("_ZN3std2rt10lang_start17h0123456789abcdefE.llvm.123",
			   "std::rt::lang_start"));
	CU_ASSERT(reads_as("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"));
	CU_ASSERT(reads_as("_RINvNtC3std3mem8align_ofdE", "std::mem::align_of::<f64>"));
}

TEST(other_names_are_left_alone)
{
	const char *names[] = { "", "main", "i", "_Z", "_ZN3foo", "_Rx", "_start", "a\xff(b)" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		CU_ASSERT(reads_as(names[i], names[i]));
}

TEST(a_name_that_expands_without_end_stays_mangled)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	/* Each template argument is a pair of the one before. */
	buffer_printf(&name, "_Z1fI1AIiiE");
	for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
		buffer_printf(&name, "S0_IS%c_S%c_E", *digit, *digit);
	buffer_printf(&name, "Evv");
	CU_ASSERT(reads_as((char *)name.data, (char *)name.data));
}
