// Prints its pid, and spins for a while after each line of stdin.
package main

import (
	"bufio"
	"fmt"
	"os"
	"time"
)

var sum int

//go:noinline
func spin() {
	for end := time.Now().Add(100 * time.Millisecond); time.Now().Before(end); {
		for i := 0; i < 100000; i++ {
			sum += i
		}
	}
}

func main() {
	lines := bufio.NewScanner(os.Stdin)
	for fmt.Println(os.Getpid()); lines.Scan(); fmt.Println(os.Getpid()) {
		spin()
	}
}
