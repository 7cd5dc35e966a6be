package repair_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/repair"
)

func ExampleLog() {
	top, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(top)
	dir := filepath.Join(top, "orders")
	writeAndDamage(dir)

	orders, err := partition.Open(dir, partition.Options{})
	if errors.Is(err, partition.ErrCorrupt) {
		report, repairErr := repair.Log(dir, repair.Options{})
		check(repairErr)
		for _, lost := range report.Lost {
			fmt.Println("lost", lost)
		}
		fmt.Println("the originals are in", filepath.Base(report.Backup))
		orders, err = partition.Open(dir, partition.Options{})
	}
	check(err)
	defer orders.Close()

	for r, err := range orders.Scan(partition.Oldest) {
		check(err)
		fmt.Printf("%d: %s\n", r.Offset, r.Value)
	}
	// Output:
	// lost offset 1
	// the originals are in orders.1
	// 0: placed
	// 2: shipped
}

// writeAndDamage leaves a log of three segments, the second of which is cut short.
func writeAndDamage(dir string) {
	orders, err := partition.Open(dir, partition.Options{SegmentBytes: 100})
	check(err)
	for _, event := range []string{"placed", "paid", "shipped"} {
		_, err := orders.Append(record.Record{Value: []byte(event)})
		check(err)
	}
	check(orders.Close())
	check(os.Truncate(filepath.Join(dir, "00000000000000000001.log"), 30))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
