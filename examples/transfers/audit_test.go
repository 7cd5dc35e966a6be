package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/examples/internal/demo"
	"github.com/kauri/kauri/examples/internal/demotest"
)

type findings struct {
	commits, aborts, abortedRecords int

	missing, repeated, wrong []string // transfers
	leaked, split, betrayed  []string // transactions
}

func (f *findings) problems() (problems []string) {
	for what, cases := range map[string][]string{
		"transfers were never settled":                                f.missing,
		"transfers were settled more than once":                       f.repeated,
		"results match no request":                                    f.wrong,
		"records were seen under read_committed and not committed":    f.leaked,
		"records ended otherwise than the rest of their transaction":  f.split,
		"transactions ended otherwise than their worker was answered": f.betrayed,
	} {
		if len(cases) > 0 {
			problems = append(problems, fmt.Sprintf("%d %s, such as %s", len(cases), what, cases[0]))
		}
	}
	slices.Sort(problems)
	return problems
}

func tagOf(r *kgo.Record) string { return string(r.Headers[0].Value) }

// audit compares four accounts: the requests, the markers in the log, what the
// workers were told, and what read_committed showed, during the run and after it.
func audit(t *testing.T, cluster *demo.Cluster, requests int, told map[string]string, watched []*kgo.Record) *findings {
	all, err := cluster.Read(demotest.Context(t), settledTopic, kgo.ReadUncommitted())
	must(t, err)
	visible, err := cluster.Read(demotest.Context(t), settledTopic, kgo.ReadCommitted())
	must(t, err)
	visible = slices.DeleteFunc(visible, func(r *kgo.Record) bool { return r.Attrs.IsControl() })

	f := &findings{}
	ended := f.followMarkers(t, all)
	for tag, word := range told {
		// An aborted transaction may have written nothing.
		if word == "committed" && ended[tag] != word || word == "aborted" && ended[tag] == "committed" {
			f.betrayed = append(f.betrayed, fmt.Sprintf("%s, told %q and found %q", tag, word, ended[tag]))
		}
	}
	for _, r := range slices.Concat(watched, visible) {
		if ended[tagOf(r)] != "committed" {
			f.leaked = append(f.leaked, fmt.Sprintf("offset %d of partition %d", r.Offset, r.Partition))
		}
	}

	settled := make([]int, requests)
	for _, r := range visible {
		var got transfer
		must(t, json.Unmarshal(r.Value, &got))
		want, err := chargeFee(request(got.ID))
		must(t, err)
		if got.ID >= requests || !bytes.Equal(r.Value, want.Value) {
			f.wrong = append(f.wrong, string(r.Value))
			continue
		}
		settled[got.ID]++
	}
	for id, times := range settled {
		if times == 0 {
			f.missing = append(f.missing, fmt.Sprint("number ", id))
		} else if times > 1 {
			f.repeated = append(f.repeated, fmt.Sprint("number ", id))
		}
	}
	return f
}

// followMarkers returns how each transaction ended. It goes by the log alone, and
// not by the broker's index of aborted transactions, on which read_committed rests.
func (f *findings) followMarkers(t *testing.T, all []*kgo.Record) map[string]string {
	type writer struct {
		partition int32
		producer  int64
	}
	next := map[writer]string{} // what the next marker says; the log is read backwards
	ended := map[string]string{}
	for _, r := range slices.Backward(all) {
		w := writer{r.Partition, r.ProducerID}
		if r.Attrs.IsControl() {
			var marker kmsg.ControlRecordKey
			must(t, marker.ReadFrom(r.Key))
			next[w] = "aborted"
			if marker.Type == kmsg.ControlRecordKeyTypeCommit {
				next[w] = "committed"
			}
			continue
		}
		end := next[w]
		if !r.Attrs.IsTransactional() {
			end = "committed"
		}
		if end == "aborted" {
			f.abortedRecords++
		}
		earlier, known := ended[tagOf(r)]
		switch {
		case end == "" || known && earlier != end:
			f.split = append(f.split, fmt.Sprintf("offset %d of partition %d", r.Offset, r.Partition))
		case !known && end == "committed":
			f.commits++
		case !known:
			f.aborts++
		}
		ended[tagOf(r)] = end
	}
	return ended
}
