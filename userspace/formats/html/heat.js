// The heat map: time runs up each column and then on to the next, so a short burst has a cell.

import { freshContext } from "./dom.js";
import { bindRanges, movedRange } from "./ranges.js";
import { color, heatColor } from "./theme.js";

/**
 * @typedef {import("./weights.js").Buckets} Buckets
 * @typedef {import("./clock.js").Grid} Grid
 * @typedef {import("./ranges.js").Chart} Chart
 */

/** @param {Chart} chart */
function cellWeights({ activity, grid: { start, end, cell } }) {
	return Array.from({ length: (end - start) / cell },
		(_, i) => activity.weigh({ start: start + i * cell, end: start + (i + 1) * cell }));
}

/**
 * The weight that gets the strongest colour. A steady load stays well below it.
 * @param {number[]} weights
 */
function fullWeight(weights) {
	const sorted = Float64Array.from(weights).filter(weight => weight > 0).sort();
	return Math.max(sorted[sorted.length - 1], 2 * sorted[sorted.length >> 1]) || 1;
}

export class HeatMap {
	/**
	 * @param {import("./clock.js").Clock} clock
	 * @param {import("./ranges.js").RangeListener} listener
	 */
	constructor(clock, listener) {
		this.clock = clock;
		this.clickChooses = true;
		/** @type {Chart | null} */
		this.chart = null;
		/** @type {HTMLCanvasElement} */
		this.canvas = bindRanges("heat", clock, listener, this);
	}

	/** @type {(grid: Grid, across: number, down: number) => Buckets} */
	rangeAt({ start: first, end, cell, column }, across, down) {
		const start = first + column * Math.floor(across * (end - first) / column) +
			column - cell * (Math.floor(down * column / cell) + 1);
		return { start, end: start + cell };
	}

	/**
	 * The left, top, width and height of a range that lies in one column.
	 * @param {Grid} grid
	 * @param {Buckets} range
	 * @returns {[number, number, number, number]}
	 */
	rectangle({ start: first, end: last, column }, { start, end }) {
		const { clientWidth: width, clientHeight: height } = this.canvas;
		const base = start - (start - first) % column;
		const [left, right] = [base, base + column]
			.map(bucket => Math.round(width * (bucket - first) / (last - first)));
		const [bottom, top] =
			[start, end].map(bucket => Math.round(height * (1 - (bucket - base) / column)));
		return [left, top, right - left, Math.max(bottom - top, 1)];
	}

	/** @param {Chart} chart */
	show(chart) {
		const { grid, range } = chart;

		this.chart = chart;
		if (!this.canvas.clientWidth)
			return;
		const context = freshContext(this.canvas);
		const weights = cellWeights(chart);
		const full = fullWeight(weights);

		weights.forEach((weight, i) => {
			const start = grid.start + i * grid.cell;
			const cell = { start, end: start + grid.cell };
			if (!this.clock.clip(cell))
				return;
			const [left, top, width, height] = this.rectangle(grid, cell);
			const isChosen = !range || (cell.end > range.start && start < range.end);
			context.globalAlpha = isChosen ? 1 : 0.45;
			context.fillStyle = heatColor(weight / full);
			context.fillRect(left, top, width - Number(width > 6), height);
		});
		context.globalAlpha = 1;
		if (range)
			this.outline(context, grid, range);
	}

	/** @type {(context: CanvasRenderingContext2D, grid: Grid, range: Buckets) => void} */
	outline(context, grid, range) {
		const [start, end] = [Math.max(range.start, grid.start), Math.min(range.end, grid.end)];
		if (start >= end)
			return;
		const { clientHeight: floor } = this.canvas;
		const [left, firstTop, firstWidth, firstHeight] =
			this.rectangle(grid, { start, end: start + 1 });
		const [lastLeft, top, lastWidth] = this.rectangle(grid, { start: end - 1, end });
		const [bottom, right] = [firstTop + firstHeight, lastLeft + lastWidth];
		const corners = left === lastLeft
			? [[left, bottom], [left, top], [right, top], [right, bottom]]
			: [[left, bottom], [left, 1], [lastLeft, 1], [lastLeft, top], [right, top],
				[right, floor - 1], [left + firstWidth, floor - 1], [left + firstWidth, bottom]];

		corners.forEach(([x, y]) => context.lineTo(x, y));
		context.closePath();
		context.strokeStyle = color("accent");
		context.lineWidth = 2;
		context.stroke();
	}

	/**
	 * Where an arrow key takes the range. The first press chooses the heaviest cell.
	 * @param {Chart} chart
	 * @param {string} arrow
	 * @param {boolean} resizes
	 */
	stepped(chart, arrow, resizes) {
		const { grid: { start: first, cell, column }, range } = chart;
		/** @type {Record<string, number>} */
		const distances = { Up: cell, Down: -cell, Left: -column, Right: column };

		if (range)
			return movedRange(range, distances[arrow], resizes, this.clock.count);
		const start = first + cell * cellWeights(chart)
			.reduce((best, weight, i, weights) => weight > weights[best] ? i : best, 0);
		return this.clock.clip({ start, end: start + cell });
	}
}
