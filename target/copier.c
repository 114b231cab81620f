#include "target/copier.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define MAX_HELPERS 32
#define MAX_LATE_HELPERS_PER_DEVICE 4
/* The stream waits this long for a helper that makes no progress. Its samples queue meanwhile. */
#define PATIENCE (200 * MILLISECOND)
/* All waits together stay within the first, plus the second for each round. */
#define MOST_WAITING SECOND
#define WAITING_PER_ROUND (25 * MILLISECOND)
#define FOLLOW_INTERVAL (20 * MILLISECOND)
#define GROWTH_STEP (256 << 10)
#define COMPARED_SIZE 64
/* How long a result is kept for whoever asks again. */
#define FAILURE_LIFE SECOND
#define COPY_LIFE (5 * SECOND)

/* Memory that a helper shares with us. */
struct progress {
	_Atomic uint64_t steps;
	_Atomic uint64_t wanted_size; /* the helper writes no further than the size that we grant */
	_Atomic uint64_t granted_size;
	_Atomic bool is_ready; /* the next two are set */
	int code;
	struct stat status;
};

struct copy {
	struct copy_request request;
	struct progress *progress;
	struct share share;
	int helper; /* 0 once it has been reaped */
	int fd;
	bool is_too_large;
	bool is_current; /* it answers requests */
	uint64_t expiry; /* 0 until it is ready */
	char path[];
};

static void pause_for(uint64_t time)
{
	nanosleep(&(struct timespec){ .tv_nsec = (long)time }, NULL);
}

/* The helper. It is forked from a threaded process, so it must not allocate or take locks. */

static void close_between(int first, int last)
{
	/* Linux has close_range() from 5.9. */
	if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
		return;
	for (long fd = first, limit = sysconf(_SC_OPEN_MAX); fd <= last && fd < limit; fd++)
		close((int)fd);
}

static int find_original(const struct copy_request *request, struct stat *status)
{
	int fd = request->root_fd < 0 ? open(request->path, O_PATH)
				      : target_path_open(request->root_fd, request->path,
							 !request->rules.refuse_link);

	if (fd >= 0 && fstat(fd, status) < 0)
		close_pointer(&fd);
	return fd;
}

/* Appends what the copy lacks. 0, or an errno value. */
static int append_rest(const struct copy *copy, int original, uint64_t *size)
{
	struct progress *progress = copy->progress;
	char block[64 << 10];
	struct stat status;

	for (ssize_t count; (count = pread(original, block, sizeof(block), *size));
	     *size += count) {
		if (count < 0 || fstat(original, &status) < 0)
			return errno;
		progress->wanted_size = max_u64(status.st_size, *size + count);
		while (progress->granted_size < progress->wanted_size)
			pause_for(progress->is_ready ? FOLLOW_INTERVAL : MILLISECOND);
		if (pwrite(copy->fd, block, count, *size) != count)
			return ENOMEM;
		futimens(copy->fd, (struct timespec[]){ status.st_atim, status.st_mtim });
		progress->steps++;
	}
	return 0;
}

/* A file that is written anew can outgrow its old size between two looks. */
static bool has_same_end(const struct copy *copy, int original, uint64_t size)
{
	char ends[2][COMPARED_SIZE];
	ssize_t count = min_u64(size, COMPARED_SIZE);

	return pread(original, ends[0], count, size - count) == count &&
	       pread(copy->fd, ends[1], count, size - count) == count &&
	       memcmp(ends[0], ends[1], count) == 0;
}

static bool is_still_there(const struct copy *copy)
{
	struct stat now;
	cleanup_close int fd = find_original(&copy->request, &now);

	return fd < 0 || now.st_ino == copy->progress->status.st_ino;
}

