// Known stacks that cross each of Go's stack switches. It runs them in turn until it is killed, or
// for as many rounds as its argument says.
package main

/*
extern void callBack(int depth);
static volatile long sink;
static __thread long padding[5]; // moves Go's own thread-local from its usual place

__attribute__((noinline)) static void c_grind(void) { for (long n = 0; n < 2000000; n++) sink += n; }
__attribute__((noinline, weak)) void c_outer(void) { c_grind(); padding[sink & 3]++; }
__attribute__((noinline, weak)) void c_relay(int depth) { callBack(depth); c_grind(); sink++; }
*/
import "C"

import (
	"os"
	"runtime"
	"strconv"
	"time"
)

var sink int

//go:noinline
func grind() {
	for i := 0; i < 2000000; i++ { // line of grind
		sink += i
	}
}

func inlinedInner() { grind(); sink++ } // line of inlinedInner

func inlinedOuter() { inlinedInner(); sink++ } // line of inlinedOuter

//go:noinline
func plain() { inlinedOuter(); sink++ } // line of plain

//go:noinline
func trace() {
	var addresses [16]uintptr
	for i := 0; i < 4000; i++ {
		sink += runtime.Callers(0, addresses[:])
	}
}

//go:noinline
func clock() {
	for i := 0; i < 40000; i++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func dive(depth int) int {
	var padding [64]int
	padding[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return dive(depth-1) + padding[sink&63]
}

//go:noinline
func grow(done chan int) { done <- dive(100) }

//go:noinline
func deep(depth int) {
	if depth == 1 {
		grind()
	} else {
		deep(depth - 1)
	}
	sink++
}

//go:noinline
func viaC() { C.c_outer(); sink++ }

//go:noinline
func relay(depth int) { C.c_relay(C.int(depth)); sink++ }

// The innermost callback outgrows the stack, which moves the frames that called C.
//
//export callBack
func callBack(depth C.int) {
	if depth > 1 {
		relay(int(depth) - 1)
	} else {
		sink += dive(100)
		grind()
	}
}

//go:noinline
func startRelay(done chan int) { relay(2); done <- 0 }

func main() {
	rounds := -1
	if len(os.Args) > 1 {
		rounds, _ = strconv.Atoi(os.Args[1])
	}
	os.Stdout.WriteString("ready\n")
	done := make(chan int)
	for ; rounds != 0; rounds-- {
		plain()
		trace()
		clock()
		deep(500)
		viaC()
		go startRelay(done)
		<-done
		for i := 0; i < 100; i++ {
			go grow(done)
			<-done
		}
	}
}
