// What was recorded, and how far it can be trusted.

import { byId, element, factList, setText } from "./dom.js";
import { formatCount, formatDuration, formatShare } from "./format.js";
import { printable } from "./profile.js";

/** @typedef {import("./profile.js").Side} Side */

/** @param {Side["runtime"]} runtime */
function runtimeFacts(runtime) {
	if (!runtime)
		return [];
	const { gc, jit } = runtime;
	const [total, median, p99, longest] =
		[gc.total_ns, gc.median_ns, gc.p99_ns, gc.max_ns].map(formatDuration);
	return [
		["GC", gc.count ? `${formatCount(gc.count, "pause")}, ${total} in all; median ${median}, ` +
			`99th percentile ${p99}, longest ${longest}` : ""],
		["JIT", jit.count
			? `${formatCount(jit.count, "method")} in ${formatDuration(jit.total_ns)}` : ""],
	];
}

/** @param {Side} side */
function details(side) {
	/** @type {(count: number, whole: number) => string} */
	const part = (count, whole) => `${formatCount(count)} (${formatShare(count, whole)})`;
	const shortfalls = side.shortfalls.map(({ count, kind, cause, remedy, example, runtime }) =>
		element("li", "", element("b", "", `${formatCount(count)} ${kind}: `), cause,
			runtime ? ` (${runtime})` : "",
			example ? ` (most often ${example})` : "",
			element("p", "remedy", `Remedy: ${remedy}`)));

	return element("section", "", element("h2", "", side.title), factList([
		["Command", side.command],
		["Machine", [side.host, side.machine].filter(Boolean).join(", ")],
		["Started", side.date ? new Date(side.date).toLocaleString() : ""],
		["Length", formatDuration(side.duration)],
		["Samples", formatCount(side.samples)],
		["Lost", part(side.lost, side.samples + side.lost)],
		["Throttled", formatCount(side.throttled, "time")],
		["Truncated", part(side.truncated, side.samples)],
		["Unnamed", part(side.unnamed, side.samples)],
		...runtimeFacts(side.runtime),
	]), element("ul", "", ...shortfalls, ...side.notices.map(text => element("li", "", text))));
}

/** @param {Side[]} sides */
export function showSummary(sides) {
	const title = sides.map(side => side.title).join(" → ");
	const [samples, lost, truncated, unnamed, guessed, throttled] =
		/** @type {const} */ (["samples", "lost", "truncated", "unnamed", "guessed", "throttled"])
			.map(key => sides.reduce((sum, side) => sum + side[key], 0));
	/** @type {(count: number, whole: number) => string} */
	const share = (count, whole) => count ? formatShare(count, whole) : "0";

	document.title = printable(`${title} · mixprof`);
	setText("title", title);
	setText("command", sides.length === 1 ? sides[0].command : "");
	setText("quality", `${share(lost, samples + lost)} lost · ` +
		`${share(truncated, samples)} truncated · ${share(unnamed, samples)} unnamed` +
		(guessed ? ` · ${share(guessed, samples)} guessed` : ""));
	byId("quality").classList
		.toggle("doubtful", throttled > 0 || lost + truncated + unnamed + guessed > samples / 100);
	byId("quality-details").replaceChildren(...sides.map(details));
}
