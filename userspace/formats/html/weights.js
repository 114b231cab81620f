// Sums the samples that the reader has chosen, by node, by function and by time.

import { KINDS, SLICE, unpack } from "./profile.js";

/**
 * @typedef {import("./profile.js").Profile} Profile
 * @typedef {import("./profile.js").Measure} Measure
 * @typedef {import("./profile.js").Thread} Thread
 * @typedef {{start: number, end: number}} Buckets The end is exclusive.
 */

/** @type {Map<Measure, Float64Array>} */
const unpackedSlices = new Map();

/** @param {Measure} measure */
export function slicesOf(measure) {
	const slices = unpackedSlices.get(measure) || unpack(measure.slices);
	unpackedSlices.set(measure, slices);
	return slices;
}

/** What one side weighs under one choice of event, threads and time. */
export class Weights {
	/**
	 * @param {Profile} profile
	 * @param {import("./profile.js").Side} side
	 * @param {Measure} measure
	 * @param {(thread: Thread) => boolean} isChosen
	 * @param {Buckets | null} range
	 */
	constructor(profile, side, measure, isChosen, range) {
		this.samples = 0;
		this.bucketWidth = side.bucket_width;
		/** By stack. */
		this.stacks = new Float64Array(profile.leaves.length);
		/** By node, with callees. */
		this.nodes = new Float64Array(profile.functions.length);
		/** By function. A recursive stack counts once in a total. */
		this.self = new Float64Array(profile.names.length);
		this.total = new Float64Array(profile.names.length);
		/** By the sampled function's kind and then by bucket, whatever the range. */
		this.timeline = KINDS.map(() => new Float64Array(side.bucket_count));

		this.addSlices(profile, slicesOf(measure), side.threads.map(isChosen),
			range || { start: 0, end: side.bucket_count });
		this.addUp(profile);
		this.whole = this.nodes[0];
	}

	/**
	 * @param {Profile} profile
	 * @param {Float64Array} slices
	 * @param {boolean[]} threads
	 * @param {Buckets} range
	 */
	addSlices({ functions, leaves, traits }, slices, threads, range) {
		for (let at = 0; at < slices.length; at += SLICE.size) {
			if (!threads[slices[at + SLICE.thread]])
				continue;
			const stack = slices[at + SLICE.stack];
			const timeline = this.timeline[traits[2 * functions[leaves[stack]] + 1]];
			// A wait is sampled as it ends, so a long one reaches back into earlier buckets.
			const end = slices[at + SLICE.bucket] + 1;
			const blocked = slices[at + SLICE.blocked] / this.bucketWidth;
			const length = Math.min(Math.max(blocked, 1), end);
			const density = slices[at + SLICE.weight] / length;
			const overlap = Math.min(end, range.end) - Math.max(end - length, range.start);

			for (let back = 0; back < length; back++)
				timeline[end - 1 - back] += density * Math.min(length - back, 1);
			if (overlap > 0) {
				this.stacks[stack] += Math.round(density * overlap);
				this.samples += slices[at + SLICE.samples];
			}
		}
	}

	/** @param {Profile} profile */
	addUp({ functions, parents, recurs, leaves }) {
		const { stacks, nodes, self, total } = this;

		for (let stack = 0; stack < leaves.length; stack++) {
			nodes[leaves[stack]] = stacks[stack];
			self[functions[leaves[stack]]] += stacks[stack];
		}
		for (let node = nodes.length - 1; node > 0; node--) {
			const weight = nodes[node];
			if (!weight)
				continue;
			nodes[parents[node]] += weight;
			if (!recurs[node])
				total[functions[node]] += weight;
		}
	}
}

/**
 * The change between two weights: in their unit, or if normalised in shares of each side's whole.
 * @param {number[]} pair
 * @param {Weights[]} sides
 * @param {boolean} isNormalised
 */
export function change(pair, sides, isNormalised) {
	const [before, after] =
		pair.map((weight, i) => isNormalised && weight ? weight / sides[i].whole : weight);
	return { amount: after - before, relative: (after - before) / (Math.max(before, after) || 1) };
}