static void run_helper(const struct copy *copy, int parent)
{
	const struct copy_request *request = &copy->request;
	struct progress *progress = copy->progress;
	int low = request->root_fd < copy->fd ? request->root_fd : copy->fd;
	int high = request->root_fd < copy->fd ? copy->fd : request->root_fd;
	uint64_t size = 0;
	int original = -1;

	close_between(0, low - 1);
	close_between(low + 1, high - 1);
	close_between(high + 1, INT32_MAX);
	prctl(PR_SET_NAME, "mixprof-copier");
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
		return;
	progress->steps++;
	int found = find_original(request, &progress->status);

	progress->steps++;
	if (found < 0)
		progress->code = errno;
	else if (!target_file_refusal(&progress->status, &request->rules, &progress->code))
		progress->code = (original = target_file_reopen(found)) < 0
					 ? errno
					 : append_rest(copy, original, &size);
	progress->is_ready = true;
	while (!progress->code && request->rules.may_grow && is_still_there(copy) &&
	       has_same_end(copy, original, size) && !append_rest(copy, original, &size))
		pause_for(FOLLOW_INTERVAL);
}

/* Our side. */

static bool start_helper(struct copy *copy)
{
	int parent = getpid();
	sigset_t previous;
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	/* Unlike fork(), this runs no handlers, and hides the child from SIGCHLD and plain wait().
	 */
	long pid = syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);

	if (pid == 0) {
		run_helper(copy, parent);
		syscall(SYS_exit_group, 0);
	}
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	copy->helper = pid > 0 ? (int)pid : 0;
	return pid > 0;
}

static void stop_helper(struct copy *copy)
{
	if (copy->helper)
		kill(copy->helper, SIGKILL);
}

static void copy_destroy(struct copy *copy)
{
	if (!copy)
		return;
	share_return_memory(&copy->share, copy->share.memory_used);
	if (copy->progress != MAP_FAILED)
		munmap(copy->progress, sizeof(*copy->progress));
	close_pointer(&copy->fd);
	free(copy);
}
DEFINE_OWNED(copy)

/* Grants the memory that the helper asks for, and notes when it is ready or gone. */
static void serve(struct copy *copy)
{
	struct progress *progress = copy->progress;
	uint64_t wanted = progress->wanted_size;

	if (wanted > progress->granted_size && !copy->is_too_large) {
		wanted += copy->request.rules.may_grow ? GROWTH_STEP : 0;
		copy->is_too_large =
			!share_take_memory(&copy->share, wanted - progress->granted_size);
		if (copy->is_too_large)
			stop_helper(copy);
		else
			progress->granted_size = wanted;
	}
	if (copy->helper && waitpid(copy->helper, NULL, WNOHANG | __WCLONE) != 0) {
		copy->helper = 0;
		fcntl(copy->fd, F_ADD_SEALS, F_SEAL_GROW);
		/* Whoever asks again gets a new copy, or hears that there is no room for one. */
		if (copy->request.rules.may_grow && progress->is_ready && !progress->code &&
		    !copy->is_too_large)
			copy->is_current = false;
	}
	if (!copy->expiry && (progress->is_ready || copy->is_too_large || !copy->helper))
		copy->expiry = clock_now() +
			       (progress->is_ready && !progress->code ? COPY_LIFE : FAILURE_LIFE);
}

/* Whoever has a copy open holds a shared lock on it, which close() drops. */
static bool is_in_use(const struct copy *copy)
{
	return flock(copy->fd, LOCK_EX | LOCK_NB) < 0 || flock(copy->fd, LOCK_UN) < 0;
}

static void collect(struct copier *copier)
{
	for (size_t i = copier->copies.count; i--;) {
		struct copy *copy = copier->copies.items[i];

		serve(copy);
		if (!copy->expiry || clock_now() < copy->expiry || is_in_use(copy))
			continue;
		copy->is_current = false;
		stop_helper(copy);
		if (!copy->helper) {
			copier->copies.items[i] = copier->copies.items[--copier->copies.count];
			copy_destroy(copy);
		}
	}
}

void copier_start_round(struct copier *copier)
{
	copier->time_waited -= min_u64(copier->time_waited, WAITING_PER_ROUND);
	collect(copier);
}

