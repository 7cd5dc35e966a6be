package health_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/testing/ailing"
	"github.com/kauri/kauri/internal/testing/slow"
)

// A showing is how a fault must show.
type showing struct {
	fault ailing.Fault
	kind  health.Kind
	// elsewhere says that the nodes that are left have the problem, and not the victim.
	elsewhere bool
	ready     bool
	logs      string // by default, that the problem has begun
	// state is the victim's in the cluster's status, and partition that of some partition.
	state, partition string
	// lasting says that the problem outlives its cause.
	lasting bool
}

var showings = []showing{
	{fault: ailing.HungController, kind: health.DiskStalled, logs: "the disk is stalled", state: "down", partition: "under-replicated"},
	{fault: ailing.HungOther, kind: health.DiskStalled, logs: "the disk is stalled", state: "down", partition: "under-replicated"},
	{fault: ailing.AllHung, kind: health.DiskStalled, logs: "the disk is stalled"},
	{fault: ailing.FullLeader, kind: health.DiskFull, logs: "the disk is full", state: "ailing"},
	{fault: ailing.FailingDisk, kind: health.DiskFailing, logs: "the disk is failing", state: "down"},
	{fault: ailing.TwoDead, kind: health.NoController, state: "unknown"},
	{fault: ailing.TwoSilent, kind: health.NoController, state: "unknown"},
	{fault: ailing.Leaderless, kind: health.Leaderless, elsewhere: true, ready: true, state: "down", partition: "leaderless"},
	{fault: ailing.UnderMinISR, kind: health.UnderMinISR, elsewhere: true, ready: true, state: "down", partition: "under-min-isr"},
	{fault: ailing.CutFollower, kind: health.Uncommitted, ready: true, state: "ailing", partition: "uncommitted"},
	{fault: ailing.Split, kind: health.SplitCluster, elsewhere: true, ready: true, state: "down"},
	{fault: ailing.CleaningPaused, kind: health.CleaningPaused, ready: true, logs: `WARN msg="a problem has begun" problem=cleaning-paused`, state: "ailing"},
	{fault: ailing.LoneFull, kind: health.DiskFull, logs: "the disk is full", state: "ailing"},
	{fault: ailing.LoneLow, kind: health.DiskLow, ready: true, logs: "running out of space", state: "ailing"},
	{fault: ailing.LoneHung, kind: health.DiskStalled, logs: "the disk is stalled", state: "ailing"},
	{fault: ailing.LoneOffline, kind: health.OfflineReplicas, ready: true, state: "ailing", partition: "leaderless", lasting: true},
}

func TestEachFaultShowsEverywhereUntilItEnds(t *testing.T) {
	slow.Test(t)
	for _, s := range showings {
		t.Run(s.fault.Name, func(t *testing.T) {
			t.Parallel()
			ailing.Run(t, s.fault, func(t *testing.T, c *ailing.Cluster) {
				wantWell(t, c)
				s.fault.Cause(c)
				time.Sleep(20 * time.Second)
				other := c.Nodes[int(c.Victim.ID)%len(c.Nodes)]
				witness, asked := c.Victim, other
				if s.elsewhere {
					witness = other
				} else if s.state == "unknown" {
					asked = c.Victim
				}
				s.checkNode(t, witness)
				s.checkStatus(t, asked, c.Victim)
				if s.lasting {
					return
				}
				c.Mend()
				awaitWell(c)
				wantWell(t, c)
				log := witness.Log()
				if !strings.Contains(log, `has ended" problem=`+string(s.kind)) && !strings.Contains(log, "the disk is well again") {
					t.Error("the log does not say that it has ended")
				}
				if strings.Count(log, "problem has begun") > strings.Count(log, "problem has ended") {
					t.Error("another problem never ends in the log")
				}
			})
		})
	}
}

func (s showing) checkNode(t *testing.T, n *ailing.Node) {
	status, ready := http.StatusServiceUnavailable, 0
	if s.ready {
		status, ready = http.StatusOK, 1
	}
	wantAnswer(t, n, "/healthz", http.StatusOK)
	wantAnswer(t, n, "/readyz", status, string(s.kind)+": ")
	wantAnswer(t, n, "/readyz?strict", http.StatusServiceUnavailable, string(s.kind)+": ")
	wantAnswer(t, n, "/metrics", http.StatusOK, fmt.Sprintf("\nkauri_problem{kind=%q} 1\n", s.kind), fmt.Sprintf("\nkauri_ready %d\n", ready))
	if _, metrics := n.Get("/metrics"); s.state == "unknown" && strings.Contains(metrics, "kauri_nodes_down") {
		t.Error("the metrics count the nodes that are down by stale metadata")
	}
	line := s.logs
	if line == "" {
		line = `has begun" problem=` + string(s.kind)
	}
	if count := strings.Count(n.Log(), line); count != 1 {
		t.Errorf("the log says %d times: %s", count, line)
	}
	// A node that has withdrawn takes no clients, which fails the command too.
	if report, err := n.Admin().Health(t.Context()); (err != nil) != (s.state == "down" && !s.elsewhere) || err == nil && (!report.Has(s.kind) || report.Ready() != s.ready) {
		t.Errorf("its health is %+v, %v", report, err)
	}
}

