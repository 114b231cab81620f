#include "cli/top/terminal.h"

#define NCURSES_NOMACROS

#include <curses.h>
#include <locale.h>
#include <wchar.h>

#include "common/dynamic_library.h"
#include "common/text.h"

#define ESCAPE_DELAY_MS 50

/* clang-format off */
#define CURSES_FUNCTIONS(X) \
	X(cbreak) X(curs_set) X(delscreen) X(endwin) X(getmaxx) X(getmaxy) X(has_colors) \
	X(init_pair) X(keypad) X(newterm) X(nodelay) X(noecho) X(set_escdelay) X(start_color) \
	X(tigetstr) X(use_default_colors) X(waddch) X(waddnstr) X(wattr_set) X(werase) X(wgetch) \
	X(wmove) X(wrefresh)
/* clang-format on */

struct terminal {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
	CURSES_FUNCTIONS(DECLARE)
	WINDOW **window;
	SCREEN *screen;
	bool uses_color;
	bool is_reversed;
	size_t room; /* what is left of the line */
	struct buffer printable;
};

static const struct {
	attr_t attributes;
	short color; /* 0 for the terminal's own */
} looks[] = {
	[STYLE_PLAIN] = { A_NORMAL, 0 },
	[STYLE_HEADING] = { A_BOLD, 0 },
	[STYLE_FAINT] = { A_DIM, 0 },
	[STYLE_HOT] = { A_NORMAL, COLOR_RED },
	[STYLE_WARM] = { A_NORMAL, COLOR_GREEN },
	[STYLE_KERNEL] = { A_NORMAL, COLOR_YELLOW },
	[STYLE_MANAGED] = { A_NORMAL, COLOR_CYAN },
};

static struct error *load(struct terminal *terminal)
{
#define ROW(name) DYNAMIC_SYMBOL(terminal, "", name),
	const struct dynamic_symbol symbols[] = { { "stdscr", &terminal->window },
						  CURSES_FUNCTIONS(ROW){} };

	return dynamic_library_load("libncursesw.so.6", "libncursesw6", symbols);
}

static void start_colors(struct terminal *terminal)
{
	const char *no_color = getenv("NO_COLOR");

	terminal->uses_color = !(no_color && *no_color) && terminal->has_colors() &&
			       terminal->start_color() == OK &&
			       terminal->use_default_colors() == OK;
	for (size_t i = 0; terminal->uses_color && i < ARRAY_SIZE(looks); i++) {
		if (looks[i].color)
			terminal->init_pair(looks[i].color, looks[i].color, -1);
	}
}

struct error *terminal_create(struct terminal **out)
{
	OWNED(terminal) terminal = calloc(1, sizeof(*terminal));

	TRY_ALLOC(terminal);
	TRY(load(terminal));
	setlocale(LC_CTYPE, "");
	terminal->screen = terminal->newterm(NULL, stdout, stdin);
	if (!terminal->screen || !terminal->tigetstr("cup"))
		return error_create("TERM is '%s', which is unknown or cannot move the cursor; set "
				    "it to a name such as xterm",
				    getenv("TERM") ?: "");
	terminal->cbreak();
	terminal->noecho();
	terminal->curs_set(0);
	terminal->keypad(*terminal->window, true);
	terminal->nodelay(*terminal->window, true);
	terminal->set_escdelay(ESCAPE_DELAY_MS);
	start_colors(terminal);
	*out = take(terminal);
	return NULL;
}

void terminal_destroy(struct terminal *terminal)
{
	if (!terminal)
		return;
	if (terminal->screen) {
		terminal->endwin();
		terminal->delscreen(terminal->screen);
	}
	buffer_deinit(&terminal->printable);
	free(terminal);
}

int terminal_key(struct terminal *terminal)
{
	static const int keys[][2] = {
		{ KEY_UP, TOP_KEY_UP },         { KEY_DOWN, TOP_KEY_DOWN },
		{ KEY_LEFT, TOP_KEY_LEFT },     { KEY_RIGHT, TOP_KEY_RIGHT },
		{ KEY_PPAGE, TOP_KEY_PAGE_UP }, { KEY_NPAGE, TOP_KEY_PAGE_DOWN },
		{ KEY_HOME, TOP_KEY_HOME },     { KEY_END, TOP_KEY_END },
		{ KEY_ENTER, TOP_KEY_ENTER },   { KEY_BACKSPACE, TOP_KEY_BACKSPACE },
		{ '\b', TOP_KEY_BACKSPACE },
	};
	int key = terminal->wgetch(*terminal->window);

	if (key == ERR)
		return isatty(STDIN_FILENO) ? TOP_KEY_NONE : TOP_KEY_HANGUP;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (keys[i][0] == key)
			return keys[i][1];
	}
	return key < TOP_KEY_UP ? key : TOP_KEY_OTHER;
}

void terminal_clear(struct terminal *terminal, size_t *width, size_t *height)
{
	terminal->werase(*terminal->window);
	*width = terminal->getmaxx(*terminal->window);
	*height = terminal->getmaxy(*terminal->window);
}

void terminal_line(struct terminal *terminal, size_t line, bool is_reversed)
{
	bool exists = terminal->wmove(*terminal->window, (int)line, 0) == OK;

	terminal->room = exists ? terminal->getmaxx(*terminal->window) : 0;
	terminal->is_reversed = is_reversed;
}

/* The width of the character that starts `text`, or -1 if the locale cannot show it. */
static int measure(const char *text, size_t size)
{
	wchar_t character;

	return mbrtowc(&character, text, size, &(mbstate_t){}) == size ? wcwidth(character) : -1;
}

/* Writes valid UTF-8, with a ~ at the end if it does not fit. Returns the room that is left. */
static size_t write_text(struct terminal *terminal, const char *text, size_t room)
{
	while (*text && room) {
		uint32_t code_point;
		size_t size = text_decode_utf8(text, &code_point);
		int measured = measure(text, size);
		size_t width = measured < 0 ? 1 : measured;

		if (width + (text[size] != '\0') > room) {
			terminal->waddch(*terminal->window, '~');
			return room - 1;
		}
		if (measured < 0)
			terminal->waddch(*terminal->window, '?');
		else
			terminal->waddnstr(*terminal->window, text, (int)size);
		room -= width;
		text += size;
	}
	return room;
}

void terminal_cell(struct terminal *terminal, enum style style, size_t width, const char *text)
{
	bool has_color = terminal->uses_color && !terminal->is_reversed;

	width = min_u64(width, terminal->room);
	terminal->room -= width;
	terminal->printable.size = 0;
	text_append_printable(&terminal->printable, text);
	terminal->wattr_set(*terminal->window,
			    terminal->is_reversed ? A_REVERSE : looks[style].attributes,
			    has_color ? looks[style].color : 0, NULL);
	if (!terminal->printable.failed)
		width = write_text(terminal, (const char *)terminal->printable.data, width);
	while (width--)
		terminal->waddch(*terminal->window, ' ');
}

void terminal_show(struct terminal *terminal)
{
	terminal->wrefresh(*terminal->window);
}
