// The table of functions.

import { byId, element, isFirstClick, setText, typedById } from "./dom.js";
import { formatChange, formatCount, formatShare, formatWeight } from "./format.js";
import { change } from "./weights.js";

const PAGE_ROWS = 50;

/**
 * @typedef {object} Listing
 * @property {import("./weights.js").Weights[]} sides
 * @property {string} unit
 * @property {boolean} isNormalised
 * @property {boolean[] | null} matches The functions to list, or null for all.
 * @property {number | null} picked
 * @property {number} sortedBy
 *
 * @typedef {object} Column
 * @property {string} title
 * @property {string} style
 * @property {(id: number) => number} rank The largest comes first.
 * @property {(id: number) => HTMLElement} cell
 */

/**
 * @param {string} title
 * @param {Float64Array} weights
 * @param {number} whole
 * @returns {Column}
 */
function shareColumn(title, weights, whole) {
	return {
		title,
		style: "number",
		rank: id => weights[id],
		cell(id) {
			const cell = element("td", "number share", formatShare(weights[id], whole));
			cell.style.setProperty("--share", `${100 * weights[id] / (whole || 1)}%`);
			return cell;
		},
	};
}

/**
 * @param {string} title
 * @param {Float64Array} weights
 * @param {string} unit
 * @returns {Column}
 */
function amountColumn(title, weights, unit) {
	return {
		title,
		style: "number amount",
		rank: id => weights[id],
		cell: id => element("td", "number amount", formatWeight(weights[id], unit)),
	};
}

/**
 * @param {"self" | "total"} part
 * @param {Listing} listing
 * @returns {Column[]}
 */
function weightColumns(part, { sides, unit, isNormalised }) {
	const title = part === "self" ? "Self" : "Total";
	if (sides.length === 1) {
		return [shareColumn(`${title} %`, sides[0][part], sides[0].whole),
			amountColumn(title, sides[0][part], unit)];
	}
	const changeOf = (/** @type {number} */ id) =>
		change(sides.map(side => side[part][id]), sides, isNormalised).amount;
	const columns = ["before", "after"].map((when, i) => isNormalised
		? shareColumn(`${title} ${when}`, sides[i][part], sides[i].whole)
		: amountColumn(`${title} ${when}`, sides[i][part], unit));

	return [{
		title: `${title} change`,
		style: "number",
		rank: id => Math.abs(changeOf(id)),
		cell(id) {
			const trend = ["fell", "", "rose"][Math.sign(changeOf(id)) + 1];
			return element("td", `number ${trend}`, formatChange(changeOf(id), isNormalised, unit));
		},
	}, ...columns];
}

/**
 * @param {import("./profile.js").Profile} profile
 * @returns {Column[]}
 */
function nameColumns(profile) {
	const baseName = (/** @type {string} */ path) => path.slice(path.lastIndexOf("/") + 1);
	const modules = profile.modules.map(baseName).sort();
	const places = new Map(modules.map((name, place) => [name, place]));

	return [{
		title: "Function",
		style: "name",
		rank: id => -id,
		cell: id => Object.assign(element("td", "name named", profile.names[id]),
			{ title: profile.names[id] }),
	}, {
		title: "Module",
		style: "module",
		rank: id => -(places.get(baseName(profile.module(id))) || 0),
		cell: id => element("td", "module", baseName(profile.module(id))),
	}];
}

/**
 * A word for each column, in order.
 * @param {boolean} compares
 */
export function columnKeys(compares) {
	const endings = compares ? ["change", "before", "after"] : ["share", "weight"];
	return [...["self", "total"].flatMap(part => endings.map(ending => `${part}-${ending}`)),
		"function", "module"];
}

