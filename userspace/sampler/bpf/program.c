#include "sampler/bpf/program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "common/hash.h"
#include "events/kernel_quirks.h"
#include "events/privilege.h"
#include "sampler.skel.h"
#include "sampler/bpf/kernel_types.h"
#include "sampler/bpf/rule_store.h"
#include "sampler/bpf/walker_store.h"

#define INITIAL_PID_NAMESPACE 0xeffffffc /* the kernel's PROC_PID_INIT_INO */
/* Before Linux 6.4 a log that overflows loses its end. Pages that stay untouched cost nothing. */
#define VERIFIER_LOG_SIZE (16 << 20)
#define VERIFIER_LINES_KEPT 12
#define THREAD_MAP_SIZE(cpus) max_u64(16384, UINT64_C(512) * (cpus))

struct program {
	struct sampler_bpf *skeleton;
	int cpu_count;
	struct sampler_cpu *cpus;
	struct rule_store rules;
	struct walker_store walkers;
	struct sampler_marks *marks; /* NULL if all tasks are selected */
	struct sampler_skipped *skipped;
	uint8_t read_slots[MAX_COUNTERS];
};

static struct error *check_kernel(void)
{
	struct utsname system = {};

	uname(&system);
	const char *hazard = kernel_bpf_hazard(system.release, system.version);

	if (hazard)
		return error_create("%s", hazard);
	if (access(KERNEL_TYPES_PATH, R_OK) != 0)
		return error_create("this kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
	return NULL;
}

static const char *last_lines(const char *text, int count)
{
	const char *start = text + strlen(text);

	while (start > text && (start[-1] != '\n' || !*start || --count))
		start--;
	return start;
}

/* Probes for bpf_loop() only after a failure, since a probe costs a load. */
static struct error *explain_load_failure(int code, const char *log, struct buffer *log_end)
{
	struct privileges held = privileges_read();

	if (!held.has_bpf || !held.has_perfmon)
		return error_create("loading BPF needs root, or CAP_BPF and CAP_PERFMON");
	if (code == EPERM)
		return error_create("loading BPF is forbidden by seccomp, by a security module, or "
				    "before Linux 5.11 by ulimit -l");
	if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_PERF_EVENT, BPF_FUNC_loop, NULL) == 0)
		return error_create("this kernel lacks bpf_loop, which came with Linux 5.17");
	if (!log[0])
		return error_from_errno(code, "the kernel refused the BPF program");
	if (log_end)
		buffer_string(log_end, last_lines(log, VERIFIER_LINES_KEPT));

	const char *reason = last_lines(log, 2); /* the last has statistics */

	return error_create("the kernel's verifier refused the BPF program: %.*s",
			    (int)strcspn(reason, "\n"), reason);
}

static struct error *configure_counters(struct program *program, const struct plan *plan,
					struct sampler_config *config)
{
	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct counter_info *info = &plan->counters.requests.items[i].info;

		config->counters[i].wants_kernel_stack = !info->attr.exclude_kernel;
		if (!counter_is_read(info))
			continue;
		if (config->read_count == SAMPLER_READ_COUNTERS)
			return error_create("groups with :S may hold %d events in all",
					    SAMPLER_READ_COUNTERS);
		if (info->leader == i)
			config->counters[i].first_read = config->read_count;
		config->counters[info->leader].read_count++;
		program->read_slots[i] = config->read_count++;
	}
	return NULL;
}

static uint8_t index_of_kind(const struct plan *plan, enum counter_kind kind)
{
	return plan_find(plan, kind) ? plan_find(plan, kind)->leader : NO_SAMPLER_COUNTER;
}

