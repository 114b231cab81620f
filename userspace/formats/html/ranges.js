// What the time strip and the heat map share: one grid of time, and ranges chosen by dragging.

import { element, factList, hideTooltip, showTooltip, typedById } from "./dom.js";
import { formatWeight } from "./format.js";

/**
 * @typedef {import("./weights.js").Buckets} Buckets
 * @typedef {import("./clock.js").Grid} Grid
 *
 * @typedef {object} Chart
 * @property {import("./activity.js").Activity} activity
 * @property {Grid} grid
 * @property {Buckets | null} range
 *
 * @typedef {object} RangeListener
 * @property {(range: Buckets | null) => void} preview
 * @property {(range: Buckets | null) => void} choose
 */

/**
 * Moves a range within the recording, or only its end if it `resizes`.
 * @param {Buckets} range
 * @param {number} distance
 * @param {boolean} resizes
 * @param {number} count The recording's buckets.
 */
export function movedRange({ start, end }, distance, resizes, count) {
	if (resizes)
		return { start, end: Math.max(start + 1, Math.min(end + distance, count)) };
	const shift = Math.max(-start, Math.min(distance, count - end));
	return { start: start + shift, end: end + shift };
}

/**
 * @param {Chart} chart
 * @param {import("./clock.js").Clock} clock
 * @param {Buckets} range
 */
function explainRange({ activity }, clock, range) {
	const { text, oldest } = activity.describePauses(range);
	const facts = activity.byKind(range)
		.map(({ kind, weight }) => [kind, weight ? formatWeight(weight, activity.unit) : ""]);

	facts.push(["runtime", text && `${text}, up to generation ${oldest}`]);
	return [element("h2", "", clock.describe(range)), factList(facts)];
}

/**
 * Lets the pointer explain and choose ranges on a canvas.
 * @param {string} id
 * @param {import("./clock.js").Clock} clock
 * @param {RangeListener} listener
 * @param {{chart: Chart | null, rangeAt: (grid: Grid, across: number, down: number) => Buckets,
 *   clickChooses: boolean}} view If a click does not choose what is under it, it drops the range.
 */
export function bindRanges(id, clock, listener, view) {
	const canvas = typedById(id, HTMLCanvasElement);
	/** @type {{x: number, y: number, from: Buckets, range: Buckets | null} | null} */
	let drag = null;

	/** @type {(chart: Chart, event: PointerEvent) => Buckets} */
	const under = ({ grid }, { offsetX, offsetY }) => {
		const [across, down] = [offsetX / canvas.clientWidth, offsetY / canvas.clientHeight]
			.map(share => Math.max(0, Math.min(share, 0.999999)));
		return view.rangeAt(grid, across, down);
	};
	canvas.addEventListener("pointerdown", event => {
		if (event.button || !view.chart)
			return;
		canvas.setPointerCapture(event.pointerId);
		drag = { x: event.offsetX, y: event.offsetY, from: under(view.chart, event), range: null };
	});
	canvas.addEventListener("pointermove", event => {
		if (!view.chart)
			return;
		const here = under(view.chart, event);
		const moved = drag ? Math.hypot(event.offsetX - drag.x, event.offsetY - drag.y) : 0;
		if (drag && (drag.range || moved > 2)) {
			const { start, end } = drag.from;
			drag.range =
				clock.clip({ start: Math.min(start, here.start), end: Math.max(end, here.end) });
			listener.preview(drag.range);
		}
		const range = (drag && drag.range) || clock.clip(here);
		if (range)
			showTooltip(event, explainRange(view.chart, clock, range));
		else
			hideTooltip();
	});
	canvas.addEventListener("lostpointercapture", () => {
		if (drag)
			listener.choose(drag.range || (view.clickChooses ? clock.clip(drag.from) : null));
		drag = null;
	});
	canvas.addEventListener("pointerleave", hideTooltip);
	return canvas;
}
