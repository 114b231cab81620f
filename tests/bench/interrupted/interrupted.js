// As interrupted.py. The times here are milliseconds.
"use strict";

const SHORTEST_GAP = 0.002;

function threadTime() {
	const { user, system } = process.threadCpuUsage();
	return (user + system) / 1000;
}

function spin(length) {
	const cpu = threadTime();
	let lost = 0;
	let last = performance.now();
	for (const end = last + length; last < end;) {
		const now = performance.now();
		if (now - last > SHORTEST_GAP)
			lost += now - last;
		last = now;
	}
	console.log(`lost ${Math.round(lost * 1e6)} ${Math.round((threadTime() - cpu) * 1e6)}`);
}

function descend(depth, length) {
	return depth ? descend(depth - 1, length) : spin(length);
}

descend(28, Number(process.argv[2]) * 1000);
