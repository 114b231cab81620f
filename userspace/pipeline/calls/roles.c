#include "pipeline/calls/roles.h"

#include "common/text.h"
#include "profile/fold/rules.h"
#include "runtimes/hook_file.h"

#define PATTERNS(...) ((const char *const[]){ __VA_ARGS__, NULL })

struct role_patterns {
	unsigned int role;
	const char *const *patterns;
};

static const struct role_patterns by_file[] = {
	{ CALL_MACHINERY | CALL_HOOK, PATTERNS(NATIVE_HOOK_FILE "*", MONO_HOOK_FILE "*") },
	{ CALL_C_LIBRARY | CALL_ALLOCATOR,
	  PATTERNS("libc.so*", "libc-2.*", "libpthread*", "ld-musl-*", "ld-linux*") },
	{ CALL_AWAITS, PATTERNS("libgomp*") },
	{ CALL_ALLOCATOR, PATTERNS("libjemalloc*", "libtcmalloc*", "libmimalloc*") },
};

static const struct role_patterns by_function[] = {
	{ CALL_MACHINERY | CALL_NEW, PATTERNS("operator new*") },
	{ CALL_MACHINERY,
	  PATTERNS("__cxa_throw", "tc_new*", "*futex*_wait*", "*_futex*", "syscall") },
	/* Mono. */
	{ CALL_MACHINERY,
	  PATTERNS("(wrapper alloc) *", "(wrapper managed-to-native) object:__icall_wrapper_*",
		   "(wrapper managed-to-native) System.Threading.Monitor:*",
		   "*throw*_exception*") },
	/* .NET. */
	{ CALL_MACHINERY, PATTERNS("System.Runtime.EH:*", "System.Threading.Monitor:*Enter*",
				   "System.Threading.Lock:*Enter*",
				   "System.Diagnostics.Tracing.NativeRuntimeEventSource:*") },
	{ CALL_MACHINERY | CALL_LOCKS,
	  PATTERNS("*pthread_mutex_*lock*", "*pthread_rwlock_*lock*", "*__lll_lock_wait*",
		   "mtx_*lock", "__gthread_mutex_lock", "std::*mutex::lock",
		   "std::sys::*::Mutex::lock*", "std::sys::*::RwLock::*_contended",
		   "parking_lot::raw_*::lock*") },
	{ CALL_LOCKS_MONITOR,
	  PATTERNS("ObjectMonitor::enter*", "ObjectMonitor::EnterI", "parking_lot::raw_*::lock*") },
	{ CALL_AWAITS,
	  PATTERNS("*pthread_cond_*wait*", "*pthread_*join*", "*sem_*wait*", "*barrier_wait*",
		   "cnd_*wait", "thrd_join", "g_cond_wait*", "gomp_*_wait*", "runtime.futex*",
		   "std::__atomic_futex_unsigned_base::*", "*::Condvar::wait*", "*::park",
		   "*::park_*", "*::Parker::*") },
	{ CALL_RAW_SYSTEM_CALL, PATTERNS("syscall") },
};

static unsigned int match(const struct role_patterns *rows, size_t count, const char *name)
{
	unsigned int role = 0;

	for (size_t i = 0; i < count; i++)
		role |= fold_patterns_match(rows[i].patterns, name) ? rows[i].role : 0;
	return role;
}

unsigned int call_role_of(const struct site *site)
{
	const struct module *module = site->module;

	if (!module)
		return 0;
	unsigned int role = match(by_file, ARRAY_SIZE(by_file), text_base_name(module->path));

	if (site->symbol)
		role |= match(by_function, ARRAY_SIZE(by_function), site->symbol->name);
	if (module->kind == MODULE_JIT)
		return role | (site->symbol && strpbrk(site->symbol->name, ".:") ? CALL_MANAGED
										 : CALL_RUNTIME);
	if (module->runtime == RUNTIME_ID_MONO || module->runtime == RUNTIME_ID_DOTNET ||
	    module->runtime == RUNTIME_ID_JAVA)
		role |= CALL_RUNTIME;
	return role;
}
