#include "symbolizer/elf/native_aot.h"

#include "tests/unit/unit.h"

static const struct native_aot aot = { .assembly = "shop_" };

/* The symbols have the forms that ILCompiler 10 writes. */
TEST(methods_get_their_csharp_names)
{
	static const char *const cases[][2] = {
		{ "shop_Known_Work__Spin", "Known.Work:Spin" },
		{ "shop_Acme_shop_Cart__Add", "Acme.shop.Cart:Add" },
		{ "shop_Core_shop_Core_Cart__Add", "shop.Core.Cart:Add" },
		{ "shop_Program___Main__", "Program:<Main>$" },
		{ "shop_Cart___ctor_0", "Cart:.ctor_0" },
		{ "shop_Cart__get_Total", "Cart:get_Total" },
		{ "shop_Known_Box_1<Int32>__Visit", "Known.Box<int>:Visit" },
		{ "shop_Known_Generics__Pair<System___Canon__Int64>",
		  "Known.Generics:Pair<__Canon, long>" },
		{ "shop_Cart__Pay_d__5__MoveNext", "Cart.<Pay>d__5:MoveNext" },
		{ "shop_Cart___c___Sort_b__2_0", "Cart.<>c:<Sort>b__2_0" },
		{ "shop_Cart___c___Sort_b__2_0_d__MoveNext", "Cart.<>c.<<Sort>b__2_0>d:MoveNext" },
		{ "shop_Cart___c__DisplayClass1_0___Sort_b__0",
		  "Cart.<>c__DisplayClass1_0:<Sort>b__0" },
		{ "shop_Program___Main___d__0__MoveNext", "Program.<<Main>$>d__0:MoveNext" },
		{ "shop__Module___StartupCodeMain", "<Module>:StartupCodeMain" },
		{ "Newtonsoft_Json_Newtonsoft_Json_JsonReader__Read",
		  "Newtonsoft.Json.JsonReader:Read" },
		{ "System_Console_System_ConsolePal__Write", "System.ConsolePal:Write" },
		{ "S_P_CoreLib_System_Collections_Generic_List_1_Enumerator<__Array<UInt8>>__"
		  "MoveNext",
		  "System.Collections.Generic.List.Enumerator<byte[]>:MoveNext" },
		{ "S_P_CoreLib_System_Tuple_2<shop_Cart__Pay_d__5__shop_Shop_Item>__Equals",
		  "System.Tuple<<Pay>d__5, Item>:Equals" },
		{ "unbox_Int32__Equals", "(unbox) System.Int32:Equals" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(buffer_deinit) struct buffer name = {};

		REQUIRE(native_aot_name_method(&aot, cases[i][0], &name));
		CU_ASSERT_STRING_EQUAL((const char *)name.data, cases[i][1]);
	}
}

TEST(other_symbols_are_left_alone)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	CU_ASSERT(!native_aot_name_method(&aot, "RhThrowEx", &name));
	CU_ASSERT(!native_aot_name_method(&aot, "__GetGCStaticBase_shop_Cart", &name));
	CU_ASSERT(!native_aot_name_type(&aot, "shop_Cart", &name));
	CU_ASSERT(!name.size);
}

TEST(types_get_their_csharp_names)
{
	static const char *const cases[][2] = {
		{ "_ZTV6String", "System.String" },
		{ "_ZTV14__Array<UInt8>", "System.Byte[]" },
		{ "_ZTV19__MDArray<Object,2>", "System.Object[,]" },
		{ "_ZTV11Boxed_UInt8", "System.Byte" },
		{ "_ZTV60S_P_CoreLib_System_Collections_Generic_List_1<shop_Shop_Kept>",
		  "System.Collections.Generic.List<Shop.Kept>" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(buffer_deinit) struct buffer name = {};

		REQUIRE(native_aot_name_type(&aot, cases[i][0], &name));
		CU_ASSERT_STRING_EQUAL((const char *)name.data, cases[i][1]);
	}
}
