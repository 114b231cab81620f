#include "pipeline/waits/frames.h"

#include "common/text.h"
#include "profile/fold/rules.h"

#define PATTERNS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define JUDGED_FRAMES 24

enum weight {
	/* It decides. Such a function never calls the program's own code, which could wait anew. */
	DECISIVE,
	BUILDING_BLOCK, /* it holds unless a caller says more */
	NEAREST,        /* it decides if no other frame of managed code lies below it */
};

struct rule {
	enum wait_kind kind;
	enum weight weight;
	const char *const *functions;
	const char *const *files; /* base names */
};

static const struct rule kernel_rules[] = {
	{ WAIT_LOCK, DECISIVE,
	  PATTERNS("*mutex_lock*", "rwsem_down_*", "down_read*", "down_write*", "percpu_rwsem_wait",
		   "mmap_*_lock*", "lock_mm_and_find_vma", "__lock_sock", "*lock_inode_wait",
		   "fcntl_setlk", "do_lock_file_wait", "futex_lock_pi") },
	{ WAIT_DISK, DECISIVE,
	  PATTERNS("io_schedule*", "folio_wait_*", "wait_on_page_*", "jbd2_*", "xlog_*",
		   "wb_wait_for_completion", "balance_dirty_pages*", "fuse_*request*") },
	{ WAIT_NETWORK, DECISIVE,
	  PATTERNS("rpc_wait_bit_killable", "sk_wait_data", "sk_stream_*") },
	{ WAIT_PIPE, DECISIVE, PATTERNS("fifo_open") },
	{ WAIT_STOPPED, DECISIVE, PATTERNS("__refrigerator") },
	/* A call that a signal has interrupted goes on under another number. */
	{ WAIT_CONDITION, DECISIVE, PATTERNS("futex_wait_restart") },
	{ WAIT_SLEEP, DECISIVE, PATTERNS("*nanosleep*") },
	{ WAIT_POLL, DECISIVE, PATTERNS("do_restart_poll") },
};

static const struct rule user_rules[] = {
	/* C, C++, Rust and Go's runtime. */
	{ WAIT_LOCK, DECISIVE,
	  PATTERNS("*pthread_mutex_*lock*", "*pthread_rwlock_*lock*", "*__lll_lock_wait*",
		   "mtx_*lock", "g_mutex_lock*", "gomp_mutex_lock*", "std::*mutex::lock",
		   "std::sys::*::Mutex::lock*", "std::sys::*::RwLock::*_contended",
		   "parking_lot::raw_*::lock*", "absl::*Mutex::*Lock*", "runtime.lock2") },
	{ WAIT_CONDITION, BUILDING_BLOCK,
	  PATTERNS("*pthread_cond_*wait*", "*pthread_*join*", "*sem_*wait*", "*barrier_wait*",
		   "cnd_*wait", "g_cond_wait*", "gomp_*_wait*", "*::Condvar::wait*",
		   "std::__atomic_futex_unsigned_base::*") },
	/* .NET and Mono. */
	{ WAIT_CONDITION, DECISIVE, PATTERNS("*System.Threading.Monitor:*[Ww]ait*") },
	{ WAIT_LOCK, DECISIVE,
	  PATTERNS("*System.Threading.Monitor:*[Ee]nter*", "System.Threading.Lock:*Enter*",
		   "System.Threading.ReaderWriterLockSlim:*Enter*", "AwareLock::Enter*",
		   "JIT_Mon*Enter*", "mono_monitor_*enter*") },
	{ WAIT_SLEEP, DECISIVE, PATTERNS("*System.Threading.Thread:*Sleep*") },
	/* The JVM. */
	{ WAIT_CONDITION, DECISIVE,
	  PATTERNS("ObjectMonitor::wait*", "JVM_MonitorWait",
		   "java.util.concurrent.locks.*$ConditionObject.await*") },
	{ WAIT_LOCK, DECISIVE,
	  PATTERNS("ObjectMonitor::[eE]nter*", "ObjectSynchronizer::enter*",
		   "*Runtime*::*monitorenter*", "*Runtime::complete_monitor_locking*",
		   "java.util.concurrent.locks.Reentrant*Lock*.lock*",
		   "java.util.concurrent.locks.Reentrant*Lock*.tryLock*",
		   "java.util.concurrent.locks.StampedLock.acquire*") },
	{ WAIT_SLEEP, DECISIVE, PATTERNS("JVM_Sleep*", "java.lang.Thread.sleep*") },
	/* Python builds its conditions and queues on locks, and its global lock on a condition. */
	{ WAIT_LOCK, DECISIVE,
	  PATTERNS("take_gil*", "PyEval_RestoreThread", "PyEval_AcquireThread") },
	{ WAIT_LOCK, BUILDING_BLOCK, PATTERNS("PyThread_acquire_lock*", "*PyMutex_Lock*") },
	{ WAIT_CONDITION, DECISIVE, PATTERNS("_queue_SimpleQueue_get*", "PyEvent_Wait*"),
	  PATTERNS("_queue.*") },
	{ WAIT_CONDITION, NEAREST,
	  PATTERNS("py::*wait*/threading.py*", "py::*join*/threading.py*",
		   "py::_shutdown*/threading.py*", "py::_worker*/futures/thread.py*") },
	/* Ruby. */
	{ WAIT_LOCK, DECISIVE, PATTERNS("do_mutex_lock", "rb_mutex_lock") },
	{ WAIT_LOCK, NEAREST,
	  PATTERNS("*Mutex#lock*", "*Mutex#synchronize*", "Monitor#enter*",
		   "Monitor#synchronize*") },
	{ WAIT_SLEEP, NEAREST, PATTERNS("Kernel#sleep*") },
};

