/* Text for an SVG file in a monospace font. Whatever bytes it holds, the XML stays well-formed. */
#pragma once

#include <stdio.h>

/* Cuts it to `room` columns, with an ellipsis. */
void svg_put_text(const char *text, size_t room, FILE *out);
/* A function's name that is too long first loses its parameters or file, then its namespaces. */
void svg_put_label(const char *name, size_t room, FILE *out);
