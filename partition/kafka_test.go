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
			log := kafkaOpen(t, kafkaPath(topic+"-0"), partition.Options{ReadOnly: true})
			kafkaCheckReads(t, log, topic)
			kafkaMust(t, log.Close())
		})
	}
}

func TestKafkaWrittenAdopted(t *testing.T) {
	for _, topic := range kafkaTopics {
		t.Run(topic, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), topic+"-0")
			kafkaMust(t, os.CopyFS(dir, os.DirFS(kafkaPath(topic+"-0"))))

			log := kafkaOpen(t, dir, partition.Options{})
			want := kafkaCheckReads(t, log, topic)
			added := record.Record{Offset: log.EndOffset(), Timestamp: time.UnixMilli(1), Value: []byte("ours")}
			kafkaMust(t, log.AppendAt(added.Offset, added))
			kafkaMust(t, log.Close())

			log = kafkaOpen(t, dir, partition.Options{})
			if diff := cmp.Diff(append(want, added), kafkaScan(t, log)); diff != "" {
				t.Errorf("after reopening (-want +got):\n%s", diff)
			}
			kafkaMust(t, log.Close())
		})
	}
}

// kafkaCheckReads compares a log with Kafka's answers, and returns its records.
func kafkaCheckReads(t *testing.T, log *partition.Log, topic string) []record.Record {
	t.Helper()
	records := kafkaScan(t, log)
	var got, want []string
	for _, r := range records {
		got = append(got, kafkaConsoleLine(r))
		one, err := log.Get(r.Offset)
		kafkaMust(t, err)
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
		_, err := fmt.Sscan(line, &millis, &theirs)
		kafkaMust(t, err)
		// Kafka may answer with a transaction's marker, where OffsetAt goes on to a record.
		want := log.EndOffset()
		if i := slices.IndexFunc(records, func(r record.Record) bool {
			return r.Offset >= theirs && r.Timestamp.UnixMilli() >= millis
		}); i >= 0 {
			want = records[i].Offset
		}
		if got, err := log.OffsetAt(time.UnixMilli(millis)); got != want || err != nil {
			t.Errorf("OffsetAt(%d) = %d, %v; want %d", millis, got, err, want)
		}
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
	kafkaMust(t, err)
	return slices.Collect(strings.Lines(string(text)))
}

func kafkaOpen(t *testing.T, dir string, opts partition.Options) *partition.Log {
	t.Helper()
	log, err := partition.Open(dir, opts)
	kafkaMust(t, err)
	return log
}

func kafkaScan(t *testing.T, log *partition.Log) []record.Record {
	t.Helper()
	var records []record.Record
	for r, err := range log.Scan(partition.Oldest) {
		kafkaMust(t, err)
		records = append(records, r)
	}
	return records
}

func kafkaMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