func (s showing) checkStatus(t *testing.T, asked, victim *ailing.Node) {
	began := time.Now()
	status, err := asked.Admin().Status(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if took := time.Since(began); took > 10*time.Second {
		t.Errorf("the status took %v of simulated time", took)
	}
	if status.Healthy || !slices.ContainsFunc(status.Problems, func(p admin.Problem) bool { return p.Kind == s.kind }) {
		t.Errorf("the status is %+v", status)
	}
	for _, n := range status.Nodes {
		if (n.ID == victim.ID && s.state != "" || s.state == "unknown") && n.State != s.state || n.Up && s.state == "unknown" {
			t.Errorf("a node is %+v, and should be %s", n, s.state)
		}
	}
	if s.partition != "" && !slices.ContainsFunc(status.Troubled, func(p admin.TroubledPartition) bool { return p.State == s.partition }) {
		t.Errorf("no partition is %s: %+v", s.partition, status.Troubled)
	}
}

func wantAnswer(t *testing.T, n *ailing.Node, path string, status int, parts ...string) {
	t.Helper()
	got, body := n.Get(path)
	if got != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) }) {
		lines := slices.DeleteFunc(strings.Split(body, "\n"), func(line string) bool {
			return path == "/metrics" && (!strings.HasPrefix(line, "kauri_") || strings.Contains(line, "_bucket{"))
		})
		t.Errorf("%s of node %d should give %d with %q, and gives %d:\n%s", path, n.ID, status, parts, got, strings.Join(lines, "\n"))
	}
}

// awaitWell gives the nodes some minutes to recover, and then the log its time to say so.
func awaitWell(c *ailing.Cluster) {
	isUnwell := func(n *ailing.Node) bool {
		status, _ := n.Get("/readyz?strict&in-sync")
		return status != http.StatusOK
	}
	for deadline := time.Now().Add(3 * time.Minute); slices.ContainsFunc(c.Nodes, isUnwell) && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	time.Sleep(5 * time.Second)
}

func wantWell(t *testing.T, c *ailing.Cluster) {
	t.Helper()
	for _, n := range c.Nodes {
		wantAnswer(t, n, "/readyz?strict&in-sync", http.StatusOK, "ok\n")
	}
	if status, err := c.Nodes[0].Admin().Status(t.Context()); err != nil || !status.Healthy {
		t.Errorf("the status is %+v, %v", status, err)
	}
}

func TestARollingRestartIsNoProblem(t *testing.T) {
	slow.Test(t)
	ailing.Run(t, ailing.RollingRestart, func(t *testing.T, c *ailing.Cluster) {
		ailing.RollingRestart.Cause(c)
		for range 400 {
			time.Sleep(time.Second)
			ready := 0
			for _, n := range c.Nodes {
				if status, _ := n.Get("/readyz?strict"); status == http.StatusOK {
					ready++
				}
			}
			if ready < 2 {
				t.Fatalf("%d nodes are ready", ready)
			}
		}
		wantWell(t, c)
		for _, n := range c.Nodes {
			if strings.Contains(n.Log(), "a problem") {
				t.Errorf("node %d has logged a problem", n.ID)
			}
		}
	})
}

func TestAFullLoneNodeCanStayInServiceAndCountsItsRefusals(t *testing.T) {
	ailing.Run(t, ailing.LoneFull, func(t *testing.T, c *ailing.Cluster) {
		const noErrors = `kauri_request_errors_total{api="Produce",code="KAFKA_STORAGE_ERROR"} 0`
		wantAnswer(t, c.Nodes[0], "/metrics", http.StatusOK, noErrors)
		ailing.LoneFull.Cause(c)
		time.Sleep(5 * time.Second)
		wantAnswer(t, c.Victim, "/readyz?exclude=disk-full", http.StatusOK, "disk-full: ")
		wantAnswer(t, c.Victim, "/readyz?exclude=fenced", http.StatusServiceUnavailable)
		if _, metrics := c.Victim.Get("/metrics"); strings.Contains(metrics, noErrors) {
			t.Error("no refusal is counted")
		}
	})
}

func TestANodeWithoutAControllerSaysWhatMayBeBehindThat(t *testing.T) {
	slow.Test(t)
	for hint, fault := range map[string]ailing.Fault{"follows from its withdrawal": ailing.HungOther, "Losing a majority": ailing.TwoDead} {
		ailing.Run(t, fault, func(t *testing.T, c *ailing.Cluster) {
			fault.Cause(c)
			time.Sleep(time.Minute)
			wantAnswer(t, c.Victim, "/readyz", http.StatusServiceUnavailable, "no-controller: ", hint)
		})
	}
}