void copier_deinit(struct copier *copier)
{
	uint64_t deadline = clock_now() + PATIENCE;

	vector_for_each(copy, &copier->copies)
		stop_helper(*copy);
	vector_for_each(copy, &copier->copies) {
		for (serve(*copy); (*copy)->helper && clock_now() < deadline; serve(*copy))
			pause_for(MILLISECOND);
		copy_destroy(*copy);
	}
	vector_deinit(&copier->copies);
}

static void await(struct copier *copier, struct copy *copy)
{
	uint64_t steps = 0;

	for (uint64_t idle = 0;
	     !copy->expiry && idle < PATIENCE && copier->time_waited < MOST_WAITING;) {
		uint64_t start = clock_now();

		pause_for(MILLISECOND / 5);
		serve(copy);
		uint64_t waited = clock_now() - start;

		copier->time_waited += waited;
		idle = steps == copy->progress->steps ? idle + waited : 0;
		steps = copy->progress->steps;
	}
}

static int start_copy(struct copier *copier, struct allowance *allowance,
		      const struct copy_request *request, struct copy **out)
{
	size_t path_size = strlen(request->path) + 1;
	size_t helpers = 0;
	size_t late = 0;

	collect(copier);
	vector_for_each(other, &copier->copies) {
		helpers += (*other)->helper != 0;
		late += !(*other)->expiry && (*other)->request.device == request->device;
	}
	if (helpers >= MAX_HELPERS || late >= MAX_LATE_HELPERS_PER_DEVICE)
		return EAGAIN;
	OWNED(copy) copy = calloc(1, sizeof(*copy) + path_size);

	if (!copy)
		return ENOMEM;
	copy->request = *request;
	copy->request.path = memcpy(copy->path, request->path, path_size);
	copy->share.allowance = allowance;
	copy->is_current = true;
	copy->progress = mmap(NULL, sizeof(*copy->progress), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	copy->fd = memfd_create("mixprof-copy", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (copy->progress == MAP_FAILED || copy->fd < 0 ||
	    !vector_reserve(&copier->copies, copier->copies.count + 1) || !start_helper(copy))
		return errno ?: ENOMEM;
	*out = copier->copies.items[copier->copies.count++] = take(copy);
	/* A file system that is already late is not waited for again. */
	if (!late)
		await(copier, *out);
	return 0;
}

static struct copy *find_copy(const struct copier *copier, const struct copy_request *request)
{
	vector_for_each(copy, &copier->copies) {
		const struct copy_request *known = &(*copy)->request;

		if ((*copy)->is_current && known->root_id == request->root_id &&
		    strcmp(known->path, request->path) == 0 &&
		    known->rules.refuse_link == request->rules.refuse_link &&
		    known->rules.check_owner == request->rules.check_owner &&
		    known->rules.owner == request->rules.owner &&
		    known->rules.may_grow == request->rules.may_grow)
			return *copy;
	}
	return NULL;
}

int copier_open(struct copier *copier, struct allowance *allowance,
		const struct copy_request *request, int *fd, struct stat *status)
{
	struct copy *copy = find_copy(copier, request);
	int code = copy ? 0 : start_copy(copier, allowance, request, &copy);

	if (code)
		return code;
	serve(copy);
	if (!copy->expiry)
		return EAGAIN;
	if (copy->is_too_large || !copy->progress->is_ready)
		return copy->is_too_large ? EFBIG : EIO;
	*status = copy->progress->status;
	if (copy->progress->code)
		return copy->progress->code;
	*fd = target_file_reopen(copy->fd);
	if (*fd < 0)
		return errno;
	flock(*fd, LOCK_SH);
	/* Only a copy that is being followed stays like the original. */
	if (!request->rules.may_grow || !copy->helper) {
		copy->is_current = false;
		copy->expiry = 1;
	}
	return 0;
}

bool copier_has_stopped(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);

	return seals > 0 && seals & F_SEAL_GROW;
}
