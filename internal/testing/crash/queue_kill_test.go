package crash

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
)

const queueVictimEnv = "KAURI_PROOF_QUEUE"

// The kinds of a queue's promises, besides appended.
const (
	handled      = "handled"      // a reader has had the record at offset, and is about to acknowledge it
	acknowledged = "acknowledged" // Ack(offset) has returned
)

var killedQueue = queue.Options{Readers: oneReader, MaxBytes: queueCap}

func valueOfCall(call uint32) []byte {
	return bytes.Repeat([]byte{byte(call)}, int(call%4000))
}

// runQueueCrowd has four writers keep a small queue full, and one reader empty it, until a call fails.
func runQueueCrowd(dir string, note func(promise)) error {
	q, err := queue.Open(dir, killedQueue)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	for range 4 {
		go func() {
			for ctx.Err() == nil {
				call := rand.Uint32()
				offset, err := q.Put(ctx, record.Record{Key: fmt.Append(nil, call), Value: valueOfCall(call)})
				if err != nil {
					cancel(err)
					return
				}
				note(promise{appended, offset, call})
			}
		}()
	}
	reader, err := q.Reader("a")
	for err == nil {
		err = handleSome(ctx, reader, note)
	}
	return fmt.Errorf("%w, %w", err, context.Cause(ctx))
}

func handleSome(ctx context.Context, reader *queue.Reader, note func(promise)) error {
	records, err := reader.Next(ctx, 1+rand.IntN(3))
	if err != nil {
		return err
	}
	for _, r := range records {
		call, err := strconv.ParseUint(string(r.Key), 10, 32)
		if err != nil || !bytes.Equal(r.Value, valueOfCall(uint32(call))) {
			return fmt.Errorf("offset %d has the key %q and a value of %d bytes", r.Offset, r.Key, len(r.Value))
		}
		note(promise{handled, r.Offset, uint32(call)})
	}
	next := records[len(records)-1].Offset + 1
	if err := reader.Ack(next); err != nil {
		return err
	}
	note(promise{kind: acknowledged, offset: next})
	return nil
}

func TestAQueueUnderSIGKILLSkipsNothingAndRepeatsNothingAcknowledged(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	dir, random := t.TempDir(), rand.New(rand.NewPCG(*seed, 0))
	tryOpen := func() error {
		_, err := queue.Open(dir, killedQueue)
		return err
	}
	var promises []promise
	for range effort(10, 500) {
		promises = append(promises, killVictim(t, []string{victimDirEnv + "=" + dir, queueVictimEnv + "=true"}, tryOpen, random.IntN(600), random.IntN(2000))...)
		tried.sigkills.Add(1)
		if size := treeBytes(t, dir); size > queueCap {
			t.Fatalf("the queue's files have %d bytes", size)
		}
	}
	q, err := queue.Open(dir, killedQueue)
	must(t, err)
	defer q.Close()
	reader, err := q.Reader("a")
	must(t, err)
	for q.Stats().Lag["a"] > 0 {
		must(t, handleSome(t.Context(), reader, func(p promise) { promises = append(promises, p) }))
	}

	var got []uint32 // the call at each offset
	var acked int64
	for _, p := range promises {
		switch {
		case p.kind == acknowledged:
			acked = p.offset
		case p.kind != handled:
		case p.offset < acked || p.offset > int64(len(got)):
			t.Fatalf("the reader got offset %d, after %d records of which it had acknowledged %d", p.offset, len(got), acked)
		case p.offset == int64(len(got)):
			got = append(got, p.call)
		}
	}
	for _, p := range promises {
		if p.kind != acknowledged && (p.offset >= int64(len(got)) || got[p.offset] != p.call) {
			t.Fatalf("call %d was %s at offset %d, and the reader had another there, or none of its %d", p.call, p.kind, p.offset, len(got))
		}
	}
	t.Logf("%d records", len(got))
}

func treeBytes(t *testing.T, dir string) (bytes int64) {
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := os.Stat(path)
		if err == nil {
			bytes += info.Size()
		}
		return err
	}))
	return bytes
}
