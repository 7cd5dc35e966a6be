// Package metrics serves a broker's Prometheus metrics, health probes and profiles over HTTP.
// docs/monitoring.md lists them.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/net/netutil"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

// Sources are the parts of a serving broker that the metrics and /readyz are read from.
type Sources struct {
	Member   *member.Member
	Replicas *replica.Manager
	Groups   *coordinator.Coordinator[*group.Machine]
	Server   *wire.Server
}

// A Monitor is the HTTP listener. It answers from before the broker serves until it has closed.
type Monitor struct {
	// Serving is set while the broker serves clients.
	Serving atomic.Pointer[Sources]
	// OnAnswer times a request, for [wire.Config]. It is nil until Listen.
	OnAnswer func(key int16, took time.Duration)

	data   *datadir.Dir
	server *http.Server
	ended  chan struct{}
}

// Listen serves /metrics, /healthz and /readyz at metrics.listener, until Close.
func (m *Monitor) Listen(ctx context.Context, over network.Network, s *settings.Broker, data *datadir.Dir, logger *slog.Logger) error {
	const patience, maxConnections = 10 * time.Second, 64
	listener, err := over.Listen(ctx, "tcp", s.MetricsAddress)
	if err != nil {
		return fmt.Errorf("metrics.listener: %w", err)
	}
	buckets := prometheus.ExponentialBuckets(0.0001, 3, 12)
	requests := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "kauri_request_seconds", Help: "The time to answer a request. Fetch and JoinGroup wait on purpose.", Buckets: buckets,
	}, []string{"api"})
	syncs := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "kauri_sync_seconds", Help: "The time to sync a file.", Buckets: buckets})
	m.OnAnswer = func(key int16, took time.Duration) {
		requests.WithLabelValues(kmsg.NameForKey(key)).Observe(took.Seconds())
	}
	m.data = data
	data.ObserveSyncs(func(took time.Duration) { syncs.Observe(took.Seconds()) })
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, syncs, collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.Handle("GET /healthz", probe(func(*http.Request) error { return nil }))
	mux.Handle("GET /readyz", probe(func(r *http.Request) error { return m.Serving.Load().readiness(r.URL.Query().Has("in-sync")) }))
	if s.Profiling {
		mux.HandleFunc("GET /debug/pprof/{name}", serveProfile)
	}
	m.server, m.ended = &http.Server{
		Handler: mux, ReadTimeout: patience, WriteTimeout: 3 * patience, IdleTimeout: patience,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}, make(chan struct{})
	go func() {
		defer close(m.ended)
		_ = m.server.Serve(netutil.LimitListener(listener, maxConnections)) // it ends when it is closed
	}()
	logger.Info("serving metrics", "address", listener.Addr().String())
	return nil
}

// Close stops a monitor that listens.
func (m *Monitor) Close() error {
	err := m.server.Close()
	<-m.ended
	return err
}

func probe(check func(*http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			_, _ = fmt.Fprintln(w, "ok") // the status has said it
		}
	}
}

// readiness returns why the broker should get no clients, or nil. With inSync, each of its
// replicas must also be in the ISR, which a rolling restart waits for. r may be nil.
func (r *Sources) readiness(inSync bool) error {
	if r == nil {
		return errors.New("starting or stopping")
	}
	if err := context.Cause(r.Member.Quorum.Halted()); err != nil {
		return errors.New("the metadata has failed; see the log")
	}
	image := r.Member.Image()
	if leader, _ := r.Member.Quorum.Leader(); leader < 0 || !image.Serves(r.Member.Self.ID) {
		return errors.New("out of touch with a majority of the voters")
	}
	if !inSync {
		return nil
	}
	for topic := range image.Topics() {
		for _, p := range topic.Partitions.All() {
			if slices.Contains(p.Replicas, r.Member.Self.ID) && !slices.Contains(p.ISR, r.Member.Self.ID) {
				return errors.New("a replica is out of sync")
			}
		}
	}
	return nil
}

// serveProfile stands in for net/http/pprof, whose import would put profiles
// on the default mux of any program that embeds a broker.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	const usual, longest = 30, 300 // seconds
	name, query := r.PathValue("name"), r.URL.Query()
	w.Header().Set("Content-Type", "application/octet-stream")
	if profile := pprof.Lookup(name); profile != nil {
		debug, _ := strconv.Atoi(query.Get("debug"))
		_ = profile.WriteTo(w, debug) // only the reader can have gone
		return
	}
	if name != "profile" {
		http.NotFound(w, r)
		return
	}
	seconds, _ := strconv.Atoi(query.Get("seconds"))
	if seconds <= 0 {
		seconds = usual
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer pprof.StopCPUProfile()
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * longest * time.Second)) // else the profile is cut short
	retry.Sleep(r.Context(), time.Duration(min(seconds, longest))*time.Second)
}
