package index_test

import (
	"fmt"
	"log"

	"github.com/kauri/kauri/index"
)

func Example() {
	x := index.View(1000, nil)
	for _, e := range []index.Entry{{Offset: 1040, Position: 4100}, {Offset: 1085, Position: 8300}} {
		var err error
		if x, err = x.Append(e); err != nil {
			log.Fatal(err)
		}
	}
	for _, offset := range []int64{1007, 1060} {
		var position int64
		if n := x.Search(offset); n > 0 {
			position = x.At(n - 1).Position
		}
		fmt.Printf("offset %d: scan from byte %d\n", offset, position)
	}
	// Output:
	// offset 1007: scan from byte 0
	// offset 1060: scan from byte 4100
}
