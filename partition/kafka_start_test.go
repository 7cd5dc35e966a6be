package partition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
)

const logStartCheckpoint = "log-start-offset-checkpoint"

// inKafkasLogDir makes a partition of 12 records, four to a segment, with none of
// kauri's files and the given checkpoint beside it.
func inKafkasLogDir(t *testing.T, checkpoint string) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "my-orders-2")
	l := openLog(t, dir, partition.Options{SegmentBytes: 360, NoSync: true})
	fill(t, l, 6, 2)
	noError(t, l.Close())
	wantEqual(t, "the number of segments", len(filesWith(t, dir, ".log")), 3)
	for _, name := range []string{"kauri.mark", "kauri.segments"} {
		noError(t, os.Remove(filepath.Join(dir, name)))
	}
	noError(t, os.WriteFile(filepath.Join(dir, "..", logStartCheckpoint), []byte(checkpoint), 0o666))
	return dir
}

func startingAt(start int64) string {
	return fmt.Sprintf("0\n3\nmy-orders 1 3\nmy-orders 2 %d\norders 2 7\n", start)
}

func TestRecordsThatKafkaDeletedStayHidden(t *testing.T) {
	for _, start := range []int64{0, 1, 4, 7, 11, 12} {
		t.Run(fmt.Sprint(start), func(t *testing.T) {
			dir := inKafkasLogDir(t, startingAt(start))
			before := contentsOf(t, dir)
			reader := openLog(t, dir, partition.Options{ReadOnly: true})
			wantFilled(t, reader, start, 12)
			wantOffsetAt(t, reader, time.UnixMilli(1), start)
			wantContents(t, dir, before)

			writer := openLog(t, dir, partition.Options{})
			fill(t, writer, 1, 2)
			wantFilled(t, writer, start, 14)
			wantFilled(t, reader, start, 14)
			noError(t, writer.Close())

			noError(t, os.Remove(filepath.Join(dir, "..", logStartCheckpoint)))
			wantFilled(t, openLog(t, dir, partition.Options{}), start, 14)
		})
	}
}

func TestRecordsThatKafkaDeletedStayHiddenBehindALink(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(inKafkasLogDir(t, startingAt(5)), link); err != nil {
		t.Skip(err)
	}
	wantFilled(t, openLog(t, link, partition.Options{ReadOnly: true}), 5, 12)
}

func TestKafkasStartHidesNothingThatKauriWrote(t *testing.T) {
	for name, restart := range map[string]func(*testing.T, string){
		"after a reset": func(t *testing.T, dir string) {
			l := openLog(t, dir, partition.Options{})
			noError(t, l.Reset(0))
			noError(t, l.Close())
		},
		"in a new log of that name": func(t *testing.T, dir string) { noError(t, os.RemoveAll(dir)) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := inKafkasLogDir(t, startingAt(5))
			restart(t, dir)
			l := openLog(t, dir, partition.Options{})
			fill(t, l, 4, 2)
			noError(t, l.Close())
			wantFilled(t, openLog(t, dir, partition.Options{}), 0, 8)
		})
	}
}

func TestADoubtfulCheckpointOfKafkasIsRefused(t *testing.T) {
	for checkpoint, want := range map[string]string{
		startingAt(13):            "ends at offset 12, but Kafka's " + logStartCheckpoint + " has it start at 13",
		"0\n2\nmy-orders 2 5\n":   "the count of its entries",
		"0\n1\nmy-orders two 5\n": `"my-orders two 5" is not a topic, a partition and an offset`,
	} {
		dir := inKafkasLogDir(t, checkpoint)
		before := contentsOf(t, dir)
		for _, readOnly := range []bool{true, false} {
			if _, err := partition.Open(dir, partition.Options{ReadOnly: readOnly}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("with %q and ReadOnly %t: got %v, want %q", checkpoint, readOnly, err, want)
			}
		}
		wantContents(t, dir, before)
	}
}
