// Writes Go's own CPU and heap profiles of itself, to the two files that it is given.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var kept [][]byte

func mix(seed int) int { return seed * 31 % 1000003 }

//go:noinline
func compute(seed int) int {
	for i := 0; i < 100000; i++ {
		seed = mix(seed + i)
	}
	return seed
}

//go:noinline
func allocate() { kept = append(kept, make([]byte, 1<<20)) }

func main() {
	var usage syscall.Rusage
	cpu, _ := os.Create(os.Args[1])
	heap, _ := os.Create(os.Args[2])

	pprof.StartCPUProfile(cpu)
	for seed := 1; usage.Utime.Nano() < 300e6; syscall.Getrusage(syscall.RUSAGE_SELF, &usage) {
		seed = compute(seed)
	}
	pprof.StopCPUProfile()
	for i := 0; i < 20; i++ {
		allocate()
	}
	runtime.GC()
	pprof.WriteHeapProfile(heap)
}
