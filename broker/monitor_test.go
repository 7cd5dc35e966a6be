package broker_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/vfs"
)

// get returns the status and the body, or the error's text.
func get(t *testing.T, address, path string) string {
	request, err := http.NewRequestWithContext(patient(t), http.MethodGet, "http://"+address+path, nil)
	must(t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func TestMetricsSayWhatHappenedAndAreAllDocumented(t *testing.T) {
	address := peertest.FreeAddress(t)
	r := startRigWithTopic(t, "metrics.listener="+address, "offsets.topic.num.partitions=1")
	batch := batchOf("a", "b", "c")
	r.produce("t", batch)
	r.fetch("t", 0)
	r.findCoordinators()
	r.committed(committing("g\n\xff", 1))
	got := get(t, address, "/metrics")
	for _, want := range []string{
		`kauri_produced_records_total{topic="t"} 3`, fmt.Sprint(`kauri_fetched_bytes_total{topic="t"} `, len(batch)),
		`kauri_request_seconds_count{api="Produce"} 1`, `kauri_partition_high_watermark{partition="0",topic="t"} 3`,
		`kauri_group_lag{group="\"g\\n\\xff\"",partition="0",topic="t"} 2`, "kauri_ready 1", "kauri_connections 1",
	} {
		if !strings.Contains(got, "\n"+want+"\n") {
			t.Errorf("%s is not in\n%s", want, got)
		}
	}
	same(t, "whether no sync was timed", strings.Contains(got, "kauri_sync_seconds_count 0"), false)
	page, err := os.ReadFile("../docs/monitoring.md")
	must(t, err)
	for _, name := range regexp.MustCompile(`# TYPE kauri_(\w+)`).FindAllStringSubmatch(got, -1) {
		if !strings.Contains(string(page), "`"+name[1]+"`") {
			t.Errorf("%s is not documented", name[1])
		}
	}
	brief := get(t, address, "/metrics?partitions=false")
	same(t, "whether a brief scrape has all but the partitions", strings.Contains(brief, "kauri_offline_replicas") && !strings.Contains(brief, "kauri_partition_"), true)
	same(t, "a profile that was not asked for", get(t, address, "/debug/pprof/heap")[:3], "404")
}

func TestANodeThatWaitsForOthersIsAliveAndNotReady(t *testing.T) {
	address := peertest.FreeAddress(t)
	ctx, cancel := context.WithCancel(patient(t))
	ended := make(chan error)
	go func() {
		_, err := broker.StartContext(ctx, broker.Config{
			DataDir: "/data", FS: vfs.NewMemory(), Listen: "127.0.0.1:0", Controllers: "1@" + peertest.FreeAddress(t) + ",2@" + peertest.FreeAddress(t),
			Settings: map[string]string{"metrics.listener": address, "metrics.pprof.enable": "true"},
		})
		ended <- err
	}()
	defer func() { cancel(); <-ended }()
	eventually(t, "it is alive", func() bool { return get(t, address, "/healthz") == "200 ok\n" })
	same(t, "readiness", get(t, address, "/readyz"), "503 not-serving: starting or stopping\n")
	same(t, "whether the metrics say so", strings.Contains(get(t, address, "/metrics"), "\nkauri_ready 0\n"), true)
	same(t, "a profile", get(t, address, "/debug/pprof/goroutine?debug=1")[:21], "200 goroutine profile")
}

func TestANodeThatIsCutOffIsNotReady(t *testing.T) {
	f := startFleet(t)
	address := peertest.FreeAddress(t)
	f.at(1).create("t", 3)
	f.stop(1)
	f.configs[0].Settings["metrics.listener"] = address
	f.start(1)
	eventually(t, "it is in sync", func() bool { return get(t, address, "/readyz?in-sync") == "200 ok\n" })
	f.isolate(1)
	eventually(t, "it is not ready", func() bool { return strings.HasPrefix(get(t, address, "/readyz"), "503 no-controller: out of touch") })
}
