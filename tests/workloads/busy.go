// Spends its time in main > outer > leaf until it is killed.
package main

import "fmt"

//go:noinline
func leaf(seed int) int {
	for i := 0; i < 20000; i++ {
		seed = (seed*31 + i) % 1000003
	}
	return seed
}

//go:noinline
func outer(seed int) int { return leaf(seed) + 1 }

func main() {
	fmt.Println("ready")
	for seed := 1; seed >= 0; {
		seed = outer(seed)
	}
}
