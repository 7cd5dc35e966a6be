package kafka

import (
	"time"

	"github.com/kauri/kauri/record"
)

// These are the messages between Go and the JVM; java/Wire.java has the other half.

type request struct {
	Op       string   `json:"op"`
	Name     string   `json:"name,omitempty"`
	Topic    string   `json:"topic,omitempty"`
	Stdin    []byte   `json:"stdin,omitempty"`
	Settings Settings `json:"settings,omitempty"`
	Args     []string `json:"args,omitempty"`
	Numbers  []int64  `json:"numbers,omitempty"`
	Records  []entry  `json:"records,omitempty"`
}

type reply struct {
	Error   string  `json:"error"`
	Status  int     `json:"status"`
	Stdout  []byte  `json:"stdout"`
	Stderr  []byte  `json:"stderr"`
	Numbers []int64 `json:"numbers"`
	Records []entry `json:"records"`
}

type entry struct {
	Offset    int64    `json:"offset"`
	Timestamp *int64   `json:"timestamp"` // nil leaves it to the producer
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []header `json:"headers"`
}

type header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

func toEntries(records []record.Record) []entry {
	entries := make([]entry, len(records))
	for i, r := range records {
		e := entry{Key: r.Key, Value: r.Value}
		if !r.Timestamp.IsZero() {
			e.Timestamp = new(r.Timestamp.UnixMilli())
		}
		for _, h := range r.Headers {
			e.Headers = append(e.Headers, header(h))
		}
		entries[i] = e
	}
	return entries
}

func toRecords(entries []entry) []record.Record {
	var records []record.Record
	for _, e := range entries {
		r := record.Record{Offset: e.Offset, Key: e.Key, Value: e.Value}
		if *e.Timestamp != record.NoTimestamp {
			r.Timestamp = time.UnixMilli(*e.Timestamp)
		}
		for _, h := range e.Headers {
			r.Headers = append(r.Headers, record.Header(h))
		}
		records = append(records, r)
	}
	return records
}
