package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/workload"
)

// These topics lose records on purpose, so the history's rules do not fit them. Each has one partition.
const (
	keyedTopic    = "keyed"    // is compacted
	purgedTopic   = "purged"   // has the operator delete its records
	expiringTopic = "expiring" // keeps them for retentionTime

	retentionTime = 15 * time.Second
)

const (
	keyIsBack   history.Anomaly = "deleted key is back"
	purgeUndone history.Anomaly = "purged records are back"
	neverExpire history.Anomaly = "records do not expire"
)

var sideTopicSettings = map[string]map[string]*string{
	keyedTopic: {
		"cleanup.policy": new("compact"), "segment.ms": new("1500"), "delete.retention.ms": new("1000"), "min.cleanable.dirty.ratio": new("0.01"),
	},
	purgedTopic:   {"segment.ms": new("10000")},
	expiringTopic: {"segment.ms": new("5000"), "retention.ms": new(fmt.Sprint(retentionTime.Milliseconds()))},
}

// sideTopics writes to those topics, with one idempotent producer, and knows what each must hold.
type sideTopics struct {
	*simulation
	client *kgo.Client
	stop   func()

	// The operator may have had the records below purgeAsked deleted, and has been told so of those below purgeDone.
	purgeAsked, purgeDone atomic.Int64

	mu      sync.Mutex
	written map[string][]*kgo.Record // what has been acknowledged, by topic and in order
}

func (s *simulation) startSideTopics(d dice) *sideTopics {
	for topic, settings := range sideTopicSettings {
		s.story.must(s.clients.Await("the topic "+topic, func(ctx context.Context, admin *kadm.Client) error {
			_, _ = admin.CreateTopic(ctx, 1, workload.Replicas, settings, topic) // the list tells
			listed, err := admin.ListTopics(ctx, topic)
			return errors.Join(err, listed.Error())
		}))
	}
	t := &sideTopics{simulation: s, client: s.clients.New(), written: map[string][]*kgo.Record{}}
	var number int64
	var liveKeys [6][]byte
	t.stop = every(400*time.Millisecond, func() {
		number++
		r := workload.Record(history.Stamp{Writer: "side", Number: number}, oneOf(d, keyedTopic, keyedTopic, purgedTopic, expiringTopic), 0)
		if r.Topic == keyedTopic {
			// A deleted key is never used again, since a new value would hide its return.
			key := &liveKeys[d.IntN(len(liveKeys))]
			isNew := *key == nil
			if isNew {
				*key = fmt.Append(nil, "key", number)
			}
			r.Key = *key
			if !isNew && d.oneIn(2) {
				r.Value, *key = nil, nil
			}
		}
		t.client.Produce(context.Background(), r, t.note)
	})
	return t
}

func (t *sideTopics) note(r *kgo.Record, err error) {
	if err != nil {
		t.story.fail("producing to %s: %v", r.Topic, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.written[r.Topic] = append(t.written[r.Topic], r)
}

// acknowledgedEnd returns the offset after a topic's last acknowledged record.
func (t *sideTopics) acknowledgedEnd(topic string) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if records := t.written[topic]; len(records) > 0 {
		return records[len(records)-1].Offset + 1
	}
	return 0
}

func (t *sideTopics) acknowledged() (count int) {
	for _, records := range t.written {
		count += len(records)
	}
	return count
}

// finish waits for every acknowledgement, so that no record's fate is in doubt.
func (t *sideTopics) finish() {
	t.stop()
	ctx, cancel := context.WithTimeout(context.Background(), healingTime)
	defer cancel()
	if err := t.client.Flush(ctx); err != nil {
		t.story.fail("no progress: %d records for the compacted, purged and expiring topics are still waiting", t.client.BufferedProduceRecords())
	}
	t.client.Close()
}

// check holds a replica of any topic against what was written to it here.
func (t *sideTopics) check(found history.Findings, r *replica) {
	written := t.written[r.Topic]
	switch r.Topic {
	case keyedTopic:
		checkKeys(found, r, written)
	case purgedTopic:
		if done := t.purgeDone.Load(); r.start < done {
			found.Add(purgeUndone, "%v starts at %d, and was purged up to %d", r, r.start, done)
		}
		checkKept(found, r, written, func(w *kgo.Record) bool { return w.Offset >= t.purgeAsked.Load() })
	case expiringTopic:
		if len(r.records) > 0 && time.Since(r.records[0].Timestamp) > retentionTime+healingTime {
			found.Add(neverExpire, "%v has offset %d, which is %v old", r, r.records[0].Offset, time.Since(r.records[0].Timestamp))
		}
		checkKept(found, r, written, func(w *kgo.Record) bool { return time.Since(w.Timestamp) < retentionTime })
	}
}

func checkKept(found history.Findings, r *replica, written []*kgo.Record, mustBeKept func(*kgo.Record) bool) {
	values := map[int64]string{}
	for _, stored := range r.records {
		values[stored.Offset] = string(stored.Value)
	}
	for _, w := range written {
		if value, kept := values[w.Offset]; value != string(w.Value) && (kept || mustBeKept(w)) {
			found.Add(history.Lost, "%v has %q at offset %d, where %q was acknowledged", r, value, w.Offset, w.Value)
		}
	}
}

func checkKeys(found history.Findings, r *replica, written []*kgo.Record) {
	latest := map[string]*kgo.Record{}
	for _, w := range written {
		latest[string(w.Key)] = w
	}
	table := r.table()
	for key, w := range latest {
		switch stored, has := table[key]; {
		case w.Value == nil && has:
			found.Add(keyIsBack, "%v has %s at offset %d, which was deleted at offset %d", r, key, stored.offset, w.Offset)
		case w.Value != nil && stored != (cell{w.Offset, string(w.Value)}):
			found.Add(history.Lost, "%v has %v for %s, and %q was acknowledged at offset %d", r, stored, key, w.Value, w.Offset)
		}
	}
}
