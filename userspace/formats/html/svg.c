/* The flame graph as a picture. It has no script, and each frame's title is its tooltip. */
#include "formats/html/stacks.h"
#include "formats/html/svg_text.h"
#include "formats/text/page.h"

#define WIDTH 1200
#define MARGIN 12
#define ROW_HEIGHT 17
#define HEADER_HEIGHT 76
#define LABEL_MARGIN 4
#define NARROWEST 0.5
/* A thin, tall stack would leave most of the picture blank, so it may rise only so far. */
#define THIN_WIDTH 6
#define THIN_ROWS 6
/* Of the 11 px monospace font, which lets us fit labels without measuring them. */
#define CHARACTER_WIDTH 6.65

/* The colours are those of the page's light theme. */
#define WHITE 0xffffff
#define SAME 0xe6e8ec
#define LESS 0x5c9df5
#define MORE 0xf7695c

static const uint32_t kind_colors[] = {
	[HTML_NATIVE] = 0x8fbcf2,  [HTML_KERNEL] = 0xf8b26a,  [HTML_MANAGED] = 0x7fd6a4,
	[HTML_UNKNOWN] = 0xc5cad2, [HTML_PROCESS] = 0xd9dde4,
};
static const uint32_t runtime_colors[] = { 0x7fd6a4, 0xb4b0f7, 0xf59f98, 0xb7dd6e, 0xf3dc6b,
					   0xf7a8cf, 0xc9b3c9, 0xd6b995, 0x74dbe0 };

struct frame {
	const char *name;
	enum html_kind kind;
	uint32_t row;
	uint64_t start; /* the weight to its left */
	uint64_t weights[MAX_SIDES];
};

struct picture {
	FILE *out;
	const struct view *views[MAX_SIDES];
	size_t last; /* the side whose weights are the widths */
	struct html_stacks stacks;
	VECTOR(struct frame) open; /* from the root to the last stack's leaf */
	VECTOR(struct frame) frames;
	uint32_t row_count;
	uint32_t cut_rows;
	uint32_t kinds; /* a bit for each that is drawn */
	struct buffer text;
};

static void picture_deinit(struct picture *picture)
{
	html_stacks_deinit(&picture->stacks);
	vector_deinit(&picture->open);
	vector_deinit(&picture->frames);
	buffer_deinit(&picture->text);
}

static double pixels(const struct picture *picture, uint64_t weight)
{
	uint64_t all = picture->views[picture->last]->columns[0].weight;

	return all ? (WIDTH - 2 * MARGIN) * (double)weight / (double)all : 0;
}

/* Ends the open frames beyond `depth`. `sums` are the weights of all the stacks so far. */
static struct error *close_frames(struct picture *picture, size_t depth, const uint64_t *sums)
{
	while (picture->open.count > depth) {
		struct frame frame = picture->open.items[--picture->open.count];

		for (size_t side = 0; side < MAX_SIDES; side++)
			frame.weights[side] = sums[side] - frame.weights[side];
		if (pixels(picture, frame.weights[picture->last]) < NARROWEST)
			continue;
		picture->kinds |= 1U << frame.kind;
		TRY_ALLOC(vector_push(&picture->frames, frame));
	}
	return NULL;
}

static void count_rows(struct picture *picture)
{
	uint32_t all = 0;
	uint32_t wide = 0;

	vector_for_each(frame, &picture->frames) {
		all = max_u64(all, frame->row + 1);
		if (pixels(picture, frame->weights[picture->last]) >= THIN_WIDTH)
			wide = max_u64(wide, frame->row + 1);
	}
	picture->row_count = min_u64(all, wide + THIN_ROWS);
	picture->cut_rows = all - picture->row_count;
}

static struct error *lay_out(struct picture *picture)
{
	struct path_set *set = &picture->stacks.stacks;
	uint64_t sums[MAX_SIDES] = {};
	struct path last = {};

	TRY_ALLOC(vector_push(&picture->open, (struct frame){ "all", HTML_PROCESS }));
	vector_for_each(path, &set->paths) {
		uint32_t shared = 0;

		while (shared < last.length && last.words[shared] == path->words[shared])
			shared++;
		TRY(close_frames(picture, shared + 1, sums));
		for (uint32_t i = shared; i < path->length; i++) {
			const struct html_function *function =
				&picture->stacks.functions.items[path->words[i]];
			struct frame frame = { function->name,
					       function->kind,
					       i + 1,
					       sums[picture->last],
					       { sums[0], sums[1] } };

			TRY_ALLOC(vector_push(&picture->open, frame));
		}
		for (size_t side = 0; side < MAX_SIDES; side++)
			sums[side] += path->weights[side];
		last = *path;
	}
	TRY(close_frames(picture, 0, sums));
	count_rows(picture);
	return NULL;
}