static void configure_calls(const struct plan *plan, struct sampler_config *config)
{
	const struct counter_info *allocations = plan_find(plan, COUNTER_ALLOCATION);

	config->allocation_counter = index_of_kind(plan, COUNTER_ALLOCATION);
	config->allocation_period = allocations ? allocations->attr.sample_period : 1;
	config->lock_counter = index_of_kind(plan, COUNTER_LOCK);
	config->exception_counter = index_of_kind(plan, COUNTER_EXCEPTION);
	if (config->has_waits)
		config->wait_counter =
			config->has_off_cpu ? plan->counters.requests.count : config->lock_counter;
	config->workspace_count = plan_has_calls(plan) || plan_has_traces(plan, false)
					  ? WORKSPACE_COUNT
					  : 1 + config->has_waits;
}

static void choose_off_cpu_programs(struct sampler_bpf *skeleton,
				    const struct sampler_options *options)
{
	struct bpf_program *programs[] = {
		skeleton->progs.on_new_task,
		skeleton->progs.on_waking,
		skeleton->progs.on_hrtimer_expire_entry,
		skeleton->progs.on_hrtimer_expire_exit,
		skeleton->progs.on_irq_handler_entry,
		skeleton->progs.on_irq_handler_exit,
		skeleton->progs.on_softirq_entry,
		skeleton->progs.on_softirq_exit,
		skeleton->progs.on_softirq_raise,
		skeleton->progs.list_waiting,
	};

	for (size_t i = 0; i < ARRAY_SIZE(programs); i++)
		bpf_program__set_autoload(programs[i], options->wants_off_cpu);
}

static struct error *configure(struct program *program, const struct plan *plan)
{
	const struct sampler_options *options = plan->options;
	const struct selection *selection = &options->selection;
	struct sampler_bpf *skeleton = program->skeleton;
	struct sampler_config *config = &skeleton->rodata->config;
	struct stat namespace;
	struct stat cgroup;

	*config = (struct sampler_config){
		.seed = hash_combine(0, 0),
		.filter = selection->tids.count            ? FILTER_THREADS
			  : selection_has_tasks(selection) ? FILTER_PROCESSES
							   : FILTER_NONE,
		.launched_pid = selection->launched_pid,
		.profiler_pid = selection_has_tasks(selection) ? 0 : getpid(),
		.max_stack = plan->max_stack,
		.has_waits = plan_has_waits(plan),
		.has_off_cpu = options->wants_off_cpu,
		.has_cgroup = plan->cgroup_fd >= 0,
		.has_skipped = options->may_skip_processes,
		.follows_frame_pointers = options->unwind == UNWIND_FRAME_POINTERS,
	};
	if (stat("/proc/self/ns/pid", &namespace) != 0)
		return error_from_errno(errno,
					"cannot tell the pid namespace from /proc/self/ns/pid");
	if (namespace.st_ino != INITIAL_PID_NAMESPACE)
		config->pid_namespace = namespace.st_ino;
	if (config->has_cgroup && fstat(plan->cgroup_fd, &cgroup) == 0)
		config->cgroup_id = cgroup.st_ino;
	TRY(configure_counters(program, plan, config));
	configure_calls(plan, config);

	bool needs_switches = config->read_count || config->has_waits;
	bool has_allocations = config->allocation_counter != NO_SAMPLER_COUNTER;
	uint32_t cpus = program->cpu_count;

	bool has_tracepoints = false;
	bool has_overflows = false;

