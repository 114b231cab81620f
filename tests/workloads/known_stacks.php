<?php
// Runs the named cases in turn, for ever. Each spends its time in spin(), under a known stack.

function spin(int $count): int
{
    for ($i = 0, $sum = 0; $i < $count; $i++) { $sum = ($sum * 31 + $i) % 1000003; } // spin
    return $sum;
}

class Chain
{
    public function middle(): int
    {
        return spin(200000) + 1; // middle
    }

    public static function outer(): int
    {
        return (new Chain())->middle() + 1;
    }
}

function chain() { Chain::outer(); }

function compare($a, $b) { return spin(50000) ? $a <=> $b : 0; }
function sorts($unused) { $list = [3, 1, 2]; usort($list, 'compare'); }
function callback() { array_map('sorts', [1]); }

function produce() { yield spin(200000); }
function relay() { yield from produce(); }
function gather() { yield from relay(); }
function generator() { foreach (gather() as $unused); }

function descend(int $depth) { return $depth > 1 ? descend($depth - 1) + 1 : spin(200000); }
function deep() { descend(500); }

function task() { spin(200000); }
function fiber() { class_exists('Fiber') && (new Fiber('task'))->start(); }

function pattern()
{
    for ($i = 0; $i < 50; $i++)
        preg_match_all('/(?:(\w+)\s)+?(?:x|\d{3})/', str_repeat('some words to look at ', 12) . '.x');
}

// Each closure is freed at once, and the next takes its address. Its line tells which it is.
function made(int $line) { (eval(str_repeat("\n", $line - 1) . 'return fn() => spin(2000);'))(); }
function odd() { made(mt_rand(0, 20) * 2 + 1); }
function even() { made(mt_rand(1, 20) * 2); }
function churn() { for ($i = 0; $i < 50; $i++) { odd(); even(); } }

function stuck() { echo "stuck\n"; while (true); }
function victim() { stuck(); }
function damaged() { victim(); }

echo "ready\n";
while (true) {
    foreach (array_slice($argv, 1) as $case) {
        $case();
    }
}
