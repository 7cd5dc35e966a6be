package main

import (
	"errors"
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/testing/slow"
)

// startReporting stands in for a node with one problem.
func startReporting(t *testing.T, problem health.Problem) (address string) {
	return startStub(t, wire.Answer(0, 2, func(*wire.Call, *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
		response := kmsg.NewPtrDescribeClusterResponse()
		health.Report{Problems: []health.Problem{problem}}.Attach(response)
		return response
	}))
}

func TestHealthFailsForAnyProblemAndWithReadyForTheNodesOwn(t *testing.T) {
	stuck := startReporting(t, health.Problem{Kind: health.Leaderless, Detail: "t\x1b[2J\n-0"})
	output, err := runAt(t, stuck, "", "health", "--strict")
	wantFailure(t, err, "serves, but is not healthy")
	wantFailure(t, errors.New(output), `leaderless: t\x1b[2J\n-0`)
	if output, err = runAt(t, stuck, "", "health", "--json"); err != nil || !strings.Contains(output, `"problems":[{"kind":"leaderless"`) {
		t.Errorf("got %s, %v", output, err)
	}

	_, err = runAt(t, startReporting(t, health.Problem{Kind: "of-a-later-release", Unready: true}), "", "health")
	wantFailure(t, err, "is not ready for clients")
}

func TestWithoutAMajorityTheStatusIsUnknownAndEndsThoughANodeHangs(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3)
	addresses := cluster.Addrs()
	cluster.Nodes[1].Stop()
	cluster.Nodes[2].Stop()
	silent, err := net.Listen("tcp", addresses[2]) // it takes connections, and never answers
	check(t, err)
	defer silent.Close()

	output, err := exec.CommandContext(t.Context(), "kauri", "cluster", "status", "--brokers", addresses[0]).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 || strings.Count(string(output), " unknown  ") != 3 {
		t.Errorf("got %v after\n%s", err, output)
	}
	wantFailure(t, errors.New(string(output)), "no-controller", "no answer in 3s")
	_, err = runAt(t, addresses[0], "", "health")
	wantFailure(t, err, "is not ready for clients")
	_, err = runAt(t, addresses[0], "", "cluster", "rebalance")
	wantFailure(t, err, "no controller confirms")
}

func TestAClosedPortMayBeAWithdrawnNodes(t *testing.T) {
	for _, command := range []string{"health", "cluster status"} {
		_, err := runAt(t, closedAddress(t), "", strings.Fields(command)...)
		wantFailure(t, err, "no broker at", "have withdrawn")
	}
}

func TestALoneNodeIsNotSaidToNeedAMajority(t *testing.T) {
	s := &admin.ClusterStatus{Stale: true, Nodes: []*admin.NodeStatus{{ID: 1}}, Problems: []admin.Problem{{Kind: health.MetadataFailed}}}
	if said := whatAControllerNeeds(s); strings.Contains(said, "majority") {
		t.Error(said)
	}
}
