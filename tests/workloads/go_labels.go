// Serves requests under pprof labels, and prints each span's id with the CPU time that it took.
// Its argument is each request's cost in milliseconds. go_labels_cgo.go adds one that runs C.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

var unit int64
var sink int
var inC func()

func cpuTime() int64 {
	const threadClock = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

func plain() {
	for i := 0; i < 10000; i++ {
		sink += i
	}
}

func onSystemStack() {
	var callers [16]uintptr
	for i := 0; i < 50; i++ {
		runtime.Callers(0, callers[:])
	}
}

func inVDSO() {
	for i := 0; i < 200; i++ {
		time.Now()
	}
}

func repeat(work func(), nanoseconds int64) int64 {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := cpuTime()
	for cpuTime() < start+nanoseconds {
		work()
	}
	return cpuTime() - start
}

//go:noinline
func betweenRequests() {
	repeat(plain, unit/100)
}

func serve(id int, work func() int64, more ...string) (took int64) {
	labels := append(more, "span_id", fmt.Sprintf("%016x", id), "route", fmt.Sprint("/", id))
	pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) { took = work() })
	return
}

func request(id int, work func(), more ...string) {
	fmt.Printf("%016x %d\n", id, serve(id, func() int64 { return repeat(work, unit) }, more...))
}

func alternate(first int, group *sync.WaitGroup) {
	var times [2]int64
	for turn := 0; turn < 20; turn++ {
		for i := range times {
			times[i] += serve(first+i, func() int64 { return repeat(plain, unit/20) })
		}
		betweenRequests()
	}
	fmt.Printf("%016x %d\n%016x %d\n", first, times[0], first+1, times[1])
	group.Done()
}

func inChild() int64 {
	took := make(chan int64)
	go func() { took <- repeat(plain, unit) }()
	return <-took
}

func numbered(count int) (labels []string) {
	for i := 0; i < count; i++ {
		labels = append(labels, fmt.Sprint("tag", i), fmt.Sprint(i))
	}
	return
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	unit = int64(milliseconds) * 1000000
	request(1, plain)

	var group sync.WaitGroup
	group.Add(2)
	go alternate(2, &group)
	go alternate(4, &group)
	group.Wait()

	request(6, onSystemStack)
	request(7, inVDSO)
	fmt.Printf("%016x %d\n", 8, serve(8, inChild))
	// With the two that every request has, a map is left halfway through growing.
	request(9, plain, numbered(25)...)
	if inC != nil {
		request(10, inC)
	}
	unit /= 4
	serve(11, inChild, "service", "forged", "long", strings.Repeat("€", 4000), "empty", "")
	serve(12, inChild, numbered(1000)...)
}
