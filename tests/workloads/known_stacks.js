// Spends its time in outer > middle > leaf, and in outer > wasm_outer > wasm_leaf.
// Run it with --no-turbo-inlining.
'use strict';

const text = (name) => [name.length, ...Buffer.from(name)];
const sized = (bytes) => [bytes.length, ...bytes];
const section = (id, bytes) => [id, ...sized(bytes)];

const wasm = new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array([
  0, 0x61, 0x73, 0x6d, 1, 0, 0, 0,
  ...section(1, [1, 0x60, 1, 0x7f, 1, 0x7f]), // (i32) -> i32
  ...section(3, [2, 0, 0]),
  ...section(7, [1, ...text('run'), 0, 1]),
  ...section(10, [
    2,
    // Counts its argument down to zero.
    ...sized([0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x20, 0, 0x0b]),
    // Calls that, and adds 1.
    ...sized([0, 0x20, 0, 0x10, 0, 0x41, 1, 0x6a, 0x0b]),
  ]),
  ...section(0, [
    ...text('name'),
    ...section(1, [2, 0, ...text('wasm_leaf'), 1, ...text('wasm_outer')]),
  ]),
]))).exports;

function leaf(seed) {
  for (let i = 0; i < 50000; i++) seed = (Math.imul(seed, 31) + i) | 0;
  return seed;
}

function middle(seed) {
  return leaf(seed) ^ 1;
}

function outer(seed) {
  return middle(seed) ^ wasm.run(100000);
}

function cpuTime() {
  return process.cpuUsage().user / 1000;
}

function main() {
  let seed = 1;
  console.log('ready');
  for (const end = cpuTime() + Number(process.argv[2]); cpuTime() < end;) {
    for (let i = 0; i < 20; i++) seed = outer(seed);
  }
}

main();
