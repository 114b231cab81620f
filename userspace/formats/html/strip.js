// The time strip: the samples over time, the collector's pauses, and the chosen range.

import { element, factList, freshContext, hideTooltip, showTooltip, typedById } from "./dom.js";
import { formatCount, formatDuration, formatMoment, formatWeight } from "./format.js";
import { KINDS, PAUSE, RUNTIMES, unpack } from "./profile.js";
import { color } from "./theme.js";

const AXIS_HEIGHT = 18;
const PAUSE_HEIGHT = 8;
const STACKING = [...RUNTIMES, "managed", "native", "kernel", "unknown"];

/**
 * @typedef {import("./weights.js").Buckets} Buckets
 * @typedef {{start: number, duration: number, generation: number}} Pause
 *
 * @typedef {object} Activity
 * @property {Float64Array[]} timeline By kind and bucket.
 * @property {string} unit
 * @property {Set<number> | null} pids Whose pauses to show, or null for all.
 * @property {Buckets | null} range
 */

/**
 * The smallest of 1, 2, 5, 10, 20... that is large enough.
 * @param {number} least
 */
function roundStep(least) {
	const power = 10 ** Math.floor(Math.log10(least));
	return power * ([1, 2, 5].find(factor => factor * power >= least) || 10);
}

export class Strip {
	/**
	 * @param {import("./profile.js").Side} side
	 * @param {(range: Buckets | null) => void} onRange
	 */
	constructor(side, onRange) {
		this.canvas = typedById("strip", HTMLCanvasElement);
		this.count = side.bucket_count;
		this.bucketWidth = side.bucket_width;
		this.pauses = unpack(side.pauses);
		this.onRange = onRange;
		/** @type {Activity} */
		this.activity = { timeline: [], unit: "", pids: null, range: null };
		/** @type {{x: number, bucket: number, range: Buckets | null} | null} */
		this.drag = null;

		this.canvas.addEventListener("pointerdown", event => this.press(event));
		this.canvas.addEventListener("pointermove", event => this.move(event));
		this.canvas.addEventListener("lostpointercapture", () => this.release());
		this.canvas.addEventListener("pointerleave", hideTooltip);
		new ResizeObserver(() => this.draw()).observe(this.canvas);
	}

	/** @param {Activity} activity */
	show(activity) {
		this.activity = activity;
		this.draw();
	}

	/**
	 * Visits the pauses that overlap some buckets.
	 * @param {Buckets} range
	 * @param {(pause: Pause) => void} visit
	 */
	eachPause(range, visit) {
		const { pauses, bucketWidth, activity: { pids } } = this;
		for (let at = 0; at < pauses.length; at += PAUSE.size) {
			const end = pauses[at + PAUSE.end];
			const duration = pauses[at + PAUSE.duration];
			const generation = pauses[at + PAUSE.generation];
			if (end >= range.start * bucketWidth && end - duration < range.end * bucketWidth &&
				(!pids || pids.has(pauses[at + PAUSE.pid])))
				visit({ start: end - duration, duration, generation });
		}
	}

	/** @param {Buckets} range */
	describePauses(range) {
		let [count, total, oldest] = [0, 0, 0];
		this.eachPause(range, ({ duration, generation }) => {
			count++;
			total += duration;
			oldest = Math.max(oldest, generation);
		});
		const text = `${formatCount(count, "GC pause")}, ${formatDuration(total)}`;
		return { count, oldest, text };
	}

	/** @param {Buckets} range */
	describeRange({ start, end }) {
		return [start, end].map(at => formatMoment(at * this.bucketWidth, this.bucketWidth))
			.join(" to ");
	}

	/** @type {(range: Buckets, width: number) => number[]} */
	edges({ start, end }, width) {
		return [start, end].map(bucket => Math.round(bucket * width / this.count));
	}

	draw() {
		const { clientWidth: width, clientHeight: height } = this.canvas;
		if (!width || !this.activity.timeline.length)
			return;
		const context = freshContext(this.canvas);
		const floor = height - (this.pauses.length ? PAUSE_HEIGHT + 2 : 0);

		context.fillStyle = color("panel");
		context.fillRect(0, 0, width, height);
		this.drawAxis(context, width, height);
		this.drawSamples(context, width, floor);
		this.drawPauses(context, width, height - PAUSE_HEIGHT);
		this.drawRange(context, width, height);
	}

	/** @type {(context: CanvasRenderingContext2D, width: number, height: number) => void} */
	drawAxis(context, width, height) {
		const duration = this.count * this.bucketWidth;
		const step = roundStep(110 * duration / width);
		for (let time = 0; time < duration; time += step) {
			const x = Math.round(width * time / duration);
			const label = formatMoment(time, step);
			context.fillStyle = color("line");
			context.fillRect(x, 0, time ? 1 : 0, height);
			context.fillStyle = color("faint");
			if (x + 5 + context.measureText(label).width < width)
				context.fillText(label, x + 5, AXIS_HEIGHT / 2 + 1);
		}
	}

