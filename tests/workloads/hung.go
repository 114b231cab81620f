// Blocks a thread for ever, on the stack of a goroutine.
package main

import "syscall"

//go:noinline
func onPipe() {
	ends := make([]int, 2)
	syscall.Pipe(ends)
	syscall.Write(1, []byte("ready\n"))
	syscall.Read(ends[0], make([]byte, 1))
}

func main() {
	onPipe()
}
