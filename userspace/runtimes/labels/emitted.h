/*
 * What a label walker emits. Each frame stands for a label of Go's or for a thread's record, and
 * the bytes that it points at are among the sample's kept blocks.
 *
 *			a label of Go's				a record
 *	method		where in runtime.g it was found		the address of the variable
 *	check		the address of its key			the address of the record
 *	anchor		the address of its value		the thread pointer
 *	position	the key's size << 16 | the value's	the record's size
 */
#pragma once

#include "bpf/abi/walker.h"

#define THREAD_LABEL_COUNT 32 /* of one sample, besides its trace and span */
#define THREAD_LABEL_SIZE 256 /* bytes of one value */

/* A frame's flags. */
enum emitted_label {
	EMITTED_RECORD = MANAGED_FIRST_OWN_FLAG,
	EMITTED_FROM_GO_LIST = MANAGED_FIRST_OWN_FLAG << 1,
	EMITTED_FROM_GO_MAP = MANAGED_FIRST_OWN_FLAG << 2,
	EMITTED_TOO_MANY = MANAGED_FIRST_OWN_FLAG << 3, /* with one of those two, and no label */
};