/** Its rows are one stop for the Tab key, and arrows move among them. */
export class FunctionTable {
	/**
	 * @param {import("./profile.js").Profile} profile
	 * @param {(id: number) => void} onPick
	 * @param {(column: number) => void} onSort
	 */
	constructor(profile, onPick, onSort) {
		this.profile = profile;
		this.onPick = onPick;
		this.nameColumns = nameColumns(profile);
		this.onSort = onSort;
		this.body = typedById("function-rows", HTMLTableSectionElement);
		this.limit = PAGE_ROWS;
		/** @type {Listing | null} */
		this.listing = null;
		byId("more").addEventListener("click", () => {
			const firstNew = this.limit;
			this.limit *= 4;
			this.draw();
			this.body.rows[firstNew].focus();
		});
		this.body.addEventListener("focusin", ({ target }) => {
			for (const row of this.body.rows)
				row.tabIndex = row === target ? 0 : -1;
		});
	}

	/** @param {Listing} listing */
	show(listing) {
		const last = this.listing;
		this.listing = listing;
		if (last && last.sides === listing.sides && last.matches === listing.matches &&
			last.isNormalised === listing.isNormalised && last.sortedBy === listing.sortedBy) {
			this.markPicked(listing.picked);
		} else {
			this.limit = PAGE_ROWS;
			this.draw();
		}
	}

	draw() {
		const { listing, profile } = this;
		if (!listing)
			return;
		const { sides, matches, sortedBy } = listing;
		const columns = [...weightColumns("self", listing), ...weightColumns("total", listing),
			...this.nameColumns];
		const ids = [...profile.names.keys()].filter(id => (!matches || matches[id]) &&
			sides.some(side => side.total[id]) && profile.kind(id) !== "process");
		const ranks = new Float64Array(profile.names.length);
		const { total } = sides[sides.length - 1];

		for (const id of ids)
			ranks[id] = columns[sortedBy].rank(id);
		ids.sort((a, b) => ranks[b] - ranks[a] || total[b] - total[a]);
		this.keepingFocus(() => {
			byId("headings").replaceChildren(
				...columns.map((column, i) => this.heading(column, i, i === sortedBy)));
			this.body.replaceChildren(...ids.slice(0, this.limit).map(id => this.row(columns, id)));
		});
		byId("more").hidden = ids.length <= this.limit;
		setText("more", `Show more of the ${formatCount(ids.length, "function")}`);
		this.markPicked(listing.picked);
	}

	/**
	 * Gives the focus back to the heading or the function that had it, or else to the first row.
	 * @param {() => void} rebuild
	 */
	keepingFocus(rebuild) {
		const buttons = () => [...byId("headings").querySelectorAll("button")];
		const heading = buttons().findIndex(button => button === document.activeElement);
		const focused = [...this.body.rows].find(row => row === document.activeElement);

		rebuild();
		const rows = [...this.body.rows];
		const stop = rows.find(row => focused && row.dataset.id === focused.dataset.id) || rows[0];
		if (stop)
			stop.tabIndex = 0;
		if (heading >= 0)
			buttons()[heading].focus();
		else if (focused && stop)
			stop.focus();
	}

	/**
	 * @param {Column} column
	 * @param {number} index
	 * @param {boolean} isSorted
	 */
	heading(column, index, isSorted) {
		const heading = element("th", column.style, element("button", "", column.title));
		if (isSorted) {
			heading.setAttribute("aria-sort",
				this.nameColumns.includes(column) ? "ascending" : "descending");
		}
		heading.addEventListener("click", () => this.onSort(index));
		return heading;
	}

	/**
	 * @param {Column[]} columns
	 * @param {number} id
	 */
	row(columns, id) {
		const row = element("tr", this.profile.kind(id), ...columns.map(({ cell }) => cell(id)));
		row.tabIndex = -1;
		row.dataset.id = String(id);
		row.addEventListener("click", event => isFirstClick(event) && this.onPick(id));
		row.addEventListener("keydown", event => {
			const { key } = event;
			const next = key === "ArrowDown" ? row.nextSibling : row.previousSibling;
			if (key === "Enter" || key === " ")
				this.onPick(id);
			else if (key !== "ArrowDown" && key !== "ArrowUp")
				return;
			else if (next instanceof HTMLElement)
				next.focus();
			event.preventDefault();
		});
		return row;
	}

	/** @param {number | null} picked */
	markPicked(picked) {
		for (const row of this.body.rows) {
			if (row.dataset.id === String(picked))
				row.setAttribute("aria-current", "true");
			else
				row.removeAttribute("aria-current");
		}
	}
}
