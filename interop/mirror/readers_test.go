package mirror

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/workload"
	"github.com/kauri/kauri/interop/kafka"
)

// A reader is Kafka's Java consumer, which reads committed records across a move. A group's member
// commits when it is told to, when it closes, and as applications do before it gives up its partitions.
type reader struct {
	t            *testing.T
	topic, group string // without a group, it reads partition 0
	protocol     string
	consumer     *kafka.Consumer

	times map[history.Entry]int // how often each record was delivered
	total int
}

func newReader(t *testing.T, topic, group, protocol string) *reader {
	return &reader{t: t, topic: topic, group: group, protocol: protocol, times: map[history.Entry]int{}}
}

func (r *reader) String() string {
	return fmt.Sprintf("the reader of %s in the group %q", r.topic, r.group)
}

func (r *reader) open(c *cluster) {
	settings := kafka.Settings{"isolation.level": string(kafka.Committed)}
	if r.group == "" {
		r.consumer = c.java().Assign(r.t, r.topic, 0, settings)
		return
	}
	// Auto-commit would not do. It leaves out a partition whose position is being checked against a new
	// leader epoch, and a redirection gives every partition one.
	settings["group.protocol"] = r.protocol
	r.consumer = c.java().SubscribeCommitting(r.t, r.topic, r.group, settings)
}

func (r *reader) poll() {
	records, _ := r.consumer.Poll(r.t)
	for _, record := range records {
		r.times[history.Entry{Offset: record.Offset, Stamp: workload.StampOf(record.Value)}]++
	}
	r.total += len(records)
}

func (r *reader) readUntil(total int) {
	r.t.Helper()
	kafka.Await(r.t, fmt.Sprint(r, " to have ", total, " records"), func() bool {
		r.poll()
		return r.total >= total
	})
}

// readUntilJoined reads on until the group has formed on a cluster.
func (r *reader) readUntilJoined(c *cluster) {
	c.await(fmt.Sprint(r, " to join"), func(ctx context.Context, admin *kadm.Client) error {
		r.poll()
		groups, err := admin.ListGroups(ctx)
		if state := groups[r.group].State; err == nil && state != "Stable" {
			return fmt.Errorf("the group is %q", state)
		}
		return err
	})
}

// readExactlyOnce reads to the end, and compares all that was ever read with what the topic holds.
func (r *reader) readExactlyOnce(final map[history.Place][]history.Entry) {
	r.t.Helper()
	want, total := map[history.Entry]int{}, 0
	for place, entries := range final {
		if place.Topic == r.topic && (r.group != "" || place.Partition == 0) {
			for _, e := range entries {
				want[e]++ // a transaction may put its stamp at the same offset of several partitions
			}
			total += len(entries)
		}
	}
	r.readUntil(total)
	r.consumer.Close(r.t)
	if !maps.Equal(want, r.times) {
		r.t.Errorf("%v, -times in the topic +times read:\n%.3000s\n%s", r, cmp.Diff(want, r.times), suite.JVM.LogTail())
	}
}

// redirect forwards connections from the address of a dead broker to another, as a changed DNS record would.
func redirect(t *testing.T, from, to string) {
	listener, err := net.Listen("tcp", from)
	check(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })
	pump := func(to, from net.Conn) {
		defer to.Close()
		defer context.AfterFunc(t.Context(), func() { _ = from.Close() })()
		_, _ = io.Copy(to, from) // either end may hang up
	}
	running.Go(func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			callee, err := net.Dial("tcp", to)
			if err != nil {
				t.Error(err, caller.Close())
				return
			}
			running.Go(func() { pump(caller, callee) })
			running.Go(func() { pump(callee, caller) })
		}
	})
}
