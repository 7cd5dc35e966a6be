//go:build unix

package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/workload"
	"github.com/kauri/kauri/partition"
)

var upgradeFrom = flag.String("upgrade-from", "", "the commit of a release, from whose real binary a cluster is upgraded")

// buildRelease returns the path of the kauri that a commit of this repository builds.
func (p *processes) buildRelease(commit string) string {
	source := p.t.TempDir()
	p.must(run(p.t.Context(), "git", "clone", "--quiet", "--no-checkout", "../../..", source))
	p.must(run(p.t.Context(), "git", "-C", source, "checkout", "--quiet", commit))
	p.must(run(p.t.Context(), "go", "build", "-C", source, "-o", "released-kauri", "./cmd/kauri"))
	return filepath.Join(source, "released-kauri")
}

// restartAs restarts a node with a program, and waits until all is in sync and every client works.
func (p *processes) restartAs(program string, id int32, w *workload.Workload) {
	p.say("restarting node", id, "as", program)
	p.must(p.terminate(id))
	p.programs[id-1] = program
	p.start(id)
	p.awaitWhole()
	p.must(w.AwaitProgress())
	p.must(w.SightCommits())
}

// askNode sends a request to one node, whichever is the controller.
func (p *processes) askNode(ctx context.Context, id int32, request kmsg.Request) (kmsg.Response, error) {
	client := p.clients.New(kgo.SeedBrokers(p.addresses[id-1]))
	defer client.Close()
	return client.SeedBrokers()[0].Request(ctx, request)
}

func (p *processes) awaitRetention(id int32, want string) {
	p.t.Helper()
	p.await(fmt.Sprintf("node %d to keep %s ms", id, want), func(ctx context.Context, _ *kadm.Client) error {
		response, err := p.askNode(ctx, id, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: history.PlainTopic, ConfigNames: []string{"retention.ms"}},
		}})
		if err != nil {
			return err
		}
		if found := response.(*kmsg.DescribeConfigsResponse).Resources[0]; len(found.Configs) != 1 || *found.Configs[0].Value != want {
			return fmt.Errorf("it has %+v", found)
		}
		return nil
	})
}

// setJitter has a node store a topic's setting that the first release does not know.
func (p *processes) setJitter(id int32) error {
	response, err := p.askNode(p.patient(), id, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: history.PlainTopic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "segment.jitter.ms", Value: new("60000")}},
	}}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode)
}

func (p *processes) wantRefusedStart(id int32, cause string) {
	p.t.Helper()
	output, err := p.serveCommand(p.patient(), id).CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited || !strings.Contains(string(output), cause) {
		p.t.Fatalf("node %d should stop and say %q: %v\n%s", id, cause, err, output)
	}
}

func TestAReleasedClusterIsUpgradedNodeByNodeUnderLoad(t *testing.T) {
	if *upgradeFrom == "" {
		t.Skip("needs -upgrade-from and the repository's history")
	}
	p := newProcesses(t)
	current, released := p.programs[0], p.buildRelease(*upgradeFrom)
	p.programs = [nodes]string{released, released, released}
	p.settings[0]["log.retention.hours"], p.settings[1]["log.retention.ms"] = "1", "-1"
	p.startAll()
	w := p.startWork()
	p.must(w.AwaitProgress())

	p.restartAs(current, 1, w)
	p.restartAs(current, 2, w)
	p.awaitRetention(1, "3600000") // each node still goes by its own flags
	if err := p.setJitter(1); !errors.Is(err, kerr.InvalidConfig) {
		t.Fatalf("a setting that node 3 does not know: %v", err)
	}

	// Until the last node is upgraded, a node can go back, and an old one can lose its disk.
	p.restartAs(released, 2, w)
	p.kill(3)
	p.must(os.RemoveAll(p.dir(3)))
	p.start(3)
	p.awaitWhole()
	p.restartAs(current, 2, w)

	// A new disk expires nothing by its own flags, whatever they are.
	p.kill(1)
	p.must(os.RemoveAll(p.dir(1)))
	p.settings[0]["log.retention.bytes"], p.settings[0]["log.retention.ms"], p.settings[0]["log.retention.check.interval.ms"] = "1", "1", "10"
	p.start(1)
	p.awaitWhole()
	p.must(w.AwaitProgress())

	p.restartAs(current, 3, w)
	for id := int32(1); id <= nodes; id++ {
		p.awaitRetention(id, "-1")
	}
	p.must(p.setJitter(1))

	p.must(p.terminate(3))
	p.programs[2] = released
	p.wantRefusedStart(3, "release")
	p.must(os.Rename(p.dir(3), p.dir(3)+".kept"))
	p.wantRefusedStart(3, "release")
	p.must(errors.Join(os.RemoveAll(p.dir(3)), os.Rename(p.dir(3)+".kept", p.dir(3))))
	p.programs[2] = current
	p.start(3)
	p.awaitWhole()

	delete(p.settings[1], "log.retention.ms")
	p.restartAs(current, 2, w)
	p.awaitRetention(2, "-1")
	copied, err := partition.Open(filepath.Join(p.dir(1), history.PlainTopic+"-0"), partition.Options{ReadOnly: true})
	p.must(err)
	if start := copied.StartOffset(); start != 0 {
		t.Errorf("the new disk has lost the records below %d", start)
	}
	p.must(copied.Close())
	p.wantSound(w)
	p.wantEqualReplicas()
}
