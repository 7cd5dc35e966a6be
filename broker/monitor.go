package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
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

	"github.com/kauri/kauri/internal/kafka/wire"
)

// monitor is the HTTP listener. It answers from before the broker serves until it has closed.
type monitor struct {
	onAnswer func(key int16, took time.Duration) // nil without a listener
	server   atomic.Pointer[wire.Server]         // set while the broker serves
}

func (b *Broker) startMonitor() error {
	const patience, maxConnections = 10 * time.Second, 64
	if b.settings.MetricsAddress == "" {
		return nil
	}
	listener, err := net.Listen("tcp", b.settings.MetricsAddress)
	if err != nil {
		return fmt.Errorf("metrics.listener: %w", err)
	}
	buckets := prometheus.ExponentialBuckets(0.0001, 3, 12)
	requests := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "kauri_request_seconds", Help: "The time to answer a request. Fetch and JoinGroup wait on purpose.", Buckets: buckets,
	}, []string{"api"})
	syncs := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "kauri_sync_seconds", Help: "The time to sync a file.", Buckets: buckets})
	b.monitor.onAnswer = func(key int16, took time.Duration) {
		requests.WithLabelValues(kmsg.NameForKey(key)).Observe(took.Seconds())
	}
	b.data.Pool().OnSync = func(took time.Duration) { syncs.Observe(took.Seconds()) }
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, syncs, readings{b}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.Handle("GET /healthz", probe(func(*http.Request) error { return nil }))
	mux.Handle("GET /readyz", probe(func(r *http.Request) error { return b.readiness(r.URL.Query().Has("in-sync")) }))
	if b.settings.Profiling {
		mux.HandleFunc("GET /debug/pprof/{name}", serveProfile)
	}
	server, ended := &http.Server{
		Handler: mux, ReadTimeout: patience, WriteTimeout: 3 * patience, IdleTimeout: patience,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(b.logger.Handler(), slog.LevelDebug),
	}, make(chan struct{})
	go func() {
		defer close(ended)
		_ = server.Serve(netutil.LimitListener(listener, maxConnections)) // it ends when it is closed
	}()
	b.onClose(func() error { err := server.Close(); <-ended; return err })
	b.logger.Info("serving metrics", "address", listener.Addr().String())
	return nil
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

func (b *Broker) readiness(inSync bool) error {
	if b.monitor.server.Load() == nil {
		return errors.New("starting or stopping")
	}
	if err := context.Cause(b.node.Halted()); err != nil {
		return errors.New("the metadata has failed; see the log")
	}
	image := b.image.Load()
	if leader, _ := b.node.Leader(); leader < 0 || !image.Serves(b.id) {
		return errors.New("out of touch with a majority of the voters")
	}
	for topic := range image.Topics() {
		for i := 0; inSync && i < len(topic.Partitions); i++ {
			if p := &topic.Partitions[i]; slices.Contains(p.Replicas, b.id) && !slices.Contains(p.ISR, b.id) {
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
	select {
	case <-time.After(time.Duration(min(seconds, longest)) * time.Second):
	case <-r.Context().Done():
	}
}
