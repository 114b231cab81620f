// Usage: node_stacks.js CASE [ARGUMENT]. Prints "ready" once it is warm, and runs until killed.
'use strict';

const vm = require('vm');
const { Worker, isMainThread } = require('worker_threads');

function leaf(seed) {
  for (let i = 0; i < 2000; i++) seed = (Math.imul(seed, 31) + i) | 0; // in leaf
  return seed;
}

function middle(seed) {
  return leaf(seed) ^ 1; // in middle
}

function outer(seed) {
  return middle(seed) ^ 2; // in outer
}

// Spends its time entering and leaving functions, and in inline caches.
const shapes = Array.from({ length: 16 }, (_, i) => ({ [`field${i}`]: i, value: i }));
const shortLeaf = (shape) => shape.value;
const shortMiddle = (shape) => shortLeaf(shape) + 1;

function shortOuter(seed) {
  for (let i = 0; i < 2000; i++) seed ^= shortMiddle(shapes[i & 15]);
  return seed;
}

function descend(depth) {
  return (depth > 1 ? descend(depth - 1) : repeat(outer, 200)) ^ 1;
}

function repeat(work, count) {
  let seed = 1;
  for (let i = 0; i < count; i++) seed = work(seed);
  return seed;
}

function compileWasm() {
  const text = (name) => [name.length, ...Buffer.from(name)];
  const sized = (bytes) => [bytes.length, ...bytes];
  const section = (id, bytes) => [id, ...sized(bytes)];
  const countDown = [0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b];

  return new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array([
    0, 0x61, 0x73, 0x6d, 1, 0, 0, 0,
    ...section(1, [1, 0x60, 1, 0x7f, 1, 0x7f]), // (i32) -> i32
    ...section(3, [3, 0, 0, 0]),
    ...section(7, [1, ...text('run'), 0, 2]),
    ...section(10, [
      3,
      ...sized([0, ...countDown, 0x20, 0, 0x0b]),
      // Each calls the one before, and adds 1.
      ...sized([0, 0x20, 0, 0x10, 0, 0x41, 1, 0x6a, 0x0b]),
      ...sized([0, 0x20, 0, 0x10, 1, 0x41, 1, 0x6a, 0x0b]),
    ]),
    ...section(0, [
      ...text('name'),
      ...section(1, [2, 0, ...text('wasm_leaf'), 2, ...text('wasm_outer')]),
    ]),
  ]))).exports;
}

function loadAddon() {
  const addon = { exports: {} };
  process.dlopen(addon, process.argv[3]);
  return addon.exports;
}

class Größe {
  get 長さ() {
    return [1, 2].map(function each(seed) { return outer(seed); }).length;
  }
}

// Each new function runs under the one of the fixed callers that has its remainder.
const callers = Array.from({ length: 7 }, (_, i) =>
  vm.runInThisContext(`(function caller_${i}(made) { return made(1) + 1; })`));
let madeCount = 0;

function makeAndRun() {
  const remainder = madeCount++ % callers.length;
  const made = vm.runInThisContext(`(function made_${remainder}_${madeCount}(seed) {
    for (let i = 0; i < 60000; i++) seed = (seed * 31 + i) | 0;
    return seed;
  })`);

  for (let i = 0; i < 1 + madeCount % 5; i++) callers[remainder](made);
  if (madeCount % 10 === 0) globalThis.gc();
}

const cases = {
  chain: () => outer,
  calls: () => shortOuter,
  deep: () => () => descend(500),
  churn: () => makeAndRun,
  mixed() {
    const wasm = compileWasm();
    const addon = loadAddon();
    const size = new Größe();
    const viaWasm = () => wasm.run(200000);
    const calledBack = () => repeat(outer, 30);
    const viaC = () => addon.callBack(calledBack);
    const viaBuiltin = () => size.長さ;

    return () => viaWasm() + viaC() + repeat(viaBuiltin, 15);
  },
  worker() {
    if (isMainThread) new Worker(__filename, { argv: ['worker'] });
    return isMainThread ? null : outer;
  },
  typescript() {
    const ts = require(process.argv[3]);
    const options = { noEmit: true, lib: ['lib.es2020.d.ts', 'lib.dom.d.ts'], types: [] };
    const sources = [require.resolve(process.argv[3]).replace(/js$/, 'd.ts')];

    require('fs').writeSync(1, 'ready\n');
    for (;;) ts.getPreEmitDiagnostics(ts.createProgram(sources, options));
  },
  junk() {
    const addon = loadAddon();

    return () => {
      const spoiled = vm.runInThisContext(
        `(function spoiled(spoil) { return spoil(spoiled) + ${madeCount++}; })`);
      return spoiled(addon.spoil) + repeat(outer, 300);
    };
  },
};

function main(work) {
  for (const end = Date.now() + 150; Date.now() < end;) repeat(work, 3);
  require('fs').writeSync(1, 'ready\n');
  for (;;) repeat(work, 100);
}

if (process.argv[2] === 'brief') {
  while (process.cpuUsage().user < 200000) repeat(outer, 100);
} else {
  const work = cases[process.argv[2]]();
  if (work) main(work);
}
