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

/* As clang 19 mangles them. */
TEST(cpp_names_lose_their_constraints)
{
	CU_ASSERT(reads_as("_ZN4shop4fillITkSt8integraliEEvl", "shop::fill<int>"));
	CU_ASSERT(reads_as("_ZN4shop4packIcQeqstT_Li1EEEvl", "shop::pack<char>"));
	CU_ASSERT(reads_as("_ZN4shop3BoxIlEF2frES1_QLb1E", "shop::Box<long>::fr"));
	CU_ASSERT(reads_as("_ZN4shop2ntITnDaLi3ETtTpTyESt6vectorTnNSt9enable_ifIXgtT_Li0EEiE4type"
			   "ELi0EEEiv",
			   "shop::nt<3, std::vector, 0>"));
	CU_ASSERT(reads_as("_ZN4shop3BoxIlE3putITk7AddableiNS_4ItemEQaasr3stdE10is_class_vITL0_0_"
			   "ErQS4__XdtfL0p_1xEEEiT_T0_QgtstS5_Li0E",
			   "shop::Box<long>::put<int, shop::Item>"));
}

TEST(a_constraint_counts_in_the_numbering_of_back_references)
{
	/* S0_ is the concept, S1_ its argument and S2_ the first Item. */
	CU_ASSERT(reads_as("_Z1fITk4SameIPiE4ItemS2_Evv", "f<Item, Item>"));
}

TEST(a_long_cpp_name_is_demangled)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	CLEANUP(buffer_deinit) struct buffer expected = {};

	buffer_printf(&name, "_Z1fI");
	buffer_printf(&expected, "f<");
	for (int i = 0; i < 500; i++) {
		buffer_printf(&name, "Li%dE", i);
		buffer_printf(&expected, i < 499 ? "%d, " : "%d>", i);
	}
	buffer_printf(&name, "Evv");
	CU_ASSERT(reads_as((char *)name.data, (char *)expected.data));
}

TEST(a_name_that_nests_without_end_stays_mangled)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	buffer_printf(&name, "_Z1fI");
	while (name.size < 15000)
		buffer_u8(&name, 'P');
	buffer_printf(&name, "iEvv");
	CU_ASSERT(reads_as((char *)name.data, (char *)name.data));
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

TEST(arguments_that_expand_without_end_are_left_out)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	/* Each template argument is a pair of the one before. */
	buffer_printf(&name, "_Z1fI1AIiiE");
	for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
		buffer_printf(&name, "S0_IS%c_S%c_E", *digit, *digit);
	buffer_printf(&name, "Evv");
	CU_ASSERT(reads_as((char *)name.data, "f<...>"));
}
