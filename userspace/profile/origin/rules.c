#include "profile/origin/rules.h"

#include "common/text.h"
#include "profile/fold/rules.h"

#define PATTERNS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Sets of languages. */
#define NATIVE (1U << RUNTIME_ID_NONE)
#define CLR (1U << RUNTIME_ID_DOTNET | 1U << RUNTIME_ID_MONO)
#define JAVA (1U << RUNTIME_ID_JAVA)
#define NODE (1U << RUNTIME_ID_NODE)
#define PYTHON (1U << RUNTIME_ID_PYTHON)
#define RUBY (1U << RUNTIME_ID_RUBY)
#define PHP (1U << RUNTIME_ID_PHP)
#define PERL (1U << RUNTIME_ID_PERL)
#define GO (1U << RUNTIME_ID_GO)
#define KERNEL (1U << RUNTIME_ID_COUNT)
#define SCRIPTS (NODE | PYTHON | RUBY | PHP | PERL)

struct rule {
	uint32_t languages;
	struct frame_class result;
	const char *const *patterns; /* for fnmatch() */
};

#define LIBRARY                                                                                    \
	{                                                                                          \
		ORIGIN_LIBRARY                                                                     \
	}
#define PACKAGE                                                                                    \
	{                                                                                          \
		ORIGIN_LIBRARY, TRAIT_PACKAGE                                                      \
	}

/* In each of the next three tables, the first rule that matches decides. */

static const struct rule by_module_path[] = {
	{ NATIVE, { ORIGIN_MIXPROF, TRAIT_FORWARDS }, PATTERNS("*/libmixprof-hook.so*") },
	{ NATIVE, { ORIGIN_MIXPROF }, PATTERNS("*/libmono-profiler-mixprof.so*", "\\[uprobes*") },
	{ NATIVE, { ORIGIN_JIT }, PATTERNS("*/libclrjit.so*") },
	{ NATIVE, { ORIGIN_GC }, PATTERNS("*/libclrgc*.so*", "*/libgc.so*") },
	{ NATIVE, { ORIGIN_LIBRARY, TRAIT_HOST }, PATTERNS("*/libhostfxr.so*") },
	{ NATIVE,
	  { ORIGIN_LIBRARY, TRAIT_HIDES_GC },
	  PATTERNS("*/libcoreclr.so*", "*/mono", "*/mono-sgen*", "*/libmonosgen-*") },
	/* Runtimes, wherever they were unpacked. */
	{ NATIVE, LIBRARY,
	  PATTERNS("*/bin/java", "*/libj[lv][im].so*", "*/libjava.so*", "*/libjimage.so*",
		   "*/libnet.so*", "*/libnio.so*", "*/libzip.so*", "*/libverify.so*",
		   "*/libjsvml.so*", "*/libmanagement*.so*", "*/dotnet", "*/libhostpolicy.so*",
		   "*/libSystem.*.so*", "*/node", "*/nodejs", "*/python", "*/python[23]*[0-9t]",
		   "*/python[23]", "*/bin/ruby*", "*/bin/perl*", "*bin/php*") },
	{ NATIVE,
	  { ORIGIN_LIBRARY, TRAIT_SHARED },
	  PATTERNS("\\[*", "//anon*", "/memfd:*", "/usr/lib*/*.so*", "/lib*/*.so*",
		   "/usr/local/lib/*.so*", "/nix/store/*.so*", "*/lib/*.so.[0-9]*",
		   "*/lib64/*.so.[0-9]*", "*/libc.so*", "*/libc-[0-9]*", "*/ld-*.so*",
		   "*/lib/python[23]*/*.so*", "*-packages/*.so*", "*/node_modules/*.node",
		   "*/lib/ruby/*.so", "*/gems/*.so", "*/lib/perl5/*.so", "*/lib/php/*.so") },
};