static uint32_t mix(uint32_t from, uint32_t to, double share)
{
	uint32_t mixed = 0;

	for (int shift = 0; shift < 24; shift += 8)
		mixed |= (uint32_t)((from >> shift & 0xff) * (1 - share) +
				    (to >> shift & 0xff) * share + 0.5)
			 << shift;
	return mixed;
}

static uint32_t kind_color(enum html_kind kind)
{
	return kind < HTML_FIRST_RUNTIME
		       ? kind_colors[kind]
		       : runtime_colors[(kind - HTML_FIRST_RUNTIME) % ARRAY_SIZE(runtime_colors)];
}

static double share_of(const struct picture *picture, const struct frame *frame, size_t side)
{
	return column_percent(picture->views[side]->columns, frame->weights[side]);
}

static uint32_t frame_color(const struct picture *picture, const struct frame *frame)
{
	uint32_t hash = 0;

	if (picture->last) {
		double before = share_of(picture, frame, 0);
		double after = share_of(picture, frame, 1);

		return after > before ? mix(MORE, SAME, before / after)
				      : mix(LESS, SAME, after / before);
	}
	for (const char *at = frame->name; *at; at++)
		hash = hash * 31 + (uint8_t)*at;
	return mix(kind_color(frame->kind), WHITE, 0.07 * (hash % 5));
}

static void write_frame(const struct picture *picture, const struct frame *frame)
{
	double x = MARGIN + pixels(picture, frame->start);
	double width = pixels(picture, frame->weights[picture->last]);
	uint32_t y = HEADER_HEIGHT + (picture->row_count - 1 - frame->row) * ROW_HEIGHT;
	double room = (width - 2 * LABEL_MARGIN) / CHARACTER_WIDTH;
	FILE *out = picture->out;

	fputs("<g><title>", out);
	svg_put_text(frame->name, SIZE_MAX, out);
	for (size_t side = 0; side <= picture->last; side++) {
		fprintf(out, "%s%s, %.2f%%", side ? " → " : " (",
			format_weight(picture->views[side], frame->weights[side]).text,
			share_of(picture, frame, side));
	}
	if (picture->last)
		fprintf(out, "; %+.2f pp",
			share_of(picture, frame, 1) - share_of(picture, frame, 0));
	fprintf(out,
		")</title><rect x=\"%.1f\" y=\"%u\" width=\"%.1f\" height=\"%d\" fill=\"#%06x\"/>",
		x, y, width - (width > 4), ROW_HEIGHT - 1, frame_color(picture, frame));
	if (room >= 3) {
		fprintf(out, "<text x=\"%.1f\" y=\"%u\">", x + LABEL_MARGIN, y + 12);
		svg_put_label(frame->name, (size_t)room, out);
		fputs("</text>", out);
	}
	fputs("</g>\n", out);
}

/* Returns where the next one goes. */
static double write_key(FILE *out, double x, const char *label, uint32_t color)
{
	fprintf(out,
		"<rect x=\"%.0f\" y=\"53\" width=\"9\" height=\"9\" rx=\"2\" fill=\"#%06x\"/>"
		"<text x=\"%.0f\" y=\"61\" fill=\"#626c79\">%s</text>\n",
		x, color, x + 14, label);
	return x + 28 + CHARACTER_WIDTH * (double)strlen(label);
}

static void write_legend(const struct picture *picture)
{
	static const char *const names[] = { [HTML_NATIVE] = "native",
					     [HTML_KERNEL] = "kernel",
					     [HTML_MANAGED] = "managed",
					     [HTML_UNKNOWN] = "unknown" };
	double x = MARGIN;

	if (picture->last) {
		x = write_key(picture->out, x, "smaller share", LESS);
		x = write_key(picture->out, x, "the same", SAME);
		write_key(
			picture->out, x,
			"larger share. Widths are from after, so code that went away is not drawn.",
			MORE);
		return;
	}
	for (uint32_t kind = 0; picture->kinds >> kind; kind++) {
		if (picture->kinds >> kind & 1 && kind != HTML_PROCESS)
			x = write_key(picture->out, x,
				      kind < HTML_FIRST_RUNTIME
					      ? names[kind]
					      : runtime_id_name(RUNTIME_ID_MONO + kind -
								HTML_FIRST_RUNTIME),
				      kind_color(kind));
	}
}

