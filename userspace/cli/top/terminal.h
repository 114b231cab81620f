/* The full screen, through ncurses. The library is loaded here, so other commands never load it. */
#pragma once

#include "formats/text/page.h"

/* Other keys are their bytes. */
enum top_key {
	TOP_KEY_NONE = -1,
	TOP_KEY_ENTER = '\n',
	TOP_KEY_ESCAPE = '\033',
	TOP_KEY_BACKSPACE = 0x7f,
	TOP_KEY_UP = 0x100,
	TOP_KEY_DOWN,
	TOP_KEY_LEFT,
	TOP_KEY_RIGHT,
	TOP_KEY_PAGE_UP,
	TOP_KEY_PAGE_DOWN,
	TOP_KEY_HOME,
	TOP_KEY_END,
	TOP_KEY_OTHER, /* such as a change of size */
	TOP_KEY_HANGUP,
};

struct terminal;

/* Takes over standard input and output. There can be only one. */
struct error *terminal_create(struct terminal **out);
/* Gives them back as they were. */
void terminal_destroy(struct terminal *terminal);
DEFINE_OWNED(terminal)

/* Never waits. */
int terminal_key(struct terminal *terminal);

/* Blanks the screen for the next terminal_show(), and gives its size. */
void terminal_clear(struct terminal *terminal, size_t *width, size_t *height);
/* The cells that follow go on this line. */
void terminal_line(struct terminal *terminal, size_t line, bool is_reversed);
/* Escapes the text, and cuts or pads it to `width`. SIZE_MAX is the rest of the line. */
void terminal_cell(struct terminal *terminal, enum style style, size_t width, const char *text);
void terminal_show(struct terminal *terminal);
