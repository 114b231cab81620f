/*
 * The `detail` of .NET's runtime events about methods and modules: what a .mibc profile needs to
 * find a method again in its assembly. Numbers are ULEB128, and names end in NUL.
 *
 *   detail = u8 CLR_METHOD_TAG, type, the method's row, types
 *          | u8 CLR_MODULE_TAG, module, its PDB's GUID    the event's name is the module's path
 *   types  = count, type...                               generic arguments
 *   type   = u8 ELEMENT_CLASS, module, row, types         row 0 is whichever declares the method
 *          | u8 CLR_NAMED_TYPE, name, types               such as "Shop.Box`1+Item"
 *          | u8 ELEMENT_VECTOR or ELEMENT_POINTER, type
 *          | u8 ELEMENT_ARRAY, rank, type
 *
 * A module is a number that means something only in its process. Types are named only where the
 * trace lacks the runtime's MethodDetails events, and then a method's own arguments are unknown.
 */
#pragma once

#include "common/hash_map.h"
#include "formats/nettrace/event.h"

#define CLR_METHOD_TAG 'C'
#define CLR_MODULE_TAG 'I'
#define CLR_GUID_SIZE 16
#define CLR_NAMED_TYPE 0xff
#define CLR_DETAIL_MAX_DEPTH 16
#define CLR_DETAIL_MAX_SIZE 16384

/* From the runtime's manifest, ClrEtwAll.man. */
enum detail_event_id {
	BULK_TYPE = 15,
	METHOD_DETAILS = 72,
};

/* An entry of a BULK_TYPE event. */
struct clr_type {
	uint64_t id;
	uint64_t module;
	uint32_t token;
	uint32_t flags;
	uint8_t element;
	const char *name;        /* in `text`; empty unless names were asked for */
	struct cursor arguments; /* their ids; for an array or a pointer, that of its element */
};

struct clr_type clr_type_read(struct cursor *payload, struct buffer *text);

/* A zeroed one is empty. */
struct clr_details {
	struct hash_map types;   /* by id */
	struct hash_map methods; /* by id */
	size_t memory;
	struct buffer scratch;
};

void clr_details_deinit(struct clr_details *details);
/* Takes an event of one of those two kinds. */
struct error *clr_details_add(struct clr_details *details, struct nettrace_event *event);

/*
 * A method's detail, until the next call, which is empty if nothing can name it. `module` and
 * `token` may be 0. `type` is as method events spell it.
 */
struct cursor clr_details_of_method(struct clr_details *details, uint64_t id, uint64_t module,
				    uint32_t token, const char *type);
/* `rest` is what follows the first path in a module's event. */
struct cursor clr_details_of_module(struct clr_details *details, uint64_t module,
				    struct cursor rest);