static struct error *write_header(struct picture *picture, const struct export_options *options)
{
	const struct view *view = picture->views[picture->last];
	uint32_t height = HEADER_HEIGHT + picture->row_count * ROW_HEIGHT + MARGIN;
	size_t room = (size_t)((WIDTH - 2 * MARGIN) / CHARACTER_WIDTH);
	struct buffer *text = &picture->text;
	CLEANUP(buffer_deinit) struct buffer filter = {};
	FILE *out = picture->out;

	fprintf(out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" "
		"viewBox=\"0 0 %d %u\" fill=\"#14202b\" font-size=\"11\" "
		"font-family=\"Menlo, 'DejaVu Sans Mono', Consolas, monospace\">\n"
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#ffffff\"/>\n"
		"<text x=\"%d\" y=\"24\" font-size=\"15\" font-weight=\"bold\">",
		WIDTH, height, WIDTH, height, MARGIN);
	/* The titles are in a larger font. */
	if (picture->last) {
		svg_put_text(options->baseline_title ?: "", room / 3, out);
		fputs(" → ", out);
	}
	svg_put_text(options->title ?: "", picture->last ? room / 3 : room * 2 / 3, out);
	fprintf(out, "</text>\n<text x=\"%d\" y=\"43\" fill=\"#626c79\">", MARGIN);

	buffer_printf(text, "%s", view->columns[0].name);
	for (size_t side = 0; side <= picture->last; side++)
		buffer_printf(text, "%s%s", side ? " → " : " · ",
			      format_count(picture->views[side]->columns[0].amount.samples).text);
	buffer_printf(text, " samples");
	html_describe_filter(view->profile, picture->last, &filter);
	if (filter.size)
		buffer_printf(text, " · %s", (const char *)filter.data);
	if (view->columns[0].weight != view->columns[0].whole)
		buffer_printf(text, " keeps %.2f%%, and shares are of the whole",
			      column_percent(view->columns, view->columns[0].weight));
	if (!picture->last && view->profile->command_line)
		buffer_printf(text, " · %s",
			      profile_string(view->profile, view->profile->command_line));
	TRY_ALLOC(!text->failed && !filter.failed);
	svg_put_text((const char *)text->data, room, out);
	fputs("</text>\n", out);
	write_legend(picture);
	if (picture->cut_rows)
		fprintf(out,
			"<text x=\"%d\" y=\"61\" text-anchor=\"end\" fill=\"#626c79\">"
			"rows of thin frames cut off the top: %u</text>\n",
			WIDTH - MARGIN, picture->cut_rows);
	return NULL;
}

static struct error *write_picture(const struct view *const *views, size_t count,
				   const struct export_options *options, FILE *out)
{
	CLEANUP(picture_deinit)
	struct picture picture = { .out = out,
				   .views = { views[0], views[count - 1] },
				   .last = count - 1 };

	TRY(html_stacks_init(&picture.stacks, views, count));
	TRY(lay_out(&picture));
	TRY(write_header(&picture, options));
	for (size_t i = picture.frames.count; i--;) {
		if (picture.frames.items[i].row < picture.row_count)
			write_frame(&picture, &picture.frames.items[i]);
	}
	fputs("</svg>\n", out);
	return NULL;
}

static struct error *write_svg(const struct view *view, const struct export_options *options,
			       FILE *out)
{
	if (view_has_other_events(view))
		log_warning(options->logger, "a picture holds one event, here %s; -e picks another",
			    view->columns[0].name);
	return write_picture(&view, 1, options, out);
}

static struct error *write_svg_difference(const struct view *baseline, const struct view *view,
					  const struct export_options *options, FILE *out)
{
	return write_picture((const struct view *[]){ baseline, view }, 2, options, out);
}

const struct exporter svg_exporter = {
	.name = "svg",
	.extensions = (const char *const[]){ ".svg", NULL },
	.detail = DETAIL_PROCESS,
	.write = write_svg,
	.write_difference = write_svg_difference,
};
