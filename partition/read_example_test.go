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