/* What a memo holds: this bit, and the index of a rule or else the count of them. */
#define IS_KNOWN (1U << 31)

static uint32_t find_rule(const struct site *site, const struct rule *rules, uint32_t count)
{
	uint32_t i = 0;

	while (i < count &&
	       !(site->symbol && fold_patterns_match(rules[i].functions, site->symbol->name)) &&
	       !(site->module &&
		 fold_patterns_match(rules[i].files, text_base_name(site->module->path))))
		i++;
	return i;
}

static struct error *judge_frames(const struct sample *sample, uint32_t first, uint32_t end,
				  const struct rule *rules, uint32_t count, struct id_memo *memo,
				  enum wait_kind *kind)
{
	bool has_passed_managed = false;

	*kind = WAIT_UNKNOWN;
	for (uint32_t i = first; i < end && i < first + JUDGED_FRAMES; i++) {
		const struct site *site = stack_site(&sample->stack, i);
		uint32_t *known = memo_for_site(memo, &sample->stack, i);

		TRY_ALLOC(known);
		*known = *known ?: IS_KNOWN | find_rule(site, rules, count);

		const struct rule *rule = &rules[*known & ~IS_KNOWN];

		if (rule < rules + count && !(rule->weight == NEAREST && has_passed_managed)) {
			*kind = rule->kind;
			if (rule->weight != BUILDING_BLOCK)
				break;
		}
		has_passed_managed |= site->module && site->module->kind == MODULE_JIT;
	}
	return NULL;
}

struct error *wait_kind_from_kernel_frames(const struct sample *sample, struct id_memo *memo,
					   enum wait_kind *kind)
{
	return judge_frames(sample, 0, sample->kernel_depth, kernel_rules, ARRAY_SIZE(kernel_rules),
			    memo, kind);
}

static const struct module *module_at(const struct sample *sample, uint32_t index)
{
	return index < sample->depth ? stack_site(&sample->stack, index)->module : NULL;
}

static bool is_named(const struct sample *sample, uint32_t index, const char *const *patterns)
{
	const struct symbol *symbol = stack_site(&sample->stack, index)->symbol;

	return symbol && fold_patterns_match(patterns, symbol->name);
}

/* The first frame after `index` that is in another module. */
static uint32_t leave_module(const struct sample *sample, uint32_t index)
{
	const struct module *module = module_at(sample, index);

	while (index < sample->depth && module_at(sample, index) == module)
		index++;
	return index;
}

/*
 * A stripped runtime names no function of its own, so its locks are known by the stack's shape.
 * Python waits on a condition only for its global lock. Before .NET 10, Monitor.Enter has no
 * frame, while the other ways to wait go through one in System.Threading.
 */
static bool awaits_unnamed_lock(const struct sample *sample)
{
	uint32_t first = leave_module(sample, sample->kernel_depth);
	const struct module *runtime = module_at(sample, first);

	if (!runtime || runtime->kind != MODULE_NATIVE)
		return false;
	if (runtime->runtime == RUNTIME_ID_PYTHON)
		return is_named(sample, first - 1, PATTERNS("*pthread_cond_timedwait*"));
	if (runtime->runtime != RUNTIME_ID_DOTNET || stack_site(&sample->stack, first)->symbol)
		return false;
	uint32_t caller = leave_module(sample, first);

	return module_at(sample, caller) && module_at(sample, caller)->kind == MODULE_JIT &&
	       is_named(sample, first - 1, PATTERNS("*pthread_cond_wait*")) &&
	       !is_named(sample, caller, PATTERNS("System.Threading.*", "System.GC:*")) &&
	       !strstr(runtime->path, ".App/1");
}

struct error *wait_kind_from_user_frames(const struct sample *sample, struct id_memo *memo,
					 enum wait_kind *kind)
{
	TRY(judge_frames(sample, sample->kernel_depth, sample->depth, user_rules,
			 ARRAY_SIZE(user_rules), memo, kind));
	if (sample->runtime && awaits_unnamed_lock(sample))
		*kind = WAIT_LOCK;
	return NULL;
}
