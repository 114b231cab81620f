// The flame graph. Its canvas is the size of the window onto it, however deep the stacks are.

import { byId, element, freshContext, isFirstClick, typedById } from "./dom.js";
import { hideTooltip, showTooltip } from "./dom.js";
import { fitLabel } from "./label.js";
import { color } from "./theme.js";
import { childrenOf, lineage, pathOf } from "./tree.js";

const ROW_HEIGHT = 18;
const NARROWEST = 1.5;
const LABEL_MARGIN = 4;
const TRUNK_SHARE = 0.9;
const TRUNK_ROWS_SHOWN = 4;

/**
 * @typedef {import("./tree.js").Frame} Frame
 * @typedef {{frame: Frame, row: number, x: number, width: number}} Box
 * @typedef {{x: number, width: number}} Span
 *
 * @typedef {object} Scene
 * @property {Frame} zoomed
 * @property {number} side Whose weights are the widths.
 * @property {boolean} hangs Whether the root is at the top.
 * @property {(frame: Frame) => {name: string, fill: string, isFaded: boolean}} look
 * @property {(frame: Frame) => Node[]} explain
 */

/**
 * Rows of boxes, and in each row the runs of frames that are too narrow to draw.
 * @param {Scene} scene
 * @param {number} fullWidth
 */
function layOut({ zoomed, side }, fullWidth) {
	const scale = fullWidth / zoomed.weights[side];
	/** @type {{boxes: Box[], crowds: Span[]}[]} */
	const rows = lineage(zoomed)
		.map((frame, row) => ({ boxes: [{ frame, row, x: 0, width: fullWidth }], crowds: [] }));

	for (let row = rows.length; ; row++) {
		/** @type {Box[]} */
		const boxes = [];
		/** @type {Span[]} */
		const crowds = [];
		for (const parent of rows[row - 1].boxes) {
			let x = parent.x;
			let crowd = null;
			for (const frame of childrenOf(parent.frame)) {
				const width = frame.weights[side] * scale;
				if (width >= NARROWEST) {
					boxes.push({ frame, row, x, width });
					crowd = null;
				} else if (crowd) {
					crowd.width += width;
				} else if (width) {
					crowds.push(crowd = { x, width });
				}
				x += width;
			}
		}
		if (!boxes.length && !crowds.length)
			return rows;
		rows.push({ boxes, crowds });
	}
}

/** @param {number} x */
function snapToPixel(x) {
	return Math.round(x * devicePixelRatio) / devicePixelRatio;
}

export class Graph {
	/**
	 * @param {(path: number[]) => void} onZoom
	 * @param {(frame: Frame) => void} onPoint
	 */
	constructor(onZoom, onPoint) {
		this.canvas = typedById("graph", HTMLCanvasElement);
		this.scroller = byId("scroller");
		this.onZoom = onZoom;
		this.onPoint = onPoint;
		/** @type {Scene | null} */
		this.scene = null;
		/** @type {ReturnType<typeof layOut>} */
		this.rows = [];
		/** @type {Box | null} Where the mouse or the arrow keys have come to. */
		this.cursor = null;
		this.size = { width: 0, height: 0 };
		this.listen();
	}

	listen() {
		this.scroller.addEventListener("scroll", () => this.draw());
		this.canvas.addEventListener("mousemove", event => this.hover(event));
		for (const type of ["focus", "blur"])
			this.canvas.addEventListener(type, () => this.draw());
		this.canvas.addEventListener("mouseleave", hideTooltip);
		this.canvas.addEventListener("click", event => {
			const { box } = this.under(event);
			if (box && isFirstClick(event))
				this.onZoom(pathOf(box.frame));
		});
		new ResizeObserver(() => {
			const { width, height } = this.size;
			if (width !== this.canvas.clientWidth || height !== this.scroller.clientHeight)
				this.arrange();
		}).observe(this.scroller);
	}

	/** @param {Scene} scene */
	show(scene) {
		const last = this.scene;
		this.scene = scene;
		if (last && last.zoomed === scene.zoomed && last.side === scene.side)
			this.draw();
		else
			this.arrange();
	}

	arrange() {
		const { scene, scroller, canvas } = this;
		if (!scene)
			return;
		const isEmpty = !scene.zoomed.weights[scene.side];
		this.size = { width: canvas.clientWidth, height: scroller.clientHeight };
		this.rows = isEmpty ? [] : layOut(scene, this.size.width);
		this.cursor = null;
		canvas.style.height = `${this.size.height}px`;
		byId("rows").style.height = `${this.fullHeight()}px`;
		byId("empty").hidden = !isEmpty;

		const hidden = this.rowsToScrollPast(lineage(scene.zoomed).length) * ROW_HEIGHT;
		scroller.scrollTop = scene.hangs ? hidden : this.fullHeight() - this.size.height - hidden;
		hideTooltip();
		this.onPoint(scene.zoomed);
		this.draw();
	}

	/**
	 * Where a deep graph starts with a long trunk, the room goes to the branches.
	 * @param {number} zoomedRows
	 */
	rowsToScrollPast(zoomedRows) {
		const { rows, size, scene } = this;
		const fork = rows.findIndex(
			({ boxes }) => !boxes.some(({ width }) => width >= TRUNK_SHARE * size.width));
		const isAtRoot = zoomedRows === 1 && scene && !scene.hangs;
		const trunk = !isAtRoot ? zoomedRows : fork < 0 ? rows.length : fork;
		return Math.max(0, trunk - TRUNK_ROWS_SHOWN);
	}

