/*
 * Reads the protobuf wire format from untrusted bytes. A message is a cursor, and so is each
 * message inside it. Damage fails the cursor, so loop over protobuf_next() and then check `failed`.
 */
#pragma once

#include "common/cursor.h"

struct protobuf_field {
	uint32_t number;
	uint64_t value; /* of a varint, fixed32 or fixed64; otherwise 0 */
	/*
	 * A string, a message or a packed list. For a lone number it is that number's encoding, so
	 * a repeated field reads the same whether it is packed or not.
	 */
	struct cursor bytes;
};

/* False at the end of the message, and on damage. Groups, which proto3 dropped, are damage. */
bool protobuf_next(struct cursor *message, struct protobuf_field *field);
/* The last field with this number. It is zero and empty if there is none, and on damage. */
struct protobuf_field protobuf_find(struct cursor message, uint32_t number);
