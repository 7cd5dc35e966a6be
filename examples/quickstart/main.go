// Quickstart writes a log with the library, reads it by offset and by time, serves
// it to a Kafka client, and shows it with logdump. From the repository's root:
//
//	go run -C examples ./quickstart [DIR]
//
// With DIR the log is kept, in DIR/orders-0, beside the broker's own files.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

var noon = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)

func main() {
	if err := run(os.Stdout, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, args []string) error {
	if len(args) == 1 && !strings.HasPrefix(args[0], "-") {
		return tour(out, args[0])
	}
	if len(args) > 0 {
		return errors.New("usage: go run -C examples ./quickstart [DIR]")
	}
	temporary, err := os.MkdirTemp("", "kauri-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temporary)
	if err := tour(out, temporary); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nThat log was temporary. To keep one: go run -C examples ./quickstart DIR")
	return nil
}

func tour(out io.Writer, parent string) error {
	dir, err := filepath.Abs(filepath.Join(parent, "orders-0"))
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "1. Write an order a minute to", dir)
	if err := write(out, dir); err != nil {
		return err
	}
	fmt.Fprintln(out, "\n2. Open the log again and read")
	if err := read(out, dir); err != nil {
		return err
	}
	fmt.Fprintln(out, "\n3. Serve the same directory, and use it from a Kafka client")
	if err := serve(out, filepath.Dir(dir)); err != nil {
		return err
	}
	fmt.Fprintln(out, "\n4. Look at the files with logdump, which the first run compiles")
	if err := logdump(out, dir); err != nil {
		return err
	}
	return logdump(out, "records", dir, "--last", "3")
}

func write(out io.Writer, dir string) error {
	// Segments are 1 GiB by default. These are tiny, so that there are several.
	log, err := partition.Open(dir, partition.Options{SegmentBytes: 4096})
	if err != nil {
		return err
	}
	defer log.Close()

	for i := range 100 {
		// When Append returns, the record survives a power cut.
		_, err := log.Append(record.Record{
			Timestamp: noon.Add(time.Duration(i) * time.Minute),
			Key:       fmt.Appendf(nil, "order-%d", i),
			Value:     fmt.Appendf(nil, "%d kg of apples", i%7+2),
		})
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "   offsets %d to %d are on disk\n", log.StartOffset(), log.EndOffset()-1)
	return log.Close()
}

func read(out io.Writer, dir string) error {
	log, err := partition.Open(dir, partition.Options{})
	if err != nil {
		return err
	}
	defer log.Close()

	order, err := log.Get(42)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "   by offset: 42 is %s, %s\n", order.Key, order.Value)

	offset, err := log.OffsetAt(noon.Add(time.Hour))
	if err != nil {
		return err
	}
	if order, err = log.Get(offset); err != nil {
		return err
	}
	fmt.Fprintf(out, "   by time:   13:00 starts at offset %d, which is %s, %s\n", offset, order.Key, order.Value)
	return nil
}

// logdump runs the command, which go.mod declares as a tool. Unlike go tool,
// go run heeds the build flags in GOFLAGS, and so reuses what is compiled.
func logdump(out io.Writer, args ...string) error {
	fmt.Fprintln(out, "\n$ logdump", strings.Join(args, " "))
	command := exec.Command("go", append([]string{"run", "github.com/kauri/kauri/cmd/logdump"}, args...)...)
	command.Stdout, command.Stderr = out, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("run logdump: %w", err)
	}
	return nil
}