	/** @type {(context: CanvasRenderingContext2D, width: number, floor: number) => void} */
	drawSamples(context, width, floor) {
		const { timeline } = this.activity;
		const sums = timeline[0].map((_, at) => timeline.reduce((sum, kind) => sum + kind[at], 0));
		const scale = (floor - AXIS_HEIGHT - 2) / (Math.max(...sums) || 1);

		for (let bucket = 0; bucket < this.count; bucket++) {
			const [left, right] = this.edges({ start: bucket, end: bucket + 1 }, width);
			let bottom = floor;
			for (const kind of STACKING) {
				const height = timeline[KINDS.indexOf(kind)][bucket] * scale;
				context.fillStyle = color(kind);
				context.fillRect(left, bottom -= height, right - left, height);
			}
		}
	}

	/** @type {(context: CanvasRenderingContext2D, width: number, top: number) => void} */
	drawPauses(context, width, top) {
		const scale = width / (this.count * this.bucketWidth);
		const paused = new Uint8Array(width);

		this.eachPause({ start: 0, end: this.count }, ({ start, duration }) => {
			const left = Math.floor(Math.max(start, 0) * scale);
			paused.fill(1, left, Math.max(left + 2, Math.round((start + duration) * scale)));
		});
		context.fillStyle = color("pause");
		paused.forEach((isPaused, x) => isPaused && context.fillRect(x, top, 1, PAUSE_HEIGHT));
	}

	/** @type {(context: CanvasRenderingContext2D, width: number, height: number) => void} */
	drawRange(context, width, height) {
		const range = this.drag ? this.drag.range : this.activity.range;
		if (!range)
			return;
		const [left, right] = this.edges(range, width);
		context.globalAlpha = 0.65;
		context.fillStyle = color("page");
		context.fillRect(0, 0, left, height);
		context.fillRect(right, 0, width - right, height);
		context.globalAlpha = 1;
		context.strokeStyle = color("accent");
		context.lineWidth = 2;
		context.strokeRect(left + 1, 1, right - left - 2, height - 2);
	}

	/** @param {PointerEvent} event */
	bucketAt({ offsetX }) {
		const bucket = Math.floor(this.count * offsetX / this.canvas.clientWidth);
		return Math.max(0, Math.min(bucket, this.count - 1));
	}

	/** @param {PointerEvent} event */
	press(event) {
		if (event.button)
			return;
		this.canvas.setPointerCapture(event.pointerId);
		this.drag = { x: event.offsetX, bucket: this.bucketAt(event), range: null };
	}

	/** @param {PointerEvent} event */
	move(event) {
		const { drag } = this;
		const bucket = this.bucketAt(event);
		if (drag && (drag.range || Math.abs(event.offsetX - drag.x) > 2)) {
			drag.range =
				{ start: Math.min(drag.bucket, bucket), end: Math.max(drag.bucket, bucket) + 1 };
			this.draw();
		}
		const range = (drag && drag.range) || { start: bucket, end: bucket + 1 };
		showTooltip(event, this.explain(range));
	}

	/** A click without a drag chooses all of the time again. */
	release() {
		const range = this.drag && this.drag.range;
		this.drag = null;
		this.onRange(range);
	}

	/** @param {Buckets} range */
	explain(range) {
		const { timeline, unit } = this.activity;
		const pauses = this.describePauses(range);
		const facts = STACKING.map(kind => {
			const weights = timeline[KINDS.indexOf(kind)].subarray(range.start, range.end);
			const weight = Math.round(weights.reduce((sum, more) => sum + more, 0));
			return [kind, weight ? formatWeight(weight, unit) : ""];
		});
		if (pauses.count)
			facts.push(["runtime", `${pauses.text}, up to generation ${pauses.oldest}`]);
		return [element("h2", "", this.describeRange(range)), factList(facts)];
	}

	/**
	 * Moves the range for an arrow key. The first press chooses the first tenth.
	 * @param {number} direction -1 or 1.
	 * @param {boolean} resizes
	 */
	step(direction, resizes) {
		const { range } = this.activity;
		const distance = direction * Math.ceil(this.count / 50);
		if (!range) {
			this.onRange({ start: 0, end: Math.ceil(this.count / 10) });
		} else if (resizes) {
			const end = Math.max(range.start + 1, Math.min(range.end + distance, this.count));
			this.onRange({ start: range.start, end });
		} else {
			const shift = Math.max(-range.start, Math.min(distance, this.count - range.end));
			this.onRange({ start: range.start + shift, end: range.end + shift });
		}
	}
}
