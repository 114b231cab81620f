#include <string.h>

#include "formats/nettrace/names.h"
#include "tests/unit/unit.h"

TEST(events_and_maps_give_the_same_short_name)
{
	static const struct {
		const char *parts[3];
		const char *entry;
		const char *name;
	} cases[] = {
		{ { "Shop.Cart", "Total", "instance int64  (int32)" },
		  "instance int64 [Shop] Shop.Cart::Total(int32)[QuickJitted]",
		  "Shop.Cart:Total (int)" },
		{ { "Shop.Box`2[System.Int32,System.__Canon]", ".ctor",
		    "instance void  (!0,!!1[])" },
		  "instance void [Shop] Shop.Box`2[System.Int32,System.__Canon]::.ctor(!0,!!1[])"
		  "[QuickJitted]",
		  "Shop.Box<int, __Canon>:.ctor (T0, M1[])" },
		{ { "Shop.Cart+<Pay>d__5", "MoveNext", "instance void  ()" },
		  "instance void [Shop] Shop.Cart+<Pay>d__5::MoveNext()[QuickJitted]",
		  "Shop.Cart.<Pay>d__5:MoveNext ()" },
		{ { "Shop.Cart+<>c", "<Sum>b__1_0",
		    "bool  (class System.String,class System.Collections.Generic.List`1<class "
		    "Shop.Item>,value class Line&,unsigned int8*,wchar,int,unsigned int)" },
		  "bool [Shop] Shop.Cart+<>c::<Sum>b__1_0(string,class [System.Collections]System."
		  "Collections.Generic.List`1<class Shop.Item>,valuetype Shop.Cart/Line&,uint8*,"
		  "char,native int,native uint)[QuickJitted]",
		  "Shop.Cart.<>c:<Sum>b__1_0 (string, List<Item>, Line&, byte*, char, nint, "
		  "nuint)" },
		{ { "Grid", "Fill", "void  (float64[,],fnptr void(int32,int32),class Größe)" },
		  "!0& modreq(In) [A] Grid::Fill(float64[0...,0...],method void *(int32,int32),"
		  "class Größe modreq(System.In))[QuickJitted]",
		  "Grid:Fill (double[,], delegate*, Größe)" },
	};
	CLEANUP(buffer_deinit) struct buffer out = {};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *const *parts = cases[i].parts;
		const char *variant = NULL;

		CU_ASSERT_STRING_EQUAL(clr_name_from_parts(parts[0], parts[1], parts[2], &out),
				       cases[i].name);
		const char *name = clr_name_from_map(cases[i].entry, &out, &variant);

		REQUIRE(name && variant);
		CU_ASSERT_STRING_EQUAL(name, cases[i].name);
		CU_ASSERT_STRING_EQUAL(variant, "QuickJitted");
	}
}

TEST(other_entries_are_left_alone)
{
	static const char *const entries[] = {
		"", "GenerateResolveStub", "::()", "std::sort(int)", "void [A] B::(", ") [A] B::C(",
	};
	CLEANUP(buffer_deinit) struct buffer out = {};
	const char *variant = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
		CU_ASSERT_PTR_NULL(clr_name_from_map(entries[i], &out, &variant));
	CU_ASSERT_STRING_EQUAL(clr_name_from_map("void [A] B::C()", &out, &variant), "B:C ()");
	CU_ASSERT_PTR_NULL(variant);
}
