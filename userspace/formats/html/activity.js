// What went on over time: the weight of the chosen threads, and the collector's pauses.

import { formatCount, formatDuration } from "./format.js";
import { KINDS, PAUSE, SLICE, STACKING, unpack } from "./profile.js";
import { slicesOf } from "./weights.js";

/**
 * @typedef {import("./weights.js").Buckets} Buckets
 * @typedef {{start: number, end: number, generation: number}} Pause From the first bucket on.
 */

/**
 * The median distance between the buckets that have samples.
 * @param {Uint8Array} isSampled
 */
function medianGap(isSampled) {
	const buckets = Uint32Array.from(isSampled.keys()).filter(bucket => isSampled[bucket]);
	const gaps = buckets.subarray(1).map((bucket, i) => bucket - buckets[i]).sort();
	return gaps[gaps.length >> 1] || 1;
}

export class Activity {
	/**
	 * @param {import("./profile.js").Profile} profile
	 * @param {import("./profile.js").Measure} measure Of the first side.
	 * @param {boolean[] | null} chosen A flag for each thread, or null for all.
	 */
	constructor(profile, measure, chosen) {
		const [side] = profile.sides;
		const threads = side.threads.filter((_, i) => chosen && chosen[i]);
		const pids = new Set(threads.map(({ pid }) => pid));

		this.unit = measure.unit;
		this.bucketWidth = side.bucket_width;
		this.count = side.bucket_count;
		this.usualGap = 1;
		/** @type {Map<string, Float64Array>} By the leaf's kind: the weight before each bucket. */
		this.sums = new Map();
		/** @type {Pause[]} */
		this.pauses = [];
		this.addSlices(profile, slicesOf(measure).shown, chosen);

		const pauses = unpack(side.pauses);
		for (let at = 0; at < pauses.length; at += PAUSE.size) {
			const end = pauses[at + PAUSE.end];
			const generation = pauses[at + PAUSE.generation];
			if (!chosen || pids.has(pauses[at + PAUSE.pid]))
				this.pauses.push({ start: end - pauses[at + PAUSE.duration], end, generation });
		}
	}

	/**
	 * @param {import("./profile.js").Profile} profile
	 * @param {Float64Array} slices
	 * @param {boolean[] | null} chosen
	 */
	addSlices({ functions, leaves, traits }, slices, chosen) {
		const { count, bucketWidth } = this;
		const isSampled = new Uint8Array(count);
		/** @type {{weights: Float64Array, opened: Float64Array}[]} By kind, and then by bucket. */
		const kinds = [];
		let hasWaits = false;

		for (let at = 0; at < slices.length; at += SLICE.size) {
			const bucket = slices[at + SLICE.bucket];
			isSampled[bucket] = 1;
			if (chosen && !chosen[slices[at + SLICE.thread]])
				continue;
			const kind = traits[2 * functions[leaves[slices[at + SLICE.stack]]] + 1];
			const { weights, opened } = kinds[kind] || (kinds[kind] =
				{ weights: new Float64Array(count), opened: new Float64Array(count) });
			const samples = slices[at + SLICE.samples];

			if (this.unit === "samples") {
				weights[bucket] += samples;
			} else if (slices[at + SLICE.waits]) {
				hasWaits = true;
				weights[bucket] += slices[at + SLICE.weight] - samples * bucketWidth;
				opened[bucket] += slices[at + SLICE.waits] - 1 - samples;
			} else {
				weights[bucket] += slices[at + SLICE.weight];
			}
		}
		this.usualGap = hasWaits ? 1 : medianGap(isSampled);
		for (const name of STACKING.filter(kind => KINDS.indexOf(kind) in kinds)) {
			const { weights, opened } = kinds[KINDS.indexOf(name)];
			const sums = new Float64Array(count + 1);
			for (let bucket = 0, open = 0; bucket < count; open += opened[bucket++])
				sums[bucket + 1] = sums[bucket] + weights[bucket] + open * bucketWidth;
			this.sums.set(name, sums);
		}
	}

	/**
	 * In the order in which the kinds are stacked.
	 * @param {Buckets} range
	 */
	byKind({ start, end }) {
		const [from, to] = [start, end].map(bucket => Math.max(0, Math.min(bucket, this.count)));
		return [...this.sums].map(([kind, sums]) => ({ kind, weight: sums[to] - sums[from] }));
	}

	/** @param {Buckets} range */
	weigh(range) {
		return this.byKind(range).reduce((sum, { weight }) => sum + weight, 0);
	}

	/**
	 * Tells of the parts of pauses that lie in a range, or says nothing if there are none.
	 * @param {Buckets | null} range
	 */
	describePauses(range) {
		const from = range ? range.start * this.bucketWidth : -Infinity;
		const to = range ? range.end * this.bucketWidth : Infinity;
		let [count, total, oldest] = [0, 0, 0];

		for (const { start, end, generation } of this.pauses) {
			if (end > from && start < to) {
				count++;
				total += Math.min(end, to) - Math.max(start, from);
				oldest = Math.max(oldest, generation);
			}
		}
		return {
			oldest,
			text: count ? `${formatCount(count, "GC pause")}, ${formatDuration(total)}` : "",
		};
	}
}
