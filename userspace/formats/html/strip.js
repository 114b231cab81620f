// The time strip: the axis, the weight by kind of code, and the collector's pauses.

import { freshContext } from "./dom.js";
import { bindRanges, movedRange } from "./ranges.js";
import { color } from "./theme.js";

const AXIS_HEIGHT = 18;
const PAUSE_HEIGHT = 6;
const NARROWEST_BAR = 3;
const TICK_SPACING = 110;

/**
 * @typedef {import("./weights.js").Buckets} Buckets
 * @typedef {import("./clock.js").Grid} Grid
 * @typedef {import("./ranges.js").Chart} Chart
 */

export class Strip {
	/**
	 * @param {import("./clock.js").Clock} clock
	 * @param {import("./ranges.js").RangeListener} listener
	 */
	constructor(clock, listener) {
		this.clock = clock;
		this.clickChooses = false;
		/** @type {Chart | null} */
		this.chart = null;
		/** @type {HTMLCanvasElement} */
		this.canvas = bindRanges("strip", clock, listener, this);
	}

	/**
	 * A bar is some whole cells of the heat map, and a column is some whole bars.
	 * @param {Grid} grid
	 */
	barLength({ start, end, cell, column }) {
		const least = NARROWEST_BAR * (end - start) / this.canvas.clientWidth;
		let length = cell;
		while (length < column && (length < least || column % length))
			length += cell;
		return length;
	}

	/** @type {(grid: Grid, across: number) => Buckets} */
	rangeAt(grid, across) {
		const length = this.barLength(grid);
		const start = grid.start + length * Math.floor(across * (grid.end - grid.start) / length);
		return { start, end: start + length };
	}

	/** @param {Chart} chart */
	show(chart) {
		const { clientWidth: width, clientHeight: height } = this.canvas;
		const { start, end } = chart.grid;
		const xOf = (/** @type {number} */ bucket) =>
			Math.round(width * (bucket - start) / (end - start));

		this.chart = chart;
		if (!width)
			return;
		const context = freshContext(this.canvas);
		context.fillStyle = color("panel");
		context.fillRect(0, 0, width, height);
		for (const { bucket, label } of this.clock.ticks(chart.grid, width / TICK_SPACING)) {
			const x = xOf(bucket);
			context.fillStyle = color("line");
			context.fillRect(x, 0, x ? 1 : 0, height);
			context.fillStyle = color("faint");
			if (x + 5 + context.measureText(label).width < width)
				context.fillText(label, x + 5, AXIS_HEIGHT / 2 + 1);
		}
		const floor = height - (this.clock.side.pauses ? PAUSE_HEIGHT + 2 : 0);
		this.drawBars(context, chart, xOf, floor);
		this.drawPauses(context, chart, xOf);
		if (chart.range)
			this.drawRange(context, xOf(chart.range.start), xOf(chart.range.end));
	}

	/**
	 * @param {CanvasRenderingContext2D} context
	 * @param {Chart} chart
	 * @param {(bucket: number) => number} xOf
	 * @param {number} floor
	 */
	drawBars(context, { activity, grid }, xOf, floor) {
		const length = this.barLength(grid);
		const bars = Array.from({ length: (grid.end - grid.start) / length },
			(_, i) => ({ start: grid.start + i * length, end: grid.start + (i + 1) * length }));
		const highest = Math.max(...bars.map(bar => activity.weigh(bar)));
		const scale = (floor - AXIS_HEIGHT - 2) / (highest || 1);

		for (const bar of bars) {
			let bottom = floor;
			for (const { kind, weight } of activity.byKind(bar)) {
				context.fillStyle = color(kind);
				context.fillRect(xOf(bar.start), bottom -= weight * scale,
					xOf(bar.end) - xOf(bar.start), weight * scale);
			}
		}
	}

	/**
	 * @param {CanvasRenderingContext2D} context
	 * @param {Chart} chart
	 * @param {(bucket: number) => number} xOf
	 */
	drawPauses(context, { activity: { pauses, bucketWidth } }, xOf) {
		const { clientWidth: width, clientHeight: height } = this.canvas;
		const paused = new Uint8Array(width);

		for (const { start, end } of pauses) {
			const [left, right] = [xOf(start / bucketWidth), xOf(end / bucketWidth)];
			if (right >= 0)
				paused.fill(1, Math.max(left, 0), Math.max(left + 2, right, 0));
		}
		context.fillStyle = color("pause");
		paused.forEach((isPaused, x) => isPaused && context.fillRect(x, height, 1, -PAUSE_HEIGHT));
	}

	/** @type {(context: CanvasRenderingContext2D, left: number, right: number) => void} */
	drawRange(context, left, right) {
		const { clientWidth: width, clientHeight: height } = this.canvas;

		context.globalAlpha = 0.6;
		context.fillStyle = color("page");
		context.fillRect(0, AXIS_HEIGHT, Math.max(left, 0), height);
		context.fillRect(right, AXIS_HEIGHT, Math.max(width - right, 0), height);
		context.globalAlpha = 1;
		context.strokeStyle = color("accent");
		context.lineWidth = 2;
		context.strokeRect(left, AXIS_HEIGHT + 1, right - left || 1, height - AXIS_HEIGHT - 2);
	}

	/**
	 * Where an arrow key takes the range. The first press chooses the first tenth.
	 * @param {Chart} chart
	 * @param {string} arrow
	 * @param {boolean} resizes
	 */
	stepped({ grid, range }, arrow, resizes) {
		const span = grid.end - grid.start;
		const start = Math.max(grid.start, 0);
		const distance = (arrow === "Left" || arrow === "Down" ? -1 : 1) * Math.ceil(span / 50);

		return range ? movedRange(range, distance, resizes, this.clock.count)
			: this.clock.clip({ start, end: start + Math.ceil(span / 10) });
	}
}