	fullHeight() {
		return Math.max(this.rows.length * ROW_HEIGHT, this.size.height);
	}

	/** @param {number} row */
	topOf(row) {
		const hangs = this.scene && this.scene.hangs;
		const top = hangs ? row * ROW_HEIGHT : this.fullHeight() - (row + 1) * ROW_HEIGHT;
		return top - Math.round(this.scroller.scrollTop);
	}

	draw() {
		const { scene } = this;
		const cursor = this.canvas.matches(":focus-visible") ? this.current() : this.cursor;
		if (!scene)
			return;
		const context = freshContext(this.canvas);
		const zoomedRow = lineage(scene.zoomed).length - 1;

		this.rows.forEach(({ boxes, crowds }, row) => {
			const top = this.topOf(row);
			if (top <= -ROW_HEIGHT || top >= this.size.height)
				return;
			context.globalAlpha = 0.45;
			context.fillStyle = color("unknown");
			for (const { x, width } of crowds)
				context.fillRect(x, top, width, ROW_HEIGHT - 1);
			for (const box of boxes)
				this.drawBox(context, box, top, scene.look(box.frame), row < zoomedRow);
		});
		if (cursor) {
			context.globalAlpha = 1;
			context.strokeStyle = color("text");
			context.lineWidth = 1.5;
			context.strokeRect(cursor.x + 0.75, this.topOf(cursor.row) + 0.75,
				Math.max(cursor.width - 2.5, 0.5), ROW_HEIGHT - 2.5);
		}
	}

	/**
	 * @param {CanvasRenderingContext2D} context
	 * @param {Box} box
	 * @param {number} top
	 * @param {ReturnType<Scene["look"]>} look
	 * @param {boolean} isCaller Of the zoomed frame, and so not to scale.
	 */
	drawBox(context, { x, width }, top, { name, fill, isFaded }, isCaller) {
		const left = snapToPixel(x);
		const gap = width > 4 ? 1 : 0;

		context.globalAlpha = isFaded || isCaller ? 0.4 : 1;
		context.fillStyle = fill;
		context.fillRect(left, top, snapToPixel(x + width) - left - gap, ROW_HEIGHT - 1);
		if (width < 28)
			return;
		context.globalAlpha = isFaded || isCaller ? 0.7 : 1;
		context.fillStyle = color("label");
		context.fillText(fitLabel(context, name, width - 2 * LABEL_MARGIN),
			left + LABEL_MARGIN, top + ROW_HEIGHT / 2);
	}

	/** @param {MouseEvent} event */
	under({ offsetX, offsetY }) {
		const row = this.rows.find((_, index) =>
			offsetY >= this.topOf(index) && offsetY < this.topOf(index) + ROW_HEIGHT);
		const covers = (/** @type {Span} */ { x, width }) => offsetX >= x && offsetX < x + width;
		return row ? { box: row.boxes.find(covers), crowd: row.crowds.find(covers) } : {};
	}

	/** @param {MouseEvent} event */
	hover(event) {
		const { box, crowd } = this.under(event);
		this.canvas.style.cursor = box ? "pointer" : "";
		if (box && this.scene) {
			this.pointAt(box);
			showTooltip(event, this.scene.explain(box.frame));
		} else if (crowd) {
			showTooltip(event, [element("p", "", "Frames too narrow to draw: zoom, or search")]);
		} else {
			hideTooltip();
		}
	}

	/** @param {Box} box */
	pointAt(box) {
		if (box === this.cursor)
			return;
		this.cursor = box;
		this.onPoint(box.frame);
		this.draw();
	}

	/** The box under the cursor, or else the zoomed one. */
	current() {
		const row = this.scene && this.rows[lineage(this.scene.zoomed).length - 1];
		return this.cursor || (row && row.boxes[0]);
	}

	/**
	 * @param {Box} from
	 * @param {string} arrow "Left", "Right", "Up" or "Down".
	 * @returns {Box | undefined}
	 */
	neighbour(from, arrow) {
		const boxesIn = (/** @type {number} */ row) => row in this.rows ? this.rows[row].boxes : [];
		const beside = boxesIn(from.row);

		if (arrow === "Left" || arrow === "Right")
			return beside[beside.indexOf(from) + (arrow === "Left" ? -1 : 1)];
		if (arrow === (this.scene && this.scene.hangs ? "Up" : "Down"))
			return boxesIn(from.row - 1).find(({ frame }) => frame === from.frame.parent);
		return boxesIn(from.row + 1).filter(({ frame }) => frame.parent === from.frame)
			.sort((a, b) => b.width - a.width)[0];
	}

	/** @param {string} arrow */
	step(arrow) {
		const from = this.current();
		if (!from)
			return;
		const to = this.neighbour(from, arrow) || from;
		const top = this.topOf(to.row);
		const overhang = top + ROW_HEIGHT - this.size.height;
		this.scroller.scrollTop += Math.min(top, 0) + Math.max(overhang, 0);
		hideTooltip();
		this.pointAt(to);
	}
}
