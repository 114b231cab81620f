/*
 * The tables that all the profiles of one OTLP message share. No table holds a row twice, and row 0
 * stands for none. Failure to allocate is sticky, and shows in otlp_dictionary_write().
 */
#pragma once

#include "common/hash_map.h"
#include "formats/otlp/fields.h"
#include "profile/build/tables.h"

struct otlp_dictionary {
	const struct profile *profile;
	struct intern_table tables[OTLP_TABLE_END]; /* of encoded rows */
	struct hash_map locations;                  /* rows, by the profile's ids */
	struct hash_map stacks;
	bool failed;
};

/* It borrows the profile. */
void otlp_dictionary_init(struct otlp_dictionary *dictionary, const struct profile *profile);
void otlp_dictionary_deinit(struct otlp_dictionary *dictionary);

/* Each of these returns a row. */
uint32_t otlp_add_string(struct otlp_dictionary *dictionary, const char *text);
uint32_t otlp_add_attribute(struct otlp_dictionary *dictionary, struct label label);
uint32_t otlp_add_stack(struct otlp_dictionary *dictionary, uint32_t stack);
/* 0 unless both ids are hexadecimal, and of the right length. */
uint32_t otlp_add_link(struct otlp_dictionary *dictionary, const char *trace_id,
		       const char *span_id);

/* Appends the dictionary as a field of the request. */
void otlp_dictionary_write(const struct otlp_dictionary *dictionary, struct buffer *request);

/* Appends the label as a KeyValue, which holds its own strings. */
void otlp_write_key_value(struct buffer *out, unsigned field, struct label label);
