package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/settings"
)

// counters are the metrics that the broker tells of as things happen. No label is a client's
// text, so no client can make them grow.
type counters struct {
	requests                      *prometheus.HistogramVec
	syncs                         prometheus.Histogram
	errors, failedLogins, denials *prometheus.CounterVec
}

func newCounters(s *settings.Broker) *counters {
	buckets := prometheus.ExponentialBuckets(0.0001, 3, 12)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	c := &counters{
		requests: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "kauri_request_seconds", Help: "The time to answer a request. Fetch and JoinGroup wait on purpose.", Buckets: buckets,
		}, []string{"api"}),
		syncs:        prometheus.NewHistogram(prometheus.HistogramOpts{Name: "kauri_sync_seconds", Help: "The time to sync a file.", Buckets: buckets}),
		errors:       counter("kauri_request_errors_total", "Error codes given to clients, for a request or for one of its partitions.", "api", "code"),
		failedLogins: counter("kauri_failed_logins_total", "Connections that failed TLS or SASL, or took too long.", "listener"),
		denials:      counter("kauri_acl_denials_total", "Rights that a request needed and the ACLs denied.", "operation", "resource"),
	}

	// Prometheus sees no rise in a series' first sample, so those that matter from the first event begin at 0.
	for _, listener := range s.Listeners {
		c.failedLogins.WithLabelValues(asLabel(listener.Name))
	}
	for _, api := range []kmsg.Key{kmsg.Produce, kmsg.Fetch} {
		c.errors.WithLabelValues(api.Name(), kerr.KafkaStorageError.Message)
	}
	return c
}

func (c *counters) all() []prometheus.Collector {
	return []prometheus.Collector{c.requests, c.syncs, c.errors, c.failedLogins, c.denials}
}

// OnAnswer times a request and counts its errors, for [wire.Config].
func (m *Monitor) OnAnswer(key int16, took time.Duration, reply wire.Reply) {
	if m.counters == nil {
		return
	}
	api := kmsg.NameForKey(key)
	m.counters.requests.WithLabelValues(api).Observe(took.Seconds())
	count := func(code int16) { m.counters.errors.WithLabelValues(api, kerr.TypedErrorForCode(code).Message).Inc() }
	if reply.Hangup != nil { // as after a failed Produce with acks=0, which has no response
		count(kerrors.Code(reply.Hangup))
	}
	eachErrorCode(reply.Message, count)
}

// OnFailedLogin counts a refused connection, for [wire.Config].
func (m *Monitor) OnFailedLogin(listener string) {
	if m.counters != nil {
		m.counters.failedLogins.WithLabelValues(asLabel(listener)).Inc()
	}
}

// OnDenial counts a right that the ACLs have denied.
func (m *Monitor) OnDenial(operation kmsg.ACLOperation, resource kmsg.ACLResourceType) {
	if m.counters != nil {
		m.counters.denials.WithLabelValues(operation.String(), resource.String()).Inc()
	}
}

// OnSync times a sync of a file.
func (m *Monitor) OnSync(took time.Duration) {
	if m.counters != nil {
		m.counters.syncs.Observe(took.Seconds())
	}
}
