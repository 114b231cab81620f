/* Names a Java method, and finds its lines, from HotSpot's metadata. */
#pragma once

#include "runtimes/jvm/layout.h"
#include "runtimes/reader/reader.h"

/* As a bytecode index: it has no line. */
#define NO_BYTECODE 0x10000

/* It starts zeroed. */
struct java_method {
	struct buffer name; /* "shop.Cart.total(int, java.lang.String)" */
	struct buffer file; /* "shop/Cart.java", or empty */
	uint64_t check;     /* the one that java_method_append_check() works out */
	uint64_t lines;     /* the address of their table */
	uint32_t lines_size;
};

void java_method_deinit(struct java_method *method);
/* False unless `address` holds a Method whose parts are all well formed. */
bool java_method_read(struct java_method *method, const struct hotspot_layout *layout,
		      struct memory *memory, uint64_t address);
/* Appends a name such as "java.lang.String[]", and its NUL. */
bool java_class_name(const struct hotspot_layout *layout, struct memory *memory, uint64_t class,
		     struct buffer *out);
void java_method_add_frame(const struct java_method *method, const struct hotspot_layout *layout,
			   struct memory *memory, uint32_t bytecode, struct frame_names *names);

/* The walker's registers that the next two functions use. */
enum {
	CONST_METHOD = WALKER_FIRST_FREE,
	CODE_SIZE,
	POOL,
	HOLDER,
	SYMBOL,
	FIRST_FREE_OF_METHODS,
};

/*
 * Sets WALKER_CHECK for the Method in WALKER_METHOD, and the first two registers above. A class
 * that is loaded after another was unloaded gets the very same addresses, so this hashes names.
 */
void java_method_append_check(struct walker *walker, const struct hotspot_layout *layout,
			      uint32_t if_unreadable);
/* After that, keeps what java_method_read() will want. */
void java_method_append_keeping(struct walker *walker, const struct hotspot_layout *layout,
				uint32_t if_unreadable);