/* A script's functions, by their source file. */
static const struct rule by_source_path[] = {
	{ SCRIPTS, PACKAGE,
	  PATTERNS("*/site-packages/*", "*/dist-packages/*", "*/node_modules/*", "*/.yarn/*",
		   "*/gems/*", "*/vendor/*", "*/vendor_ruby/*", "*/site_perl/*", "*/vendor_perl/*",
		   "*/local/lib/perl5/*", "/usr/share/nodejs/*", "/usr/share/php/*",
		   "/usr/share/perl5/*") },
	{ PYTHON, LIBRARY, PATTERNS("*/lib/python[23]*", "*/lib64/python[23]*", "*<frozen *") },
	{ NODE, LIBRARY, PATTERNS("node:*", "* node:*") },
	{ RUBY, LIBRARY, PATTERNS("*/lib/ruby/*", "/usr/share/ruby/*", "<internal:*") },
	{ PERL, LIBRARY, PATTERNS("*/lib/perl5/*", "/usr/lib*/perl*", "/usr/share/perl/*") },
	/* What starts an installed tool. */
	{ SCRIPTS, PACKAGE, PATTERNS("/usr/bin/*", "/usr/local/bin/*", "*env/bin/*") },
};

static const struct rule by_name[] = {
	{ KERNEL,
	  { ORIGIN_MIXPROF },
	  PATTERNS("bpf_prog_*_on_switch", "bpf_prog_*_on_fork", "bpf_prog_*_on_tracepoint",
		   "bpf_prog_*_on_traced_function", "bpf_prog_*_on_probe", "bpf_prog_*_on_overflow",
		   "bpf_prog_*_on_waking", "bpf_prog_*_on_new_task") },
	{ NATIVE,
	  { ORIGIN_GC },
	  PATTERNS("WKS::gc_heap::*", "SVR::gc_heap::*", "WKS::GCHeap::GarbageCollect*",
		   "SVR::GCHeap::GarbageCollect*", "sgen_perform_collection*", "mono_gc_collect",
		   "VM_G1*", "VM_GC_*", "VM_GenCollect*", "VM_Parallel*", "VM_Serial*",
		   "ConcurrentGCThread::run", "v8::internal::Heap::CollectGarbage",
		   "v8::internal::Scavenger*", "v8::internal::ConcurrentMarking::*",
		   "v8::internal::IncrementalMarking::*", "v8::internal::MarkCompactCollector::*",
		   "v8::internal::*Sweeper::*", "v8::internal::*Evacuator::*",
		   "v8::internal::PointersUpdatingJob::*", "gc_collect_main*", "_PyGC_Collect*",
		   "zend_gc_collect_cycles*", "GC_try_to_collect_inner") },
	{ NATIVE,
	  { ORIGIN_JIT },
	  PATTERNS("CompileBroker::invoke_compiler_on_method", "mono_jit_compile_method*",
		   "mini_method_compile", "v8::internal::Compiler::*", "v8::internal::compiler::*",
		   "v8::internal::maglev::*", "v8::internal::baseline::*",
		   "v8::internal::OptimizingCompile*", "v8::internal::wasm::*Compil*",
		   "rb_[yz]jit_compile_iseq", "_PyOptimizer_Optimize", "zend_jit_trace_hot_*") },
	{ RUBY, { ORIGIN_GC }, PATTERNS("(garbage collection)") },
	{ GO,
	  { ORIGIN_GC },
	  PATTERNS("runtime.gcBgMarkWorker*", "runtime.gcAssistAlloc*", "runtime.gcDrain*",
		   "runtime.gcStart*", "runtime.gcMark*", "runtime.bgsweep", "runtime.bgscavenge",
		   "runtime.sweepone", "runtime.(?sweepLocked).sweep", "runtime.wbBufFlush*") },

	/* What compilers and static links put into a program's own file. */
	{ NATIVE,
	  { ORIGIN_OWN, TRAIT_WRAPPER },
	  PATTERNS("std::thread::_State_impl<*", "std::_Function_handler<*",
		   "std::sys*::__rust_begin_short_backtrace*") },
	{ NATIVE, LIBRARY,
	  PATTERNS("std::*", "boost::*", "absl::*", "fmt::*", "google::*", "grpc*::*", "folly::*",
		   "tbb::*", "Eigen::*", "nlohmann::*", "asio::*", "tcmalloc::*", "operator new*",
		   "operator delete*", "core::*", "alloc::*", "hashbrown::*", "tokio*::*", "mio::*",
		   "hyper*::*", "axum::*", "actix*::*", "tower*::*", "futures*::*", "serde*::*",
		   "rayon*::*", "crossbeam*::*", "parking_lot*::*", "regex*::*", "[A-Z] as *", "&*",
		   "[iuf][136][246][ >]*", "[iu]8[ >]*", "[iu]size[ >]*", "str[ >]*", "char[ >]*",
		   "_[_A-Z]*", "_start", "_int_*", "_dl_*", "*@plt", "pthread_*", "start_thread",
		   "clone", "clone3", "syscall", "malloc*", "[cr]*alloc", "free", "cfree", "je_*",
		   "mi_*", "qsort*", "msort_with_tmp*", "sem_*wait", "epoll_*wait", "*nanosleep",
		   "usleep", "sleep", "read", "write", "poll", "Rhp[A-Z]*", "WKS::*", "SVR::*") },

	{ CLR, LIBRARY,
	  PATTERNS("System.*", "Microsoft.AspNetCore.*", "Microsoft.Extensions.*",
		   "Microsoft.Win32.*", "Microsoft.Net.*", "Microsoft.FSharp.*", "Internal.*",
		   "Interop[.:+/]*", "Mono.*", "dynamicClass*", "ILStubClass*", "(*", "<Private*",
		   "string:*", "object:*", "int:*", "uint:*", "long:*", "ulong:*", "double:*",
		   "char:*", "byte:*", "decimal:*") },
	{ CLR, PACKAGE,
	  PATTERNS("Microsoft.*", "Newtonsoft.*", "Npgsql.*", "MySql*", "Dapper.*", "MongoDB.*",
		   "StackExchange.*", "Serilog.*", "NLog.*", "log4net.*", "Grpc.*", "Google.*",
		   "Amazon.*", "Azure.*", "Polly.*", "AutoMapper.*", "MediatR.*", "Autofac.*",
		   "Castle.*", "OpenTelemetry.*", "Confluent.*", "RabbitMQ.*", "MassTransit.*",
		   "Xunit.*", "NUnit.*", "BenchmarkDotNet.*", "Unity*.*") },
	{ JAVA, PACKAGE,
	  PATTERNS("com.sun.tools.*", "org.apache.*", "org.springframework.*", "org.eclipse.*",
		   "org.hibernate.*", "org.jboss.*", "org.glassfish.*", "org.slf4j.*",
		   "org.postgresql.*", "org.junit.*", "org.gradle.*", "org.codehaus.*",
		   "org.openjdk.*", "org.xnio.*", "io.netty.*", "io.grpc.*", "io.vertx.*",
		   "io.undertow.*", "io.quarkus.*", "io.micro[mn]*", "io.opentelemetry.*",
		   "io.reactivex.*", "io.lettuce.*", "com.google.*", "com.fasterxml.*",
		   "com.zaxxer.*", "com.mysql.*", "com.mongodb.*", "com.amazonaws.*",
		   "software.amazon.*", "ch.qos.*", "reactor.*", "akka.*", "okhttp3.*", "okio.*",
		   "redis.clients.*") },
	{ JAVA, LIBRARY,
	  PATTERNS("java.*", "javax.*", "jakarta.*", "jdk.*", "sun.*", "com.sun.*", "kotlin.*",
		   "kotlinx.*", "scala.*", "clojure.*", "groovy.*", "*$$Lambda*", "*$$*CGLIB$$*") },
	{ NODE, LIBRARY, PATTERNS("Builtin*", "BytecodeHandler:*", "RegExp:*", "Stub:*") },
	{ GO, LIBRARY,
	  PATTERNS("archive/*", "bufio.*", "bytes.*", "cmp.*", "compress/*", "container/*",
		   "context.*", "crypto[./]*", "database/sql*", "debug/*", "encoding[./]*",
		   "errors.*", "flag.*", "fmt.*", "go/*", "hash[./]*", "html[./]*", "image[./]*",
		   "index/*", "internal/*", "io[./]*", "iter.*", "log[./]*", "maps.*", "math[./]*",
		   "mime[./]*", "net[./]*", "os[./]*", "path[./]*", "reflect.*", "regexp[./]*",
		   "runtime[./]*", "slices.*", "sort.*", "strconv.*", "strings.*", "sync[./]*",
		   "syscall.*", "testing[./]*", "text/*", "time.*", "type[.:]*", "unicode[./]*",
		   "unique.*", "weak.*", "vendor/*", "golang.org/x/*", "google.golang.org/*",
		   "go.uber.org/*", "go.opentelemetry.io/*", "gopkg.in/*", "gorm.io/*",
		   "github.com/golang/*", "github.com/gin-gonic/*", "github.com/gorilla/*",
		   "github.com/go-chi/*", "github.com/labstack/*", "github.com/valyala/*",
		   "github.com/jackc/*", "github.com/lib/pq*", "github.com/klauspost/*",
		   "github.com/sirupsen/*", "github.com/spf13/*",
		   "github.com/prometheus/client_golang/*") },
	/* Stubs, and the code of regular expressions. */
	{ ~KERNEL, LIBRARY, PATTERNS("\\[*") },
};

