#include "runtimes/labels/thread_context.h"

#include "bpf/abi/sampler.h"

#define VARIABLE "otel_thread_ctx_v1"
/* mixprof_span.h has one, which stripping leaves in place. */
#define HEADER_SECTION ".mixprof_span"
/* Those of the executable come first, and then those of the libraries that it was linked with. */
#define GUESSED_WORDS 128
#define GUESSED_MODULES 16

enum {
	SIZE = WALKER_FIRST_FREE,
	END,
	ENTRY,
	MODULE,
	LENGTH,
};

struct target_error *thread_context_find(const struct elf_file *file, struct thread_local *out,
					 bool *is_found)
{
	const struct runtime_image image = { file };

	*is_found = thread_local_from_name(&image, VARIABLE, out);
	if (!*is_found && elf_file_section(file, HEADER_SECTION, &(GElf_Shdr){}))
		return target_error_create(0, "its spans are not read, as " VARIABLE " is not "
					      "exported; link with "
					      "-Wl,--export-dynamic-symbol=" VARIABLE);
	return NULL;
}

/* WALKER_CHECK has the variable's value. */
static void emit_record(struct walker *walker, uint32_t absent)
{
	WALKER_APPEND(
		walker,
		TRY_LOAD(1, SIZE, AT(WALKER_CHECK, offsetof(struct thread_record, valid)), absent),
		IF_NOT_EQUAL(SIZE, VALUE(1), absent),
		TRY_LOAD(2, SIZE, AT(WALKER_CHECK, offsetof(struct thread_record, attributes_size)),
			 absent),
		ADD(WALKER_POSITION, SIZE, VALUE(sizeof(struct thread_record))),
		KEEP(WALKER_POSITION, REGISTER(WALKER_CHECK)),
		SET(WALKER_ANCHOR, REGISTER(WALKER_THREAD_POINTER)), EMIT(VALUE(EMITTED_RECORD)));
}

/* With the numbers in parameters, all processes that reach theirs the same way share a program. */
static void locate(struct walker *walker, const struct c_library *library,
		   const struct thread_local *variable, int parameter, uint32_t absent)
{
	walker->parameters[parameter] = variable->slot;
	walker->parameters[parameter + 1] = variable->offset;
	WALKER_APPEND(walker, SET(WALKER_BIAS, REGISTER(PARAMETER(parameter))));
	walker_locate_thread_local(walker, library, &(struct thread_local){ variable->model },
				   WALKER_METHOD, (struct thread_local_exits){ absent, absent });
	WALKER_APPEND(walker,
		      ADD(WALKER_METHOD, WALKER_METHOD, REGISTER(PARAMETER(parameter + 1))));
}

void walker_emit_thread_context(struct walker *walker, const struct c_library *library,
				const struct thread_local *variable, int parameter)
{
	uint32_t absent = walker_new_label(walker);

	locate(walker, library, variable, parameter, absent);
	WALKER_APPEND(walker, TRY_LOAD(8, WALKER_CHECK, REGISTER(WALKER_METHOD), absent),
		      IF_EQUAL(WALKER_CHECK, VALUE(0), absent));
	emit_record(walker, absent);
	WALKER_APPEND(walker, GO_TO(DONE), LABEL(absent));
}

void walker_emit_thread_context_address(struct walker *walker, const struct c_library *library,
					const struct thread_local *variable,
					uint64_t thread_pointer)
{
	WALKER_APPEND(walker, SET(WALKER_THREAD_POINTER, VALUE(thread_pointer)));
	locate(walker, library, variable, 0, DONE);
	WALKER_APPEND(walker, EMIT(VALUE(0)));
}

/* From the word after WALKER_METHOD on. */
static void guess_words(struct walker *walker, int64_t step, uint32_t done)
{
	uint32_t next = walker_new_label(walker);

	WALKER_APPEND(walker, SET(END, AT(WALKER_METHOD, step * (GUESSED_WORDS + 1))), LABEL(next),
		      ADD(WALKER_METHOD, WALKER_METHOD, VALUE(step)),
		      IF_EQUAL(WALKER_METHOD, REGISTER(END), done),
		      TRY_LOAD(8, WALKER_CHECK, REGISTER(WALKER_METHOD), done),
		      IF_BELOW(WALKER_CHECK, VALUE(UNWIND_LOWEST_ADDRESS), next));
	emit_record(walker, next);
	WALKER_APPEND(walker, GO_TO(next));
}

/*
 * glibc's vector has its length, its generation and then an entry for each module, all two words
 * long. The second word of an entry is what to free, if the block was allocated by itself.
 */
static void guess_allocated_blocks(struct walker *walker)
{
	uint32_t next = walker_new_label(walker);

	WALKER_APPEND(walker, LOAD64(ENTRY, AT(WALKER_THREAD_POINTER, GLIBC_THREAD_VECTOR)),
		      LOAD64(LENGTH, AT(ENTRY, -16)), LABEL(next),
		      IF_EQUAL(MODULE, REGISTER(LENGTH), DONE),
		      IF_EQUAL(MODULE, VALUE(GUESSED_MODULES), DONE), ADD(MODULE, MODULE, VALUE(1)),
		      ADD(ENTRY, ENTRY, VALUE(16)), LOAD64(WALKER_METHOD, AT(ENTRY, 8)),
		      IF_EQUAL(WALKER_METHOD, VALUE(0), next), LOAD64(WALKER_METHOD, AT(ENTRY, 0)),
		      SUBTRACT(WALKER_METHOD, WALKER_METHOD, VALUE(8)));
	guess_words(walker, 8, next);
}

void walker_guess_thread_context(struct walker *walker)
{
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, IF_EQUAL(WALKER_THREAD_POINTER, VALUE(0), DONE),
		      SET(WALKER_METHOD, AT(WALKER_THREAD_POINTER, THREAD_LOCAL_OFFSET(-1))));
	guess_words(walker, THREAD_LOCAL_OFFSET(1) - THREAD_LOCAL_OFFSET(0), done);
	WALKER_APPEND(walker, LABEL(done));
	guess_allocated_blocks(walker);
}