	vector_for_each(request, &plan->counters.requests) {
		has_tracepoints |= request->info.trace_format && !request->probe;
		has_overflows |= !request->info.trace_format;
	}
	config->has_cgroup &=
		needs_switches || plan_has_calls(plan) || plan_has_traces(plan, false);
	bpf_program__set_autoload(skeleton->progs.on_overflow, has_overflows);
	bpf_program__set_autoload(skeleton->progs.on_tracepoint, has_tracepoints);
	bpf_program__set_autoload(skeleton->progs.on_traced_function, plan_has_traces(plan, true));
	bpf_program__set_autoload(skeleton->progs.on_probe, plan_has_calls(plan));
	bpf_program__set_autoload(skeleton->progs.on_fork, config->filter != FILTER_NONE);
	bpf_program__set_autoload(skeleton->progs.on_switch, needs_switches);
	choose_off_cpu_programs(skeleton, options);
	bpf_map__set_max_entries(skeleton->maps.rings, cpus);
	bpf_map__set_max_entries(skeleton->maps.cpus, cpus);
	bpf_map__set_max_entries(skeleton->maps.workspaces, cpus * config->workspace_count);
	bpf_map__set_max_entries(skeleton->maps.read_counters, cpus * SAMPLER_READ_COUNTERS);
	/* Each CPU holds on to 128 free entries of an LRU map, which live ones are evicted for. */
	bpf_map__set_max_entries(skeleton->maps.unsampled, THREAD_MAP_SIZE(cpus));
	bpf_map__set_max_entries(skeleton->maps.allocating, THREAD_MAP_SIZE(cpus));
	/* The verifier never reaches the code that uses a map left out here. */
	bpf_map__set_autocreate(skeleton->maps.marked, config->filter != FILTER_NONE);
	bpf_map__set_autocreate(skeleton->maps.skipped, config->has_skipped);
	bpf_map__set_autocreate(skeleton->maps.trace_sites, plan_has_traces(plan, false));
	bpf_map__set_autocreate(skeleton->maps.followed, config->has_waits);
	bpf_map__set_autocreate(skeleton->maps.listed, config->has_off_cpu);
	bpf_map__set_autocreate(skeleton->maps.allocating, has_allocations);
	bpf_map__set_autocreate(skeleton->maps.blocks, has_allocations);
	bpf_map__set_autocreate(skeleton->maps.cgroup, config->has_cgroup);
	bpf_map__set_autocreate(skeleton->maps.unsampled, config->read_count);
	return NULL;
}

/* A CPU drops samples, uncounted, while it is in a map syscall. Mapping avoids those calls. */
static void *map_memory(const struct bpf_map *map)
{
	void *memory = mmap(NULL, (size_t)bpf_map__value_size(map) * bpf_map__max_entries(map),
			    PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static void mark(struct sampler_marks *marks, unsigned int id)
{
	if (id && id < SAMPLER_PID_LIMIT)
		marks->words[id / 64] |= UINT64_C(1) << id % 64;
}

static struct error *mark_selection(struct program *program, const struct selection *selection)
{
	struct sampler_marks *marks = program->marks = map_memory(program->skeleton->maps.marked);

	if (!marks)
		return error_from_errno(errno, "cannot map the BPF task filter");
	mark(marks, selection->launched_pid);
	vector_for_each(pid, &selection->pids)
		mark(marks, *pid);
	vector_for_each(tid, &selection->tids)
		mark(marks, *tid);

	return NULL;
}

static struct error *store_fd(const struct bpf_map *map, uint32_t index, int fd)
{
	if (bpf_map_update_elem(bpf_map__fd(map), &index, &fd, BPF_ANY) != 0)
		return error_from_errno(errno, "cannot fill the BPF map %s", bpf_map__name(map));
	return NULL;
}

static bool has_may_goto(void)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_ALU64 | BPF_MOV },
		{ .code = SAMPLER_MAY_GOTO, .off = 1 },
		{ .code = BPF_ALU64 | BPF_MOV },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	cleanup_close int fd =
		bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, NULL, "MIT", code, ARRAY_SIZE(code), NULL);

	return fd >= 0;
}

/*
 * Makes may_repeat() false. An older verifier refuses the opcode even in dead code, and libbpf does
 * not expose the instructions of a subprogram, so this edits a copy of the object file.
 */
static struct error *remove_may_goto(struct bpf_object_skeleton *object, void **copy)
{
	const struct bpf_insn jump = { .code = SAMPLER_MAY_GOTO, .off = 1 };
	struct bpf_insn *code = *copy = malloc(object->data_sz);

	TRY_ALLOC(code);
	object->data = memcpy(code, object->data, object->data_sz);
	for (size_t i = 0; i + 1 < object->data_sz / sizeof(*code); i++) {
		if (memcmp(&code[i], &jump, sizeof(jump)) == 0) {
			code[i] = (struct bpf_insn){ .code = BPF_JMP | BPF_JA };
			code[i + 1].imm = 0;
		}
	}
	return NULL;
}

