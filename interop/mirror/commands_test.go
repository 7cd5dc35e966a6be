package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/interop/kafka"
)

// needsAttention is the exit status of 'kauri mirror status' when it has a problem to show.
const needsAttention = 2

// run is for a command that may fail.
func run(t *testing.T, program string, args ...string) kafka.Output {
	t.Helper()
	var stdout, stderr strings.Builder
	process := exec.CommandContext(bounded(t), program, args...)
	process.Stdout, process.Stderr = &stdout, &stderr
	err := process.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		check(t, err)
	}
	return kafka.Output{Stdout: stdout.String(), Stderr: stderr.String(), Status: process.ProcessState.ExitCode()}
}

// tryMirror runs 'kauri mirror' against the cluster.
func (c *cluster) tryMirror(args ...string) kafka.Output {
	c.t.Helper()
	return run(c.t, suite.Kauri, append([]string{"mirror", "--brokers", c.addresses()}, args...)...)
}

// mirror is tryMirror for a command that must succeed. It returns all that the command printed.
func (c *cluster) mirror(args ...string) string {
	c.t.Helper()
	out := c.tryMirror(args...)
	if out.Status != 0 {
		c.t.Fatalf("kauri mirror %s: status %d\n%s%s", strings.Join(args, " "), out.Status, out.Stdout, out.Stderr)
	}
	return out.Stdout + out.Stderr
}

// A partitionStatus is a part of what 'kauri mirror status --json' prints.
type partitionStatus struct {
	Topic   string
	Problem string
	Halted  bool
}

// awaitHalted waits until the status calls for attention and shows exactly these topics as halted, each with a reason.
func (c *cluster) awaitHalted(topics ...string) {
	c.t.Helper()
	check(c.t, c.clients.Retry(fmt.Sprint("a halt of ", topics), func(context.Context) error {
		out := c.tryMirror("status", "--json")
		var status struct{ Partitions []partitionStatus }
		err := json.Unmarshal([]byte(out.Stdout), &status)
		var halted []string
		for _, p := range status.Partitions {
			if p.Halted && p.Problem != "" {
				halted = append(halted, p.Topic)
			}
		}
		if slices.Sort(halted); err != nil || out.Status != needsAttention || !slices.Equal(halted, topics) {
			return fmt.Errorf("status %d: %s%s", out.Status, out.Stdout, out.Stderr)
		}
		return nil
	}))
}

func (c *cluster) refusesProducers(topic string) {
	c.t.Helper()
	if err := c.tryWrite(recordsOf(topic, 0, "refused")); !errors.Is(err, kerr.PolicyViolation) {
		c.t.Fatalf("producing to the mirrored topic %s: got %v", topic, err)
	}
}

// refusesToPromote wants promote to give up for a cause, and to leave a topic read-only. On a busy
// machine the short timeout may pass before the cause is known, so the command is repeated.
func (c *cluster) refusesToPromote(cause, topic string) {
	c.t.Helper()
	check(c.t, c.clients.Retry("promote to say "+cause, func(context.Context) error {
		out := c.tryMirror("promote", "--steady", "100ms", "--timeout", "1s")
		if out.Status == 0 {
			c.t.Fatalf("the mirror was promoted: %s", out.Stdout)
		}
		if !strings.Contains(out.Stderr, cause) {
			return errors.New(out.Stderr)
		}
		return nil
	}))
	c.refusesProducers(topic)
}