/* Every rule that matches adds its trait. */
static const struct rule waits_by_name[] = {
	{ KERNEL, { .traits = TRAIT_IDLES }, PATTERNS("do_accept", "__sys_accept4*") },
	{ NATIVE,
	  { .traits = TRAIT_IDLES },
	  PATTERNS("accept", "accept4", "__libc_accept*", "uv__io_poll", "gomp_thread_start",
		   "tokio::runtime::*::park*", "rayon_core::sleep::*",
		   "*asio::detail::scheduler::do_run_one") },
	{ CLR,
	  { .traits = TRAIT_IDLES },
	  PATTERNS("System.Threading.LowLevelLifoSemaphore:*",
		   "Microsoft.Extensions.Hosting.HostingAbstractionsHostExtensions:*",
		   "Microsoft.AspNetCore.Builder.WebApplication:Run *",
		   "System.Net.HttpListener:GetContext*", "System.Net.Sockets.Socket:Accept*") },
	{ JAVA,
	  { .traits = TRAIT_IDLES },
	  PATTERNS("*.ThreadPoolExecutor.getTask*", "java.util.concurrent.ForkJoinPool.awaitWork*",
		   "java.util.TimerThread.mainLoop*", "java.lang.ref.ReferenceQueue.remove*",
		   "java.net.ServerSocket.accept*", "sun.nio.ch.SelectorImpl.select*",
		   "io.netty.*.epollWait*", "org.eclipse.jetty.*.idleJobPoll*",
		   "org.eclipse.jetty.*.reservedWait*") },
	{ PYTHON,
	  { .traits = TRAIT_IDLES },
	  PATTERNS("py::*select:*/selectors.py", "py::*accept:*/socket.py") },
	{ RUBY, { .traits = TRAIT_IDLES }, PATTERNS("*Server#accept", "Socket#accept") },
	{ GO,
	  { .traits = TRAIT_IDLES },
	  PATTERNS("runtime.stopm", "runtime.stoplockedm", "runtime.find[Rr]unnable",
		   "runtime.sysmon", "runtime.templateThread", "os/signal.signal_recv") },

	{ CLR,
	  { .traits = TRAIT_TAKES },
	  PATTERNS("System.Collections.Concurrent.BlockingCollection*Take*") },
	{ JAVA,
	  { .traits = TRAIT_TAKES },
	  PATTERNS("java.util.concurrent.*ue.take*", "java.util.concurrent.*ue.poll*") },
	{ PYTHON,
	  { .traits = TRAIT_TAKES },
	  PATTERNS("py::*get:*/queue.py", "py::*get:*/multiprocessing/queues.py") },
	{ RUBY, { .traits = TRAIT_TAKES }, PATTERNS("*Queue#pop", "*Queue#shift", "*Queue#deq") },
	{ NATIVE,
	  { .traits = TRAIT_AWAITS },
	  PATTERNS("*pthread_cond_*wait*", "*sem_*wait*", "std::*Condvar*::wait*",
		   "std::sync::mp[sm]c::*recv*", "crossbeam_channel::*recv*") },
	{ KERNEL, { .traits = TRAIT_POLLS }, PATTERNS("do_epoll_wait", "ep_poll") },
	{ NATIVE, { .traits = TRAIT_POLLS }, PATTERNS("epoll_*wait*") },
	{ NATIVE,
	  { .traits = TRAIT_NAMED_WORKER },
	  PATTERNS("*[Ww]orker", "*[Ww]orker_[lmt]*", "*[Ww]orker[LMT]*", "*[Ii]dle*",
		   "*[_:][Pp]op", "*[_:][Tt]ake", "*[Dd]equeue*", "*[Qq]ueue*[_:][Gg]et",
		   "*[Nn]ext*[Tt]ask", "*[Nn]ext*[Jj]ob", "*[Gg]et*[Tt]ask", "*[Gg]et*[Jj]ob",
		   "*[Ww]ait*[Ww]ork", "*[Ww]ait*[Tt]ask", "*[Ww]ait*[Jj]ob") },
};

