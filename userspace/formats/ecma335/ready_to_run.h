/* The tables of a ReadyToRun image (readytorun-format.md in dotnet/runtime). */
#pragma once

#include "formats/ecma335/pe.h"

#define READY_TO_RUN_ENTRY_POINTS 103
#define READY_TO_RUN_DEBUG_INFO 105

/* `header` is the address of the image's ReadyToRun header. Empty if it has no such section. */
struct byte_source ready_to_run_section(const struct pe_image *image, uint32_t header,
					uint32_t type);
/* Reads a compressed number, and steps over it. */
uint32_t native_number(const struct byte_source *table, uint64_t *position);
/* Where an element of a sparse array is. False if it is absent. */
bool native_array_find(const struct byte_source *table, uint32_t index, uint64_t *position);
