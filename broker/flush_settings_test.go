package broker_test

import (
	"testing"
)

// Kafka never syncs unasked, so its flush settings only ever add syncs. Here
// every append is synced already, and they must take none away.
func TestKafkasFlushSettingsNeverMakeItSyncLess(t *testing.T) {
	for name, given := range map[string]struct{ ofBroker, ofTopic []string }{
		"a count copied by MirrorMaker": {ofTopic: []string{"flush.messages=9223372036854775807"}},
		"a count and a time":            {ofTopic: []string{"flush.messages=1000", "flush.ms=60000"}},
		"a count in server.properties":  {ofBroker: []string{"log.flush.interval.messages=10000", "log.flush.interval.ms=60000"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, given.ofBroker...)
			r.create("t", 1, given.ofTopic...)
			r.produce("t", batchOf("a"))
			r.produce("t", batchOf("b"))
			r.cutPower()
			same(t, "the records after a power cut", r.values("t"), []string{"0=a", "1=b"})
		})
	}
}

func TestOnlyNoSyncEndsSyncing(t *testing.T) {
	for name, given := range map[string]struct {
		ofBroker, ofTopic []string
		kept              int
	}{
		"for a topic":               {ofTopic: []string{"no.sync=true"}},
		"for a broker":              {ofBroker: []string{"log.no.sync=true"}},
		"but not for this topic":    {[]string{"log.no.sync=true"}, []string{"no.sync=false"}, 3},
		"bounded by Kafka's count":  {[]string{"log.no.sync=true", "log.flush.interval.messages=2"}, nil, 2},
		"undone by a count of one":  {[]string{"log.no.sync=true"}, []string{"flush.messages=1"}, 3},
		"undone by a time of no ms": {[]string{"log.no.sync=true"}, []string{"flush.ms=0"}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, given.ofBroker...)
			r.create("t", 1, given.ofTopic...)
			for _, value := range []string{"a", "b", "c"} {
				r.produce("t", batchOf(value))
			}
			r.cutPower()
			same(t, "how many records a power cut spares", len(r.values("t")), given.kept)
		})
	}
}
