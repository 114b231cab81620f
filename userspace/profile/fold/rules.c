#include "profile/fold/rules.h"

#include <fnmatch.h>
#include <stddef.h>

static const char *const python_trampolines[] = { "py::*", NULL };

/* Bytecode handlers, inline caches and call adapters. Builtins such as ArrayMap stay. */
static const char *const v8_helpers[] = {
	"Builtins_*Handler",
	"Builtins_*IC",
	"Builtins_*IC_*",
	"Builtins_*ICTrampoline*",
	"Builtins_*ICBaseline",
	"Builtins_*_Baseline",
	"Builtins_*_WithFeedback",
	"Builtins_Baseline*Prologue",
	"Builtins_BaselineLeaveFrame",
	"Builtins_CallFunction_*",
	"Builtins_Call_*",
	"Builtins_InterpreterPushArgs*",
	NULL,
};

static const char *const ruby_helpers[] = { "\\[[yz]jit]", NULL };

static const char *const php_helpers[] = { "\\[php jit]", NULL };

static const char *const interpreter_services[] = {
	"gc_collect_main*",        "_PyGC_Collect",
	"_PyOptimizer_Optimize",   "zend_gc_collect_cycles",
	"zend_jit_trace_hot_root", "zend_jit_trace_hot_side",
	"rb_[yz]jit_compile_iseq", NULL,
};

static const char *const clr_async_plumbing[] = {
	"System.Runtime.CompilerServices.Async*",
	"System.Runtime.CompilerServices.PoolingAsync*",
	"System.Runtime.CompilerServices.TaskAwaiter*",
	"System.Runtime.CompilerServices.YieldAwaitable*",
	"System.Threading.ExecutionContext:Run*",
	"System.Threading.Tasks.AwaitTaskContinuation:*",
	"System.Threading.Tasks.Sources.ManualResetValueTaskSourceCore*",
	"System.Threading.Tasks.Task:FinishContinuations*",
	"System.Threading.Tasks.Task:FinishStageThree*",
	"System.Threading.Tasks.Task:RunContinuations*",
	"System.Threading.Tasks.Task:RunOrQueueCompletionAction*",
	"System.Threading.Tasks.Task:TrySetResult*",
	"System.Threading.Tasks.Task[<`]*:TrySetResult*",
	NULL,
};

static const struct fold_rules rules[RUNTIME_ID_COUNT] = {
	[RUNTIME_ID_MONO] = { FOLD_CALLEES, .async_plumbing = clr_async_plumbing },
	[RUNTIME_ID_DOTNET] = { .async_plumbing = clr_async_plumbing },
	[RUNTIME_ID_NODE] = { .helpers = v8_helpers },
	[RUNTIME_ID_PYTHON] = { FOLD_WHOLE_FILE, .kept = interpreter_services,
				.has_private_collector = true, .interpreted = python_trampolines },
	[RUNTIME_ID_RUBY] = { FOLD_WHOLE_FILE, .kept = interpreter_services,
			      .helpers = ruby_helpers },
	[RUNTIME_ID_PHP] = { FOLD_WHOLE_FILE, .kept = interpreter_services,
			     .companion = "opcache.so", .helpers = php_helpers },
	[RUNTIME_ID_PERL] = { FOLD_WHOLE_FILE },
};

const struct fold_rules *fold_rules_of(enum runtime_id runtime)
{
	const struct fold_rules *found = &rules[runtime];

	return found->interpreter || found->helpers || found->async_plumbing ? found : NULL;
}

bool fold_patterns_match(const char *const *patterns, const char *name)
{
	for (; patterns && *patterns; patterns++) {
		if (fnmatch(*patterns, name, 0) == 0)
			return true;
	}
	return false;
}
