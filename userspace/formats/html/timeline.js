// The time strip and the heat map, on one axis.

import { byId, setText } from "./dom.js";
import { HeatMap } from "./heat.js";
import { Strip } from "./strip.js";

/** @typedef {import("./weights.js").Buckets} Buckets */

export class Timeline {
	/**
	 * @param {import("./clock.js").Clock} clock
	 * @param {(range: Buckets | null) => void} choose
	 */
	constructor(clock, choose) {
		/** @type {import("./ranges.js").RangeListener} */
		const listener = { choose, preview: range => this.draw(range) };

		this.clock = clock;
		this.strip = new Strip(clock, listener);
		this.heat = new HeatMap(clock, listener);
		/** @type {import("./model.js").Shown | null} */
		this.shown = null;
		this.width = 0;
		byId("timeline").hidden = clock.count < 2;
		new ResizeObserver(() => this.width !== this.strip.canvas.clientWidth && this.draw())
			.observe(this.strip.canvas);
	}

	/** @param {import("./model.js").Shown} shown */
	show(shown) {
		const last = this.shown;
		const { range, period, showsHeat } = shown.state;

		this.shown = shown;
		this.heat.canvas.hidden = !showsHeat;
		if (!last || last.activity !== shown.activity || last.state.range !== range ||
			last.state.period !== period || last.state.showsHeat !== showsHeat)
			this.draw();
	}

	/** @param {Buckets | null} range */
	draw(range = this.shown && this.shown.state.range) {
		const { clock, shown } = this;

		this.width = this.strip.canvas.clientWidth;
		if (!shown || !this.width)
			return;
		const { activity, state } = shown;
		const period = state.period || { start: 0, end: clock.count };
		const grid = clock.grid(period, this.width, activity.usualGap);
		const [column, cell] = [grid.column, grid.cell].map(length => clock.describeLength(length));
		const scale = state.showsHeat ? `columns of ${column}, cells of ${cell}` : "";

		this.strip.show({ activity, grid, range });
		this.heat.show({ activity, grid, range });
		setText("time-caption", range ? clock.describe(range)
			: [clock.describeDay(period.start), scale].filter(Boolean).join(" · "));
	}

	/**
	 * Where an arrow key takes the range, or undefined if neither canvas has the focus.
	 * @param {string} arrow
	 * @param {boolean} resizes
	 */
	stepped(arrow, resizes) {
		const view =
			[this.strip, this.heat].find(({ canvas }) => canvas === document.activeElement);
		return view && view.chart ? view.stepped(view.chart, arrow, resizes) : undefined;
	}
}
