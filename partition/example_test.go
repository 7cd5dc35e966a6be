package partition_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

func Example() {
	dir, err := os.MkdirTemp("", "orders-0")
	check(err)
	defer os.RemoveAll(dir)

	orders, err := partition.Open(dir, partition.Options{})
	check(err)
	defer orders.Close()

	// Both records are on disk when Append returns.
	first, err := orders.Append(
		record.Record{Key: []byte("17"), Value: []byte("placed")},
		record.Record{Key: []byte("17"), Value: []byte("paid")},
	)
	check(err)

	for r, err := range orders.Scan(first) {
		check(err)
		fmt.Printf("%d: order %s %s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// 0: order 17 placed
	// 1: order 17 paid
}

// One goroutine writes durably at full speed by waiting once, at the end.
func ExampleLog_Enqueue() {
	dir, err := os.MkdirTemp("", "readings-0")
	check(err)
	defer os.RemoveAll(dir)

	readings, err := partition.Open(dir, partition.Options{})
	check(err)
	defer readings.Close()

	var last int64
	for i := range 1000 {
		last, err = readings.Enqueue(record.Record{Value: fmt.Append(nil, i)})
		check(err)
	}
	check(readings.WaitDurable(context.Background(), last))
	fmt.Println("durable up to", readings.EndOffset())
	// Output: durable up to 1000
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
