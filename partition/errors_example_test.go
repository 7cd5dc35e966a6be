package partition_test

import (
	"errors"
	"fmt"
	"sync"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// logOf returns a log in memory that holds a record for each key.
func logOf(opts partition.Options, keys ...string) *partition.Log {
	opts.FS = vfs.NewMemory()
	l, err := partition.Open("/log", opts)
	check(err)
	for _, key := range keys {
		_, err := l.Append(record.Record{Key: []byte(key), Value: []byte("value")})
		check(err)
	}
	return l
}

// A reader that has fallen behind the log's start learns how much it missed.
func ExampleOutOfRangeError() {
	l := logOf(partition.Options{}, "a", "b", "c", "d")
	defer l.Close()
	check(l.TruncateBefore(3))

	_, err := l.Get(1)
	if behind, ok := errors.AsType[*partition.OutOfRangeError](err); ok {
		fmt.Println("missed", behind.Start-behind.Offset, "of", behind.End)
	}
	// Output: missed 2 of 4
}

func ExampleNotFoundError() {
	l := logOf(partition.Options{Retention: retention.Policy{Compact: true}}, "a", "b", "b")
	defer l.Close()
	check(l.Clean())

	_, err := l.Get(1)
	if gap, ok := errors.AsType[*partition.NotFoundError](err); ok {
		fmt.Println("compaction took", gap.Offset)
	}
	// Output: compaction took 1
}

func ExampleConflictError() {
	l := logOf(partition.Options{}, "a", "b", "c")
	defer l.Close()

	err := l.AppendAt(1, record.Record{})
	if conflict, ok := errors.AsType[*partition.ConflictError](err); ok {
		fmt.Println("catch up from", conflict.Expected, "to", conflict.End)
	}
	// Output: catch up from 1 to 3
}

func ExampleTruncatedError() {
	l := logOf(partition.Options{}, "a", "b", "c", "d")
	defer l.Close()

	for r, err := range l.Scan(partition.Oldest) {
		if cut, ok := errors.AsType[*partition.TruncatedError](err); ok {
			fmt.Println("undo from", cut.End, "to", cut.Offset)
		} else if r.Offset == 2 {
			check(l.TruncateFrom(1))
		}
	}
	// Output: undo from 1 to 3
}

func ExampleTooLargeError() {
	l := logOf(partition.Options{MaxBatchBytes: 1000})
	defer l.Close()

	_, err := l.Append(record.Record{Value: make([]byte, 5000)})
	if large, ok := errors.AsType[*partition.TooLargeError](err); ok {
		fmt.Println(large.Bytes, "bytes do not fit in", large.Limit)
	}
	// Output: 5000 bytes do not fit in 1000
}

func ExampleErrNoKey() {
	l := logOf(partition.Options{Retention: retention.Policy{Compact: true}})
	defer l.Close()

	_, err := l.Append(record.Record{Value: []byte("whose?")})
	fmt.Println(errors.Is(err, partition.ErrNoKey))
	// Output: true
}

// Each writer adds to the last record, and reads again if another came first.
func ExampleLog_AppendAt() {
	l := logOf(partition.Options{}, "")
	defer l.Close()

	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for {
				end := l.EndOffset()
				last, err := l.Get(end - 1)
				check(err)
				err = l.AppendAt(end, record.Record{Value: append(last.Value, '!')})
				if !errors.Is(err, partition.ErrConflict) {
					check(err)
					return
				}
			}
		})
	}
	writers.Wait()
	last, err := l.Get(l.EndOffset() - 1)
	check(err)
	fmt.Printf("%s\n", last.Value)
	// Output: value!!!!
}
