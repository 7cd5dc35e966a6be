package partition_test

import (
	"fmt"
	"log"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func ExampleLog_Segments() {
	l, err := partition.Open("orders-0", partition.Options{FS: vfs.NewMemory(), SegmentBytes: 2500})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	for range 5 {
		if _, err := l.Append(record.Record{Value: make([]byte, 1000)}); err != nil {
			log.Fatal(err)
		}
	}
	for segment := range l.Segments() {
		fmt.Printf("%+v\n", segment)
	}
	// Output:
	// {Base:0 End:2 Bytes:2140}
	// {Base:2 End:4 Bytes:2140}
	// {Base:4 End:5 Bytes:1070}
}

func ExampleLog_Measure() {
	l, err := partition.Open("orders-0", partition.Options{FS: vfs.NewMemory(), MaxBatchBytes: 2000})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	order := record.Record{Value: make([]byte, 1000)}
	bytes, err := l.Measure(order)
	fmt.Println(bytes < 1100, err)
	_, err = l.Measure(order, order)
	fmt.Println(err != nil, l.EndOffset())
	// Output:
	// true <nil>
	// true 0
}
