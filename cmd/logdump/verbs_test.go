package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func init() {
	scriptCommands["fill"] = fillVerb
	scriptCommands["put"] = putVerb
	scriptCommands["poke"] = pokeVerb
	scriptCommands["resize"] = resizeVerb
	scriptCommands["txn"] = txnVerb
	scriptCommands["txnlog"] = txnlogVerb
}

func numberArg(ts *testscript.TestScript, text string) int64 {
	n, err := strconv.ParseInt(text, 0, 64)
	ts.Check(err)
	return n
}

func minuteOf(offset int64) time.Time {
	return time.Date(2026, 3, 4, 0, int(offset), 0, 0, time.UTC)
}

func recordAt(offset int64) record.Record {
	return record.Record{
		Timestamp: minuteOf(offset), Key: fmt.Appendf(nil, "k%d", offset%3), Value: fmt.Appendf(nil, "v%03d", offset),
		Headers: []record.Header{{Key: "odd", Value: fmt.Appendf(nil, "%d", offset%2)}},
	}
}

// fill DIR N [batch=N] [segment=MINUTES] [codec=N] [start=OFFSET] [open=1] appends
// records whose key, value, header and minute follow from their offsets.
func fillVerb(ts *testscript.TestScript, _ bool, args []string) {
	settings := map[string]int64{"batch": 1}
	for _, arg := range args[2:] {
		name, value, _ := strings.Cut(arg, "=")
		settings[name] = numberArg(ts, value)
	}
	log, err := partition.Open(ts.MkAbs(args[0]), partition.Options{
		SegmentAge: time.Duration(settings["segment"]) * time.Minute, Codec: record.Codec(settings["codec"]), NoSync: true,
	})
	ts.Check(err)
	for end := log.EndOffset() + numberArg(ts, args[1]); log.EndOffset() < end; {
		var records []record.Record
		for offset := log.EndOffset(); offset < min(end, log.EndOffset()+settings["batch"]); offset++ {
			records = append(records, recordAt(offset))
		}
		_, err = log.Append(records...)
		ts.Check(err)
	}
	if settings["start"] > 0 {
		ts.Check(log.TruncateBefore(settings["start"]))
	}
	if settings["open"] == 0 {
		ts.Check(log.Close())
		return
	}
	ts.Check(log.Sync())
	ts.Defer(func() { _ = log.Close() })
}

// put DIR MINUTE KEY VALUE appends one record. Both may hold Go's escapes, or be null.
func putVerb(ts *testscript.TestScript, _ bool, args []string) {
	bytesOf := func(text string) []byte {
		if text == "null" {
			return nil
		}
		text, err := strconv.Unquote(`"` + text + `"`)
		ts.Check(err)
		return append([]byte{}, text...)
	}
	log, err := partition.Open(ts.MkAbs(args[0]), partition.Options{})
	ts.Check(err)
	_, err = log.Append(record.Record{Timestamp: minuteOf(numberArg(ts, args[1])), Key: bytesOf(args[2]), Value: bytesOf(args[3])})
	ts.Check(err)
	ts.Check(log.Close())
}

// poke FILE POSITION MASK flips bits of one byte.
func pokeVerb(ts *testscript.TestScript, _ bool, args []string) {
	data := []byte(ts.ReadFile(args[0]))
	data[numberArg(ts, args[1])] ^= byte(numberArg(ts, args[2]))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
}

// resize FILE CHANGE cuts bytes off, or adds zeros.
func resizeVerb(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.Truncate(ts.MkAbs(args[0]), int64(len(ts.ReadFile(args[0])))+numberArg(ts, args[1])))
}

// txnlog DIR writes, as Kafka would, an aborted and a committed transaction.
func txnlogVerb(ts *testscript.TestScript, _ bool, args []string) {
	producer := record.Producer{ID: 7, Epoch: 2}
	x := segment.NewIndexer(0, nil)
	var data []byte
	for i, commit := range []bool{false, true} {
		offset := int64(2 * i)
		batch, err := record.Encode(offset, record.Options{Producer: &producer, Transactional: true},
			record.Record{Timestamp: minuteOf(offset), Value: []byte("v")})
		ts.Check(err)
		marker := record.EncodeMarker(offset+1, producer, record.Marker{Commit: commit, CoordinatorEpoch: 5}, minuteOf(offset+1))
		ts.Check(x.Add(batch))
		ts.Check(x.Add(marker))
		data = append(append(data, batch...), marker...)
	}
	dir := manifest.Dir{FS: vfs.OS(), Path: ts.MkAbs(args[0])}
	ts.Check(errors.Join(dir.Make(), dir.Replace(manifest.LogName(0), data), dir.WriteIndexes(0, x.Files())))
}

// txn DIR STEP... appends for producers 0 to 9. A step is the producer and then
// + to commit, - to abort, or a record's value.
func txnVerb(ts *testscript.TestScript, _ bool, args []string) {
	log, err := partition.Open(ts.MkAbs(args[0]), partition.Options{NoSync: true})
	ts.Check(err)
	for _, step := range args[1:] {
		producer := record.Producer{ID: numberArg(ts, step[:1])}
		batch := record.EncodeMarker(0, producer, record.Marker{Commit: step[1:] == "+"}, minuteOf(0))
		if step[1:] != "+" && step[1:] != "-" {
			batch, err = record.Encode(0, record.Options{Producer: &producer, Transactional: true}, record.Record{Value: []byte(step[1:])})
			ts.Check(err)
		}
		_, err = log.EnqueueBatch(batch)
		ts.Check(err)
	}
	ts.Check(log.Close())
}

func TestClosedPipeEndsQuietly(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	log, err := partition.Open(dir, partition.Options{NoSync: true})
	must(err)
	_, err = log.Append(make([]record.Record, 50_000)...)
	must(err)
	must(log.Close())

	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "logdump", "records", dir)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(err)
	must(stdout.Close())
	if err := cmd.Wait(); err != nil || stderr.Len() > 0 {
		t.Errorf("ended with %v and %q", err, stderr.String())
	}
}
