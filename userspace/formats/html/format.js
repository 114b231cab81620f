// Numbers as text.

const grouped = new Intl.NumberFormat("en-US");

/**
 * @param {number} value
 * @param {string[]} units Each `step` times the last.
 */
function scaled(value, units, step = 1000) {
	let unit = 0;
	for (; value >= 999.5 && unit < units.length - 1; unit++)
		value /= step;
	return value.toFixed(!unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2) + units[unit];
}

/**
 * @param {number} value
 * @param {string} [noun] Singular.
 */
export function formatCount(value, noun) {
	return grouped.format(value) + (noun ? ` ${noun}${value === 1 ? "" : "s"}` : "");
}

/** @param {number} nanoseconds */
export function formatDuration(nanoseconds) {
	return nanoseconds ? scaled(nanoseconds, [" ns", " µs", " ms", " s"]) : "0";
}

/**
 * @param {number} weight
 * @param {string} unit A measure's.
 */
export function formatWeight(weight, unit) {
	if (unit === "nanoseconds")
		return formatDuration(weight);
	if (unit === "bytes")
		return scaled(weight, [" B", " KiB", " MiB", " GiB", " TiB"], 1024);
	return weight < 1e6 ? formatCount(weight) : scaled(weight, ["", " k", " M", " G", " T"]);
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
	const percent = whole ? 100 * part / whole : 0;
	return percent > 0 && percent < 0.005 ? "<0.01%" : `${percent.toFixed(2)}%`;
}

/**
 * @param {number} amount From change().
 * @param {boolean} isNormalised
 * @param {string} unit
 */
export function formatChange(amount, isNormalised, unit) {
	const size = Math.abs(amount);
	const sign = amount > 0 ? "+" : amount < 0 ? "−" : "";
	return sign + (isNormalised ? `${(100 * size).toFixed(2)} pp` : formatWeight(size, unit));
}
