package metrics

import (
	"runtime"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/release"
	"github.com/kauri/kauri/internal/replica"
)

// A collector reads the metrics off the broker at each scrape, so that serving keeps no counts for them.
type collector struct {
	*Monitor
	eachReplica bool // it has the series of single replicas
}

// Describe names no metric, which has the registry take whatever is collected.
func (collector) Describe(chan<- *prometheus.Desc) {}

// A scrape takes the samples of one request for /metrics.
type scrape chan<- prometheus.Metric

// series returns the function that reports a metric's samples. A name that ends in _total is a
// counter's, and any other a gauge's.
func (s scrape) series(name, help string, labels ...string) func(value int64, labels ...string) {
	desc, kind := prometheus.NewDesc("kauri_"+name, help, labels, nil), prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return func(value int64, labels ...string) {
		s <- prometheus.MustNewConstMetric(desc, kind, float64(value), labels...)
	}
}

func count(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	s, r := scrape(metrics), c.Serving.Load()
	report := c.report(r)
	s.series("build_info", "Always 1. Its labels name this build.", "version", "go_version")(1, asLabel(release.Version()), runtime.Version())
	s.series("ready", "Whether /readyz succeeds.")(count(report.Ready()))
	problem := s.series("problem", "Whether the node has this kind of problem.", "kind")
	for _, kind := range health.Kinds {
		problem(count(report.Has(kind)), string(kind))
	}
	if space := c.disk.Status().Space; space.Total > 0 {
		s.series("disk_bytes", "The size of the data directory's disk.")(space.Total)
		s.series("disk_free_bytes", "What is free of it.")(space.Free)
	}
	c.collectCertificates(s)
	if r == nil {
		return
	}
	s.series("connections", "Clients' open connections.")(int64(r.Server.Connections()))
	r.collectJournal(s)
	r.collectCluster(s, report)
	r.collectTraffic(s)
	replicas := r.Node.Replicas.Statuses()
	collectTroubledReplicas(s, replicas, report)
	if c.eachReplica {
		collectEachReplica(s, replicas)
	}
	r.collectGroups(s)
	r.collectTransactions(s)
	r.collectMirror(s)
}

func (r *Sources) collectJournal(s scrape) {
	stats := r.Node.Data.Logs().Stats()
	s.series("journal_partitions", "Replicas whose newest records may be only in the journal.")(int64(stats.DependentLogs))
	s.series("journal_appends_total", "Writes to a partition that became durable through the journal.")(stats.JournalGroups)
	s.series("journal_syncs_total", "The syncs that they shared.")(stats.JournalSyncs)
	s.series("journal_bytes_total", "What was written for them.")(stats.JournalBytes)
	s.series("journal_checkpoints_total", "Checkpoints, which sync the partitions and free the journal's space.")(stats.Checkpoints)
}

func (r *Sources) collectCluster(s scrape, report health.Report) {
	s.series("controller", "Whether this node is the controller.")(count(r.Node.Quorum.Leads()))
	if report.IsStale() {
		return // a 0 by old metadata would read as "all is well"
	}
	image := r.Node.Image()
	var down int64
	for _, id := range image.Nodes() {
		down += count(!image.Serves(id))
	}
	leaderless, _ := report.Find(health.Leaderless)
	s.series("nodes_down", "Nodes of the cluster that do not serve.")(down)
	s.series("leaderless_partitions", "Partitions of the cluster without a leader.")(int64(leaderless.Count))
}

func (r *Sources) collectTraffic(s scrape) {
	recordsIn, bytesIn := s.series("produced_records_total", "Records appended here as leader.", "topic"), s.series("produced_bytes_total", "Their bytes.", "topic")
	bytesOut := s.series("fetched_bytes_total", "Bytes given to consumers.", "topic")
	for topic, t := range r.Node.Replicas.Traffic() {
		recordsIn(t.RecordsIn.Load(), topic)
		bytesIn(t.BytesIn.Load(), topic)
		bytesOut(t.BytesOut.Load(), topic)
	}
	scrubbing := &r.Node.Replicas.Scrubbing
	s.series("scrubbed_bytes_total", "Bytes checked for damage.")(scrubbing.Bytes.Load())
	s.series("scrub_end_timestamp_seconds", "When the last whole scrub ended, or 0.")(scrubbing.EndedAt.Load())
	s.series("damaged_replicas_total", "Replicas found damaged or missing.")(scrubbing.Damaged.Load())
}

func collectEachReplica(s scrape, replicas []replica.Status) {
	of := func(name, help string) func(int64, ...string) {
		return s.series("partition_"+name, help, "topic", "partition")
	}
	size, end := of("bytes", "The size of a replica's records."), of("high_watermark", "The end of what consumers may read.")
	inSync, lag := of("in_sync_replicas", "The size of the ISR, at the leader."), of("follower_lag", "The most offsets by which a follower trails, at the leader.")
	passes, dropped := of("compactions_total", "Passes of compaction."), of("compacted_records_total", "Records that they dropped.")
	for _, r := range replicas {
		if r.Offline {
			continue
		}
		labels := []string{r.Topic, strconv.Itoa(int(r.Index))}
		size(r.Log.Bytes, labels...)
		end(r.HighWatermark, labels...)
		if r.Compacts {
			passes(r.Log.CompactionPasses, labels...)
			dropped(r.Log.CompactedRecords, labels...)
		}
		if r.Leads {
			inSync(int64(len(r.Role.ISR)), labels...)
			lag(r.FollowerLag, labels...)
		}
	}
}

func collectTroubledReplicas(s scrape, replicas []replica.Status, report health.Report) {
	var short, stalled, offline int64
	for _, r := range replicas {
		offline += count(r.Offline)
		if r.Leads && !r.Offline {
			short += count(len(r.Role.ISR) < r.Role.Factor())
			stalled += count(!r.Role.CanCommit())
		}
	}
	uncommitted, _ := report.Find(health.Uncommitted)
	s.series("uncommitted_partitions", "Partitions led here whose records have waited long to be committed.")(int64(uncommitted.Count))
	s.series("offline_replicas", "Replicas here whose files cannot be used.")(offline)
	if !report.IsStale() {
		s.series("under_replicated_partitions", "Partitions led here with a replica out of sync.")(short)
		s.series("under_min_isr_partitions", "Those that therefore refuse acks=all.")(stalled)
	}
}

// asLabel quotes text that is not UTF-8, which Prometheus refuses, and text that could be taken
// for so quoted.
func asLabel(text string) string {
	if !utf8.ValidString(text) || strings.HasPrefix(text, `"`) {
		return strconv.Quote(text)
	}
	return text
}
