package partition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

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
			if diff := cmp.Diff(append(want, added), recordsFrom(t, log, partition.Oldest)); diff != "" {
				t.Errorf("after reopening (-want +got):\n%s", diff)
			}
			noError(t, log.Close())
		})
	}
}

// kafkaCheckReads compares a log with Kafka's answers, and returns its records.
func kafkaCheckReads(t *testing.T, log *partition.Log, topic string) []record.Record {
	t.Helper()
	records := recordsFrom(t, log, partition.Oldest)
	var got, want []string
	for _, r := range records {
		got = append(got, kafkaConsoleLine(r))
		one, err := log.Get(r.Offset)
		noError(t, err)
		if diff := cmp.Diff(r, one); diff != "" {
			t.Errorf("-Scan +Get:\n%s", diff)
		}
	}
	for _, line := range kafkaLines(t, topic+".txt") {
		_, line, _ = strings.Cut(line, ":") // the kind of timestamp, which a Record does not carry
		want = append(want, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-console consumer +Scan:\n%s", diff)
	}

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
