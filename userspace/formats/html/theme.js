// Light and dark, and the style sheet's colours for the canvases.

const SHADES = 5;

/** @type {Map<string, string>} */
const knownColors = new Map();

/** @param {boolean} isDark */
export function setTheme(isDark) {
	document.documentElement.dataset.theme = isDark ? "dark" : "light";
	knownColors.clear();
}

export function isDarkTheme() {
	return document.documentElement.dataset.theme === "dark";
}

/** @param {string} name */
function channels(name) {
	const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
	return [1, 3, 5].map(at => parseInt(hex.slice(at, at + 2), 16));
}

/**
 * One of the style sheet's colours, with some of another mixed in.
 * @param {string} name
 * @param {string} [other]
 * @param {number} [percent]
 */
export function color(name, other = name, percent = 0) {
	const key = `${name} ${other} ${percent}`;
	let mixed = knownColors.get(key);
	if (!mixed) {
		const to = channels(other);
		const parts = channels(name).map((from, i) => from + (to[i] - from) * percent / 100);
		mixed = `rgb(${parts.map(Math.round).join()})`;
		knownColors.set(key, mixed);
	}
	return mixed;
}

/**
 * A function keeps its shade from one profile to the next.
 * @param {string} kind
 * @param {string} name
 */
export function functionColor(kind, name) {
	let hash = 0;
	for (let i = Math.max(0, name.length - 24); i < name.length; i++)
		hash = (hash * 31 + name.charCodeAt(i)) % 65521;
	return color(kind, "page", 7 * (hash % SHADES));
}

/** @param {number} share Of the weight that gets the strongest colour. */
export function heatColor(share) {
	const level = Math.ceil(40 * share) * 5;
	if (share <= 0)
		return color("panel");
	return level <= 100 ? color("cool", "warm", level) : color("warm", "hot", level - 100);
}

/** @param {number} relative From -1 for gone to 1 for new. */
export function changeColor(relative) {
	const strength = Math.round(100 * Math.abs(relative) ** 0.8);
	return color("same", relative > 0 ? "more" : "less", strength);
}
