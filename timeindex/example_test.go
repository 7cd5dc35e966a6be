package timeindex_test

import (
	"fmt"
	"log"

	"github.com/kauri/kauri/timeindex"
)

func Example() {
	x := timeindex.View(1000, nil)
	for _, e := range []timeindex.Entry{{Timestamp: 5000, Offset: 1040}, {Timestamp: 9000, Offset: 1085}} {
		var err error
		if x, err = x.Append(e); err != nil {
			log.Fatal(err)
		}
	}
	for _, timestamp := range []int64{4000, 7000} {
		offset := int64(1000)
		if n := x.Search(timestamp); n > 0 {
			offset = x.At(n - 1).Offset
		}
		fmt.Printf("time %d: scan from the batch with offset %d\n", timestamp, offset)
	}
	// Output:
	// time 4000: scan from the batch with offset 1000
	// time 7000: scan from the batch with offset 1040
}
