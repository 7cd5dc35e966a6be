package record_test

import (
	"fmt"
	"log"

	"github.com/kauri/kauri/record"
)

func Example() {
	batch, err := record.Encode(40, record.Options{Codec: record.Zstd},
		record.Record{Key: []byte("ada"), Value: []byte("signed up")},
		record.Record{Key: []byte("bob"), Value: []byte("paid")},
	)
	if err != nil {
		log.Fatal(err)
	}
	for r, err := range batch.Records(record.DefaultLimit) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s: %s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// 40 ada: signed up
	// 41 bob: paid
}

// A .log file is batches end to end, so their sizes lead through it.
func ExampleSizeOf() {
	var file []byte
	var w record.Builder
	for offset := range int64(2) {
		w.Reset(file, offset, record.Options{})
		w.Add(&record.Record{Value: []byte("hello")}, record.NoTimestamp)
		var err error
		if file, err = w.Finish(); err != nil {
			log.Fatal(err)
		}
	}

	for len(file) > 0 {
		size, err := record.SizeOf(file)
		if err != nil {
			log.Fatal(err)
		}
		batch := record.Batch(file[:min(size, len(file))])
		if err := batch.CheckCRC(); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("offset %d: %d bytes\n", batch.BaseOffset(), size)
		file = file[size:]
	}
	// Output:
	// offset 0: 73 bytes
	// offset 1: 73 bytes
}

// A decoded record points into its batch, and a clone does not.
func ExampleRecord_Clone() {
	batch, err := record.Encode(0, record.Options{}, record.Record{Value: []byte("hello")})
	if err != nil {
		log.Fatal(err)
	}
	var kept record.Record
	for r, err := range batch.Records(record.DefaultLimit) {
		if err != nil {
			log.Fatal(err)
		}
		kept = r.Clone()
	}
	clear(batch)
	fmt.Printf("%s\n", kept.Value)
	// Output: hello
}

func ExampleCursor_Lend() {
	batch, err := record.Encode(0, record.Options{Codec: record.LZ4},
		record.Record{Value: []byte("signed up")}, record.Record{Value: []byte("paid")})
	if err != nil {
		log.Fatal(err)
	}
	var records record.Cursor
	records.Lend()
	defer records.Release()
	if err := records.Reset(batch, record.DefaultLimit); err != nil {
		log.Fatal(err)
	}
	size := 0
	for r := (record.Record{}); records.Next(&r); {
		size += len(r.Value)
	}
	fmt.Println(size, records.Err())
	// Output: 13 <nil>
}
