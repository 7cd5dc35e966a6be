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