static struct error *load(struct program *program, const struct plan *plan, char *log)
{
	char types_path[32];
	LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = types_path,
		    .kernel_log_buf = log, .kernel_log_size = VERIFIER_LOG_SIZE);
	cleanup_free void *edited_object = NULL;

	TRY(check_kernel());
	cleanup_close int types = memfd_create("kernel types", MFD_CLOEXEC);

	if (types < 0)
		return error_from_errno(errno, "cannot open the BPF program");
	snprintf(types_path, sizeof(types_path), "/proc/self/fd/%d", types);
	log[0] = '\0';
	program->cpu_count = libbpf_num_possible_cpus();
	struct sampler_bpf *skeleton = program->skeleton = calloc(1, sizeof(*skeleton));

	TRY_ALLOC(skeleton && sampler_bpf__create_skeleton(skeleton) == 0);
	if (!has_may_goto())
		TRY(remove_may_goto(skeleton->skeleton, &edited_object));
	if (program->cpu_count < 0 || bpf_object__open_skeleton(skeleton->skeleton, &options) != 0)
		return error_from_errno(errno, "cannot open the BPF program");
	TRY(configure(program, plan));
	TRY(kernel_types_write(bpf_object__btf(skeleton->obj), types));
	if (sampler_bpf__load(skeleton) != 0)
		return explain_load_failure(errno, log, plan->options->verifier_log);
	program->cpus = map_memory(skeleton->maps.cpus);
	program->rules.cache = map_memory(skeleton->maps.rules);
	program->walkers.table = map_memory(skeleton->maps.walkers);
	if (!program->cpus || !program->rules.cache || !program->walkers.table)
		return error_from_errno(errno, "cannot map the BPF rule cache");
	if (plan->options->may_skip_processes &&
	    !(program->skipped = map_memory(skeleton->maps.skipped)))
		return error_from_errno(errno, "cannot map the BPF task filter");
	program_limit_copies(program, UINT32_MAX);
	if (selection_has_tasks(&plan->options->selection))
		TRY(mark_selection(program, &plan->options->selection));
	if (skeleton->rodata->config.has_cgroup)
		TRY(store_fd(skeleton->maps.cgroup, 0, plan->cgroup_fd));
	if (sampler_bpf__attach(skeleton) != 0)
		return error_from_errno(errno, "cannot attach BPF to the scheduler's tracepoints");
	return NULL;
}

static int print_nothing(enum libbpf_print_level level, const char *format, va_list arguments)
{
	(void)level;
	(void)format;
	(void)arguments;
	return 0;
}

struct error *program_create(const struct plan *plan, struct program **out)
{
	OWNED(program) program = calloc(1, sizeof(*program));
	cleanup_free char *log = malloc(VERIFIER_LOG_SIZE);

	TRY_ALLOC(program && log);
	/* libbpf has one printer for the whole process, so put the caller's back afterwards. */
	libbpf_print_fn_t printer = libbpf_set_print(print_nothing);
	struct error *error = load(program, plan, log);

	/* If another thread was loading already, it holds the caller's printer. */
	if (printer != print_nothing)
		libbpf_set_print(printer);
	TRY(error);
	*out = take(program);
	return NULL;
}

void program_destroy(struct program *program)
{
	if (!program)
		return;
	if (program->cpus)
		munmap(program->cpus, program->cpu_count * sizeof(*program->cpus));
	if (program->rules.cache)
		munmap(program->rules.cache, sizeof(*program->rules.cache));
	if (program->walkers.table)
		munmap(program->walkers.table, sizeof(*program->walkers.table));
	if (program->marks)
		munmap(program->marks, sizeof(*program->marks));
	if (program->skipped)
		munmap(program->skipped, sizeof(*program->skipped));
	rule_store_deinit(&program->rules);
	sampler_bpf__destroy(program->skeleton);
	free(program);
}