static bool applies(const struct rule *rule, uint32_t languages, const char *text)
{
	return rule->languages & languages && fold_patterns_match(rule->patterns, text);
}

static const struct frame_class *first_match(const struct rule *rules, size_t count,
					     uint32_t languages, const char *text)
{
	for (const struct rule *rule = rules; rule < rules + count; rule++) {
		if (applies(rule, languages, text))
			return &rule->result;
	}
	return NULL;
}

#define FIRST_MATCH(rules, ...) first_match(rules, ARRAY_SIZE(rules), __VA_ARGS__)

struct frame_class classify_module(const char *path, enum module_kind kind, enum runtime_id runtime)
{
	if (kind != MODULE_NATIVE)
		return (struct frame_class){ kind == MODULE_KERNEL ? ORIGIN_KERNEL : ORIGIN_OWN };
	const struct frame_class *found = FIRST_MATCH(by_module_path, NATIVE, path);

	if (runtime == RUNTIME_ID_PYTHON)
		return (struct frame_class){ ORIGIN_LIBRARY, TRAIT_HIDES_GC };
	if (found && !(runtime && found->traits & TRAIT_SHARED))
		return *found;
	if (1U << runtime & CLR)
		return (struct frame_class){ ORIGIN_LIBRARY, TRAIT_HIDES_GC };
	return (struct frame_class){ runtime || !*path ? ORIGIN_LIBRARY : ORIGIN_OWN };
}

