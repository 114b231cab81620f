// A recording's time: as the clock showed it, as flags name it, and divided into a grid.

import { formatDuration } from "./format.js";

/**
 * @typedef {import("./weights.js").Buckets} Buckets
 *
 * @typedef {object} Grid Whole columns of the heat map, which may reach past the recording. Lengths
 *   are in buckets.
 * @property {number} start
 * @property {number} end
 * @property {number} cell
 * @property {number} column
 */

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60000, 3600000, 86400000];
const ROUND_LENGTHS = [1, 2, 5, 10, 20, 50, 100, 200, 500,
	...[SECOND, MINUTE].flatMap(unit => [1, 2, 5, 10, 20, 30].map(count => count * unit)),
	...[1, 2, 3, 6, 12].map(count => count * HOUR), DAY];
const LEAST_ROWS = 20;
const NARROWEST_COLUMN = 5;

/**
 * The shortest round length that is long enough and a multiple of `unit`, in milliseconds.
 * @param {number} least
 * @param {number} unit
 */
function roundLength(least, unit) {
	const longest = DAY % unit ? unit : DAY;
	return ROUND_LENGTHS.find(length => length >= least && length % unit === 0) ||
		longest * Math.ceil(least / longest);
}

/**
 * A double would lose the nanoseconds.
 * @param {bigint} nanoseconds
 */
function exactSeconds(nanoseconds) {
	const digits = String(nanoseconds < 0 ? 0 : nanoseconds).padStart(10, "0");
	return `${digits.slice(0, -9)}.${digits.slice(-9)}`.replace(/\.?0*$/, "");
}

/** Its times are milliseconds: since 1970 if the recording has a date, else on its own clock. */
export class Clock {
	/** @param {import("./profile.js").Side} side */
	constructor(side) {
		this.side = side;
		this.count = side.bucket_count;
		this.bucketLength = side.bucket_width / 1e6;
	}

	/** @param {number} bucket */
	timeOf(bucket) {
		return this.side.origin + bucket * this.bucketLength;
	}

	/** @param {number} time */
	bucketOf(time) {
		return (time - this.side.origin) / this.bucketLength;
	}

	/**
	 * The part of a range that was recorded, or null.
	 * @param {Buckets} range
	 */
	clip(range) {
		const [start, end] = [Math.max(range.start, 0), Math.min(range.end, this.count)];
		return start < end ? { start, end } : null;
	}

	/**
	 * How far the reader's zone is ahead of UTC.
	 * @param {number} time
	 */
	zoneOffset(time) {
		return this.side.date ? -new Date(time).getTimezoneOffset() * MINUTE || 0 : 0;
	}

	/**
	 * The date and the time of day in the reader's zone, or nothing if there is no such date.
	 * @param {number} time
	 */
	localParts(time) {
		const text = this.side.date ? new Date(time + this.zoneOffset(time)).toJSON() : null;
		return text ? text.slice(0, -1).split("T") : [];
	}

	/**
	 * With enough digits to tell apart times that are `step` from each other.
	 * @param {number} time
	 * @param {number} step
	 */
	format(time, step) {
		const decimals = [SECOND, 100, 10].filter(unit => step % unit).length;
		const [date, clock] = this.localParts(time);
		if (!date)
			return `${(time / SECOND).toFixed(decimals)} s`;
		if (step % MINUTE === 0)
			return clock.startsWith("00:00") ? date : clock.slice(0, 5);
		return clock.slice(0, decimals ? 9 + decimals : 8);
	}

	/**
	 * Such as "2026-01-31 UTC+01:00", or nothing.
	 * @param {number} bucket
	 */
	describeDay(bucket) {
		const time = this.timeOf(bucket);
		const [date] = this.localParts(time);
		const offset = this.zoneOffset(time);
		const size = new Date(Math.abs(offset)).toJSON().slice(11, 16);
		return date ? `${date} UTC${offset ? (offset > 0 ? "+" : "−") + size : ""}` : "";
	}

	/** @param {Buckets} range */
	describe({ start, end }) {
		const from = this.format(this.timeOf(start), this.bucketLength);
		return `${this.describeLength(end - start)} from ${from}`;
	}

	/** @param {number} buckets */
	describeLength(buckets) {
		return formatDuration(buckets * this.side.bucket_width).replace(/\.0+ /, " ");
	}

	/**
	 * The flags that give `report` the samples of a range.
	 * @param {Buckets} range
	 */
	flagsFor({ start, end }) {
		const { bucket_width: width, origin, stream_origin: streamOrigin, windows } = this.side;
		const [from, to] = [start * width, end * width - 1];
		const parts = windows.map(([first, last]) => [Math.max(first, from), Math.min(last, to)])
			.filter(([first, last]) => first <= last);
		/** @type {(base: bigint, time: number) => string} */
		const seconds = (base, time) => exactSeconds(base + BigInt(time));

		if (!parts.length)
			return "";
		// Several files have only the wall clock in common.
		if (streamOrigin === null) {
			const [[first, last]] = parts;
			const base = BigInt(origin) * BigInt(1e6);
			return `--since @${seconds(base, first)} --until @${seconds(base, last + 1)}`;
		}
		const texts =
			parts.map(part => part.map(time => seconds(BigInt(streamOrigin), time)).join(","));
		return texts.length > 1 ? `--time '${texts.join(" ")}'` : `--time ${texts[0]}`;
	}

	/**
	 * The finest grid that fits, with a sample or two in each cell of a busy program.
	 * @param {Buckets} period
	 * @param {number} width In pixels.
	 * @param {number} usualGap Between samples, in buckets.
	 * @returns {Grid}
	 */
	grid(period, width, usualGap) {
		const { bucketLength } = this;
		const span = period.end - period.start;
		const least = Math.max(span * NARROWEST_COLUMN / (LEAST_ROWS * Math.max(width, 1)),
			usualGap > 1 ? Math.min(2 * usualGap, span / 200) : 1);
		const cell = roundLength(least * bucketLength, bucketLength);
		const rows = Math.min(LEAST_ROWS, Math.ceil(Math.sqrt(span * bucketLength / cell) / 2));
		const column = roundLength(rows * cell, cell);
		const [first, last] = [period.start, period.end].map(at => this.timeOf(at) / column);

		return {
			start: this.bucketOf(Math.floor(first) * column),
			end: this.bucketOf(Math.ceil(last) * column),
			cell: cell / bucketLength,
			column: column / bucketLength,
		};
	}

	/**
	 * Round times for an axis.
	 * @param {Buckets} period
	 * @param {number} most
	 */
	ticks(period, most) {
		const [from, to] = [this.timeOf(period.start), this.timeOf(period.end)];
		const step = roundLength((to - from) / most, 1);
		const zone = this.zoneOffset(from);
		const first = Math.ceil((from + zone) / step) * step - zone;

		return Array.from({ length: Math.ceil((to - first) / step) }, (_, i) => first + i * step)
			.map(time => ({ bucket: this.bucketOf(time), label: this.format(time, step) }));
	}
}
