package segment_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func Example() {
	const base = 100
	name := segment.Name(base, segment.LogExt)
	file, err := vfs.NewMemory().Create(name)
	check(err)
	defer file.Close()

	indexer := segment.NewIndexer(base, nil)
	writer := segment.NewWriter(file, indexer)
	for i, word := range []string{"one", "two", "three"} {
		batch, err := record.Encode(base+int64(i), record.Options{}, record.Record{Value: []byte(word)})
		check(err)
		check(writer.Append(batch))
	}
	check(writer.Sync())

	reader := segment.NewReader(segment.Source{File: file, Path: name, Base: base, Size: indexer.Summary().Size})
	defer reader.Release()
	reader.UseIndex(indexer.Indexes().Offsets)
	check(reader.SeekOffset(101))
	position := reader.Position()
	batch, err := reader.Next()
	check(err)
	for r, err := range batch.Records(0) {
		check(err)
		fmt.Printf("%s, byte %d: offset %d is %q\n", name, position, r.Offset, r.Value)
	}
	// Output: 00000000000000000100.log, byte 71: offset 101 is "two"
}

func ExampleReader_Previous() {
	var file []byte
	indexer := segment.NewIndexer(0, nil)
	for offset := range int64(3) {
		batch, err := record.Encode(offset, record.Options{}, record.Record{})
		check(err)
		check(indexer.Add(batch))
		file = append(file, batch...)
	}

	reader := segment.NewReader(segment.Source{File: bytes.NewReader(file), Size: int64(len(file))})
	defer reader.Release()
	reader.UseIndex(indexer.Indexes().Offsets)
	check(reader.SeekOffset(2))
	for reader.Position() > 0 {
		batch, err := reader.Previous()
		check(err)
		fmt.Println("offset", batch.BaseOffset())
	}
	// Output:
	// offset 1
	// offset 0
}

// A sync leaves zeros after the batches, which make the next one cheaper.
func ExampleWriter_Length() {
	file, err := vfs.NewMemory().Create(segment.Name(0, segment.LogExt))
	check(err)
	defer file.Close()
	batch, err := record.Encode(0, record.Options{}, record.Record{})
	check(err)

	writer := segment.NewWriter(file, segment.NewIndexer(0, nil))
	check(writer.Append(batch))
	fmt.Println(writer.Length())
	check(writer.Sync())
	fmt.Println(writer.Length())
	// Output:
	// 68
	// 4096
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
