#include "profile/fold/fold.h"

#include "profile/fold/state_machine.h"
#include "tests/unit/fake_stream.h"
#include "tests/unit/unit.h"

#define SERVICES "jit:System.Runtime.CompilerServices."

struct collector {
	struct sink sink;
	struct buffer stack;
};

static struct error *collect(struct sink *sink, struct event *event)
{
	struct buffer *out = &container_of(sink, struct collector, sink)->stack;

	for (uint32_t i = event->sample.depth; i--;)
		buffer_printf(out, "%s%s", stack_site(&event->sample.stack, i)->symbol->name,
			      i ? "|" : "");
	return NULL;
}

static void check_fold(enum runtime_id runtime, const char *stack, const char *expected)
{
	struct collector collector = { SINK(NULL, .consume = collect) };
	CLEANUP(fake_stream_deinit) struct fake_stream stream = {};
	OWNED(sink) fold = NULL;

	REQUIRE_OK(fold_stage_create(&collector.sink, &fold));
	REQUIRE_OK(fake_stream_begin(&stream, fold, &fake_clock, 1));
	stream.event.sample.runtime = runtime;
	REQUIRE_OK(fake_stream_sample(&stream, stack, 1));
	CU_ASSERT_STRING_EQUAL(collector.stack.data, expected);
	buffer_deinit(&collector.stack);
}

TEST(an_interpreter_goes_but_its_root_and_other_native_code_stay)
{
	check_fold(RUNTIME_ID_PYTHON,
		   "vm_start|vm_eval|py_main|vm_call|qsort|vm_eval|py_compare|vm_add",
		   "vm_start|py_main|qsort|py_compare");
}

TEST(an_interpreter_stays_where_it_runs_no_function)
{
	check_fold(RUNTIME_ID_PYTHON, "vm_start|vm_init|malloc", "vm_start|vm_init|malloc");
}

TEST(v8s_handlers_go_but_its_library_functions_stay)
{
	check_fold(RUNTIME_ID_NODE, "main|jit:f|Builtins_ArrayMap|jit:g|Builtins_AddHandler",
		   "main|f|Builtins_ArrayMap|g");
}

TEST(an_async_method_shows_once_without_its_plumbing)
{
	check_fold(RUNTIME_ID_DOTNET,
		   "jit:App:Main ()|jit:Cart:Pay (int)|" SERVICES "AsyncMethodBuilderCore:Start ()|"
		   "jit:Cart.<Pay>d__5:MoveNext ()|jit:Cart:Total ()",
		   "App:Main ()|Cart.<Pay>d__5:MoveNext ()|Cart:Total ()");
}

TEST(the_method_that_starts_one_goes_also_when_the_builder_was_inlined)
{
	check_fold(RUNTIME_ID_DOTNET,
		   "jit:App:Main ()|jit:Cart:Pay (int)|jit:Cart.<Pay>d__5:MoveNext ()",
		   "App:Main ()|Cart.<Pay>d__5:MoveNext ()");
}

TEST(an_overload_that_runs_an_iterator_stays)
{
	check_fold(RUNTIME_ID_MONO, "jit:Tree:Walk ()|jit:Tree/<Walk>c__Iterator0:MoveNext ()",
		   "Tree:Walk ()|Tree/<Walk>c__Iterator0:MoveNext ()");
}

TEST(state_machines_get_the_names_of_their_methods)
{
	static const char *const cases[][2] = {
		{ "Shop.Cart.<Pay>d__5:MoveNext ()", "Shop.Cart:Pay" },
		{ "Shop.Cart<A.B>.<Pay>d__5<int>:MoveNext ()", "Shop.Cart<A.B>:Pay" },
		{ "Shop.Cart/<Items>c__Iterator0:MoveNext ()", "Shop.Cart:Items" },
		{ "Shop.Cart/<Pay>c__async1:MoveNext ()", "Shop.Cart:Pay" },
		{ "App.<>c.<<Main>b__0_0>d:MoveNext ()", "App.<>c:<Main>b__0_0" },
		{ "List<int>.Enumerator:MoveNext ()" },
		{ "Builder<int>.Box<Cart.<Pay>d__5>:MoveNext ()" },
		{ "Shop.Cart.<Pay>d__5:Dispose ()" },
		{ ">.<:MoveNext ()" },
	};
	CLEANUP(buffer_deinit) struct buffer name = {};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		CU_ASSERT_STRING_EQUAL(state_machine_source_name(cases[i][0], &name),
				       cases[i][1] ?: cases[i][0]);
}