struct error *program_add_ring(struct program *program, int cpu, int ring_fd)
{
	return store_fd(program->skeleton->maps.rings, cpu, ring_fd);
}

struct error *program_add_read_counter(struct program *program, int cpu, uint32_t counter, int fd)
{
	uint32_t slot = program->read_slots[counter];

	TRY(store_fd(program->skeleton->maps.read_counters, cpu * SAMPLER_READ_COUNTERS + slot,
		     fd));
	program->cpus[cpu].last_counts[slot] = 0;
	return NULL;
}

/* libbpf's own attach would also enable the event. */
static struct error *link_to(const struct bpf_program *handler, uint64_t cookie, int fd,
			     int *link_fd)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);

	*link_fd = bpf_link_create(bpf_program__fd(handler), fd, BPF_PERF_EVENT, &options);
	return *link_fd < 0 ? error_from_errno(errno, "cannot attach BPF to a perf event") : NULL;
}

struct error *program_attach(struct program *program, uint32_t counter, int fd, int *link_fd)
{
	return link_to(program->skeleton->progs.on_overflow, counter, fd, link_fd);
}

struct error *program_attach_probe(struct program *program, enum probe_action action, int fd,
				   int *link_fd)
{
	return link_to(program->skeleton->progs.on_probe, action, fd, link_fd);
}

struct error *program_attach_trace(struct program *program, enum probe_kind probe, uint64_t cookie,
				   int fd, int *link_fd)
{
	return link_to(probe ? program->skeleton->progs.on_traced_function
			     : program->skeleton->progs.on_tracepoint,
		       cookie, fd, link_fd);
}

struct error *program_set_trace_site(struct program *program, uint32_t index,
				     const struct trace_site *site)
{
	if (bpf_map_update_elem(bpf_map__fd(program->skeleton->maps.trace_sites), &index, site,
				BPF_ANY) != 0)
		return error_from_errno(errno, "cannot describe it to the BPF program");
	return NULL;
}

struct error *program_list_waiting(struct program *program, int *fd)
{
	*fd = bpf_iter_create(bpf_link__fd(program->skeleton->links.list_waiting));
	return *fd < 0 ? error_from_errno(errno, "cannot list the threads that are waiting") : NULL;
}

bool program_selects(const struct program *program, int pid, int tid)
{
	unsigned int id = (program->skeleton->rodata->config.filter == FILTER_THREADS ? tid : pid) %
			  (unsigned int)SAMPLER_PID_LIMIT;

	return pid > 0 &&
	       (!program->marks || READ_WORD(program->marks->words[id / 64]) >> id % 64 & 1);
}

void program_set_sampling(struct program *program, int cpu, bool is_sampling)
{
	__atomic_store_n(&program->cpus[cpu].is_sampled, is_sampling, __ATOMIC_RELAXED);
}

void program_limit_copies(struct program *program, uint32_t limit)
{
	for (int cpu = 0; cpu < program->cpu_count; cpu++)
		__atomic_store_n(&program->cpus[cpu].copy_limit, limit, __ATOMIC_RELAXED);
}

void program_read_counts(const struct program *program, uint64_t *selected, uint64_t *lost)
{
	*selected = 0;
	*lost = 0;
	for (int cpu = 0; cpu < program->cpu_count; cpu++) {
		*selected += READ_WORD(program->cpus[cpu].selected);
		*lost += READ_WORD(program->cpus[cpu].lost);
	}
}

uint64_t program_counted(const struct program *program, uint32_t counter)
{
	uint64_t total = 0;

	for (int cpu = 0; cpu < program->cpu_count; cpu++)
		total += READ_WORD(program->cpus[cpu].counted[program->read_slots[counter]]);
	return total;
}

struct rule_store *program_rules(struct program *program)
{
	return &program->rules;
}

struct walker_store *program_walkers(struct program *program)
{
	return &program->walkers;
}

struct sampler_skipped *program_skipped(struct program *program)
{
	return program->skipped;
}