/* A perf map does not say which runtime wrote it. */
static uint32_t languages_of(const struct frame_facts *frame)
{
	if (frame->kind == MODULE_KERNEL)
		return KERNEL;
	return frame->kind == MODULE_JIT && !frame->runtime ? CLR | JAVA | SCRIPTS
							    : 1U << frame->runtime;
}

/* A runtime's stubs and built-in functions lack what every function of a program has. */
static bool is_built_in(const struct frame_facts *frame, uint32_t languages)
{
	if (languages == RUBY || languages == PHP)
		return !*frame->file;
	if (!(languages & ~CLR))
		return !strchr(frame->name, ':');
	return (languages == JAVA || languages == GO) && !strchr(frame->name, '.');
}

static struct frame_class find_origin(const struct frame_facts *frame, uint32_t languages)
{
	/* Rust writes a trait's method as <Type as Trait>::method. */
	const char *name = frame->name + (languages == NATIVE ? strspn(frame->name, "<") : 0);
	const struct frame_class *found = FIRST_MATCH(by_name, languages, name);

	if (frame->module.origin != ORIGIN_OWN)
		return found && found->origin > ORIGIN_LIBRARY ? *found : frame->module;
	found = found ?: FIRST_MATCH(by_source_path, languages, *frame->file ? frame->file : name);
	if (found)
		return *found;
	return is_built_in(frame, languages) ? (struct frame_class)LIBRARY : frame->module;
}

struct frame_class classify_frame(const struct frame_facts *frame)
{
	if (!*frame->name)
		return frame->kind == MODULE_JIT ? (struct frame_class)LIBRARY : frame->module;
	uint32_t languages = languages_of(frame);
	struct frame_class class = find_origin(frame, languages);

	class.traits &= ~TRAIT_HIDES_GC;
	for (size_t i = 0; i < ARRAY_SIZE(waits_by_name); i++) {
		if (applies(&waits_by_name[i], languages, frame->name))
			class.traits |= waits_by_name[i].result.traits;
	}
	return class;
}

enum origin classify_thread(const char *name, bool has_session)
{
	/* The kernel keeps 15 bytes of a name. */
	if (fold_patterns_match(PATTERNS("GC Thread#*", "G1 *", "[XZ]Worker*", "[XZ]Driver*",
					 "[XZ]Director", "Shenandoah*", ".NET Server GC",
					 ".NET BGC", "SGen worker"),
				name))
		return ORIGIN_GC;
	if (fold_patterns_match(PATTERNS("C[12] CompilerThre*", "JVMCI*", ".NET Tiered Com*"),
				name))
		return ORIGIN_JIT;
	if (strcmp(name, "mixprof") == 0 || text_starts_with(name, "mixprof-") ||
	    (has_session && strcmp(name, ".NET EventPipe") == 0))
		return ORIGIN_MIXPROF;
	return ORIGIN_OWN;
}
