// Connects the controls and the keys to the state, and the state to the views.

import { Address } from "./address.js";
import { filterStatus, frameStatus, frameTooltip, lookOf } from "./captions.js";
import { searchStatus, selectionStatus } from "./captions.js";
import { Clock } from "./clock.js";
import { bindChoice, byId, element, setText, typedById } from "./dom.js";
import { Graph } from "./graph.js";
import { listMeasures, listThreads } from "./menus.js";
import { createModel, visitMatch } from "./model.js";
import { Profile } from "./profile.js";
import { showSummary } from "./summary.js";
import { FunctionTable, columnKeys } from "./table.js";
import { isDarkTheme, setTheme } from "./theme.js";
import { Timeline } from "./timeline.js";
import { pathOf } from "./tree.js";

/** @typedef {import("./model.js").State} State */

function hasUsableFocus() {
	const focused = document.activeElement;
	return focused !== null && focused !== document.body && !focused.matches(":disabled") &&
		focused.getClientRects().length > 0;
}

class Page {
	/** @param {Profile} profile */
	constructor(profile) {
		this.compares = profile.sides.length > 1;
		document.body.classList.toggle("compares", this.compares);
		this.model = createModel(profile);
		this.clock = new Clock(profile.sides[0]);
		this.address = new Address([profile, this.clock, columnKeys(this.compares)], {
			measure: 0, thread: "", range: null, period: null, isInverted: false, zoom: [],
			query: "", picked: null, visit: -1, side: profile.sides.length - 1, isNormalised: true,
			sortedBy: 0, showsHeat: true, showsTable: true,
		});
		this.shown = this.model(this.address.read());
		this.search = typedById("search", HTMLInputElement);
		this.measureMenu = typedById("measure", HTMLSelectElement);
		this.threadMenu = typedById("thread", HTMLSelectElement);
		this.timeline = new Timeline(this.clock, range => this.update({ range }));
		this.graph = new Graph(zoom => this.update({ zoom }),
			frame => byId("status").replaceChildren(...frameStatus(this.shown, frame)));
		this.table = new FunctionTable(profile,
			id => this.update({ picked: id === this.shown.state.picked ? null : id }),
			sortedBy => this.update({ sortedBy }));
		this.showDirection = bindChoice("direction",
			value => this.update({ isInverted: value === "inverted", zoom: [] }));
		this.showScale = bindChoice("scale",
			value => this.update({ isNormalised: value === "normalised" }));
		this.showWidths = bindChoice("widths",
			value => this.update({ side: Number(value === "after") }));

		showSummary(profile.sides);
		listMeasures(this.measureMenu, profile.sides[this.shown.state.side]);
		listThreads(this.threadMenu, this.shown);
		byId("legend").prepend(...profile.languages().map(kind => element("li", kind, kind)));
		byId("pause-legend").hidden = !profile.sides[0].pauses;
		this.listen();
		this.show(this.shown.state);
	}

	/**
	 * @param {Partial<State>} changes
	 * @param {string} [gesture] See Address.
	 */
	update(changes, gesture = "") {
		const last = this.shown.state;

		this.show({ ...last, visit: -1, ...changes });
		this.address.write(last, this.shown.state, gesture);
	}

	/** @param {State} state */
	show(state) {
		const last = this.shown;
		const shown = this.shown = this.model(state);
		const { sides, unit, zoomed, matches } = shown;
		const { picked, isNormalised, sortedBy } = state;
		const focused = document.activeElement;

		if (sides !== last.sides)
			listThreads(this.threadMenu, shown);
		this.showControls(state);
		setText("matched", searchStatus(shown));
		byId("filter").replaceChildren(...filterStatus(shown));
		byId("selection").replaceChildren(...selectionStatus(shown, this.clock));
		this.table.show({ sides, unit, matches, picked, isNormalised, sortedBy });
		this.timeline.show(shown);
		this.graph.show({
			zoomed,
			side: state.side,
			hangs: state.isInverted,
			look: frame => lookOf(shown, frame),
			explain: frame => frameTooltip(shown, frame),
		});
		// What had the focus may now be gone, hidden or disabled.
		if (focused !== document.body && !hasUsableFocus())
			this.focusGraph();
	}

	focusGraph() {
		this.graph.canvas.focus();
	}

	/** @param {State} state */
	showControls(state) {
		this.showDirection(state.isInverted ? "inverted" : "flame");
		this.showScale(state.isNormalised ? "normalised" : "absolute");
		this.showWidths(state.side ? "after" : "before");
		this.measureMenu.value = String(state.measure);
		this.threadMenu.value = state.thread;
		if (this.search.value !== state.query)
			this.search.value = state.query;
		typedById("reset", HTMLButtonElement).disabled = !state.zoom.length && !state.query &&
			state.picked === null && !state.range && !state.period;
		byId("copy-range").hidden = !state.range || !navigator.clipboard;
		byId("magnify").hidden = !state.range && !state.period;
		setText("magnify", this.canMagnify() ? "Magnify" : "All the time");
		byId("fold-heat").setAttribute("aria-expanded", String(state.showsHeat));
		byId("fold-heat").hidden = this.clock.count < 2;
		byId("fold").setAttribute("aria-expanded", String(state.showsTable));
		byId("functions").hidden = !state.showsTable;
	}

	canMagnify() {
		const { range, period } = this.shown.state;
		return range !== null &&
			!(period && period.start === range.start && period.end === range.end);
	}

