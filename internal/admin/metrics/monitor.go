// Package metrics serves a broker's Prometheus metrics, health probes and profiles over HTTP.
// docs/monitoring.md lists them.
//
// No answer waits for the disk, and none for longer than a moment for another node.
package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// Sources are the parts of a serving broker that the metrics and /readyz are read from.
type Sources struct {
	Node   *api.Node
	Server *wire.Server
}

// A Monitor is the HTTP listener. It answers from before the broker serves until it has closed.
// One that does not listen counts nothing.
type Monitor struct {
	// Serving is set while the broker serves clients.
	Serving atomic.Pointer[Sources]
	// Keys are the broker's TLS files. They are set before Listen.
	Keys []*auth.Keys

	disk       *diskwatch.Watch
	counters   *counters
	server     *http.Server
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Listen serves /metrics, /healthz and /readyz at metrics.listener, until Close.
func (m *Monitor) Listen(ctx context.Context, over network.Network, s *settings.Broker, disk *diskwatch.Watch, logger *slog.Logger) error {
	const patience, maxConnections = 10 * time.Second, 64
	listener, err := over.Listen(ctx, "tcp", s.MetricsAddress)
	if err != nil {
		return fmt.Errorf("metrics.listener: %w", err)
	}
	m.disk, m.counters = disk, newCounters(s)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", m.metricsHandler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", m.serveReadiness)
	if s.Profiling {
		mux.HandleFunc("GET /debug/pprof/{name}", serveProfile)
	}
	m.server = &http.Server{
		Handler: mux, ReadTimeout: patience, WriteTimeout: 3 * patience, IdleTimeout: patience,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	running, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.background.Go(func() { m.rereadKeys(running) })
	m.background.Go(func() {
		_ = m.server.Serve(netutil.LimitListener(listener, maxConnections)) // it ends when it is closed
	})
	logger.Info("serving metrics", "address", listener.Addr().String())
	return nil
}

// metricsHandler serves what has been counted, and what is collected at each scrape. The series
// of each replica are nearly all of a large node's, so a scrape may do without them.
func (m *Monitor) metricsHandler() http.HandlerFunc {
	serve := func(c collector) http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(m.counters.all()...)
		registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	}
	whole, brief := serve(collector{Monitor: m, eachReplica: true}), serve(collector{Monitor: m})
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("partitions") == "false" {
			brief.ServeHTTP(w, r)
		} else {
			whole.ServeHTTP(w, r)
		}
	}
}

// Close stops a monitor that listens.
func (m *Monitor) Close() error {
	m.stop()
	err := m.server.Close()
	m.background.Wait()
	return err
}
