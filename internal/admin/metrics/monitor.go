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
	registry := prometheus.NewRegistry()
	m.disk, m.counters = disk, newCounters(registry, s)
	registry.MustRegister(collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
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

// Close stops a monitor that listens.
func (m *Monitor) Close() error {
	m.stop()
	err := m.server.Close()
	m.background.Wait()
	return err
}