	listen() {
		const { search, measureMenu, threadMenu } = this;
		/** @type {Record<string, () => void>} */
		const buttons = {
			"reset": () =>
				this.update({ zoom: [], query: "", picked: null, range: null, period: null }),
			"theme": () => this.useTheme(!isDarkTheme()),
			"quality": () => typedById("quality-dialog", HTMLDialogElement).showModal(),
			"help": () => typedById("help-dialog", HTMLDialogElement).showModal(),
			"fold": () => this.update({ showsTable: !this.shown.state.showsTable }),
			"fold-heat": () => this.update({ showsHeat: !this.shown.state.showsHeat }),
			"magnify": () =>
				this.update({ period: this.canMagnify() ? this.shown.state.range : null }),
			"copy-range": () => {
				const { range } = this.shown.state;
				if (range)
					navigator.clipboard.writeText(this.clock.flagsFor(range));
			},
		};
		for (const [id, act] of Object.entries(buttons))
			byId(id).addEventListener("click", act);
		search.addEventListener("input",
			() => this.update({ query: search.value, picked: null }, "typing"));
		search.addEventListener("blur", () => this.address.endGesture());
		measureMenu.addEventListener("change", () => this.update({ measure: +measureMenu.value }));
		threadMenu.addEventListener("change", () => this.update({ thread: threadMenu.value }));
		darkPreference.addEventListener("change", ({ matches }) => this.useTheme(matches));
		addEventListener("popstate", () => this.show(this.address.read()));
		// On coming back, a browser may fill in the controls as it remembers them.
		addEventListener("pageshow", () => this.showControls(this.shown.state));
		document.addEventListener("keydown", event => {
			const act = this.actionFor(event);
			if (act) {
				event.preventDefault();
				if (!hasUsableFocus())
					this.focusGraph();
				act();
			}
		});
	}

	/** @param {boolean} isDark */
	useTheme(isDark) {
		setTheme(isDark);
		this.timeline.draw();
		this.graph.draw();
	}

	/**
	 * @param {KeyboardEvent} event
	 * @returns {(() => void) | undefined}
	 */
	actionFor({ key, target, shiftKey, ctrlKey, metaKey, altKey }) {
		if (document.querySelector("dialog[open]") || altKey)
			return undefined;
		// The browser's own search cannot see into a canvas.
		if (ctrlKey || metaKey)
			return key === "f" ? () => this.startSearch() : undefined;
		if (target === this.search)
			return this.searchKeys()[key];
		if (target instanceof HTMLSelectElement)
			return undefined;
		if (key.startsWith("Arrow") && !byId("functions").contains(document.activeElement))
			return () => this.step(key.slice("Arrow".length), shiftKey);
		if (key === "Enter" && target !== this.graph.canvas && target !== document.body)
			return undefined;
		const ownKeys = this.compares ? this.differenceKeys() : this.singleKeys();
		return ownKeys[key] || this.commonKeys()[key];
	}

	/**
	 * @param {string} arrow
	 * @param {boolean} hasShift
	 */
	step(arrow, hasShift) {
		const range = this.timeline.stepped(arrow, hasShift);

		if (range === undefined) {
			this.focusGraph();
			this.graph.step(arrow);
		} else {
			this.update({ range }, "arrows");
		}
	}

	/** @returns {Record<string, () => void>} */
	searchKeys() {
		/** @param {Partial<State>} changes */
		const leave = changes => {
			this.focusGraph();
			this.update(changes);
		};
		return {
			Enter: () => leave(visitMatch(this.shown, 1)),
			Escape: () => leave({ query: "" }),
		};
	}

	/** @returns {Record<string, () => void>} */
	commonKeys() {
		const { shown } = this;
		const { clipboard } = navigator;
		const { frame } = this.graph.current() || { frame: shown.zoomed };
		return {
			"Enter": () => this.update({ zoom: pathOf(frame) }),
			"Backspace": () => this.update({ zoom: pathOf(shown.zoomed).slice(0, -1) }),
			"Escape": () => this.stepBack(),
			"/": () => this.startSearch(),
			"n": () => this.update(visitMatch(shown, 1)),
			"N": () => this.update(visitMatch(shown, -1)),
			"c": () => clipboard && clipboard.writeText(shown.profile.names[frame.id]),
			"i": () => this.update({ isInverted: !shown.state.isInverted, zoom: [] }),
			"f": () => byId("fold").click(),
			"q": () => byId("quality").click(),
			"t": () => byId("theme").click(),
			"?": () => byId("help").click(),
		};
	}

	/** @returns {Record<string, () => void>} */
	singleKeys() {
		const next = (this.shown.state.measure + 1) % this.measureMenu.length;
		const { strip, heat } = this.timeline;
		return {
			e: () => this.update({ measure: next }),
			s: () => strip.canvas.focus(),
			h: () => {
				this.update({ showsHeat: true });
				heat.canvas.focus();
			},
			m: () => byId("magnify").click(),
		};
	}

	/** @returns {Record<string, () => void>} */
	differenceKeys() {
		const { isNormalised, side } = this.shown.state;
		return {
			a: () => this.update({ isNormalised: !isNormalised }),
			b: () => this.update({ side: 1 - side }),
		};
	}

	startSearch() {
		this.search.focus();
		this.search.select();
	}

	stepBack() {
		const { zoom, query, picked, range } = this.shown.state;
		if (zoom.length)
			this.update({ zoom: [] });
		else if (query || picked !== null)
			this.update({ query: "", picked: null });
		else
			this.update(range ? { range: null } : { period: null });
	}
}

function readProfile() {
	try {
		return new Profile(JSON.parse(byId("profile").textContent || ""));
	} catch (error) {
		setText("failure", `This page cannot read its profile (${error}). ` +
			"If the file was cut short, write it again with mixprof report.");
		byId("failure").hidden = false;
		throw error;
	}
}

const darkPreference = matchMedia("(prefers-color-scheme: dark)");

setTheme(darkPreference.matches);
new Page(readProfile());
