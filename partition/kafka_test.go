package partition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// testdata/kafka/README.md says how these were made.
var kafkaTopics = []string{"none", "gzip", "snappy", "lz4", "zstd", "append-time", "transactions", "compacted"}

func TestKafkaWrittenReadOnly(t *testing.T) {
	for _, topic := range kafkaTopics {
		t.Run(topic, func(t *testing.T) {
			log := openLog(t, kafkaPath(topic+"-0"), partition.Options{ReadOnly: true})
			kafkaCheckReads(t, log, topic)
			noError(t, log.Close())
		})
	}
}

func TestKafkaWrittenAdopted(t *testing.T) {
	for _, topic := range kafkaTopics {
		t.Run(topic, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), topic+"-0")
			noError(t, os.CopyFS(dir, os.DirFS(kafkaPath(topic+"-0"))))

			log := openLog(t, dir, partition.Options{})
			want := kafkaCheckReads(t, log, topic)
			added := record.Record{Offset: log.EndOffset(), Timestamp: time.UnixMilli(1), Value: []byte("ours")}
			noError(t, log.AppendAt(added.Offset, added))
			noError(t, log.Close())

			log = openLog(t, dir, partition.Options{})
			wantSame(t, "the records after reopening", recordsFrom(t, log, partition.Oldest), append(want, added))
			noError(t, log.Close())
		})
	}
}

// kafkaCheckReads compares a log with Kafka's answers, and returns its records.
func kafkaCheckReads(t *testing.T, log *partition.Log, topic string) []record.Record {
	t.Helper()
	records := recordsFrom(t, log, partition.Oldest)
	wantReversed(t, log, partition.Newest, records)
	var got, want []string
	for _, r := range records {
		got = append(got, kafkaConsoleLine(r))
		one, err := log.Get(r.Offset)
		noError(t, err)
		wantSame(t, "what Get gives beside Scan", one, r)
	}
	for _, line := range kafkaLines(t, topic+".txt") {
		_, line, _ = strings.Cut(line, ":") // the kind of timestamp, which a Record does not carry
		want = append(want, line)
	}
	wantSame(t, "what Scan gives beside Kafka's console consumer", got, want)

	for _, line := range kafkaLines(t, topic+".times") {
		var millis, theirs int64
		noError(t, errOf(fmt.Sscan(line, &millis, &theirs)))
		// Kafka may answer with a transaction's marker, where OffsetAt goes on to a record.
		want := log.EndOffset()
		if i := slices.IndexFunc(records, func(r record.Record) bool {
			return r.Offset >= theirs && r.Timestamp.UnixMilli() >= millis
		}); i >= 0 {
			want = records[i].Offset
		}
		wantOffsetAt(t, log, time.UnixMilli(millis), want)
	}
	return records
}

func kafkaConsoleLine(r record.Record) string {
	orNull := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return string(b)
	}
	var headers []string
	for _, h := range r.Headers {
		headers = append(headers, h.Key+":"+orNull(h.Value))
	}
	if headers == nil {
		headers = []string{"NO_HEADERS"}
	}
	return fmt.Sprintf("%d\tOffset:%d\t%s\t%s\t%s\n",
		r.Timestamp.UnixMilli(), r.Offset, strings.Join(headers, ","), orNull(r.Key), orNull(r.Value))
}

func kafkaPath(name string) string { return filepath.Join("testdata", "kafka", name) }

func kafkaLines(t *testing.T, name string) []string {
	t.Helper()
	text, err := os.ReadFile(kafkaPath(name))
	noError(t, err)
	return slices.Collect(strings.Lines(string(text)))
}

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
			wantErrorSaying(t, errOf(partition.Open(dir, partition.Options{ReadOnly: readOnly})), want)
		}
		wantContents(t, dir, before)
	}
}
