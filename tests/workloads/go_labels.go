// Serves requests under pprof labels, and prints each piece of work as spans.py reads it.
// Its argument is each request's cost in milliseconds. go_labels_cgo.go adds one that runs C.
// It waits for a byte of input before it exits.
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

const monotonic, threadCPU = 1, 3

func now(clock uintptr) int64 {
	var value syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clock, uintptr(unsafe.Pointer(&value)), 0)
	return value.Nano()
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

func repeat(id int, work func(), nanoseconds int64) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start, cpuStart := now(monotonic), now(threadCPU)
	for now(threadCPU) < cpuStart+nanoseconds {
		work()
	}
	fmt.Println(id, syscall.Gettid(), start, now(monotonic), now(threadCPU)-cpuStart)
}

func serve(id int, work func(), more ...string) {
	labels := append(more, "span_id", fmt.Sprintf("%016x", id), "route", fmt.Sprint("/", id))
	pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) { work() })
}

func request(id int, work func(), more ...string) {
	serve(id, func() { repeat(id, work, unit) }, more...)
}

func alternate(first int, group *sync.WaitGroup) {
	for turn := 0; turn < 20; turn++ {
		for id := first; id < first+2; id++ {
			serve(id, func() { repeat(id, plain, unit/20) })
		}
		repeat(0, plain, unit/100)
	}
	group.Done()
}

func inChild(id int) func() {
	return func() {
		done := make(chan bool)
		go func() { repeat(id, plain, unit); close(done) }()
		<-done
	}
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
	serve(8, inChild(8))
	// With the two that every request has, a map is left halfway through growing.
	request(9, plain, numbered(25)...)
	if inC != nil {
		request(10, inC)
	}
	unit /= 4
	serve(11, inChild(11), "service", "forged", "long", strings.Repeat("€", 4000), "empty", "")
	serve(12, inChild(12), numbered(1000)...)
	os.Stdin.Read(make([]byte, 1))
}
