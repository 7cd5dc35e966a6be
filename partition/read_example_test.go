package partition_test

import (
	"fmt"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// Building an index keeps no record, so it need not allocate any.
func ExampleLog_Visit() {
	l := logOf(partition.Options{}, "ada", "bob", "ada")
	defer l.Close()

	latest := map[string]int64{}
	check(l.Visit(partition.Oldest, partition.Newest, func(r *record.Record) error {
		latest[string(r.Key)] = r.Offset
		return nil
	}))
	fmt.Println(latest)
	// Output: map[ada:2 bob:1]
}

// The last two records.
func ExampleLog_ScanBack() {
	l := logOf(partition.Options{}, "ada", "bob", "cy")
	defer l.Close()

	wanted := 2
	for r, err := range l.ScanBack(partition.Newest) {
		check(err)
		fmt.Printf("%d: %s\n", r.Offset, r.Key)
		wanted--
		if wanted == 0 {
			break
		}
	}
	// Output:
	// 2: cy
	// 1: bob
}

// Records below the start take space until their segment is deleted.
func ExampleLog_Stats() {
	l := logOf(partition.Options{}, "a", "b", "c", "d")
	defer l.Close()
	check(l.TruncateBefore(3))

	stats := l.Stats()
	fmt.Println(stats.LiveBytes, "live of", stats.Bytes, "in batches and", stats.DiskBytes, "on disk")
	// Output: 74 live of 296 in batches and 8704 on disk
}
