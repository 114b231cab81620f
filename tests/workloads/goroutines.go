// Goroutines with a known stack, whose frames are of three sizes.
package main

//go:noinline
func leaf(value int) int {
	return value*value + 1
}

//go:noinline
func middle(value int) int {
	var table [8]int
	table[value&7] = leaf(value)
	return table[3]
}

func worker(results chan int) {
	sum := 0
	for i := 0; i < 20000000; i++ {
		sum += middle(i)
	}
	results <- sum
}

func main() {
	results := make(chan int)
	go worker(results)
	go worker(results)
	println(<-results + <-results)
}
